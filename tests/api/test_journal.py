import json
import tomllib

import attrs
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import invopt_framework as invopt
from tests import families
from tests.running import SMALL_MODEL, csv_text, invoke, small_data

MODEL = invopt.make_model(**tomllib.loads(SMALL_MODEL))
DATA = small_data(24)
PLAN = {"learner": "implicit", "rate": 3, "batch_size": 3}


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state.json"


def part(*ends, data=DATA):
    return {name: column[slice(*ends)] for name, column in data.items()}


def fit(data, state=None, **keys):
    return invopt.fit(MODEL, data, state=state, **PLAN | keys)


def stop_after(count):
    def progress(done, total):
        if done == count:
            raise KeyboardInterrupt

    return progress


@settings(max_examples=15)
@given(st.lists(st.tuples(st.integers(1, 8), st.integers(1, 8)), min_size=1, max_size=3))
def test_appended_pieces_with_reruns_equal_one_run(tmp_path_factory, pieces):
    state, top = tmp_path_factory.mktemp("run") / "state.json", 0
    for size, stop in pieces:
        piece, top = part(top, top + size), top + size
        with pytest.raises(KeyboardInterrupt):
            fit(piece, state, append=True, progress=stop_after(min(stop, size)))
        fit(piece, state, append=True)
        appended = fit(piece, state, append=True)
    whole = fit(part(top))
    assert (appended.theta, appended.observations) == (whole.theta, top)
    assert appended.running_loss == whole.running_loss
    assert fit(piece, state).theta == whole.theta
    assert fit(DATA, state).theta == fit(DATA).theta


@pytest.mark.parametrize("learner", ["implicit", "newton", "gradient"])
@pytest.mark.parametrize("make", [families.consumer, families.transshipment])
def test_a_loaded_stream_carries_on_exactly(state, learner, make):
    family = make(0)
    rows = families.rows_of(family.data(14))
    stream = invopt.Stream(family.model, learner=learner)
    for row in rows[:9]:
        stream.update(row)
    stream.save(state)
    loaded = invopt.Stream.load(state, make(0).model)
    assert [loaded.update(row) for row in rows[9:]] == [stream.update(row) for row in rows[9:]]
    assert loaded.estimate.to_dict() == stream.estimate.to_dict()
    assert loaded.context.plan.task.explicit == {"learner"}


def test_python_rows_and_a_file_hash_alike(state, tmp_path):
    data = DATA | {"x2": np.where(np.arange(24) == 1, -np.nan, DATA["x2"])}
    stream = invopt.Stream(MODEL, **PLAN)
    for row in families.rows_of(part(5, data=data)):
        stream.update(row)
    stream.save(state)
    (tmp_path / "d.csv").write_text(csv_text(dict(reversed(data.items()))).replace("nan", ""))
    assert invopt.fit(MODEL, tmp_path / "d.csv", state=state).theta == fit(data).theta


@pytest.mark.parametrize(
    ("data", "keys", "words"),
    [
        (part(10, 24), {}, "does not begin with them"),
        (DATA | {"x1": DATA["x1"] + 1e-9 * (np.arange(24) == 9)}, {}, "does not begin with them"),
        (part(6), {}, "ends after 6"),
        (DATA, {"rate": 4}, "implicit.rate = 3.0, not 4.0"),
        (DATA, {"loss": "absolute"}, "loss squared, not absolute"),
        (DATA | {"u1": [*DATA["u1"][:-1], "oops"]}, {}, "oops"),
    ],
)
def test_a_refusal_leaves_the_state_as_it_was(state, data, keys, words):
    fit(part(10), state)
    before = state.read_bytes()
    with pytest.raises(invopt.InputError, match=words):
        fit(data, state, **keys)
    assert state.read_bytes() == before


def test_the_backend_may_change(state):
    fit(part(9), state, backend="daqp")
    assert list(invopt.Stream.load(state, MODEL).context.plan.backends) == ["daqp"]
    resumed = fit(DATA, state, backend="highs")
    assert resumed.theta == pytest.approx(fit(DATA).theta, abs=1e-5)
    assert "highs" in resumed.plan["backend"]


def test_another_model_is_refused(state):
    fit(part(3), state)
    other = invopt.make_model(**tomllib.loads(SMALL_MODEL) | {"Q": [1, 2]})
    with pytest.raises(invopt.InputError, match="another model"):
        invopt.Stream.load(state, other)


def test_new_input_that_begins_like_the_last_loses_no_row(state):
    order = [0, 1, 2, 3, 4, 0, 1, 7, 8, 0]
    data = {name: column[order] for name, column in DATA.items()}
    for ends in (0, 5), (5, 9), (9, 10):
        estimate = fit(part(*ends, data=data), state, append=True)
    assert (estimate.theta, estimate.observations) == (fit(data).theta, 10)
    assert estimate.data is None
    assert fit(data, state).observations == 10


@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 3)), min_size=2, max_size=8))
def test_files_that_grow_and_come_again_in_any_order_count_once(tmp_path_factory, runs):
    state = tmp_path_factory.mktemp("run") / "state.json"
    lengths, order = {}, []
    for file, growth in runs:
        old = lengths.get(file, 0)
        lengths[file] = new = min(max(old + growth, 1), 8)
        estimate = fit(part(8 * file, 8 * file + new), state, append=bool(order))
        order += range(8 * file + old, 8 * file + new)
    once = fit({name: column[order] for name, column in DATA.items()})
    assert (estimate.theta, estimate.observations) == (once.theta, len(order))


