import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import invopt_framework as invopt
from tests import families

Q = np.array([[2.0, 0.5], [0.5, 1.0]])
NOISE_FLOOR = 2 * 0.25**2 / 3


def interior(seed=0, **changes):
    """Appendix C.1: the rows never bind, so the decision is −Q⁻¹(c + u)."""
    keys = {"variables": ["x1", "x2"], "Q": Q, "c": ["c1 + u1", "c2 + u2"], "A": np.eye(2)}
    keys |= {"b": [-10, -10], "unknowns": {"c1": (-1, 1, 1), "c2": (-1, 1, -1)}}
    model = invopt.make_model("qp", **keys | changes)
    return families.Family(model, {"c1": -0.5, "c2": 0.3}, (-1, 1), np.random.default_rng(seed))


def columns(data, *names):
    return np.array([data[name] for name in names]).T


def test_the_constants_of_the_interior_example_are_the_known_ones():
    family = interior()
    data = family.data(50)
    constants = invopt.TheoryConstants.of(family.model, data)
    B, R, D, lam = constants.B, constants.R, constants.D, constants.lam
    assert (D, lam, constants.kappa) == pytest.approx((2**0.5, (3 - 2**0.5) / 2, 1))
    assert pytest.approx(np.linalg.norm(columns(data, "x1", "x2"), axis=1).max()) == R
    largest = max(
        np.linalg.norm(np.linalg.solve(Q, (columns(data, "u1", "u2") + c).T), axis=0).max()
        for c in itertools.product((-1, 1), repeat=2)
    )
    assert largest <= B <= 1.2 * largest
    assert constants.lipschitz == pytest.approx(4 * (B + R) / lam)
    assert constants.rate / 7**0.5 == pytest.approx(D * lam / (2 * (B + R) * 14**0.5))
    assert constants.bound(50) == pytest.approx(8 * 2**0.5 * (B + R) * D * 50**0.5 / lam)
    assert constants.bound(50, 0.9 * constants.rate) > constants.bound(50)
    assert constants.bound(50, 1.1 * constants.rate) > constants.bound(50)


def test_regret_stays_under_the_bound_and_the_loss_nears_the_noise_floor():
    family = interior()
    data = family.data(2000)
    constants = invopt.TheoryConstants.of(family.model, data)
    estimate = invopt.fit(family.model, data, learner="implicit", rate=constants.rate)
    found = invopt.regret(estimate)

    # The loss is linear least squares here, so the best fit in hindsight has a closed form.
    centred = columns(data, "x1", "x2") + np.linalg.solve(Q, columns(data, "u1", "u2").T).T
    assert found.fixed_loss == pytest.approx(((centred - centred.mean(axis=0)) ** 2).sum())
    losses = estimate.trace.table[:, 1]
    assert found.total == pytest.approx(losses.sum() - found.fixed_loss)
    assert 0 < found.total < invopt.regret_bound(family.model, data)
    assert losses[:100].mean() > losses[:500].mean() > losses.mean() > NOISE_FLOOR
    assert losses[1000:].mean() == pytest.approx(NOISE_FLOOR, rel=0.1)
    assert estimate.mean_loss == pytest.approx(NOISE_FLOOR, rel=0.05)


@pytest.mark.parametrize("batch_size", [1, 4])
def test_regret_against_the_truth_counts_every_row(batch_size):
    family = interior()
    data = family.data(10)
    estimate = invopt.fit(family.model, data, learner="implicit", batch_size=batch_size)
    before = np.vstack(([1, -1], estimate.trace.table[:, 3:]))[np.arange(10) // batch_size]
    predicted = -np.linalg.solve(Q, (before + columns(data, "u1", "u2")).T).T
    online = ((predicted - columns(data, "x1", "x2")) ** 2).sum()
    found = invopt.regret(estimate, against=family.truth)
    assert float(found) == pytest.approx(online - 10 * family.loss(data))


def test_a_row_without_a_loss_counts_on_neither_side():
    keys = {"variables": ["x"], "c": [1], "A": [[1]], "b": ["need"], "upper": "cap"}
    model = invopt.make_model("lp", unknowns={"cap": (0, 9, 0)}, **keys)
    estimate = invopt.fit(model, {"need": [3, 2], "x": [8, 2.5]}, learner="implicit")
    found = invopt.regret(estimate, against={"cap": 5})
    assert (found.rows, found.fixed_loss, found.total) == pytest.approx((1, 0.25, 0), abs=1e-6)


def test_regret_needs_an_online_run_with_its_rows():
    with pytest.raises(invopt.InputError, match="online run"):
        invopt.regret(invopt.Stream(interior().model, learner="implicit").estimate)


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.booleans())
def test_implied_constants_bound_what_they_should(seed, unknown_curvature):
    rng = np.random.default_rng(seed)
    corner = "3 + q * u1 * u1" if unknown_curvature else "3 + u1"
    side = "0.3 * q" if unknown_curvature else 0.4
    family = interior(
        seed,
        Q=[[corner, side], [side, 1.5]],
        c=["c1 * u2 + u1 + q", "c2 - 2 * c1"],
        b=rng.uniform(-1, 0, 2),
        unknowns={"c1": (-1, 2), "c2": (-1, 1), "q": (0, 2)},
    )
    family.truth["q"] = 1.0
    data = family.data(10)
    constants = invopt.TheoryConstants.of(family.model, data)
    program = family.model.program
    corners = np.array(list(itertools.product((-1.0, 2), (-1, 1), (0, 2))))
    features = program.features(columns(data, *family.model.signals))
    decided = [family.decisions(data, family.model.unknowns.named(theta)) for theta in corners]
    assert np.linalg.norm(decided, axis=2).max() <= constants.B
    for (one, x), (two, z) in itertools.combinations(zip(corners, decided, strict=True), 2):
        distance = np.linalg.norm(one - two)
        losses = [((d - columns(data, "x1", "x2")) ** 2).sum(axis=1) for d in (x, z)]
        assert np.abs(losses[0] - losses[1]).max() <= constants.lipschitz * distance
        for row, point in zip(features, x, strict=True):
            f, g = program.at(row, one), program.at(row, two)
            assert np.linalg.eigvalsh(f.hessian.dense)[0] >= constants.lam - 1e-12
            change = f.hessian @ point + f.cost - g.hessian @ point - g.cost
            assert np.linalg.norm(change) <= constants.kappa * distance + 1e-12


