"""Random smooth convex models as formulas, in any units, with IPOPT's answers.

A family writes its formulas in x0, x1, ... of size near 1. IPOPT gets that text through Python's
own `eval`, and the model under test gets it with each variable and formula in other units.
"""

import math
import re

import attrs
import numpy as np

import invopt_framework as invopt


@attrs.frozen
class Smooth:
    """A minimisation under `formula <= 0` or `== 0`, with true unknowns and signals' ranges."""

    n: int
    objective: str
    at_most: list[str]
    unknowns: dict[str, tuple[float, float, float]]
    signals: dict[str, tuple[float, float]]
    equal: list[str] = attrs.field(factory=list)
    lower: float = 0.0
    upper: float = math.inf

    @property
    def truth(self):
        return {name: value for name, (value, _, _) in self.unknowns.items()}

    def draw(self, rng, rows):
        return {name: rng.uniform(*ends, rows) for name, ends in self.signals.items()}

    def model(self, units=None, scales=None, **keys):
        """Return the model with x multiplied by `units`, and the formulas by `scales`."""
        units = np.ones(self.n) if units is None else units
        formulas = [self.objective, *self.at_most, *self.equal]
        scales = np.ones(len(formulas)) if scales is None else scales

        def scaled(text, scale):
            text = re.sub(r"x(\d+)", lambda m: f"({m[0]} / {units[int(m[1])]:.17g})", text)
            return f"{scale:.17g} * ({text})"

        objective, *rows = map(scaled, formulas, scales)
        relations = ["<="] * len(self.at_most) + ["=="] * len(self.equal)
        return invopt.make_model(
            "formula",
            variables=[f"x{j}" for j in range(self.n)],
            minimize=objective,
            constraints={f"c{i}": f"{row} {relations[i]} 0" for i, row in enumerate(rows)},
            lower=list(self.lower * units),
            upper=list(self.upper * units),
            unknowns={name: ends for name, (_, *ends) in self.unknowns.items()},
            **keys,
        )

    def random_units(self, rng):
        """Return units from 1e-4 to 1e4: one for all the variables, or one for each."""
        units = 10 ** rng.uniform(-4, 4, self.n if rng.random() < 0.5 else 1) * np.ones(self.n)
        return units, 10 ** rng.uniform(-4, 4, 1 + len(self.at_most) + len(self.equal))

    def values(self, x, row, library=np):
        """Return the objective, the inequalities and the equations at a point."""
        names = {name: getattr(library, name) for name in ("log", "exp", "sqrt")}
        names |= {f"x{j}": x[j] for j in range(self.n)} | self.truth | row
        return [
            [eval(text.replace("^", "**"), names) for text in group]
            for group in ([self.objective], self.at_most, self.equal)
        ]

    def ipopt(self, row):
        """Return the least objective for a row of signals, or None if IPOPT finds none."""
        import casadi

        x = casadi.SX.sym("x", self.n)
        (f,), at_most, equal = self.values(x, row, casadi)
        quiet = {"print_time": False, "show_eval_warnings": False, "calc_lam_p": False}
        ipopt = {"print_level": 0, "sb": "yes", "tol": 1e-11, "bound_relax_factor": 0.0}
        problem = {"x": x, "f": f, "g": casadi.vertcat(*at_most, *equal)}
        solver = casadi.nlpsol("reference", "ipopt", problem, quiet | {"ipopt": ipopt})
        least = [-math.inf] * len(at_most) + [0.0] * len(equal)
        found = solver(x0=0.05, lbx=self.lower, ubx=self.upper, lbg=least, ubg=0.0)
        return float(found["f"]) if solver.stats()["success"] else None


def _sum(form, n, **numbers):
    """Join a term for each variable, in which {j} is its index and {name} its own number."""
    terms = (form.format(j=j, **{k: f"{v[j]:.4f}" for k, v in numbers.items()}) for j in range(n))
    return f"({' + '.join(terms)})"


def _weights(rng, n, first=1):
    return {f"w{j}": (rng.uniform(0.5, 2), 0.1, 5) for j in range(first, n)}


