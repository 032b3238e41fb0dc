"""The status `optimal` is given only where the proof covers all that the user allowed."""

import attrs
import numpy as np
import pytest

import invopt_framework as invopt
from invopt_framework.qp.units import in_units
from tests import families

FAULTS = families.CASES / "faults"


def fitted(name, **choices):
    model = invopt.load_model(FAULTS / name / "model.toml")
    return invopt.fit(model, FAULTS / name / "data.csv", **choices)


def polygon(seed):
    """Return a model with costs of either sign, a record, and its squared distance to the rim."""
    rng = np.random.default_rng(seed)
    angles = np.sort(rng.uniform(0, 2 * np.pi, rng.integers(3, 8)))
    corners = np.column_stack((np.cos(angles), np.sin(angles))) * rng.uniform(1, 5, 2) + 3
    edges, record = np.roll(corners, -1, axis=0) - corners, rng.uniform(-1, 7, 2)
    along = (((record - corners) * edges).sum(axis=1) / (edges**2).sum(axis=1)).clip(0, 1)
    distance = ((corners + along[:, None] * edges - record) ** 2).sum(axis=1).min()
    inward = edges[:, ::-1] * (-1, 1)
    boxes = {name: (-rng.uniform(0.1, 3), rng.uniform(0.1, 3)) for name in ("cx", "cy")}
    keys = {"A": inward, "b": (inward * corners).sum(axis=1), "unknowns": boxes}
    model = invopt.make_model("lp", variables=["x", "y"], c=["cx", "cy"], **keys)
    return model, {"x": [record[0]], "y": [record[1]]}, distance


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_exact_batch_finds_the_nearest_face_of_any_polygon(first):
    for seed in range(first, first + 50):
        model, data, distance = polygon(seed)
        estimate = invopt.fit(model, data, learner="exact-batch")
        assert estimate.status == "optimal", seed
        assert np.abs(estimate.vector).max() > 0.05, seed
        assert estimate.mean_loss == pytest.approx(distance, rel=1e-6, abs=1e-10), seed


@pytest.mark.parametrize("choice", [{}, {"backend": "scip"}, {"reformulation": "kkt-bigm"}])
def test_exact_batch_reaches_costs_of_mixed_sign(choice):
    estimate = fitted("false-optimal", learner="exact-batch", **choice)
    assert (estimate.status, estimate.mean_loss) == ("optimal", pytest.approx(0.025))
    assert estimate.vector == pytest.approx([1 / 3, -1])


def test_a_relation_cuts_off_no_direction():
    forward = invopt.load_model(FAULTS / "false-optimal" / "model.toml").forward
    boxes = dict.fromkeys(("cx", "cy"), (-1, 1))
    model = invopt.Model.of(forward, boxes, unknown_constraints=["cx - cy <= 0.01"])
    estimate = invopt.fit(model, {"x": [2], "y": [2.5]}, learner="exact-batch")
    assert (estimate.status, estimate.mean_loss) == ("optimal", pytest.approx(0.025))


def test_a_convex_loss_claims_nothing_of_signs_that_it_did_not_try():
    assert fitted("false-optimal", loss="suboptimality").status == "approximate"


@pytest.mark.parametrize("learner", ["batch", "exact-batch", "implicit"])
def test_noise_beside_huge_values_is_not_taken_for_zero(learner):
    estimate = fitted("large-offset", learner=learner)
    assert estimate.status in ("local", "approximate")
    found = estimate.identification["a"]
    assert (found.high - found.low) / 2 == pytest.approx(0.17, abs=0.01)


def test_a_column_in_small_units_is_not_taken_for_exact():
    keys = {"Q": [1, 1], "c": ["-a - 1e6 * u", "-b"], "unknowns": {"a": (0, 9), "b": (0, 1)}}
    model = invopt.make_model("qp", variables=["x", "y"], **keys)
    data = {"u": [0, 1, 2], "x": [1, 1e6 + 1, 2e6 + 1], "y": [1e-4, 2e-4, 3e-4]}
    assert invopt.fit(model, data).status != "optimal"


@pytest.mark.parametrize("reformulation", ["kkt", "kkt-bigm"])
@pytest.mark.parametrize("seed", range(6))
def test_an_update_is_the_same_in_any_units(seed, reformulation):
    family = families.lp_costs(seed, 4, 3) if seed % 2 else families.consumer(seed, 4)
    (row,), names = families.rows_of(family.data(1)), family.model.variables
    program = family.model.program
    units = 10 ** np.random.default_rng(seed).uniform(-6, 6, program.n + program.m)
    scaled = in_units(family.model, units, 1e-5)
    assert scaled.observed.columns == names
    choices = {"learner": "implicit", "reformulation": reformulation, "rate": 5}
    plain, other = (invopt.Stream(model, **choices).update(row) for model in (family.model, scaled))
    assert (other.status, other.loss) == (plain.status, pytest.approx(plain.loss, rel=1e-6))
    assert other.objective == pytest.approx(plain.objective, rel=1e-6)


@pytest.mark.parametrize("loss", ["suboptimality", "fenchel-young", "augmented-suboptimality"])
def test_generous_bounds_do_not_loosen_a_convex_proof(loss):
    family = families.consumer(0, 3)
    data, forward = family.data(20), family.model.forward
    wide = invopt.Model.of(forward, dict.fromkeys(family.truth, (0, 1e7)))
    narrow = attrs.evolve(wide, unknowns=attrs.evolve(wide.unknowns, upper=np.full(3, 50.0)))
    one, other = (invopt.fit(model, data, loss=loss) for model in (narrow, wide))
    assert one.status == "optimal"
    assert other.status != "optimal" or other.vector == pytest.approx(one.vector, abs=0.01)
