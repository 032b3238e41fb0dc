"""The order of rows, units, and generous or missing bounds do not change what a fit predicts."""

import functools

import numpy as np
import pytest

import invopt_framework as invopt

NOISE = 0.05
TRUTH = {"c0": 2.0, "c1": 3.0, "c2": 2.5, "room": 3.0}
each = pytest.mark.parametrize(
    ("kind", "seed"), [("qp", 0), ("qp", 1), ("lp", 0), ("lp", 1), ("milp", 1)]
)


def problem(kind, seed, x_unit=1.0, theta_unit=1.0, bounds=(0, 6)):
    """Return a model with x1 counted in `x_unit`s, and c0 and room in `theta_unit`s."""
    units = np.array([1, x_unit, 1])
    sizes = {name: theta_unit if name in ("c0", "room") else 1.0 for name in TRUTH}
    keys = {"Q": -1.5 * units**2} if kind == "qp" else {}
    if kind == "milp":
        keys["integer"] = ["x0", "x2"]
    lower, upper = bounds
    return invopt.make_model(
        "qp" if kind == "qp" else "lp",
        sense="max",
        variables=["x0", "x1", "x2"],
        c=[f"({sizes[f'c{j}']} * c{j} - p{j}) * {units[j]}" for j in range(3)],
        A=[np.random.default_rng(seed).uniform(0.7, 1.3, 3) * units],
        relations="<=",
        b=[f"{theta_unit} * room + s"],
        lower=0,
        upper=2 / units,
        unknowns={name: (lower / size, upper / size) for name, size in sizes.items()},
        **keys,
    )


def signals(count, seed):
    rng = np.random.default_rng(seed)
    return {f"p{j}": rng.uniform(0, 4, count) for j in range(3)} | {"s": rng.uniform(-2, 1, count)}


@functools.cache
def table(kind, seed):
    return invopt.simulate(problem(kind, seed), signals(40, seed), TRUTH, noise=NOISE, seed=seed)


@functools.cache
def predictions(kind, seed, x_unit=1.0, **changes):
    """Return what a fit predicts for its own rows, in the plain units."""
    rows = table(kind, seed)
    estimate = invopt.fit(
        problem(kind, seed, x_unit, **changes), rows | {"x1": rows["x1"] / x_unit}
    )
    predicted = estimate.predict(rows)
    return np.column_stack((predicted["x0"], predicted["x1"] * x_unit, predicted["x2"]))


@each
def test_the_predictions_are_right_to_begin_with(kind, seed):
    exact = invopt.predict(problem(kind, seed), signals(40, seed), TRUTH)
    right = np.column_stack([exact[name] for name in ("x0", "x1", "x2")])
    assert predictions(kind, seed) == pytest.approx(right, abs=NOISE)


@each
def test_the_order_of_rows(kind, seed):
    rows, order = table(kind, seed), np.random.default_rng(seed).permutation(40)
    shuffled = invopt.fit(problem(kind, seed), {name: rows[name][order] for name in rows})
    predicted = shuffled.predict(rows)
    found = np.column_stack([predicted[name] for name in ("x0", "x1", "x2")])
    assert found == pytest.approx(predictions(kind, seed), abs=1e-9)


@each
def test_the_unit_of_a_variable(kind, seed):
    # In other units the columns' weights are estimated, which costs a little of the noise.
    found = predictions(kind, seed, x_unit=(1e3, 1e-3)[seed % 2])
    assert found == pytest.approx(predictions(kind, seed), abs=0.2 * NOISE)


@each
def test_the_unit_of_an_unknown(kind, seed):
    found = predictions(kind, seed, theta_unit=(1e4, 1e-4)[seed % 2])
    assert found == pytest.approx(predictions(kind, seed), abs=0.02 * NOISE)


@each
@pytest.mark.parametrize("bound", [1e6, np.inf])
def test_generous_or_missing_bounds(kind, seed, bound):
    found = predictions(kind, seed, bounds=(-bound, bound))
    assert found == pytest.approx(predictions(kind, seed), abs=0.02 * NOISE)