def test_without_data_the_error_names_the_constants_to_give():
    with pytest.raises(invopt.InputError, match=r"give B \(.*, R \([^(]*$"):
        invopt.TheoryConstants.of(interior().model)
    boxed = interior(lower=-3, upper=4).model
    assert pytest.approx(32**0.5) == invopt.TheoryConstants.of(boxed, R=6).B


def test_unbounded_unknowns_need_a_radius_unless_relations_close_them():
    data, open_box = interior().data(5), {"c1": (0, math.inf), "c2": (0, math.inf)}
    with pytest.raises(invopt.InputError, match=r"give D \([^(]*$"):
        invopt.TheoryConstants.of(interior(unknowns=open_box).model, data)
    assert invopt.TheoryConstants.of(interior(unknowns=open_box).model, data, D=3).D == 3
    simplex = interior(unknowns=open_box, unknown_constraints=["c1 + c2 == 2"])
    assert 2 <= invopt.TheoryConstants.of(simplex.model, data).D <= 8**0.5 + 1e-9


@pytest.mark.parametrize(
    "false",
    [{"B": 0.01}, {"R": 0.01}, {"D": 1}, {"lam": 1}, {"kappa": 0.5}, {"B": -1}, {"kapa": 1}],
)
def test_a_false_constant_is_refused(false):
    family = interior()
    with pytest.raises(invopt.InputError, match=next(iter(false))):
        invopt.TheoryConstants.of(family.model, family.data(5), **false)


@pytest.mark.parametrize(
    ("family", "reason"),
    [
        (lambda: families.paper_budget(0), "constraints hold budget"),
        (lambda: families.transshipment(0), "semidefinite"),
        (lambda: families.lp_costs(0), "linear"),
        (lambda: interior(observed=["x1"]), "every variable observed"),
        (lambda: interior(Q=["c1 + 1", 1]), "definite Q for every"),
        (lambda: interior(integer=["x1"]), "integer"),
        (lambda: families.paper_consumer(0), "Assumption 3.3 fails"),
    ],
)
def test_the_bound_is_refused_where_the_theorem_does_not_apply(family, reason):
    family = family()
    with pytest.raises(invopt.PlanningError, match=reason):
        invopt.regret_bound(family.model, family.data(5))


def test_the_interior_example_meets_the_assumption():
    family = interior()
    check = invopt.check_assumption(family.model, family.data(20), samples=40)
    assert (check.trials, check.counter_example) == (800, None)


def test_a_counter_example_can_be_repeated():
    family = families.paper_consumer(0)
    data = family.data(20)
    example = invopt.check_assumption(family.model, data).counter_example
    assert example.signals["p3"] == data["p3"][example.row - 1]
    signals, alpha = {name: [value] for name, value in example.signals.items()}, example.alpha
    mixed = {k: alpha * v + (1 - alpha) * example.theta2[k] for k, v in example.theta1.items()}
    x, z, between = (family.decisions(signals, t) for t in (example.theta1, example.theta2, mixed))
    assert np.linalg.norm(alpha * x + (1 - alpha) * z - between) == pytest.approx(example.left)
    assert example.left > example.right


def test_the_check_has_the_square_that_the_paper_omits():
    """S = 1 / (1 − θ) meets the printed form, yet its loss at y = 3 is concave."""
    model = invopt.make_model("qp", variables=["x"], Q=["1 - t"], c=[-1], unknowns={"t": (0, 0.1)})
    loss = [(3 - 1 / (1 - t)) ** 2 for t in (0, 0.05, 0.1)]
    assert loss[1] > (loss[0] + loss[2]) / 2
    example = invopt.check_assumption(model, {"x": [3.0]}).counter_example
    apart = abs(1 / (1 - example.theta1["t"]) - 1 / (1 - example.theta2["t"]))
    assert example.right < example.left < example.right / apart
