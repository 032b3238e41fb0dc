"""Smooth decisions, duals and derivatives, against closed forms, IPOPT and differences."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import invopt_framework as invopt
from invopt_framework.testing import map_checks
from tests import smooth_cases as cases
from tests import smooth_families as families

BUDGET = {"budget": "p * x + q * y <= income"}
PRICES = {"p": np.array([1.0, 2.0, 0.3]), "q": np.array([2.0, 1.0, 5.0])}
SIGNALS = PRICES | {"income": np.array([10.0, 7.0, 300.0])}


def formula(theta, **keys):
    keys = {"variables": ["x", "y"], "lower": 0} | keys
    return invopt.make_model("formula", unknowns=dict.fromkeys(theta, (-1e6, 1e6)), **keys)


def decided(theta, signals=SIGNALS, backend="auto", **keys):
    model = formula(theta, **keys)
    table = invopt.predict(model, signals, theta, backend=backend)
    return np.column_stack([table[name] for name in model.observed.columns])


def ces(w, rho):
    prices = np.column_stack(list(PRICES.values()))
    return cases.ces_demand(np.array([w, 1 - w]), rho, prices, SIGNALS["income"])


@pytest.mark.parametrize("seed", range(2 * len(families.FAMILIES)))
def test_random_problems_match_ipopt_and_differences(seed):
    assert families.forward_errors(seed, rows=1) < 1e-6
    assert families.jacobian_error(seed) < 1e-4


@pytest.mark.parametrize("seed", range(30))
def test_random_programs_with_kinks_match_clarabel(seed):
    pytest.importorskip("cvxpy")
    from tests.smooth_programs import compared

    theirs, ours, gap = compared(seed)
    assert ours == theirs
    assert gap < 1e-6


def test_a_decision_leaves_the_edge_of_a_domain_when_it_should():
    utility = "sqrt(x) + sqrt(y) + a * log(1 - x - y)"
    forward = families.opened(formula({"a": 0}, maximize=f"p * ({utility})"), PRICES)
    for a, expected in (0.0, 0.5), (0.5, 0.25), (0.0, 0.5):
        assert forward.solve(np.array([a])).x == pytest.approx(expected, abs=1e-8)


CES = formula(
    {"w": 0, "rho": 0}, maximize="(w * x^rho + (1 - w) * y^rho) / rho", constraints=BUDGET
)


@settings(max_examples=40)
@given(st.floats(0.01, 0.99), st.floats(-20, 0.99), st.integers(-4, 4), st.integers(-4, 4))
def test_ces_demand_has_its_closed_form_in_any_units(w, rho, money, goods):
    signals = {name: prices * 10.0 ** (money - goods) for name, prices in PRICES.items()}
    signals["income"] = SIGNALS["income"] * 10.0**money
    table = invopt.predict(CES, signals, {"w": w, "rho": rho})
    found, exact = np.column_stack((table["x"], table["y"])) / 10.0**goods, ces(w, rho)
    assert (np.abs(found - exact).max(axis=1) < 1e-8 * exact.max(axis=1)).all()


@pytest.mark.parametrize(
    "utility",
    [
        "(w * x^rho + (1 - w) * y^rho)^(1 / rho)",
        "(3 * w * x^rho + 3 * (1 - w) * y^rho)^(1 / rho)",
        "log(w * x^rho + (1 - w) * y^rho) / rho",
        "w * (x^rho - 1) / rho + (1 - w) * (y^rho - 1) / rho",
        "sqrt((w * x^rho + (1 - w) * y^rho)^(1 / rho))",
    ],
)
def test_an_exponent_passes_through_its_singularity(utility):
    model = formula({"w": 0, "rho": 0}, maximize=utility, constraints=BUDGET)
    forward = families.opened(model, SIGNALS)
    for rho in -0.5, -1e-3, -2e-5, -1e-12, 0.0, 1e-7, 1e-5, 0.5:
        found = forward.solve(np.array([0.3, rho]))
        assert found.x == pytest.approx(ces(0.3, rho), rel=1e-8)
        slope = (ces(0.3, rho + 1e-6) - ces(0.3, rho - 1e-6)) / 2e-6
        assert next(forward.jacobians(found))[1][:, :, 1] == pytest.approx(slope, rel=1e-3)


def test_a_signal_may_be_the_singular_exponent():
    signals = SIGNALS | {"r": np.ones(3)}
    utility = "w * x^(1 - r) / (1 - r) + (1 - w) * y^(1 - r) / (1 - r)"
    found = decided({"w": 0.3}, signals, maximize=utility, constraints=BUDGET)
    assert found == pytest.approx(ces(0.3, 0), rel=1e-8)


def test_a_true_pole_is_not_averaged_away():
    with pytest.raises(invopt.SolveError, match="undefined"):
        decided({"a": 0.0}, minimize="exp(a * y) + y + (x - 1)^4 / a", upper=2)


@pytest.mark.parametrize("r", [0.05, 0.5, 1 - 1e-6, 1.0, 1.001, 5.0])
def test_disappointment_aversion_has_its_closed_form(r):
    one, other = np.array([[50.0, 60, 90, 20], [50.0, 45, 15, 100]])
    found = invopt.predict(
        cases.disappointment_averse(), {"max1": one, "max2": other}, {"a": 2, "r": r}
    )
    logs = np.log(one / other)
    ratio = np.exp(np.sign(logs) * (np.abs(logs) - np.log(2)).clip(0) / r)
    assert found["x1"] == pytest.approx(ratio / (ratio / one + 1 / other), abs=1e-7)


@pytest.mark.parametrize(
    ("keys", "theta", "expected"),
    [
        ({"maximize": "log(1 + x) + a * log(1 + y) - x / 2 - y"}, 0.5, [1, 0]),
        ({"maximize": "a * log(x) + log(y) - x - y"}, 0.0, [0, 1]),
        ({"maximize": "a * sqrt(x) + sqrt(y)", "constraints": {"c": "x + y <= 0"}}, 2.0, [0, 0]),
        ({"maximize": "a * sqrt(x) + sqrt(y) - x - y", "upper": [0, 5]}, 2.0, [0, 0.25]),
        ({"minimize": "x^1.5 + a * x + y^2.5 - 2.5 * y"}, 1.0, [0, 1]),
        ({"minimize": "x^4 + a * y^4", "lower": -1}, 1.0, [0, 0]),
        (
            {"minimize": "x * log(x) + (1 - x) * log(1 - x) + a * x + y"},
            -20.0,
            [1 - 2.0611536e-9, 0],
        ),
        ({"minimize": "x - a * log(x - 5) + y / (3 - y) - 3 * y"}, 2.0, [7, 2]),
        ({"maximize": "a * log(x) + log(y) + log(1e-3 - x - y)"}, 2.0, [5e-4, 2.5e-4]),
        ({"maximize": "x + y + a * log(0.5 - x^2 - y^2)", "lower": -9}, 0.75, [0.25, 0.25]),
        ({"minimize": "exp(a * x) - a * 7 * x + exp(-y) + y / 2"}, 1e3, np.log([7**1e-3, 2])),
        ({"minimize": "(abs(x - 1) + abs(y - 2) + 3)^1.5 - a * x"}, 3.0, [2, 2]),
        ({"maximize": "x^a * y^3", "constraints": {"c": "x + y <= 5"}}, 2.0, [2, 3]),
        ({"maximize": "log(min(x, a * y)) - x - y"}, 2.0, [2 / 3, 1 / 3]),
        ({"minimize": "max(x - 1, 0)^3 - a * x + exp(abs(y - 2))"}, 3.0, [2, 2]),
        ({"maximize": "a * x + 4 * y", "constraints": {"c": "x^2 + y^2 <= 25e8"}}, 3.0, [3e4, 4e4]),
        (
            {"minimize": "1e4 * (x + y) + a * x^2 + y^3 / 24", "constraints": {"c": "x + y == 3"}},
            0.25,
            [1, 2],
        ),
    ],
)
def test_corners_and_domains(keys, theta, expected):
    (found,) = decided({"a": theta}, {"row": [1]}, **keys)
    assert found == pytest.approx(expected, rel=1e-7, abs=1e-8)


def test_a_variable_at_its_bound_is_exactly_there():
    assert decided({"a": 0.5}, maximize="a * log(1 + x) - p * x - y")[:2].tolist() == [[0, 0]] * 2


@pytest.mark.parametrize("budget", ["p * x + q * y <= income", "income >= p * x + q * y"])
def test_a_dual_is_that_of_the_utility_as_it_was_written(budget):
    keys = {"constraints": {"budget": budget}, "observed": {"price": "dual(budget)"}}
    found = decided({"w": 0.3}, maximize="x^w * y^(1 - w)", **keys)
    # The utility is proportional to income.
    assert found[:, 0] == pytest.approx((ces(0.3, 0) ** [0.3, 0.7]).prod(1) / SIGNALS["income"])


@pytest.mark.parametrize("backend", ["highs", "daqp", "scip"])
def test_a_named_backend_solves_the_qps(backend):
    forward = families.opened(CES, SIGNALS, backend)
    for rho in 0.5, -1.0:
        assert forward.solve(np.array([0.3, rho])).x == pytest.approx(ces(0.3, rho), rel=1e-8)
    assert forward.solver.used == {backend}
    assert families.forward_errors(5, rows=1, backend=backend) < 1e-6


def test_a_function_of_a_long_sum_stays_sparse():
    names = [f"x{j}" for j in range(400)]
    cost = " + ".join(f"{1 + j} * {x}^2" for j, x in enumerate(names))
    model = formula({"a": 0}, variables=names, minimize=f"{cost} - a * log({' + '.join(names)})")
    assert len(model.map.compiled.hessian.rows) == 401
    harmonic = (1 / np.arange(1, 401)).sum()
    assert invopt.predict(model, {"row": [1]}, {"a": 2})["x0"] == pytest.approx(harmonic**-0.5)


@pytest.mark.parametrize("seed", [0, 2, 6, 8])
def test_the_map_conforms(seed):
    problem, rng = families.drawn(seed, largest=3)
    model = problem.model(*problem.random_units(rng))
    forward = families.opened(model, problem.draw(rng, 3))
    thetas = model.unknowns.vector(problem.truth) * rng.uniform(0.9, 1.05, (4, len(problem.truth)))
    checks = [map_checks.CAPABILITIES[name] for name in model.map.capabilities]
    for check in *checks, map_checks.OF_EVERY_MAP["is repeatable"]:
        check(forward, thetas)


def test_a_model_that_has_been_solved_can_go_to_a_worker():
    invopt.predict(CES, SIGNALS, {"w": 0.3, "rho": 0.5})
    table = invopt.predict(pickle.loads(pickle.dumps(CES)), SIGNALS, {"w": 0.3, "rho": 0.5})
    assert table["x"] == pytest.approx(ces(0.3, 0.5)[:, 0])


def test_sioux_falls_has_its_published_equilibrium(outside_data):
    model, names, links = cases.sioux_falls(outside_data, {"B": (0, 1), "P": (1, 8)})
    table = invopt.predict(model, {"demand": [1]}, {"B": 0.15, "P": 4})
    flows = np.concatenate([table[name] for name in names])
    assert cases.beckmann(links, flows) == pytest.approx(cases.SIOUX_FALLS_OPTIMUM, rel=1e-8)
    assert flows == pytest.approx(links["flow"], abs=0.01)
