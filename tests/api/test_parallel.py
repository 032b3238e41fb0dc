import os
import pickle
import sys
import tomllib
from pathlib import Path

import attrs
import numpy as np
import pytest
import threadpoolctl

import invopt_framework as invopt
from invopt_framework.api.parallel import spread
from tests.running import SMALL_MODEL, csv_text, invoke, least_squares, small_data

MODEL = invopt.make_model(**tomllib.loads(SMALL_MODEL))
PARTS = {name: small_data(10, seed, a=1 + seed / 2) for seed, name in enumerate("dcba")}
DATA = {key: np.concatenate([part[key] for part in PARTS.values()]) for key in PARTS["a"]}
DATA["who"] = np.repeat(list(PARTS), 10)


@pytest.fixture(scope="module", autouse=True)
def no_workers_left():
    yield
    from joblib.externals.loky import get_reusable_executor

    get_reusable_executor().shutdown()


@pytest.mark.parametrize("jobs", [1, 2])
def test_results_keep_their_order_and_each_call_has_one_thread(jobs):
    def work(item):
        np.ones(2) @ np.ones(2)
        return item, os.getpid(), {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}

    counts = []
    with threadpoolctl.threadpool_limits(2):
        results = spread(work, range(6), jobs, progress=lambda *count: counts.append(count))
    items, processes, threads = zip(*results, strict=True)
    assert items == tuple(range(6))
    assert (os.getpid() in processes) == (jobs == 1)
    assert set().union(*threads) <= {1}
    assert counts == [(done, 6) for done in range(1, 7)]


def test_groups_do_not_depend_on_the_number_of_workers():
    alone, shared = (invopt.fit_groups(MODEL, DATA, "who", holdout=2, jobs=n) for n in (1, 2))
    assert "identification" in vars(shared["a"])
    assert shared.to_dict() == alone.to_dict()
    assert list(shared) == list(PARTS)
    first = {key: column[:8] for key, column in PARTS["b"].items()}
    assert shared["b"].theta == pytest.approx(least_squares(first))
    assert shared["b"].predict({"u1": [1], "u2": [1]})["x1"] == pytest.approx(
        shared["b"].theta["a"]
    )


def test_a_crash_or_an_error_in_one_group_loses_no_other():
    fatal, faulty = PARTS["c"]["x1"][0], PARTS["b"]["x1"][0]

    @attrs.frozen
    class Fragile:
        needs = ("residuals",)

        def fit(self, context, data):
            if data.values[0, 0] == fatal:
                os._exit(1)
            if data.values[0, 0] == faulty:
                raise ZeroDivisionError
            return invopt.Result(np.ones(2))

    groups = invopt.fit_groups(MODEL, DATA, "who", learner=Fragile(), jobs=2, identification=False)
    assert list(groups) == ["d", "a"]
    assert "died" in str(groups.failures["c"])
    assert "ZeroDivisionError" in str(groups.failures["b"])


def test_a_plugin_file_reaches_the_workers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.toml").write_text(SMALL_MODEL)
    Path("d.csv").write_text(csv_text(DATA))
    Path("mine.py").write_text(
        "import attrs, invopt_framework as invopt\n"
        "@attrs.frozen\n"
        "class Mine:\n"
        "    size: float = 1.0\n"
        "    def residuals(self, context, r): return self.size * (r * r).sum(1), self.size\n"
        "@invopt.hookimpl\n"
        "def invopt_losses(): yield invopt.Component('mine', Mine)\n"
    )
    command = "fit m.toml d.csv --by who --plugin mine.py --loss mine --set size=2 --json --jobs"
    shared, alone = (invoke(*command.split(), jobs) for jobs in (2, 1))
    assert shared.stdout == alone.stdout
    assert shared.stderr == ""


@pytest.mark.parametrize("keys", [{}, {"learner": "implicit", "backend": "highs"}])
def test_models_estimates_and_errors_survive_pickling(keys):
    estimate = invopt.fit(MODEL, PARTS["a"], holdout=2, **keys)
    model, copy, error = pickle.loads(pickle.dumps((MODEL, estimate, invopt.SolveError("why"))))
    assert copy.to_dict() == estimate.to_dict()
    assert invopt.fit(model, PARTS["a"], holdout=2, **keys).theta == estimate.theta
    assert (str(error), error.exit_code) == ("why", 4)


def test_a_cluster_that_loses_a_worker_gives_the_same_estimates(tmp_path):
    distributed = pytest.importorskip("distributed")
    plain = invopt.Stream(MODEL, learner="implicit").context.plan.learner.component
    marker, fatal = tmp_path / "died", PARTS["b"]["x1"][5]

    @attrs.frozen
    class DiesOnce:
        needs = plain.needs

        def start(self, *arguments):
            return plain.start(*arguments)

        def update(self, context, state, forward):
            if forward.data.values[0, 0] == fatal and not marker.exists():
                marker.touch()
                os._exit(1)
            return plain.update(context, state, forward)

    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        scheduler_port=0,
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=tmp_path,
    ) as cluster:
        address = cluster.scheduler_address
        shared = invopt.fit_groups(MODEL, DATA, "who", learner=DiesOnce(), scheduler=address)
    assert marker.exists()
    assert shared.to_dict() == invopt.fit_groups(MODEL, DATA, "who", learner=DiesOnce()).to_dict()
    assert len(shared) == 4


def test_a_scheduler_that_cannot_be_used_is_named(monkeypatch):
    pytest.importorskip("distributed")
    with pytest.raises(invopt.InputError, match="no Dask scheduler answers at nonsense://"):
        spread(abs, [1], scheduler="nonsense://")
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(invopt.PlanningError, match=r"\[dask\]"):
        spread(abs, [1], scheduler="nonsense://")
