import numpy as np
import pytest
from click.testing import CliRunner

import invopt_framework as invopt
from invopt_framework.cli.main import main
from invopt_framework.experiments.demos import find_experiments
from invopt_framework.experiments.runs import Trial, run_trial
from tests import families


def run(*words):
    return CliRunner().invoke(main, ["experiments", *map(str, words)])


def table(page):
    """Return the cells of a page's one table, by learner and heading."""
    lines = [line for line in page.read_text("utf-8").splitlines() if line.startswith("|")]
    heads, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    return {row[0]: dict(zip(heads, row, strict=True)) for row in rows}


def test_every_experiment_leaves_a_plot_and_a_table(tmp_path):
    result = run("--out", tmp_path / "new", "--repetitions", 1, "--rows", 3)
    assert result.exit_code == 0, result.output
    page = (tmp_path / "new" / "results.md").read_text("utf-8")
    for name in ("consumer", "budget", "transshipment", "warm-start", "exact-batch"):
        assert f"]({name}.png)" in page
        assert (tmp_path / "new" / f"{name}.png").read_bytes().startswith(b"\x89PNG")
    assert "| exact-batch | 3 |" in page


@pytest.mark.parametrize("jobs", [1, 2])
def test_the_table_holds_the_medians_of_ordinary_fits(jobs, tmp_path):
    (tmp_path / "results.md").write_text("a whole run")
    words = "--only", "budget", "--repetitions", 3, "--seed", 4, "--rows", 20, "--jobs", jobs
    assert run("--out", tmp_path, *words).exit_code == 0
    assert (tmp_path / "results.md").read_text() == "a whole run"
    found, family = table(tmp_path / "results-budget.md"), families.paper_budget(0)
    tables = [find_experiments(["budget"])[0].demo.draw(20, seed) for seed in (4, 5, 6)]
    fits = [invopt.fit(family.model, data, learner="implicit", rate=100) for data in tables]
    pairs = list(zip(fits, tables, strict=True))
    expected = {
        "budget": [fit.theta["budget"] for fit in fits],
        "Running loss": [fit.running_loss for fit in fits],
        "Final loss": [family.loss(data, fit.theta) for fit, data in pairs],
        "Regret": [20 * (fit.running_loss - family.loss(data)) for fit, data in pairs],
    }
    for heading, values in expected.items():
        assert float(found["implicit"][heading]) == pytest.approx(np.median(values), rel=1e-3)
    assert (list(found), found["batch"]["Regret"]) == (["implicit", "newton", "batch"], "")


def test_a_warm_start_begins_nearer_the_truth():
    (experiment,) = find_experiments(["warm-start"])
    cold, warm = (run_trial(Trial(experiment, f"implicit, {k}", 10, 0)) for k in ("cold", "warm"))
    assert warm.running_losses[0] < cold.running_losses[0] / 3
    assert cold.error == pytest.approx(families.paper_consumer(0).error(cold.theta), rel=0.15)


@pytest.mark.parametrize(
    ("words", "message"),
    [(["--only", "warm"], "did you mean 'warm-start'"), (["--jobs", 0], "jobs must be")],
)
def test_a_mistake_is_refused_before_any_work(words, message, tmp_path):
    result = run("--out", tmp_path / "new", *words)
    assert (result.exit_code, message in result.stderr, list(tmp_path.iterdir())) == (2, True, [])
