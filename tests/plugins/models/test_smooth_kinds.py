"""Formulas, Pyomo, CVXPY and the domain kinds state the same problems, and compile to QPs."""

import re

import numpy as np
import pyomo.environ as pyo
import pytest

import invopt_framework as invopt
from invopt_framework.files.fingerprints import model_fingerprint
from tests import smooth_cases as cases

cp = pytest.importorskip("cvxpy")

GOODS = ["x[0]", "x[1]"]
UNKNOWNS = {"w": (0.2, 5), "rho": (-2, 0.9)}


def as_formula():
    return invopt.make_model(
        "formula",
        variables=GOODS,
        lower=0,
        maximize="x[0]^rho / rho + w * x[1]^rho / rho",
        constraints={"budget": "p[0] * x[0] + p[1] * x[1] <= income"},
        unknowns=UNKNOWNS,
    )


def in_pyomo():
    m = pyo.ConcreteModel()
    m.w, m.rho, m.income = (pyo.Param(mutable=True) for _ in range(3))
    m.p, m.x = pyo.Param([0, 1], mutable=True), pyo.Var([0, 1], domain=pyo.NonNegativeReals)
    m.utility = pyo.Objective(expr=(m.x[0] ** m.rho + m.w * m.x[1] ** m.rho) / m.rho, sense=-1)
    m.budget = pyo.Constraint(expr=m.income >= m.p[0] * m.x[0] + m.p[1] * m.x[1])
    return invopt.make_model("pyomo", model=m, signals=["p", "income"], unknowns=UNKNOWNS)


def in_cvxpy():
    w, rho, income = (cp.Parameter(name=name) for name in ("w", "rho", "income"))
    p, x = cp.Parameter(2, name="p"), cp.Variable(2, name="x", nonneg=True)
    utility = cp.hstack([1, w]) @ cp.power(x, rho) / rho
    problem = cp.Problem(cp.Maximize(utility), [(p @ x <= income).set_label("budget")])
    return invopt.make_model("cvxpy", problem=problem, signals=[p, "income"], unknowns=UNKNOWNS)


def as_consumer(**keys):
    keys = {"form": "ces", "exponent": "rho", "unknowns": UNKNOWNS} | keys
    prices = ["p[0]", "p[1]"]
    return invopt.make_model(
        "consumer", goods=GOODS, utility=[1, "w"], prices=prices, budget="income", **keys
    )


def test_every_way_in_gives_the_same_model_and_estimate():
    rng = np.random.default_rng(0)
    prices, income = rng.uniform(1, 3, (30, 2)), rng.uniform(5, 10, 30)
    x = cases.ces_demand(np.array([1, 2]), -0.5, prices, income) + rng.normal(0, 0.02, (30, 2))
    table = dict(zip(["p[0]", "p[1]", *GOODS], [*prices.T, *x.T], strict=True)) | {"income": income}
    models = [way() for way in (as_formula, in_pyomo, in_cvxpy, as_consumer)]
    assert len(set(map(model_fingerprint, models))) == 1
    first, *others = (invopt.fit(model, table, loss="squared").theta for model in models[:3])
    assert first == pytest.approx({"w": 2, "rho": -0.5}, abs=0.05)
    assert others == [pytest.approx(first, rel=1e-6)] * 2
    assert model_fingerprint(as_consumer(exponent="2 * rho")) != model_fingerprint(models[0])


def test_a_fit_finds_its_way_from_values_that_no_budget_allows():
    model = invopt.make_model(
        "formula",
        variables=["x", "y"],
        maximize="log(x - g) + 2 * log(y - h)",
        constraints={"budget": "p * x + y == income"},
        unknowns={"g": (0, 40), "h": (0, 40)},
    )
    signals = {"p": np.linspace(1, 3, 12), "income": np.resize([20.0, 30, 25], 12)}
    estimate = invopt.fit(model, invopt.predict(model, signals, {"g": 2, "h": 1}))
    assert estimate.theta == pytest.approx({"g": 2, "h": 1})
    assert "from 1 start." in estimate.notes[0]


def test_exact_choices_among_ten_goods_give_the_weights_and_the_exponent():
    model, table, truth = cases.ces_consumer(10, 40, -0.7)
    assert invopt.fit(model, table).theta == pytest.approx(truth, abs=1e-6)


