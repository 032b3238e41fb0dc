"""Random CVXPY problems, which may be infeasible or unbounded, judged by Clarabel.

Clarabel gets each in units near 1, and the model under test gets it in random ones.
"""

import warnings

import cvxpy as cp
import numpy as np

import invopt_framework as invopt

CONVEX = [
    *(cp.square, cp.exp, cp.abs, cp.pos, cp.logistic, cp.inv_pos, cp.huber),
    lambda e: -cp.log(e),
    lambda e: -cp.sqrt(e),
    lambda e: -cp.entr(e),
    lambda e: cp.power(e, 1.5),
    lambda e: cp.power(e, 4),
    lambda e: cp.power(cp.pos(e), 3),
    cp.log_sum_exp,
    cp.max,
    cp.norm,
    lambda e: -cp.log(cp.min(e)),
    lambda e: -cp.geo_mean(e),
]


def _stated(seed, scaled):
    """Return a problem, its variable, that variable's units, and a point in its domain."""
    rng = np.random.default_rng(seed)
    n = int(rng.integers(2, 9))
    units, worth = (
        10 ** (rng.uniform(-4, 4, rng.choice([1, n])) * scaled),
        10 ** (rng.uniform(-4, 4) * scaled),
    )
    units, inside = units * np.ones(n), rng.uniform(0, 2, n)
    bounds = [rng.choice([0, -np.inf, -3], n) * units, rng.choice([np.inf, 3, 1e3], n) * units]
    variable, gain = (
        cp.Variable(n, name="x", bounds=bounds),
        cp.Parameter(name="a", nonneg=True, value=1),
    )
    x = cp.multiply(1 / units, variable)

    def convex():
        mix = rng.normal(size=(2, n)) * (rng.random((2, n)) < 0.5)
        mix[[0, 1], rng.integers(n, size=2)] = 1.0
        atom = CONVEX[rng.integers(len(CONVEX))]
        return cp.sum(atom(mix @ x - mix @ inside + rng.uniform(0.2, 2, 2)))

    cost = gain * (rng.normal(size=n) @ x) + sum(convex() for _ in range(rng.integers(1, 5)))
    variable.value, rows = inside * units, []
    for kind in rng.integers(3, size=rng.integers(5)):
        body = convex() if kind == 0 else rng.normal(size=n) @ x
        side, size = (
            body.value + rng.uniform(-0.5, 2) * (kind < 2),
            10 ** (rng.uniform(-4, 4) * scaled),
        )
        rows.append(size * body == size * side if kind == 2 else size * body <= size * side)
    return cp.Problem(cp.Minimize(worth * cost), rows), variable, units, inside


def compared(seed):
    """Return Clarabel's status, ours, and the relative excess of our objective or of a row."""
    problem, variable, _, inside = _stated(seed, scaled=False)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            problem.solve(solver="CLARABEL")
            least = problem.solution.opt_val
        except cp.SolverError:
            return "failed", "", 0.0
    scaled, _, units, _ = _stated(seed, scaled=True)
    model = invopt.make_model("cvxpy", problem=scaled, unknowns={"a": (0, 2)})
    found = model.open(*_no_signals(model)).solve(np.ones(1))
    if problem.status != "optimal" or not found.solved[0]:
        return problem.status, found.why(0), 0.0
    # A point on the edge of a domain may be just outside it after a change of units.
    ours = found.x[0, : len(units)] / units
    variable.save_value(ours + 1e-11 * (inside - ours))
    with np.errstate(all="ignore"):
        gap = (problem.objective.value - least) / max(abs(least), 1.0)
        broken = [row.violation() / (1 + np.abs(ours).max()) for row in problem.constraints]
    return "optimal", "optimal", float(np.max([gap, *broken]))


def _no_signals(model):
    from invopt_framework.planning.planner import plan_solver

    return model.observations(np.zeros((1, 0))), plan_solver(model, "auto", {})
