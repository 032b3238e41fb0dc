"""Kinds of problem on which a default fit can be wrong with no warning, with the right answers."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import logsumexp

import invopt_framework as invopt


def squared_error(model, table, theta):
    predicted = invopt.predict(model, table, theta)
    return sum(np.mean((predicted[name] - table[name]) ** 2) for name in model.observed.columns)


def test_three_rows_of_a_year_show_a_cap():
    model = invopt.make_model(
        "qp", variables=["x"], Q=[1], c=["-p"], lower=0, upper="cap", unknowns={"cap": (0, 200)}
    )
    rng = np.random.default_rng(0)
    p = rng.uniform(0.5, 4.5, 8760)
    p[rng.choice(len(p), 3)] = 45, 60, 80
    estimate = invopt.fit(model, {"p": p, "x": np.minimum(p, 30) + rng.normal(0, 0.1, len(p))})
    found = estimate.identification["cap"]
    assert estimate.theta["cap"] == pytest.approx(30, abs=0.2)
    assert found.verdict == "determined"
    assert 29.5 < found.low < found.high < 30.5


def test_a_column_in_other_units_does_not_drown_the_rest():
    units, truth = np.array([1, 100, 1]), {"c0": -3.4, "c1": -2.8, "c2": -3.7}
    hessian = np.array([[1.74, 0.21, 0.01], [0.21, 2.32, 0.24], [0.01, 0.24, 2.17]])
    model = invopt.make_model(
        "qp",
        sense="max",
        variables=["x0", "x1", "x2"],
        Q=-hessian / np.outer(units, units),
        c=[f"-(c{j} + p{j}) / {unit}" for j, unit in enumerate(units)],
        A=np.array([[0.8, 0.91, 1.0], [0.98, 1.19, 1.38]]) / units,
        relations="<=",
        b=["2.5 + s0", "3.45 + s1"],
        lower=0,
        upper=3 * units,
        unknowns=dict.fromkeys(truth, (-6, 0)),
    )
    rng = np.random.default_rng(0)
    signals = {name: rng.uniform(-1.5, 1.5, 40) for name in model.signals}
    table = invopt.predict(model, signals, truth)
    for name, unit in zip(model.variables, units, strict=True):
        table[name] = table[name] + rng.normal(0, 0.1 * unit, 40)
    estimate = invopt.fit(model, table)
    assert estimate.theta == pytest.approx(truth, abs=0.3)
    for name, found in estimate.identification.items():
        assert found.low < estimate.theta[name] < found.high


def test_bounds_of_a_million_hide_no_small_costs():
    truth = {"c0": -1.5, "c1": -2.2, "c2": -1.7, "c3": -1.2}
    variables = ["x0", "x1", "x2", "x3"]
    model = invopt.make_model(
        "lp",
        sense="max",
        variables=variables,
        integer=variables,
        c=[f"-(c{j} + p{j})" for j in range(4)],
        A=[[1.03, 1.09, 0.68, 1.39], [1.46, 0.62, 1.06, 1.26]],
        relations="<=",
        b=["4.07 + s0", "4.76 + s1"],
        lower=0,
        upper=2,
        unknowns=dict.fromkeys(truth, (-1e6, 1e6)),
    )
    rng = np.random.default_rng(0)
    signals = {name: rng.uniform(-1.5, 1.5, 40) for name in model.signals}
    table = invopt.simulate(model, signals, truth, noise=0.1)
    estimate = invopt.fit(model, table)
    assert squared_error(model, table, estimate) <= squared_error(model, table, truth) + 1e-9
    assert estimate.theta == pytest.approx(truth, abs=1)


def test_records_may_break_a_tie_of_known_costs_their_own_way():
    # q is p in other units, so any mix of the two is as good.
    model = invopt.make_model(
        "lp",
        variables=["p", "q", "r", "s", "t"],
        c=[1, 0.2, 2, "k1", "k2"],
        A=[[1, 0.2, 0, 0, 5], [1, 0.2, 0, 1, 0]],
        b=["first", "second"],
        lower=0,
        upper=[8, 100, 8, 4, 8],
        unknowns={"k1": (0, 10), "k2": (0, 10)},
    )
    first, second, mix = np.random.default_rng(0).uniform((2, 2, 0), (14, 14, 0.5), (8, 3)).T
    table = {"first": first, "second": second, "p": mix * second, "q": 5 * (1 - mix) * second}
    table |= {"r": np.zeros(8), "s": np.zeros(8), "t": np.maximum(first - second, 0) / 5}
    estimate = invopt.fit(model, table)
    assert estimate.mean_loss == pytest.approx(0, abs=1e-12)
    assert estimate.theta["k1"] + estimate.theta["k2"] / 5 > 1
    assert estimate.theta["k2"] < 5


def test_random_splits_are_not_explained_by_equal_costs():
    plants = ["coal", "gas", "oil"]
    model = invopt.make_model(
        "lp",
        variables=plants,
        c=[f"cost_{plant}" for plant in plants],
        A=[[1, 1, 1]],
        relations="==",
        b=["demand"],
        lower=0,
        upper=100,
        unknowns={f"cost_{plant}": (0, 200) for plant in plants},
    )
    rng = np.random.default_rng(0)
    demand = rng.uniform(40, 150, 40)
    splits = dict(zip(plants, rng.dirichlet([5, 5, 5], 40).T * demand, strict=True))
    estimate = invopt.fit(model, {"demand": demand, **splits})
    assert estimate.mean_loss > 100
    assert estimate.status != "optimal"
    assert any(note.startswith("No costs that were found explain") for note in estimate.notes)


@pytest.mark.parametrize("loss", ["auto", "suboptimality"])
def test_a_prior_gives_the_nearest_costs_that_explain_the_record(loss):
    model = invopt.make_model(
        "lp",
        variables=["road", "rail"],
        c=["w_road", "w_rail"],
        A=[[1, 1]],
        relations="==",
        b=[1],
        lower=0,
        unknowns={
            "w_road": {"lower": 0, "upper": 20, "start": 5},
            "w_rail": {"lower": 0, "upper": 20, "start": 8},
        },
    )
    theta = invopt.fit(model, {"road": [0], "rail": [1]}, loss=loss, ridge=0.01).theta
    assert theta == pytest.approx({"w_road": 6.5, "w_rail": 6.5}, abs=0.05)
    assert theta["w_rail"] < theta["w_road"]


@pytest.mark.parametrize("seed", range(3))
def test_a_whole_unknown_objective_fits_exact_rows(seed):
    rng, cells = np.random.default_rng(seed), [(i, j) for i in range(3) for j in range(i, 3)]
    model = invopt.make_model(
        "qp",
        variables=["x0", "x1", "x2"],
        c=["c0", "c1", "c2"],
        Q=[[f"2 * q{min(i, j)}{max(i, j)}" for j in range(3)] for i in range(3)],
        A=[[f"a{i}{j}" for j in range(3)] for i in range(2)],
        relations="<=",
        b=["b0", "b1"],
        lower=0,
        upper=1,
        unknowns={f"c{j}": (0, 1) for j in range(3)}
        | {f"q{i}{j}": (0 if i == j else -1, 1) for i, j in cells},
    )
    root = rng.uniform(-0.55, 0.55, (3, 3))
    truth = {f"c{j}": rng.random() for j in range(3)}
    truth |= {f"q{i}{j}": root[i] @ root[j] + 0.05 * (i == j) for i, j in cells}
    rows = rng.uniform(-1, 0.5, (2, 3, 30))
    sides = np.einsum("ijk,jk->ik", rows, rng.random((3, 30)))
    signals = {f"a{i}{j}": rows[i, j] for i, j in np.ndindex(2, 3)}
    table = invopt.predict(model, signals | {"b0": sides[0], "b1": sides[1]}, truth)
    assert invopt.fit(model, table).mean_loss < 1e-12


def test_noisy_choices_are_fitted_as_well_as_by_a_logit():
    rng, (count, items, tastes) = np.random.default_rng(0), (300, 6, 12)
    model = invopt.make_model(
        "lp",
        sense="max",
        variables=[f"x{i}" for i in range(items)],
        c=[" + ".join(f"b{k} * f{i}_{k}" for k in range(tastes)) for i in range(items)],
        A=[[1] * items],
        relations="==",
        b=[1],
        lower=0,
        upper=[f"offered{i}" for i in range(items)],
        unknowns={f"b{k}": (-3, 3) for k in range(tastes)},
    )
    truth, features = rng.normal(0, 0.4, tastes), rng.normal(size=(count, items, tastes))
    offered = np.arange(items) < rng.integers(3, items + 1, (count, 1))
    absent = np.where(offered, 0, -np.inf)
    chosen = (features @ truth + rng.gumbel(size=offered.shape) + absent).argmax(axis=1)
    table = {f"f{i}_{k}": features[:, i, k] for i, k in np.ndindex(items, tastes)}
    for i in range(items):
        table |= {f"x{i}": 1.0 * (chosen == i), f"offered{i}": 1.0 * offered[:, i]}

    def deviance(theta):
        utilities = features @ theta + absent
        return (logsumexp(utilities, axis=1) - utilities[np.arange(count), chosen]).sum()

    def cosine(theta):
        return theta @ truth / np.linalg.norm(theta) / np.linalg.norm(truth)

    logit = cosine(minimize(deviance, np.zeros(tastes)).x)
    assert cosine(invopt.fit(model, table).vector) > max(logit - 0.005, 0.96)


@pytest.mark.parametrize("integer", [[], ["x", "y", "z"]])
def test_costs_that_are_pinned_tie_as_known_ones_do(integer):
    model = invopt.make_model(
        "lp",
        variables=["x", "y", "z"],
        integer=integer,
        c=["a", "b", "k"],
        A=[[1, 1, 1]],
        b=["demand"],
        lower=0,
        upper=4,
        unknowns={"a": (5, 5), "b": (5, 5), "k": (0, 10)},
    )
    table = {"demand": [3, 4, 6, 10], "x": [1, 4, 2, 4], "y": [2, 0, 4, 4], "z": [0, 0, 0, 2]}
    estimate = invopt.fit(model, table)
    assert (estimate.status, estimate.mean_loss) == ("optimal", pytest.approx(0, abs=1e-12))
    assert 5 < estimate.theta["k"] < 10


def test_a_given_start_is_tried():
    # The loss has hundreds of local minima in the frequency.
    wave = invopt.FunctionMap(lambda theta, row: [np.sin(theta["w"] * row["t"])], ["x"], ["t"])
    model = invopt.Model.of(wave, {"w": {"lower": 0, "upper": 900, "start": 123.39}})
    t = np.random.default_rng(0).uniform(0, 10, 40)
    assert invopt.fit(model, {"t": t, "x": np.sin(123.4 * t)}).theta["w"] == pytest.approx(123.4)


def test_three_purchases_among_thirty_thousand_show_a_taste():
    model = invopt.make_model(
        "qp", variables=["x"], Q=[1], c=["price - taste"], lower=0, unknowns={"taste": (0, 100)}
    )
    rng = np.random.default_rng(0)
    price = rng.uniform(90, 100, 30_000)
    price[rng.choice(len(price), 3)] = 60, 70, 75
    table = {"price": price, "x": np.maximum(80 - price, 0) + rng.normal(0, 0.1, len(price))}
    assert invopt.fit(model, table).theta["taste"] == pytest.approx(80, abs=0.2)
