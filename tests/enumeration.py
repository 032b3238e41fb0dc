"""Random exact updates, and their answers by enumerating active sets.

The enumeration shares nothing with the product: it has its own KKT conditions, and its convex
programs go to Clarabel. It works on small whole numbers, which make ties and degeneracy common
and exact. The product gets the same problem in other units.
"""

import itertools

import attrs
import clarabel
import numpy as np
import scipy.linalg
import scipy.optimize
import scipy.sparse

import invopt_framework as invopt

SETTINGS = clarabel.DefaultSettings()
SETTINGS.verbose = False
SETTINGS.tol_gap_abs = SETTINGS.tol_gap_rel = SETTINGS.tol_feas = 1e-10


class Undecided(Exception):
    """The enumeration's own solver gave no verdict."""


@attrs.frozen(eq=False)
class Case:
    """Minimise x'Qx/2 + c'x subject to G x >= h, or == where `equal`, for a signal u.

    Each array has a first axis for (1, u). `c` and `h` have a last axis for (1, θ). The first
    `m` constraints are rows, and the others bound one variable each. A record is `outputs @ x`,
    and then the multiplier of the first row if `dual`.
    """

    Q: np.ndarray
    c: np.ndarray
    G: np.ndarray
    h: np.ndarray
    equal: np.ndarray
    m: int
    outputs: np.ndarray
    dual: bool
    box: np.ndarray
    start: np.ndarray
    signals: np.ndarray
    records: np.ndarray
    loss: str
    rate: float


def random_case(seed):
    rng = np.random.default_rng(seed)
    n, m, p = rng.integers(1, 4), rng.integers(0, 4), rng.integers(1, 4)
    step = 1.0 if rng.random() < 0.6 else 1 / 16

    def draw(most, *shape, share=1.0):
        drawn = rng.integers(-most / step, most / step + 1, shape) * step
        return drawn * (rng.random(shape) < share)

    def with_signal(base):
        return np.array([base, draw(1, *base.shape, share=rng.choice([0, 0.3]))])

    root = draw(2, n, rng.integers(0, n + 2) * (rng.random() < 0.7), share=0.7)
    Q = np.multiply.outer(rng.permutation([1, 0]), root @ root.T)
    G, equal = with_signal(draw(2, m, n, share=0.8)), list(rng.random(m) < 0.25)
    for j in range(n):
        kind = rng.choice(5, p=[0.15, 0.4, 0.1, 0.28, 0.07])
        for side in ([], [1], [-1], [1, -1], [1])[kind]:
            G = np.append(G, [side * np.eye(1, n, j), np.zeros((1, n))], axis=1)
            equal.append(kind == 4)
    equal, k = np.array(equal, bool), len(equal)

    box = draw(2, p) + np.array([-rng.integers(0, 3, p), rng.integers(1, 3, p)])
    truth, start = (np.clip(draw(3, p), *box) for _ in range(2))
    if rng.random() < 0.1:
        box[:, 0] = np.where(rng.random(2) < 0.7, [-np.inf, np.inf], box[:, 0])
    c, h = np.zeros((2, n, 1 + p)), np.zeros((2, k, 1 + p))
    c[:, :, 0] = with_signal(draw(3, n))
    homes = [[c], [h], [c, h]][rng.integers(3) if k else 0]
    for unknown in [*range(p), rng.integers(p)]:
        home = homes[rng.integers(len(homes))]
        home[int(rng.random() < 0.2), rng.integers(home.shape[1]), 1 + unknown] = rng.choice(
            [-1, 1]
        )
    # At the truth one point is feasible for every signal, and meets many constraints exactly.
    point = draw(2, n)
    h[:, :, 0] = G @ point - h[:, :, 1:] @ truth
    h[0, :, 0] -= np.abs(draw(3, k, share=0.7)) * ~equal
    if m > 1 and rng.random() < 0.3:
        twin = rng.choice([1, 2, -1])
        if not h[:, 1, 1:].any():
            G[:, 1], h[:, 1] = twin * G[:, 0], twin * h[:, 0]

    outputs = np.eye(n)
    if n > 1 and rng.random() < 0.25:
        outputs = outputs[1:] + rng.integers(2) * outputs[:-1]
    dual = bool(m and rng.random() < 0.2)
    count = rng.choice([1, 2]) if k <= 5 and rng.random() < 0.4 else 1
    records = rng.normal(size=(count, len(outputs) + dual)) * rng.choice([0.1, 1, 3])
    records[:, : len(outputs)] += outputs @ point
    signals = rng.choice([0.5, 1, 2], count)
    loss, rate = rng.choice(["squared", "squared", "absolute"]), rng.choice([0.1, 1, 5, 100])
    return Case(Q, c, G, h, equal, m, outputs, dual, box, start, signals, records, str(loss), rate)


