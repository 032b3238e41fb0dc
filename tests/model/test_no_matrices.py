"""The guide's Cobb-Douglas consumer, which has no matrices, goes through every feature."""

import csv
import io
import json
import pickle
import re
from pathlib import Path

import attrs
import numpy as np
import pytest

import invopt_framework as invopt
from invopt_framework.planning.registry import DISTRIBUTION, registry
from tests.running import csv_text, invoke

GUIDE = Path(__file__).parents[2] / "docs" / "plugins" / "forward-model.md"
MODEL = """
kind = "cobb-douglas"
goods = ["tea", "milk", "rice"]
unknown_constraints = ["share_tea + share_milk <= 1"]

[unknowns]
share_tea = { lower = 0, upper = 1 }
share_milk = { lower = 0, upper = 1 }
"""
TRUTH = {"share_tea": 0.2, "share_milk": 0.5}
PLUGIN = "--plugin", "cobb_douglas.py"


def baskets(count, shares=(0.2, 0.5, 0.3), noise=0.1, seed=0):
    rng = np.random.default_rng(seed)
    table = {"income": rng.uniform(10, 20, count)}
    for good, share in zip(("tea", "milk", "rice"), shares, strict=True):
        price = table[f"price_{good}"] = rng.uniform(1, 3, count)
        table[good] = share * table["income"] / price + noise * rng.normal(size=count)
    return table


def rows(table):
    return [dict(zip(table, cells, strict=True)) for cells in zip(*table.values(), strict=True)]


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = re.search(r"# cobb_douglas\.py\n(.*?)```", GUIDE.read_text("utf-8"), re.DOTALL)
    Path("cobb_douglas.py").write_text(source[1])
    Path("m.toml").write_text(MODEL)
    return invopt.load_model("m.toml", ["cobb_douglas.py"])


@pytest.mark.parametrize("learner", ["auto", "newton"])
def test_exact_rows_give_the_truth(model, learner):
    estimate = invopt.fit(model, baskets(30, noise=0), learner=learner)
    assert estimate.theta == pytest.approx(TRUTH, abs=1e-5)
    assert estimate.plan["reformulation"] == "none"


def test_the_estimate_and_its_intervals_are_those_of_least_squares(model):
    table = baskets(200)
    tea, milk, rice = (table["income"] / table[f"price_{g}"] for g in ("tea", "milk", "rice"))
    design = np.block([[tea, 0 * milk, -rice], [0 * tea, milk, -rice]]).T
    records = np.concatenate((table["tea"], table["milk"], table["rice"] - rice))
    best, squares = np.linalg.lstsq(design, records)[:2]
    halves = 1.96 * np.sqrt(squares / 598 * np.linalg.inv(design.T @ design).diagonal())
    estimate = invopt.fit(model, table)
    assert estimate.vector == pytest.approx(best, abs=1e-6)
    assert estimate.theta == pytest.approx(TRUTH, abs=2 * halves.max())
    for found, value, half in zip(estimate.identification.values(), best, halves, strict=True):
        assert found.verdict == "determined"
        assert (value - found.low, found.high - value) == pytest.approx((half, half), rel=0.2)


@pytest.mark.parametrize("options", [{"loss": "absolute"}, {"loss": "robust"}, {"ridge": 1e-3}])
def test_other_losses_and_a_prior(model, options):
    assert invopt.fit(model, baskets(60), **options).theta == pytest.approx(TRUTH, abs=0.005)


def test_a_stream_resumes_as_if_it_had_never_stopped(model):
    feed, whole, first = rows(baskets(40)), invopt.Stream(model), invopt.Stream(model)
    for row in feed:
        whole.update(row)
    for row in feed[:15]:
        first.update(row)
    first.save("s.json")
    resumed = invopt.Stream.load("s.json", invopt.load_model("m.toml", ["cobb_douglas.py"]))
    for row in feed[15:]:
        resumed.update(row)
    assert resumed.theta == whole.theta == pytest.approx(TRUTH, abs=0.005)


def test_a_state_notices_another_function():
    def taxed(rate):
        source = invopt.FunctionMap(lambda t, s: [t["a"] * s["u"] * (1 - rate)], ["x"], ["u"])
        return invopt.fit(invopt.Model.of(source, {"a": (0, 5)}), {"u": [1], "x": [1]}).fingerprint

    assert taxed(0.1) == taxed(0.1) != taxed(0.2)


def test_a_saved_estimate_predicts(model):
    estimate, new = invopt.fit(model, baskets(30, noise=0)), baskets(5, noise=0, seed=1)
    signals = {name: new[name] for name in model.signals}
    estimate.save("e.json")
    assert invopt.load_theta("e.json") == estimate.theta
    for predicted in (
        invopt.predict(model, signals, "e.json"),
        pickle.loads(pickle.dumps(estimate)).predict(signals),
        invopt.simulate(model, signals, TRUTH, noise=0),
    ):
        assert predicted["rice"] == pytest.approx(new["rice"], rel=1e-6)


