"""Programs whose answers are known by construction."""

import numpy as np
import scipy.sparse

from invopt_framework import Program, Sparse

INF = np.inf


def program(cost, bounds, rows=(), sides=(), hessian=None, **rest):
    """Build a program from lists, with a (lower, upper) for each variable and each row."""
    n = len(cost)
    lower, upper = np.array([*bounds, *sides], float).T.copy()
    squares = Sparse((n, n)) if hessian is None else Sparse.of(hessian)
    rest = {k: v if k == "constant" else np.array(v, np.intp) for k, v in rest.items()}
    matrix = Sparse.of(np.reshape(rows, (-1, n)))
    return Program(np.array(cost, float), matrix, lower, upper, squares, **rest)


def planted(seed, quadratic=True, spread=0.0):
    """Return a degenerate convex program and its minimum, from a chosen point and its duals.

    It has free, fixed and ranged constraints, a repeated row, active constraints whose dual is
    zero, and a singular Hessian. Variables' units differ by up to `spread` powers of ten.
    """
    rng = np.random.default_rng(seed)
    n, m = rng.integers(1, 12), rng.integers(0, 12)
    matrix = rng.normal(size=(m, n)) * (rng.random((m, n)) < 0.6)
    matrix[-1:] = matrix[:1]
    root = rng.normal(size=(n, rng.integers(1, n + 1))) * (rng.random((n, 1)) < 0.7) * quadratic
    x = rng.normal(size=n).round(1)
    activity = np.concatenate((x, matrix @ x))
    below, above = rng.choice([0, 1, INF], (2, n + m), p=[0.3, 0.3, 0.4])
    duals = (rng.integers(0, 3, (2, n + m)) * [below == 0, above == 0]).T @ [1.0, -1.0]
    hessian = root @ root.T
    cost = duals[:n] + duals[n:] @ matrix - hessian @ x
    minimum = x @ hessian @ x / 2 + cost @ x + 7
    unit = 10 ** rng.uniform(-spread / 2, spread / 2, n)
    stacked = np.concatenate((unit, np.ones(m)))
    bounds = (activity - below) / stacked, (activity + above) / stacked
    squares = Sparse.of(hessian * unit * unit[:, None])
    return Program(cost * unit, Sparse.of(matrix * unit), *bounds, squares, 7.0), minimum


def network(n, quadratic=True):
    """Return a sparse flow problem on n arcs, some of whose costs have no curvature."""
    rng = np.random.default_rng(n)
    m, arcs = n // 4, np.tile(np.arange(n), 2)
    tails = rng.integers(0, m, n)
    ends = np.concatenate((tails, (tails + rng.integers(1, m, n) % 300 + 1) % m))
    matrix = scipy.sparse.csr_array((np.repeat([1.0, -1.0], n), (ends, arcs)), shape=(m, n))
    supply = matrix @ rng.random(n)
    bounds = np.append(np.zeros(n), supply), np.append(np.ones(n), supply)
    curved = Sparse.diagonal(rng.random(n) * (rng.random(n) < 0.7)) if quadratic else Sparse((n, n))
    return Program(2 * rng.random(n), Sparse.of(matrix), *bounds, curved)


def market_split(rows=6):
    """Return a MILP that is feasible at once, and that no solver finishes in minutes."""
    n = 10 * (rows - 1)
    weights = np.random.default_rng(0).integers(0, 100, (rows, n))
    matrix = np.hstack((weights, np.eye(rows), -np.eye(rows)))
    halves = [(total // 2,) * 2 for total in weights.sum(axis=1)]
    bounds = [(0, 1)] * n + [(0, INF)] * 2 * rows
    return program([0] * n + [1] * 2 * rows, bounds, matrix, halves, integer=range(n), constant=100)


def error_of(program, solution):
    """Return the largest violation of the KKT conditions, worked out densely and afresh."""
    x, duals, n = solution.x, solution.duals, program.n
    activity = np.concatenate((x, program.matrix.csr @ x))
    above, below = activity - program.lower, program.upper - activity
    slope = program.hessian.csr @ x + program.cost - duals[:n] - program.matrix.csr.T @ duals[n:]
    apart = np.minimum(np.abs(duals), np.where(duals > 0, above, below))
    return max(-above.min(), -below.min(), np.abs(slope).max(), apart.max())
