"""Predictions do not depend on the units of the variables, the rows or the objective."""

import itertools

import clarabel
import numpy as np
import pytest
import scipy.sparse

import invopt_framework as invopt

BACKENDS = ["auto", "daqp", "highs", "scip", "gurobi", "mosek", "pyomo"]
KINDS = ["lp", "qp", "semidefinite", "miqp", "milp"]
MODELS = 510


def draw(seed):
    """Return a feasible, bounded problem in unit scale, with costs and sides for each row."""
    rng = np.random.default_rng(seed)
    kind = KINDS[seed % len(KINDS)]
    n, m, rows = rng.integers(2, 6), rng.integers(1, 4), rng.choice([1, 5])
    integers = rng.integers(1, 3) * kind.startswith("mi")
    root = rng.normal(size=(n, {"semidefinite": n - 1, "lp": 0, "milp": 0}.get(kind, n)))
    matrix = rng.uniform(0.2, 1.5, (m, n)) * rng.choice([1, 1, -1, 0], (m, n))
    inside = rng.uniform(0.5, 2, n)
    inside[:integers] = rng.integers(1, 3, integers)
    lower = np.where(rng.random(n) < 0.5, 0, inside - rng.uniform(0.1, 1.4, n))
    relations = rng.choice(["<=", ">=", "=="], m, p=[0.5, 0.3, 0.2])
    room = ((relations == "<=") * 1.0 - (relations == ">=")) * rng.uniform(0.1, 1, (rows, m))
    return {
        "Q": root @ root.T / n + 0.3 * np.eye(n) * kind.endswith("qp"),
        "A": matrix,
        "c": rng.uniform(-4, 2, (rows, n)),
        "b": matrix @ inside + room,
        "relations": relations,
        "lower": lower,
        "upper": inside + rng.uniform(0.1, 1.4, n),
        "integers": integers,
    }


def by_clarabel(problem, row):
    """Return the optimal decision, trying every value of the integers."""
    Q, A, lower, upper, count = (problem[k] for k in ("Q", "A", "lower", "upper", "integers"))
    c, equal = problem["c"][row], problem["relations"] == "=="
    sign, eye = np.where(problem["relations"] == ">=", -1.0, 1.0), np.eye(len(c))
    A, b = A * sign[:, None], problem["b"][row] * sign
    matrix = np.vstack((eye[:count], A[equal], A[~equal], -eye, eye))
    equations = int(count + equal.sum())
    cones = [clarabel.ZeroConeT(equations), clarabel.NonnegativeConeT(len(matrix) - equations)]
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = 1e-12
    hessian, matrix = scipy.sparse.csc_matrix(np.triu(Q)), scipy.sparse.csc_matrix(matrix)
    whole = (range(int(np.ceil(lower[j])), int(upper[j]) + 1) for j in range(count))
    found = []
    for values in itertools.product(*whole):
        sides = np.concatenate((values, b[equal], b[~equal], -lower, upper))
        solution = clarabel.DefaultSolver(hessian, c, matrix, sides, cones, settings).solve()
        if "Solved" in str(solution.status):
            found.append((solution.obj_val, solution.x))
    return np.array(min(found)[1])


def in_units(problem, seed):
    """Return the problem as a model in random units, its signals, and the variables' units."""
    rng, (m, n) = np.random.default_rng([seed, 1]), problem["A"].shape
    d, r, (w,) = (10 ** rng.uniform(-6, 6, size) for size in (n, m, 1))
    d[: problem["integers"]] = 1
    variables = [f"x{j}" for j in range(n)]
    model = invopt.make_model(
        "qp",
        variables=variables,
        Q=w * problem["Q"] / d / d[:, None],
        c=[f"one * c{j}" for j in range(n)],
        A=r[:, None] * problem["A"] / d,
        b=[f"b{i}" for i in range(m)],
        relations=problem["relations"].tolist(),
        lower=problem["lower"] * d,
        upper=problem["upper"] * d,
        integer=variables[: problem["integers"]],
        unknowns={"one": (0, 2)},
    )
    signals = {f"c{j}": w * problem["c"][:, j] / d[j] for j in range(n)}
    return model, signals | {f"b{i}": r[i] * problem["b"][:, i] for i in range(m)}, d


@pytest.fixture(scope="module")
def backends():
    """The backends that can run here."""
    known = invopt.Registry.installed().components["backend"]
    lacking = (getattr(known[name].factory(), "missing", bool)() for name in BACKENDS[1:])
    return ["auto", *(name for name, lack in zip(BACKENDS[1:], lacking, strict=True) if not lack)]


def check(seed, backends):
    problem = draw(seed)
    model, signals, units = in_units(problem, seed)
    expected = np.array([by_clarabel(problem, row) for row in range(len(problem["c"]))])
    for backend in backends:
        if backend == "daqp" and problem["integers"]:
            continue
        predicted = invopt.predict(model, signals, {"one": 1}, backend=backend)
        x = np.column_stack([predicted[name] for name in model.variables]) / units
        assert x == pytest.approx(expected, abs=1e-5), (seed, backend)
        assert (x[:, : problem["integers"]] % 1 == 0).all(), (seed, backend)


@pytest.mark.parametrize("first", range(0, MODELS, 30))
def test_predictions_in_any_units_agree_with_clarabel_in_unit_scale(first, backends):
    for seed in range(first, first + 30):
        check(seed, backends)