def _shopper(rng, n, utility, unknowns):
    signals = {f"p{j}": (0.5, 2) for j in range(n)} | {"income": (n, 2 * n)}
    budget = f"{_sum('p{j} * x{j}', n)} - income"
    objective = f"-({utility})".replace("w0", "1")
    return Smooth(n, objective, [budget], _weights(rng, n) | unknowns, signals)


def ces(rng, n):
    rho = rng.choice([rng.uniform(-3, -0.2), rng.uniform(0.1, 0.9)])
    inner = _sum("w{j} * x{j}^rho", n)
    utility = f"{inner}^(1 / rho)" if rng.random() < 0.5 else f"{inner} / rho"
    return _shopper(rng, n, utility, {"rho": (rho, -4, 0.95)})


def crra(rng, n):
    utility = _sum("w{j} * (x{j}^(1 - r) - 1) / (1 - r)", n)
    return _shopper(rng, n, utility, {"r": (rng.uniform(0.2, 5), 0.05, 8)})


def stone_geary(rng, n):
    utility = _sum("w{j} * log(x{j} - g * {a})", n, a=rng.uniform(-2, 0.1, n))
    return _shopper(rng, n, utility, {"g": (rng.uniform(0.1, 0.45), 0, 2)})


def cara(rng, n):
    utility = _sum("w{j} * (1 - exp(-a * x{j})) / a", n)
    return _shopper(rng, n, utility, {"a": (rng.uniform(0.3, 4), 0.01, 6)})


def producer(rng, n):
    output = " * ".join(f"x{j}^(a{j})" for j in range(n))
    shares = {f"a{j}": (rng.uniform(0.3, 0.8) / n, 0.01, 0.95 / n) for j in range(n)}
    signals = {f"p{j}": (0.5, 2) for j in range(n)} | {"price": (n, 2 * n)}
    return Smooth(n, f"{_sum('p{j} * x{j}', n)} - price * {output}", [], shares, signals)


def entropy(rng, n):
    cost = _sum("(w{j} + s{j}) * x{j} + t * x{j} * log(x{j})", n).replace("w0", "1")
    unknowns = _weights(rng, n) | {"t": (rng.uniform(0.1, 1), 0.02, 3)}
    signals = {f"s{j}": (0, 2) for j in range(n)}
    return Smooth(n, cost, [], unknowns, signals, [f"{_sum('x{j}', n)} - 1"], upper=0.8)


def congestion(rng, n):
    form = "{t} * (x{j} + b * x{j}^(k + 1) / (k + 1) / {c}^k) + s{j} * x{j}"
    cost = _sum(form, n, t=rng.uniform(1, 2, n), c=rng.uniform(0.5, 1.5, n))
    unknowns = {"b": (rng.uniform(0.1, 1), 0.01, 3), "k": (rng.uniform(0.5, 4), 0.2, 6)}
    signals = {f"s{j}": (0, 2) for j in range(n)} | {"demand": (0.5 * n, 1.2 * n)}
    return Smooth(n, cost, [], unknowns, signals, [f"{_sum('x{j}', n)} - demand"])


def queues(rng, n):
    cost = _sum("x{j} / (1 + w{j} - x{j}) + s{j} * x{j}", n)
    signals = {f"s{j}": (0, 2) for j in range(n)} | {"demand": (0.2 * n, n)}
    return Smooth(
        n, cost, [f"demand - {_sum('x{j}', n)}"], _weights(rng, n, 0), signals, upper=1.09
    )


def risk_limit(rng, n):
    mixes = [_sum("{a} * x{j}", n, a=rng.normal(size=n)) for _ in range(2)]
    risk = f"{mixes[0]}^2 + {mixes[1]}^2 + {_sum('x{j}^2', n)}"
    limit = f"sqrt({risk}) - cap" if rng.random() < 0.5 else f"{risk} - cap^2"
    gain = f"-{_sum('(w{j} + s{j}) * x{j}', n)}".replace("w0", "1")
    unknowns = _weights(rng, n) | {"cap": (rng.uniform(1, 2), 0.2, 5)}
    return Smooth(n, gain, [limit], unknowns, {f"s{j}": (-1, 1) for j in range(n)}, lower=-math.inf)


