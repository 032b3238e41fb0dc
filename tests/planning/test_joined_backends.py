"""Backends that are joined with + work in either order, wherever one backend does."""

import numpy as np
import pytest

import invopt_framework as invopt

KEYS = {"variables": ["x"], "c": ["u - a"], "lower": 0, "upper": 3, "unknowns": {"a": (0, 9)}}
MODELS = {
    "lp": invopt.make_model("lp", **KEYS),
    "qp": invopt.make_model("qp", Q=[1], **KEYS),
    "milp": invopt.make_model("lp", integer=["x"], **KEYS),
}
SIGNALS = np.array([1.0, 5, 3, 6, 2, 4.5])
CASES = [
    (kind, choices)
    for kind in MODELS
    for choices in (
        *({"learner": name} for name in ("batch", "newton", "gradient")),
        *({"learner": name} for name in ("implicit", "exact-batch") if kind != "milp"),
        *([{"m": 50}, {"learner": "exact-batch", "m": 50}] if kind != "milp" else []),
    )
]
joined = pytest.mark.parametrize("backend", ["daqp+highs", "highs+daqp"])


def table(kind):
    """The decisions at a = 4."""
    return {"u": SIGNALS, "x": (4 - SIGNALS).clip(0, 3) if kind == "qp" else 3.0 * (SIGNALS < 4)}


@joined
@pytest.mark.parametrize(("kind", "choices"), CASES, ids=str)
def test_a_fit_gives_what_auto_gives(backend, kind, choices):
    found, expected = (
        invopt.fit(MODELS[kind], table(kind), backend=b, **choices) for b in (backend, "auto")
    )
    assert found.theta == pytest.approx(expected.theta, abs=1e-3)
    assert found.identification["a"].verdict == expected.identification["a"].verdict
    assert list(found.context.inner(6).plan.backends) == backend.split("+")


@joined
@pytest.mark.parametrize("kind", MODELS)
def test_predictions(backend, kind):
    found = invopt.predict(MODELS[kind], {"u": SIGNALS}, {"a": 4}, backend=backend)
    assert found["x"] == pytest.approx(table(kind)["x"], abs=1e-7)


@joined
@pytest.mark.parametrize("kind", MODELS)
def test_a_saved_stream_keeps_its_backends_in_order(tmp_path, backend, kind):
    model, data = MODELS[kind], table(kind)
    stream = invopt.Stream(model, backend=backend, warm_start=data)
    stream.save(tmp_path / "s.json")
    loaded = invopt.Stream.load(tmp_path / "s.json", model)
    for one in (stream, loaded):
        one.update({"u": 3.5, "x": 3})
    assert list(loaded.context.plan.backends) == backend.split("+")
    assert loaded.theta == pytest.approx(stream.theta)