@pytest.mark.parametrize(
    ("keys", "least"),
    [
        ({"form": "cobb-douglas"}, [0, 0]),
        ({"form": "ces", "exponent": 0}, [0, 0]),
        ({"form": "stone-geary", "subsistence": [2, "1 / 2"]}, [2, 0.5]),
    ],
)
def test_a_consumer_shares_out_what_subsistence_leaves(keys, least):
    model = as_consumer(**{"exponent": None, "unknowns": {"w": (0, 5)}} | keys)
    table = invopt.predict(model, {"p[0]": [2], "p[1]": [4], "income": [20]}, {"w": 3})
    expected = least + (20 - np.dot(least, [2, 4])) * np.array([0.25, 0.75]) / [2, 4]
    assert [table[good][0] for good in GOODS] == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"form": "cse"}, "did you mean 'ces'"),
        ({"exponent": None}, "'exponent' is missing"),
        ({"satiation": [1, 1]}, 'satiation goes with form = "quadratic"'),
    ],
)
def test_a_consumers_keys_must_suit_its_form(keys, words):
    with pytest.raises(invopt.InputError, match=words):
        as_consumer(**keys)


@pytest.mark.parametrize("power", [1, 3])
def test_commodities_share_congested_edges(power):
    edges = {
        "ab": {"source": "a", "target": "b"},
        "fast": {"source": "b", "target": "c", "congestion": "k", "power": power, "scale": 2},
        "slow": {"source": "b", "target": "c", "cost": 16},
    }
    commodities = {"far": {"a": "-d", "c": "d"}, "near": {"b": -5, "c": 5}}
    model = invopt.make_model(
        "network-flow", edges=edges, commodities=commodities, unknowns={"k": (1, 9)}
    )
    assert model.observed.columns == tuple(edges)
    assert ("matrices" in model.map.capabilities) == (power == 1)
    table, fast = invopt.predict(model, {"d": [20]}, {"k": 2}), 2 * 8 ** (1 / power)
    assert [table[name][0] for name in edges] == pytest.approx([20, fast, 25 - fast])


def test_a_network_whose_commodities_cannot_reach_every_edge_is_fitted():
    roads = {"ac": (10, 900), "bc": (14, 2000), "ab": (3, 600)}
    edges = {
        name: {"source": name[0], "target": name[1], "cost": time, "scale": capacity}
        | {"congestion": f"{time} * B", "power": "P"}
        for name, (time, capacity) in roads.items()
    }
    commodities = {node: {node: f"-from_{node}", "c": f"from_{node}"} for node in "ab"}
    unknowns, truth = {"B": (0.01, 2), "P": (1, 8)}, {"B": 0.15, "P": 4}
    model = invopt.make_model(
        "network-flow", edges=edges, commodities=commodities, unknowns=unknowns
    )
    days = {"from_a": np.linspace(1200, 2600, 6), "from_b": np.resize([500.0, 2500, 1500], 6)}
    assert invopt.fit(model, invopt.predict(model, days, truth)).theta == pytest.approx(truth)


def test_a_formula_that_is_a_qp_is_that_qp():
    shared = {"variables": ["x", "y"], "lower": 0, "unknowns": {"r": (0, 5)}}
    relation = {"cap": "x <= limit - 2 * y"}
    stated = invopt.make_model(
        "formula", minimize="(x - r)^2 + x * y + y^2", constraints=relation, **shared
    )
    rows = {"constraints": ["cap"], "A": [[1, 2]], "relations": "<=", "b": ["limit"]}
    matrices = invopt.make_model("qp", Q=[[2, 1], [1, 2]], c=["-2 * r", 0], **rows, **shared)
    assert model_fingerprint(stated) == model_fingerprint(matrices)