@pytest.mark.parametrize("jobs", [1, 2])
def test_the_command_fits_and_predicts_each_group(model, jobs):
    homes = {"north": (0.2, 0.5, 0.3), "south": (0.6, 0.1, 0.3)}
    parts = [baskets(40, shares) | {"home": [home] * 40} for home, shares in homes.items()]
    table = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    Path("d.csv").write_text(csv_text(table))
    invoke("fit", "m.toml", "d.csv", *PLUGIN, "--by", "home", "--jobs", jobs, "--out", "e.json")
    for home, group in json.loads(Path("e.json").read_text())["groups"].items():
        assert list(group["theta"].values()) == pytest.approx(homes[home][:2], abs=0.005)
        assert group["identification"]["share_tea"]["verdict"] == "determined"
    printed = invoke("predict", "m.toml", "d.csv", *PLUGIN, "--estimate", "e.json").stdout
    tea = [float(row["tea"]) for row in csv.DictReader(io.StringIO(printed))]
    assert tea == pytest.approx(table["tea"], abs=0.4)


def test_the_command_keeps_a_state_validates_and_reports(model):
    table = baskets(40)
    Path("d.csv").write_text(csv_text(table))
    command = "fit", "m.toml", "-", *PLUGIN, "--state", "s.json", "--json"
    invoke(*command, stdin=csv_text(table, slice(20)))
    last = json.loads(invoke(*command, stdin=csv_text(table)).stdout.splitlines()[-1])
    assert (last["observations"], last["theta"]) == (40, pytest.approx(TRUTH, abs=0.005))
    shown = invoke("fit", "m.toml", "d.csv", *PLUGIN, "--holdout", 10, "--report", "r.html").stdout
    assert "the model does better than" in shown
    assert "Variables: 3 · Constraints: 0" in Path("r.html").read_text("utf-8")


@pytest.mark.filterwarnings("error")
def test_a_row_with_no_decision_is_named_and_left_out(model):
    table = baskets(30, noise=0)
    table["price_tea"][3] = 0
    estimate = invopt.fit(model, table)
    assert estimate.theta == pytest.approx(TRUTH, abs=1e-6)
    assert "At this estimate, row 4 is undefined." in estimate.notes


def test_a_function_that_jumps_is_scanned():
    source = invopt.FunctionMap(lambda t, s: [np.floor(s["u"] / t["a"])], ["x"], ["u"], False)
    u = np.random.default_rng(0).uniform(0, 20, 100)
    estimate = invopt.fit(invopt.Model.of(source, {"a": (1, 9)}), {"u": u, "x": u // 2.3})
    assert (estimate.mean_loss, estimate.theta["a"]) == (0, pytest.approx(2.3, abs=0.05))


@pytest.mark.parametrize("learner", ["batch", "gradient"])
def test_a_convex_loss_that_needs_no_matrices_runs(model, learner):
    @attrs.frozen
    class Convex:
        def gradient(self, context, forward, theta):
            decisions = forward.solve(theta)
            residuals = forward.outputs(decisions) - forward.data.values
            ((_, slopes),) = invopt.jacobians(forward, decisions)
            return (residuals**2).sum(axis=1), 2 * np.einsum("ij,ijk->ik", residuals, slopes)

    estimate = invopt.fit(model, baskets(100), learner=learner, loss=Convex())
    assert estimate.theta == pytest.approx(TRUTH, abs=0.01)


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        (kind, name)
        for kind in ("learner", "loss", "reformulation")
        for name, entry in registry().components[kind].items()
        if entry.provider.startswith(DISTRIBUTION)
        and name not in ("batch", "newton")
        and not hasattr(entry.factory, "residuals")
    ],
)
def test_a_component_that_needs_matrices_is_refused_with_what_can_run(model, kind, name):
    with pytest.raises(invopt.PlanningError, match=r"not an LP, a QP or a MILP\. What can run"):
        invopt.fit(model, baskets(5), **{kind: name})


def test_the_theory_and_export_refuse_it_but_regret_is_measured(model):
    table = baskets(20)
    for tool in invopt.regret_bound, invopt.check_assumption, invopt.TheoryConstants.of:
        with pytest.raises(invopt.PlanningError, match=r"does not apply: .* no matrices"):
            tool(model, table)
    with pytest.raises(invopt.PlanningError, match="not an LP"):
        invopt.export_update(model, table)
    online = invopt.fit(model, table, warm_start=baskets(10, seed=1))
    with pytest.raises(invopt.PlanningError, match="not an LP"):
        _ = online.context.kkt
    assert invopt.regret(online).theta == pytest.approx(TRUTH, abs=0.01)


def test_an_authors_slips_are_explained(model):
    Path("m.toml").write_text(MODEL.replace("share_milk", "share_mlik"))
    Path("d.csv").write_text(csv_text(baskets(5)))
    said = invoke("fit", "m.toml", "d.csv", *PLUGIN, code=2).stderr
    assert "asks for 'share_milk'; list it under [unknowns]" in said
    with pytest.raises(invopt.InputError, match="FunctionMap"):
        invopt.Model.of(lambda theta, signals: [], {"a": (0, 1)})
    loss = type("Loss", (), {"residuals": lambda *_: None, "capabilities": "matrices"})
    with pytest.raises(invopt.InputError, match="`capabilities`: a frozenset"):
        invopt.fit(model, "d.csv", loss=loss())