def best_update(case):
    """Return the least value of the update problem, or None if it is infeasible."""
    weight = case.rate / len(case.signals)
    choices = []
    for u, record in zip(case.signals, case.records, strict=True):
        blocks = _blocks(case, u, record, case.loss)
        values = [(_least(case, case.box, [block], weight), block) for block in blocks]
        choices.append(sorted((v for v in values if v[0] < np.inf), key=lambda v: v[0]))
    best = np.inf
    for choice in itertools.product(*choices):
        values, blocks = zip(*choice, strict=True)
        # A row's own least value is a lower bound on that of the rows together.
        if max(values) < best:
            together = values[0] if len(blocks) == 1 else _least(case, case.box, blocks, weight)
            best = min(best, together)
    return best if best < np.inf else None


def loss_at_start(case):
    """Return the mean squared distance to the nearest optimum, over the rows that have one."""
    held = np.array([case.start, case.start])
    losses = [
        min(_least(case, held, [block], 1.0) for block in _blocks(case, u, record, "squared"))
        for u, record in zip(case.signals, case.records, strict=True)
    ]
    known = [loss for loss in losses if loss < np.inf]
    return np.mean(known) if known else None


def _blocks(case, u, record, loss):
    """Yield, for each active set, equations, inequalities >= 0 and the loss's two parts.

    They are affine in (1, θ, x, the active multipliers, residuals).
    """
    Q, c, G, h = (part[0] + u * part[1] for part in (case.Q, case.c, case.G, case.h))
    (k, n), count = G.shape, len(record)
    for chosen in itertools.product(*([True] if equal else [False, True] for equal in case.equal)):
        active = np.array(chosen, bool)
        widths = np.cumsum([c.shape[1], n, active.sum(), count])
        theta, x, used, residual = np.split(np.eye(widths[-1]), widths[:-1])
        multipliers = np.eye(k)[:, active] @ used
        slack = G @ x - h @ theta
        errors = np.vstack([case.outputs @ x, multipliers[: int(case.dual)]])
        errors = errors - np.outer(record, theta[0])
        equations = [Q @ x + c @ theta - G.T @ multipliers, slack[active]]
        inequalities = [slack[~active], multipliers[active & ~case.equal]]
        if loss == "squared":
            equations.append(residual - errors)
        else:
            inequalities += [residual - errors, residual + errors]
        marked = residual.sum(axis=0)[c.shape[1] :]
        parts = (2 * marked, 0 * marked) if loss == "squared" else (0 * marked, marked)
        yield np.vstack(equations), np.vstack(inequalities), *parts


def _least(case, box, blocks, weight):
    """Minimise |θ − start|² / 2 plus the weighted losses, under one active set for each row."""
    p = len(case.start)
    equations, inequalities, curvatures, costs = zip(*blocks, strict=True)

    def joined(parts):
        own = scipy.linalg.block_diag(*(part[:, 1 + p :] for part in parts))
        return np.hstack([np.vstack([part[:, : 1 + p] for part in parts]), own])

    equations, inequalities = joined(equations), joined(inequalities)
    one, theta = np.split(np.eye(1 + p, equations.shape[1]), [1])
    for j, (low, high) in enumerate(box.T):
        if low == high:
            equations = np.vstack([equations, theta[j] - low * one])
        else:
            ends = [(side, end) for side, end in ((1, low), (-1, high)) if np.isfinite(end)]
            inequalities = np.vstack([inequalities, *(s * (theta[j] - e * one) for s, e in ends)])
    rows = np.vstack([equations, inequalities])
    solution = clarabel.DefaultSolver(
        scipy.sparse.csc_array(np.diag(np.append(np.ones(p), weight * np.concatenate(curvatures)))),
        np.append(-case.start, weight * np.concatenate(costs)),
        scipy.sparse.csc_array(-rows[:, 1:]),
        rows[:, 0],
        [clarabel.ZeroConeT(len(equations)), clarabel.NonnegativeConeT(len(inequalities))],
        SETTINGS,
    ).solve()
    if str(solution.status) == "Solved":
        return solution.obj_val + case.start @ case.start / 2
    feasible = (
        scipy.optimize.linprog(
            np.zeros(rows.shape[1] - 1),
            -inequalities[:, 1:],
            inequalities[:, 0],
            equations[:, 1:],
            -equations[:, 0],
            (None, None),
        )
        if str(solution.status) != "PrimalInfeasible"
        else None
    )
    if feasible is None or feasible.status == 2:
        return np.inf
    raise Undecided(str(solution.status))