@pytest.mark.parametrize("integer", [[], ["x"]])
def test_kinks_compile_to_a_linear_program(integer):
    cost = "2 * abs(x - s) + a * max(x - 1, 0) + 0.5 * (x - 1)"
    model = invopt.make_model(
        "formula", variables=["x"], minimize=cost, integer=integer, unknowns={"a": (0, 5)}
    )
    assert model.map.solves == ({"integer"} if integer else set())
    assert model.observed.columns == ("x",)
    found = [invopt.predict(model, {"s": [4]}, {"a": a})["x"][0] for a in (1, 2)]
    assert found == pytest.approx([4, 1])
    if not integer:
        stream = invopt.Stream(model, learner="implicit")
        stream.update({"s": 4, "x": 4})
        assert stream.theta["a"] == pytest.approx(1.5)


@pytest.mark.parametrize("integer", [[], ["y"]])
def test_entries_may_be_nonlinear_in_the_unknowns(integer):
    model = invopt.make_model(
        "qp",
        variables=["x", "y"],
        Q=[1, "1 / k"],
        c=["-k * price^e", "-price"],
        upper=["inf", 4],
        integer=integer,
        unknowns={"k": (0.1, 5), "e": (-2, 2)},
    )
    price = np.linspace(0.5, 4, 8)
    y = np.minimum(1.7 * price, 4)
    table = {"price": price, "x": 1.7 * price**-0.6, "y": y.round() if integer else y}
    assert invopt.fit(model, table).theta == pytest.approx({"k": 1.7, "e": -0.6}, abs=1e-6)


def test_an_lp_with_nonlinear_costs_is_fitted():
    keys = {"variables": ["x", "y"], "A": [[1, 1]], "b": ["need^k"], "lower": 0}
    model = invopt.make_model(
        "lp", c=["exp(a)", "price"], unknowns={"a": (-3, 3), "k": (0, 2)}, **keys
    )
    rng = np.random.default_rng(0)
    table = invopt.predict(
        model, {"price": rng.uniform(1, 4, 20), "need": rng.uniform(1, 4, 20)}, {"a": 1, "k": 0.7}
    )
    estimate = invopt.fit(model, table)
    assert estimate.mean_loss < 1e-12
    assert estimate.theta == pytest.approx({"a": 1, "k": 0.7}, abs=0.15)


MIX = np.array([[1.0, -2, 0.5], [0.3, 1, 1]])
ATOMS = {
    "matrices": lambda x: cp.sum_squares(MIX @ x - 1) + cp.quad_form(x, MIX.T @ MIX) + cp.mean(x),
    "shapes": lambda x: cp.sum(cp.max(cp.vstack([x, cp.cumsum(x)[::-1]]).T, axis=1)),
    "diagonals": lambda x: cp.trace(cp.diag(x) @ np.ones((3, 3))) + cp.diff(x)[0] / 4,
    "kinks": lambda x: cp.norm1(x - 1) + cp.norm_inf(MIX @ x) + cp.sum(cp.pos(x - 0.5)) - cp.min(x),
    "largest": lambda x: 3 * cp.sum_largest(x, 2) - cp.sum(cp.minimum(x, 1, 2 - x)),
    "huber": lambda x: cp.sum(cp.huber(x - np.array([3, -2, 1]), 0.5)),
    "powers": lambda x: cp.sum(cp.power(x - 1, 3) + cp.inv_pos(x) - cp.sqrt(x)),
    "norms": lambda x: cp.norm(x - 3) + cp.pnorm(x + 1, 3) + cp.quad_over_lin(x[:2], x[2]),
    "means": lambda x: -cp.geo_mean(x, [1, 0, 2]) - cp.harmonic_mean(x),
    "exponentials": lambda x: cp.log_sum_exp(MIX @ x) + cp.sum(cp.logistic(x) + cp.exp(-x)),
    "entropies": lambda x: (
        cp.sum(cp.kl_div(x, 2) - cp.entr(x) - cp.log1p(x)) + cp.rel_entr(x[0], x[1])
    ),
}


@pytest.mark.parametrize("name", ATOMS)
def test_cvxpys_atoms_give_clarabels_optimum(name):
    x, gain = cp.Variable(3, name="x", bounds=[0, 4]), cp.Parameter(3, name="gain", value=[2, 3, 1])
    objective = cp.Minimize(ATOMS[name](x) + cp.sum_squares(x) / 4 - gain @ x)
    problem = cp.Problem(objective, [cp.sum(x) <= 5, x[0] >= x[2] / 2])
    least = problem.solve(solver="CLARABEL")
    model = invopt.make_model("cvxpy", problem=problem, unknowns={"gain[0]": (0, 5)})
    assert model.observed.columns == ("x[0]", "x[1]", "x[2]")
    table = invopt.predict(model, {"row": [1]}, {"gain[0]": 2})
    x.value = np.array([table[column][0] for column in model.observed.columns])
    assert objective.value == pytest.approx(least, rel=1e-6)


