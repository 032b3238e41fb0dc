"""Exported updates, read back by other solvers."""

import numpy as np
import pytest
from click.testing import CliRunner

import invopt_framework as invopt
from invopt_framework.cli.main import main
from tests import families


def by_scip(path):
    model = pytest.importorskip("pyscipopt").Model()
    model.hideOutput()
    model.readProblem(str(path))
    model.optimize()
    return model.getObjVal(), {v.name: model.getVal(v) for v in model.getVars()}


def by_gurobi(path):
    gp = pytest.importorskip("gurobipy")
    with gp.Env(params={"OutputFlag": 0, "MIPGap": 0}) as env, gp.read(str(path), env) as model:
        model.optimize()
        return model.ObjVal, {v.VarName: v.X for v in model.getVars()}


def awkward():
    """A model whose names are keywords, numbers or alike once made safe."""
    return invopt.make_model(
        "qp",
        variables=["free", "e1", "flow[1,3]", "flow_1_3", "inflow"],
        Q=np.eye(5) + 0.3,
        c=["-end", "-objective", -1, 1, "u"],
        A=[[1, 1, 1, 1, 1]],
        relations=["<="],
        constraints=["the budget"],
        b=[3],
        lower=[0, 0.5, -1, 0, -np.inf],
        unknowns={"end": (0, 5, 1), "objective": (0, 5, 1)},
        unknown_constraints=["end + objective <= 2.2"],
    )


@pytest.mark.parametrize("read", [by_scip, by_gurobi])
@pytest.mark.parametrize("suffix", ["lp", "mps"])
@pytest.mark.parametrize("reformulation", ["kkt", "kkt-bigm"])
@pytest.mark.parametrize(("loss", "batch_size"), [("squared", 1), ("absolute", 2)])
def test_a_file_has_the_updates_optimum(tmp_path, read, suffix, reformulation, loss, batch_size):
    model, rng = awkward(), np.random.default_rng(0)
    data = {name: rng.uniform(0, 2, 4) for name in ("u", *model.variables)}
    choices = {"reformulation": reformulation, "loss": loss, "batch_size": batch_size, "rate": 3}
    stream = invopt.Stream(model, learner="implicit", **choices)
    step = [stream.update(row) for row in families.rows_of(data)][-1]
    invopt.export_update(model, data, tmp_path / f"update.{suffix}", row=4, **choices)
    objective, values = read(tmp_path / f"update.{suffix}")
    assert objective == pytest.approx(step.objective, rel=1e-5)
    assert values["_end"] == pytest.approx(step.theta["end"], abs=5e-3)


@pytest.mark.parametrize("suffix", ["lp", "mps"])
def test_highs_reads_an_update_with_no_pairs(tmp_path, suffix):
    import highspy

    model = invopt.make_model("qp", variables=["x"], Q=[1], c=["-r"], unknowns={"r": (0, 9, 1)})
    invopt.export_update(model, {"x": [4.0]}, tmp_path / f"update.{suffix}")
    highs = highspy.Highs()
    highs.silent()
    highs.readModel(str(tmp_path / f"update.{suffix}"))
    highs.run()
    # (r − 1)² / 2 + (4 − r)² is least at r = 3.
    assert highs.getObjectiveValue() == pytest.approx(3, rel=1e-5)


def test_the_pyomo_model_is_indexed_by_name():
    family = families.transshipment(0)
    model = invopt.export_update(family.model, family.data(1), reformulation="kkt-bigm")
    assert {"c23", "f13", "dual_node1", "dual_y1_upper", "active_f13_lower"} <= set(model.x)
    assert {"node1", "stationarity_f13", "M_dual_f13_lower"} <= set(model.rows)
    assert model.x["c23"].bounds == (1, 10)
    assert model.x["active_f13_lower"].is_integer()


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["--out", "a.lp"], 0, "Wrote a.lp"),
        (["--out", "a.txt"], 2, "must end in .lp or .mps"),
        (["--out", "absent/a.lp"], 2, "cannot write"),
        (["--out", "a.lp", "--row", "2"], 2, "from 1 to 1"),
        (["--out", "a.lp", "--set", "row=1"], 2, "not an option"),
        (["--out", "a.lp", "--learner", "batch"], 3, "--learner implicit"),
    ],
)
def test_the_command(cases, tmp_path, monkeypatch, arguments, code, words):
    monkeypatch.chdir(tmp_path)
    inputs = [str(cases / f"big_m_trap.{suffix}") for suffix in ("toml", "csv")]
    result = CliRunner().invoke(main, ["export", *inputs, *arguments])
    assert (result.exit_code, words in result.stderr) == (code, True), result.output
    assert [path.name for path in tmp_path.iterdir()] == (["a.lp"] if code == 0 else [])
