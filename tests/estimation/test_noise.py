"""The default loss learns the law of the noise. SciPy's laws and optimisers give the answers."""

import json

import numpy as np
import pytest
import scipy.optimize
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st

import invopt_framework as invopt
from invopt_framework.base.statistics import student
from invopt_framework.estimation import recording
from invopt_framework.model.tails import Tails
from tests import families, smooth_cases
from tests.running import csv_text, invoke, least_squares, small_data

TAILS = {
    Tails(): scipy.stats.norm(),
    Tails(power=1): scipy.stats.laplace(),
    Tails(freedom=3): scipy.stats.t(3),
    Tails(power=6): scipy.stats.gennorm(6, scale=6 ** (1 / 6)),
}


def line(**keys):
    """x = a - p, and never below any lower bound."""
    return invopt.make_model(
        "qp", variables=["x"], Q=[1], c=["p - a"], unknowns={"a": (0, 100)}, **keys
    )


def prices(count, seed=0):
    rng = np.random.default_rng(seed)
    return rng, rng.uniform(0, 4, count)


@pytest.mark.parametrize("tails", TAILS, ids=lambda tails: tails.name)
def test_tails_match_scipys_laws(tails):
    law, z, step = TAILS[tails], np.linspace(-1.9, 1.9, 13), 1e-6
    assert tails.log_peak - tails.terms(z)[0] == pytest.approx(law.logpdf(z))
    assert -tails.tail_terms(z)[0] == pytest.approx(law.logsf(z), abs=1e-9)
    for terms in tails.terms, tails.tail_terms:
        rise = (terms(z + step)[0] - terms(z - step)[0]) / (2 * step)
        assert terms(z)[1] == pytest.approx(rise, abs=1e-5)
    information = law.expect(lambda x: tails.terms(np.array(x))[1] ** 2)
    assert tails.information == pytest.approx(information, rel=1e-4)
    assert scipy.stats.kstest(tails.draw(np.random.default_rng(0), (4000,)), law.cdf).pvalue > 0.01


@given(st.floats(1, 1e4), st.sampled_from([0.05, 1e-3, 1e-7]))
def test_students_quantile_matches_scipys(freedom, chance):
    assert student(freedom, chance) == pytest.approx(scipy.stats.t.isf(chance / 2, freedom), 3e-3)


@pytest.mark.parametrize("step", [0.001, 0.1, 0.25, 1, 5, 100])
def test_the_records_show_their_step(step):
    values = np.random.default_rng(0).uniform(0, 40 * step, (50, 1))
    both = np.hstack((np.round(np.round(values / step) * step, 9), values))
    assert recording.steps(both) == pytest.approx([step, 0])


@settings(max_examples=15)
@given(st.integers(0, 1000), st.integers(3, 200))
def test_normal_noise_gives_least_squares(seed, count):
    rng, p = prices(count, seed)
    x = 6 - p + rng.normal(0, 0.1, count)
    estimate = invopt.fit(line(), {"p": p, "x": x})
    assert estimate.plan["loss"] == "likelihood"
    assert estimate.theta["a"] == pytest.approx(np.mean(x + p), abs=1e-4)


def test_squared_stays_least_squares(small_files):
    data = small_data(400)
    data["x1"][7] = 500
    theta = invopt.fit(invopt.load_model("m.toml"), data, loss="squared").theta
    assert theta == pytest.approx(least_squares(data), 1e-5)


@pytest.mark.parametrize(("count", "typed"), [(40, 3209.0), (9, 3209.0), (40, -1e12), (5000, 32.0)])
def test_a_mistyped_cell_is_named_and_left_out(count, typed):
    rng, p = prices(count)
    x = 6 - p + rng.normal(0, 0.1, count)
    x[7] = typed
    estimate = invopt.fit(line(lower=0), {"p": p, "x": x})
    assert estimate.theta["a"] == pytest.approx(np.delete(x + p, 7).mean(), abs=1e-4)
    assert [(cell.row, cell.column, cell.observed) for cell in estimate.noise.wild] == [
        (8, "x", typed)
    ]
    assert "x in row 8" in estimate.noise.statement
    assert estimate.identification["a"].high - estimate.identification["a"].low < 0.2


def test_a_typo_among_exact_records_leaves_the_exact_answer():
    _, p = prices(30)
    x = 6.123 - p
    x[3] *= 10
    estimate = invopt.fit(line(), {"p": p, "x": x})
    assert estimate.theta["a"] == pytest.approx(6.123, abs=1e-6)
    assert (estimate.noise.wild_count, estimate.status) == (1, "local")