def test_cvxpys_members_integers_and_duals():
    flow, need = cp.Variable((2, 2), name="flow", nonneg=True), cp.Parameter(2, name="need")
    cost = cp.Parameter((2, 2), name="cost")
    objective = cp.Minimize(cp.sum(cp.multiply(cost, flow)))
    keys = {"signals": ["need"], "unknowns": {"cost": (0, 9)}}
    problem = cp.Problem(objective, [cp.sum(flow, axis=0) >= need])
    observed = {"f": "flow[1,0]", "price": "dual(1[1])"}
    model = invopt.make_model("cvxpy", problem=problem, observed=observed, **keys)
    theta = dict(zip(model.unknowns.names, [5, 2, 3, 4], strict=True))
    signals = {"need[0]": [1.5], "need[1]": [7]}
    table = invopt.predict(model, signals, theta)
    assert (table["f"][0], table["price"][0]) == pytest.approx((1.5, 2))
    whole = cp.Variable(2, name="whole", integer=[(0,)])
    problem = cp.Problem(objective, [cp.sum(flow, axis=0) == whole, whole >= need + 0.25])
    table = invopt.predict(invopt.make_model("cvxpy", problem=problem, **keys), signals, theta)
    assert (table["whole[0]"][0], table["whole[1]"][0]) == pytest.approx((2, 7.25))


@pytest.mark.parametrize(
    ("limit", "keys", "words"),
    [
        (lambda x: cp.lambda_max(cp.diag(x)) <= 1, {}, "constraint 1: the atom lambda_max is not"),
        (lambda x: cp.normNuc(cp.diag(x)) <= 1, {}, "the atom normNuc is not"),
        (lambda x: cp.diag(x) >> 0, {}, "PSD is not supported"),
        (lambda x: x <= cp.Parameter(name="cap"), {}, "Parameter cap has no value"),
        (lambda x: x <= cp.Variable(name="x"), {}, "two Variables or Parameters are named x"),
        (lambda x: x <= 1, {"signals": ["gian"]}, "did you mean 'gain'"),
        (lambda x: x <= 1, {"signals": ["gain"]}, "gain is both a signal and an unknown"),
        (lambda x: x[0] <= x[1], {"observed": {"y": "dual(1)"}}, "variables on both sides"),
    ],
)
def test_what_cvxpy_states_beyond_that_is_refused_by_name(limit, keys, words):
    x, gain = cp.Variable(2, name="x"), cp.Parameter(name="gain")
    problem = cp.Problem(cp.Maximize(gain * cp.sum(x)), [limit(x)])
    with pytest.raises(invopt.InputError, match=re.escape(words)):
        invopt.make_model("cvxpy", problem=problem, unknowns={"gain": (0, 1)}, **keys)


def test_pyomo_rows_may_be_curved_and_have_duals():
    m = pyo.ConcreteModel()
    m.a, m.cap = pyo.Param(mutable=True), pyo.Param(mutable=True)
    m.x, m.y, m.z = pyo.Var(), pyo.Var(), pyo.Var(initialize=1)
    m.z.fix()
    m.gain = pyo.Objective(expr=m.a**2 * m.x + 3 * m.y * m.z - abs(m.y - 9), sense=pyo.maximize)
    m.disc = pyo.Constraint(expr=m.cap >= m.x**2 + m.y**2)
    observed = {"x": "x", "y": "y", "price": "dual(disc)"}
    model = invopt.make_model(
        "pyomo", model=m, signals=["cap"], unknowns={"a": (0, 5)}, observed=observed
    )
    table = invopt.predict(model, {"cap": [25]}, {"a": 3**0.5})
    assert [table[name][0] for name in observed] == pytest.approx([3, 4, 0.5])