@attrs.frozen(eq=False)
class Posed:
    """A case as the product gets it, with the factors by which its answers grow."""

    model: invopt.Model
    rows: list
    options: dict
    objective_unit: float
    loss_unit: float


def posed(case, seed):
    """State a case with random senses, and random units for rows, objective, x and θ."""
    rng = np.random.default_rng([seed, 1])
    m, (n, p) = case.m, (case.G.shape[2], len(case.start))

    def units(most, share, *shape):
        return 10 ** (rng.uniform(-most, most, shape) * (rng.random() < share))

    sense, flips = rng.choice([1, -1]), rng.choice([1, -1], m)
    size, rows = sense * units(4, 0.4), flips * units(4, 0.5, m)
    x_unit, theta_unit = units(3, 0.25 * (not case.dual)), units(3, 0.25)
    if case.dual:
        rows[0] = flips[0] * abs(size)
    unknowns, variables = [f"t{j}" for j in range(p)], [f"x{j}" for j in range(n)]

    def entry(numbers):
        numbers = numbers.reshape(2, -1) / np.append(1, np.full(numbers.size // 2 - 1, theta_unit))
        factors = np.add.outer(["", "*u"], ["", *(f"*{name}" for name in unknowns)])
        return " + ".join(f"{numbers[at]:.17g}{factors[at]}" for at in _held(numbers)) or 0

    def matrix(part):
        return [[entry(cell) for cell in row] for row in np.moveaxis(part, 0, -1)]

    keys = {"lower": [-np.inf] * n, "upper": [np.inf] * n}
    for i in range(m, len(case.equal)):
        j, side = np.abs(case.G[0, i]).argmax(), case.G[0, i].sum()
        for key in keys if case.equal[i] else ["lower" if side > 0 else "upper"]:
            keys[key][j] = entry(case.h[:, i] * side * x_unit)
    if m:
        keys["constraints"] = [f"row{i}" for i in range(m)]
        keys["A"] = matrix(case.G[:, :m] * rows[:, None])
        keys["b"] = [entry(case.h[:, i] * rows[i] * x_unit) for i in range(m)]
        signs = np.where(flips > 0, ">=", "<=")
        keys["relations"] = np.where(case.equal[:m], "==", signs).tolist()
    if case.Q.any():
        keys["Q"] = matrix(case.Q * size / x_unit)
    observed = {
        f"y{i}": " + ".join(variables[j] for j in np.flatnonzero(row))
        for i, row in enumerate(case.outputs)
    }
    records = case.records * x_unit
    if case.dual:
        observed["price"] = "dual(row0)"
        records[:, -1] *= sense * flips[0]
    ends = np.vstack([case.box, case.start]).T * theta_unit
    model = invopt.make_model(
        "qp" if case.Q.any() else "lp",
        sense="min" if sense > 0 else "max",
        variables=variables,
        c=[entry(case.c[:, j] * size) for j in range(n)],
        unknowns=dict(zip(unknowns, map(tuple, ends.tolist()), strict=True)),
        observed=observed,
        **keys,
    )
    table = [
        {"u": u} | dict(zip(observed, record, strict=True))
        for u, record in zip(case.signals, records, strict=True)
    ]
    rate = case.rate * theta_unit**2 / x_unit ** (2 if case.loss == "squared" else 1)
    options = {"learner": "implicit", "loss": case.loss, "rate": rate, "batch_size": len(table)}
    return Posed(model, table, options, theta_unit**2, x_unit**2)


def _held(numbers):
    return map(tuple, np.argwhere(numbers))


def disagreement(problem, objective, loss, **choices):
    """Run the product's update, and say how it differs from the enumeration, if it does."""
    stream = invopt.Stream(problem.model, **problem.options, **choices)
    try:
        step = [stream.update(row) for row in problem.rows][-1]
    except invopt.SolveError as error:
        return "" if objective is None and "infeasible" in str(error) else f"{objective=}: {error}"
    for name, found, wanted, unit in (
        ("objective", step.objective, objective, problem.objective_unit),
        ("loss", step.loss, loss, problem.loss_unit),
    ):
        found = None if found is None else found / unit
        if None in (found, wanted):
            if found != wanted:
                return f"{name} {found}, not {wanted}"
        elif abs(found - wanted) > 1e-6 * max(1, abs(wanted)):
            return f"{name} {found}, not {wanted} ({step.status})"
    proven = ("optimal", "optimal-within-m") if "m" in choices else ("optimal",)
    return "" if step.status in proven else f"status {step.status}"