def test_heavy_tails_give_students_estimate():
    rng, p = prices(1500)
    x = 6 - p + 0.1 * rng.standard_t(2, len(p))
    estimate = invopt.fit(line(), {"p": p, "x": x})
    _, centre, scale = scipy.stats.t.fit(x + p, fdf=2)
    assert (estimate.noise.law, estimate.noise.freedom) == ("student-t", 2)
    assert estimate.theta["a"] == pytest.approx(centre, abs=5e-4)
    assert estimate.noise.scale["x"] == pytest.approx(scale, rel=0.03)


def test_someone_who_mostly_picks_corners_is_not_given_a_compromise(outside_data):
    table = smooth_cases.columns(outside_data / "budget_lines/cfgk_2007.csv")
    own = (table["subject"] == 328) & (table["round"] <= 40)
    estimate = invopt.fit(
        smooth_cases.disappointment_averse(), {k: v[own] for k, v in table.items()}
    )
    # A grid search of the closed form puts least absolute errors at r = 0.01, and squares at 0.54.
    assert estimate.noise.law == "laplace"
    assert estimate.theta["r"] < 0.05


def test_uniform_noise_gives_nearly_the_midrange():
    rng, p = prices(2000)
    x = 6 - p + rng.uniform(-0.25, 0.25, len(p))
    estimate = invopt.fit(line(), {"p": p, "x": x})
    assert estimate.noise.law == "generalised-normal"
    assert abs(estimate.theta["a"] - 6) < 0.25 / np.sqrt(3 * len(p)) / 2


def test_records_that_are_cut_off_give_tobins_estimate():
    rng, p = prices(600)
    x = np.maximum(np.maximum(2 - p, 0) + rng.normal(0, 0.5, len(p)), 0)

    def deviance(at):
        law = scipy.stats.norm(np.maximum(at[0] - p, 0), at[1])
        return -np.where(x > 0, law.logpdf(x), law.logcdf(0)).sum()

    best = scipy.optimize.minimize(deviance, [2, 0.5], method="Nelder-Mead").x
    estimate = invopt.fit(line(lower=0), {"p": p, "x": x})
    assert estimate.noise.floor == {"x": 0}
    assert estimate.theta["a"] == pytest.approx(best[0], abs=0.005)


def test_an_idle_plants_exact_zeros_are_not_cut_off():
    rng, p = prices(300)
    x = np.maximum(3 - p, 0) * (1 + 0.1 * rng.normal(size=len(p)))
    noise = invopt.fit(line(lower=0), {"p": p, "x": x}).noise
    assert (noise.floor, noise.wild_count) == ({}, 0)
    assert noise.growth["x"] == pytest.approx(0.1, rel=0.25)


def test_each_column_gets_its_own_scale():
    model = invopt.make_model(
        "qp", variables=["x", "y"], Q=[1, 1], c=["-a", "-a"], unknowns={"a": (0, 9)}
    )
    x, y = np.random.default_rng(0).normal(3, [[0.1], [0.2]], (2, 2000))
    estimate, weights = invopt.fit(model, {"x": x, "y": y}), [1 / x.var(), 1 / y.var()]
    assert estimate.noise.scale == pytest.approx({"x": x.std(), "y": y.std()}, rel=0.01)
    assert estimate.theta["a"] == pytest.approx(np.average([x.mean(), y.mean()], 0, weights), 1e-4)
    # Weights and a prior keep their meaning beside the squared distance.
    weighted = invopt.fit(model, {"x": x, "y": y}, weights={"y": 3}).theta["a"]
    assert weighted == pytest.approx((x.mean() + 3 * y.mean()) / 4, 1e-6)
    pulled = invopt.fit(model, {"x": x, "y": y}, ridge=1, prior={"a": 0}).theta["a"]
    assert pulled == pytest.approx((x.mean() + y.mean()) / 3, 1e-6)


@pytest.mark.parametrize("as_precisions", [True, False])
def test_row_weights_give_weighted_least_squares(as_precisions):
    rng, p = prices(400)
    w = rng.choice([1.0, 100.0], len(p))
    x = 6 - p + rng.normal(0, 0.5 / np.sqrt(w) if as_precisions else 0.5, len(p))
    estimate = invopt.fit(line(row_weight="w"), {"p": p, "x": x, "w": w})
    assert estimate.theta["a"] == pytest.approx(np.average(x + p, weights=w), abs=1e-5)
    assert estimate.noise.by_weight == as_precisions


@pytest.mark.parametrize("learner", ["batch", "newton"])
def test_wild_rows_cost_the_consumer_little(learner):
    family = families.paper_consumer(0)
    clean = family.data(300)
    wild = {
        k: np.where(np.arange(300) % 20 == 7, v + 5, v) if k[0] == "x" else v
        for k, v in clean.items()
    }
    least_squares = family.error(invopt.fit(family.model, clean, loss="squared").theta)
    assert family.error(invopt.fit(family.model, wild, learner=learner).theta) < 1.5 * least_squares