def soft_maximum(rng, n):
    mixes = (_sum("{a} * x{j}", n, a=rng.normal(size=n)) for _ in range(3))
    soft = f"log({' + '.join(f'exp({mix})' for mix in mixes)})"
    cost = f"{soft} + {_sum('w{j} * (x{j} - s{j})^4 + 0.1 * x{j}^2', n)}"
    limits = [f"{_sum('exp({a} * x{j})', n, a=rng.normal(size=n))} - {1.2 * n}"]
    signals = {f"s{j}": (-1, 1) for j in range(n)}
    return Smooth(n, cost, limits, _weights(rng, n, 0), signals, lower=-math.inf)


def saver(rng, n):
    left = f"income - {_sum('p{j} * x{j}', n)}"
    utility = f"{_sum('w{j} * sqrt(x{j})', n)} + log({left})"
    limits = [f"{_sum('{a} * x{j}^1.5', n, a=rng.uniform(0, 1, n))} - {0.5 * n}"]
    signals = {f"p{j}": (0.5, 2) for j in range(n)} | {"income": (n, 2 * n)}
    return Smooth(n, f"-({utility})", limits, _weights(rng, n, 0), signals)


def least_spending(rng, n):
    need = f"level - {_sum('w{j} * log(1 + x{j})', n)}".replace("w0", "1")
    signals = {f"p{j}": (0.5, 2) for j in range(n)} | {"level": (0.3 * n, n)}
    return Smooth(n, _sum("p{j} * x{j}", n), [need], _weights(rng, n), signals)


FAMILIES = [
    *(ces, crra, stone_geary, cara, producer, entropy),
    *(congestion, queues, risk_limit, soft_maximum, saver, least_spending),
]


def drawn(seed, largest=8):
    """Return a random problem, from each family in turn, and its generator."""
    rng = np.random.default_rng(seed)
    return FAMILIES[seed % len(FAMILIES)](rng, int(rng.integers(2, largest + 1))), rng


def forward_errors(seed, rows=2, backend="auto"):
    """Return the worst relative gap to IPOPT's objective, or broken constraint, in random units."""
    problem, rng = drawn(seed)
    (units, scales), signals = problem.random_units(rng), problem.draw(rng, rows)
    decided = invopt.predict(problem.model(units, scales), signals, problem.truth, backend=backend)
    x, worst = np.column_stack([decided[f"x{j}"] for j in range(problem.n)]) / units, [0.0]
    for i in range(rows):
        row = {name: float(column[i]) for name, column in signals.items()}
        (f,), at_most, equal = problem.values(np.where(x[i] == 0, 1e-300, x[i]), row)
        least = problem.ipopt(row)
        assert least is not None, "IPOPT failed"
        worst += [abs(f - least) / max(abs(least), 1e-2), *at_most, *np.abs(equal)]
    return float(np.max(worst))


def opened(model, signals, backend="auto"):
    """Return a model's forward problems on a mapping of signals."""
    from invopt_framework.planning.planner import plan_solver

    columns = np.column_stack([signals[name] for name in model.signals])
    return model.open(model.observations(columns), plan_solver(model, backend, {}))


def jacobian_error(seed, rows=4):
    """Return the Jacobian's worst relative gap to central differences, with a dual observed."""
    problem, rng = drawn(seed)
    observed = {f"x{j}": f"x{j}" for j in range(problem.n)}
    observed |= {"price": "dual(c0)"} if problem.at_most or problem.equal else {}
    model = problem.model(*problem.random_units(rng), observed=observed)
    forward, theta = opened(model, problem.draw(rng, rows)), model.unknowns.vector(problem.truth)
    at = forward.solve(theta)
    ((_, found),), sizes = forward.jacobians(at), np.abs(forward.outputs(at)).max(axis=0)
    steps = 1e-4 * np.diag(np.abs(theta))
    ends = [[forward.outputs(forward.solve(theta + s * step)) for step in steps] for s in (1, -1)]
    up, down = np.array(ends[0]) - forward.outputs(at), forward.outputs(at) - np.array(ends[1])
    sizes = np.maximum(sizes, np.abs(up).max(axis=(0, 1))) + 1e-300
    smooth = np.abs(up - down) < 1e-2 * np.abs(up + down)
    gaps = np.abs((up + down) / 2 - np.moveaxis(found * steps.diagonal(), 2, 0))
    return float((gaps * smooth / (1e-4 * sizes + np.abs(up))).max())