def test_an_old_copy_or_all_the_files_joined_add_nothing(state):
    for ends in (0, 5), (0, 7), (7, 12), (0, 12), (12, 14):
        fit(part(*ends), state, append=True)
    invopt.Stream.load(state, MODEL).save(state)
    before = state.read_bytes()
    for ends in (0, 5), (0, 7), (7, 12), (0, 12):
        assert fit(part(*ends), state, append=True).theta == fit(part(14)).theta
    assert state.read_bytes() == before


def test_rows_from_python_count_as_the_first_input(state):
    stream = invopt.Stream(MODEL, **PLAN)
    for row in families.rows_of(part(5)):
        stream.update(row)
    stream.save(state)
    fit(part(5, 9), state, append=True)
    assert fit(part(5), state, append=True).observations == 9


def test_new_input_that_differs_from_an_old_one_in_its_last_row_loses_none(state):
    fit(part(7), state)
    fit(part(7, 9), state, append=True)
    similar = {name: column[[0, 1, 2, 3, 4, 5, 9]] for name, column in DATA.items()}
    assert fit(similar, state, append=True).observations == 16


def test_a_day_of_hourly_rows_adds_under_sixty_bytes_to_the_state(state):
    sizes = []
    for day in range(11):
        fit(small_data(24, seed=day), state, append=True, batch_size=12)
        sizes.append(state.stat().st_size)
    assert sizes[-1] - sizes[0] < 10 * 60


def test_a_long_partial_repeat_is_neither_new_nor_a_rerun(state, monkeypatch):
    monkeypatch.setattr("invopt_framework.api.digests.MOST_HELD_BACK", 4)
    fit(part(12), state, append=True)
    with pytest.raises(invopt.InputError, match="but not all of it"):
        fit(part(9), state, append=True)


@pytest.mark.parametrize("size", [1, 3])
def test_a_bad_row_or_a_failed_solve_changes_nothing(state, tmp_path, size):
    text = 'kind="lp"\nvariables=["x"]\nc=[1]\nA=[[1]]\nb=["need"]\nupper="cap"\n'
    (model := tmp_path / "m.toml").write_text(text + "[unknowns]\ncap={lower=0,upper=9,start=0}")
    command = ("fit", model, "-", "--learner", "implicit", "--set", f"batch_size={size}", "--state")
    invoke(*command, tmp_path / "clean.json", stdin="need,x\n2,2\n")
    for bad, code in ("oops,1", 2), ("20,1", 4):
        invoke(*command, state, stdin=f"need,x\n2,2\n{bad}\n3,3\n", code=code)
        saved, clean = (json.loads(p.read_text()) for p in (state, tmp_path / "clean.json"))
        assert saved["progress"] == clean["progress"]
    stream = invopt.Stream.load(state, invopt.load_model(model))
    before = stream.progress
    for bad in {"need": "oops", "x": 1}, {"need": 20, "x": 1}:
        with pytest.raises(invopt.InvoptError):
            stream.update(bad)
    assert stream.progress is before


@pytest.mark.parametrize(
    "spoil",
    [
        lambda text: "",
        lambda text: text[: len(text) // 2],
        lambda text: text.replace('"t": 1', '"t": 2'),
        lambda text: text.replace('"format": 2', '"format": 3'),
        lambda text: '{"format": 1, "theta": {"a": 1}}',
        lambda text: "[" * 100_000,
    ],
)
def test_a_damaged_state_is_refused_and_kept(state, spoil):
    fit(part(3), state)
    state.write_text(spoiled := spoil(state.read_text()))
    with pytest.raises(invopt.InputError, match=r"damaged|format 3"):
        fit(DATA, state, append=True)
    assert state.read_text() == spoiled


def test_a_component_that_is_no_plugin_is_given_again(state):
    @attrs.frozen
    class Counting:
        step: float = 0.5
        needs = ("residuals",)

        def start(self, context, history):
            return {"theta": np.zeros(2)}

        def update(self, context, state, forward):
            return invopt.Update({"theta": state["theta"] + self.step})

    invopt.fit(MODEL, part(2), learner=Counting(), state=state)
    assert invopt.fit(MODEL, part(5), learner=Counting(), state=state).theta["a"] == 2.5
    with pytest.raises(invopt.InputError, match=r"step = 0\.5"):
        invopt.Stream.load(state, MODEL, learner=Counting(1))


def test_a_stored_file_of_format_1_still_resumes(state, cases):
    state.write_bytes((cases / "state_format_1.json").read_bytes())
    model = invopt.load_model(cases / "state_format_1.toml")
    data = {
        "u": [1, 2, 4, 2, 1],
        "v": [2, 1, 1, 3, 2],
        "total": [3, 4, None, 5, 3],
        "price": [1] * 5,
    }
    alone = invopt.fit(model, data, learner="implicit", rate=2, batch_size=2)
    resumed = invopt.fit(model, data, state=state)
    assert resumed.theta == pytest.approx(alone.theta, abs=1e-6)
    assert "first 3 rows" in resumed.notes[-1]