def capped(count, spread, seed=0):
    """x = min(want, cap), for a cap that wavers about 2."""
    rng, want = prices(count, seed)
    model = invopt.make_model(
        "qp", variables=["x"], Q=[1], c=["-want"], upper="cap", unknowns={"cap": (0, 9)}
    )
    return model, {"want": want, "x": np.minimum(want, rng.normal(2, spread, count))}


def test_a_wavering_cap_is_not_underestimated():
    model, data = capped(4000, 0.8)
    estimate = invopt.fit(model, data)
    assert invopt.fit(model, data, loss="squared").theta["cap"] < 1.95
    assert estimate.noise.law == "wavering"
    assert estimate.theta["cap"] == pytest.approx(2, abs=0.035)
    assert estimate.noise.wavering["cap"] == pytest.approx(0.8, rel=0.2)


def test_wavering_costs_of_an_lp_get_a_spread_and_an_interval():
    keys = {"variables": ["own", "bought"], "c": ["cost", "p"], "A": [[1, 1]], "b": [1]}
    model = invopt.make_model("lp", lower=0, unknowns={"cost": (0, 10)}, **keys)
    rng, p = prices(600)
    own = 1.0 * (rng.normal(2, 0.3, len(p)) < p)
    estimate = invopt.fit(model, {"p": p, "own": own, "bought": 1 - own})

    def deviance(at):
        return -scipy.stats.norm.logcdf((2 * own - 1) * (p - at[0]) / at[1]).sum()

    cost, spread = scipy.optimize.minimize(deviance, [2, 0.3], method="Nelder-Mead").x
    found = estimate.identification["cost"]
    assert estimate.theta["cost"] == pytest.approx(cost, abs=0.02)
    assert estimate.noise.wavering["cost"] == pytest.approx(spread, rel=0.2)
    assert found.low < 2 < found.high < found.low + 0.2


def test_a_stream_recognises_wavering():
    model, data = capped(300, 0.5)
    estimate = invopt.fit(model, data, learner="newton")
    assert estimate.noise.wavering["cap"] == pytest.approx(0.5, rel=0.3)
    assert estimate.theta["cap"] == pytest.approx(2, abs=0.1)


def test_a_stream_follows_a_change_that_first_looks_wild():
    rng, p = prices(420)
    x = np.where(np.arange(len(p)) < 350, 6, 20) - p + rng.normal(0, 0.1, len(p))
    theta = invopt.fit(line(), {"p": p, "x": x}, learner="newton", forget=0.9).theta
    assert theta["a"] == pytest.approx(20, abs=0.2)


def test_simulate_draws_from_the_fitted_law(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng, p = prices(3000)
    x = np.maximum(np.maximum(3 - p, 0) + 0.2 * rng.standard_t(4, len(p)), 0).round(2)
    model = line(lower=0)
    estimate = invopt.fit(model, {"p": p, "x": x})
    drawn = invopt.simulate(model, {"p": p}, estimate, noise="fitted")["x"]
    exact = np.maximum(3 - p, 0)
    assert scipy.stats.ks_2samp((drawn - exact).round(2), (x - exact).round(2)).pvalue > 0.01
    assert (drawn.min(), drawn.tolist()) == (0, drawn.round(2).tolist())
    estimate.save("e.json")
    assert invopt.simulate(model, {"p": p}, "e.json", noise="fitted")["x"] == pytest.approx(drawn)
    with pytest.raises(invopt.InputError, match="holds the law of its noise"):
        invopt.simulate(model, {"p": p}, estimate.theta, noise="fitted")


def test_simulate_draws_wavering_unknowns():
    model, data = capped(500, 0.3)
    drawn = invopt.simulate(model, {"want": data["want"]}, invopt.fit(model, data), noise="fitted")
    assert (drawn["x"] <= data["want"] + 1e-6).all()
    assert drawn["x"][data["want"] > 3].std() == pytest.approx(0.3, rel=0.25)


def test_the_command_says_what_it_found(small_files):
    data = small_data(200)
    data["x2"][4] = 77
    with open("d.csv", "w") as file:
        file.write(csv_text(data))
    noise = json.loads(invoke("fit", "m.toml", "d.csv", "--json", "--out", "e.json").stdout)[
        "noise"
    ]
    assert (noise["wild"][0]["row"], noise["wild"][0]["column"]) == (6, "x2")
    assert noise["statement"] in invoke("fit", "m.toml", "d.csv").stdout
    command = "simulate", "m.toml", "d.csv", "--estimate", "e.json", "--noise"
    assert invoke(*command, "fitted").stdout.count("\n") == 201
    assert "or 'fitted'" in invoke(*command, "loud", code=2).stderr
