"""Intervals on noise as real records have it, and of formulas in the unknowns."""

import json

import numpy as np
import pytest
import scipy.signal
import scipy.stats

import invopt_framework as invopt
from tests.families import names, rows_of
from tests.running import invoke


def line(bounds=(0, 100), **keys):
    """x = a - b p."""
    unknowns = {"a": bounds, "b": (-9, 9)}
    return invopt.make_model(
        "qp", variables=["x"], Q=[1], c=["b * p - a"], unknowns=unknowns, **keys
    )


def table(count, errors=None, seed=0):
    rng = np.random.default_rng(seed)
    p = rng.uniform(0, 4, count)
    return {"p": p, "x": 6 - p + (rng.normal(0, 0.1, count) if errors is None else errors(rng, p))}


def regression(data):
    """Return least squares, with its classical and its sandwich covariance."""
    design = np.column_stack((np.ones(len(data["p"])), -data["p"]))
    theta, inverse = np.linalg.lstsq(design, data["x"])[0], np.linalg.inv(design.T @ design)
    errors, spare = data["x"] - design @ theta, len(design) - 2
    scores = design * errors[:, None]
    sandwich = inverse @ scores.T @ scores @ inverse * len(design) / spare
    return theta, inverse * (errors @ errors) / spare, sandwich


def width(found):
    return found.high - found.low


def test_the_covariance_is_that_of_a_regression():
    data = table(3000)
    assert invopt.fit(line(), data).covariance == pytest.approx(regression(data)[1], rel=0.06)


def test_unequal_errors_get_the_sandwich():
    data = table(500, lambda rng, p: rng.normal(0, 0.01 + 0.1 * (p - 2) ** 2))
    found = invopt.fit(line(), data, loss="squared").identification["b"]
    half = scipy.stats.t.ppf(0.975, 498) * np.sqrt(regression(data)[2][1, 1])
    assert width(found) == pytest.approx(2 * half, rel=0.03)
    assert "allows for unequal errors" in found.statement


def test_the_users_weights_carry_into_the_interval():
    model = invopt.make_model(
        "qp", variables=["x", "y"], Q=[1, 1], c=["-a", "-a"], unknowns={"a": (0, 9)}
    )
    x, y = np.random.default_rng(0).normal(3, [[0.1], [1.0]], (2, 400))
    for weights, own in ({"y": 0}, x), ({"x": 0}, y):
        found = invopt.fit(model, {"x": x, "y": y}, weights=weights).identification["a"]
        right = scipy.stats.ttest_1samp(own, 0).confidence_interval()
        assert (found.low, found.high) == pytest.approx(right, abs=1e-3)


def serial(rng, p):
    return scipy.signal.lfilter([0.06], [1, -0.8], rng.normal(size=len(p)))


@pytest.mark.parametrize("streamed", [False, True])
def test_serial_errors_widen_the_interval(streamed):
    model = invopt.make_model("qp", variables=["x"], Q=[1], c=["p - a"], unknowns={"a": (0, 9)})
    data, stream = table(1500, serial), invopt.Stream(model)
    for row in rows_of(data) if streamed else ():
        stream.update(row)
    estimate = stream.estimate if streamed else invopt.fit(model, data)
    # The mean of this process has three times the error of independent draws.
    assert width(estimate.identification["a"]) == pytest.approx(3.92 * 0.3 / 1500**0.5, rel=0.25)
    assert "serial" in estimate.identification["a"].statement
    assert estimate.noise.serial == pytest.approx(0.8, abs=0.05)


@pytest.mark.parametrize("count", [5, 5000])
def test_a_rounded_constant_does_not_average_out(count):
    model = invopt.make_model("qp", variables=["x"], Q=[1], c=["-a"], unknowns={"a": (0, 9)})
    found = invopt.fit(model, {"x": [4.2] * count}).identification["a"]
    assert (found.low, found.high) == pytest.approx((4.15, 4.25), abs=0.015)


def test_rounding_errors_that_differ_do_average_out():
    data = table(2000, lambda rng, p: 0 * p)
    found = invopt.fit(line(), data | {"x": data["x"].round(1)}).identification["a"]
    assert found.low < 6 < found.high < found.low + 0.01


def test_an_unknown_beyond_its_bound_is_called_so():
    estimate = invopt.fit(line((0, 5)), table(40))
    found = estimate.identification
    assert estimate.noise.serial == 0
    assert (found["a"].verdict, found["a"].high) == ("at-bound", 5)
    assert "near 6" in found["a"].statement or "near 5.9" in found["a"].statement
    assert found["b"].verdict != "determined"


def test_an_interval_over_the_whole_range_determines_nothing():
    found = invopt.fit(line((5.99, 6.01)), table(10)).identification["a"]
    assert (found.verdict, found.low, found.high) == ("undetermined", 5.99, 6.01)


@pytest.mark.parametrize("order", ["as drawn", "sorted"])
def test_a_missing_term_is_not_called_determined(order):
    data = table(200, lambda rng, p: 0.2 * (p - 2) ** 2 + rng.normal(0, 0.1, len(p)))
    rows = np.argsort(data["p"]) if order == "sorted" else slice(None)
    found = invopt.fit(line(), {name: column[rows] for name, column in data.items()}).identification
    assert {one.verdict for one in found.values()} == {"misfit"}
    assert "the residuals of x follow" in found["a"].statement


def portfolio(assets, **keys):
    """Holdings that add up to 1, so that adding one number to every return changes nothing."""
    rng, returns = np.random.default_rng(0), names("mu", assets)
    model = invopt.make_model(
        "qp",
        variables=names("w", assets),
        Q=np.ones(assets),
        c=[f"-mu{j + 1} - z{j + 1}" for j in range(assets)],
        A=np.ones((1, assets)),
        b=[1],
        relations="==",
        unknowns=dict.fromkeys(returns, (0, 1)),
        **keys,
    )
    truth = dict(zip(returns, rng.uniform(0.3, 0.6, assets), strict=True))
    signals = {name: rng.normal(0, 0.1, 100) for name in model.signals}
    return model, invopt.simulate(model, signals, truth, noise=0.01), truth


def test_every_shift_within_the_bounds_is_held():
    model, data, truth = portfolio(30, quantities={"gap": "mu1 - mu2", "both": "mu1 + mu2"})
    estimate = invopt.fit(model, data)
    down, up = min(truth.values()), 1 - max(truth.values())
    for name, found in estimate.identification.items():
        assert -0.05 < found.low - (truth[name] - down) < 0.005
        assert -0.005 < found.high - (truth[name] + up) < 0.05
    assert "mu1 - mu30 is" in estimate.identification["mu1"].statement
    gap, both = estimate.quantities.values()
    assert width(gap) == pytest.approx(3.92 * 0.01 * (2 / 100) ** 0.5, rel=0.2)
    assert gap.low < truth["mu1"] - truth["mu2"] < gap.high
    assert width(both) == pytest.approx(2 * (down + up), abs=0.05)
    difference = np.eye(30)[0] - np.eye(30)[1]
    assert 3.92 * np.sqrt(difference @ estimate.covariance @ difference) < 2 * width(gap)


def test_a_ratio_gets_fiellers_interval():
    data = table(30, lambda rng, p: rng.choice([-1, 1], len(p)))  # The sandwich then adds nothing.
    estimate = invopt.fit(
        line(quantities={"choke": "a / b", "twice": "2 * a"}), data, loss="squared"
    )
    (a, b), covariance, _ = regression(data)
    t2 = scipy.stats.t.ppf(0.975, 28) ** 2
    ends = np.roots(
        [
            b * b - t2 * covariance[1, 1],
            -2 * (a * b - t2 * covariance[0, 1]),
            a * a - t2 * covariance[0, 0],
        ]
    )
    choke, twice = estimate.quantities.values()
    assert (choke.value, choke.low, choke.high) == pytest.approx((a / b, *sorted(ends)), rel=0.02)
    assert width(twice) == pytest.approx(2 * width(estimate.identification["a"]))


def test_a_ratio_whose_denominator_may_be_zero_has_no_ends():
    data = table(30, lambda rng, p: p + rng.normal(0, 1, len(p)))
    choke = invopt.fit(line(quantities={"choke": "a / b"}), data).quantities["choke"]
    assert (choke.low, choke.high) == (None, None)


def test_a_ratio_of_costs_is_known_where_their_scale_is_not():
    # The first good is bought while a p < b, which the rows show for b / a between 2.5 and 4.
    model = invopt.make_model(
        "lp",
        variables=["x", "y"],
        c=["a * p", "b"],
        A=[[1, 1]],
        b=[1],
        lower=0,
        unknowns=dict.fromkeys("ab", (0, 10)),
        quantities={"rate": "b / a"},
    )
    estimate = invopt.fit(model, {"p": [1, 2.5, 4, 6], "x": [1, 1, 0, 0], "y": [0, 0, 1, 1]})
    rate = estimate.quantities["rate"]
    assert (rate.low, rate.high) == pytest.approx((2.5, 4), abs=1e-3)
    assert estimate.identification["b"].verdict == "undetermined"


@pytest.mark.parametrize(
    ("formula", "words"),
    [("a / c", "'c'"), ("3", "holds no unknown"), (3, "in quotes"), ("a +", "ends too soon")],
)
def test_a_bad_quantity_is_named(formula, words):
    with pytest.raises(invopt.InputError, match=f"quantities.q: .*{words}"):
        line(quantities={"q": formula})


def test_the_command_prints_quantities(small_files):
    with open("m.toml", "a") as file:
        file.write('[quantities]\ngap = "a - b"\n')
    result = json.loads(invoke("fit", "m.toml", "d.csv", "--json").stdout)
    gap = result["quantities"]["gap"]
    assert gap["value"] == pytest.approx(result["theta"]["a"] - result["theta"]["b"])
    assert gap["low"] < 1 < gap["high"] < gap["low"] + 0.1
    assert f"{gap['value']:.5g}" in invoke("fit", "m.toml", "d.csv", "--report", "r.html").stdout


@pytest.mark.parametrize("count", [60, 700])
def test_a_stream_has_the_tables_interval(count, tmp_path):
    data, stream = table(count), invopt.Stream(line())
    for row in rows_of(data):
        stream.update(row)
    stream.save(tmp_path / "s.json")
    found = invopt.Stream.load(tmp_path / "s.json", line()).estimate.identification["b"]
    theta, covariance, _ = regression(data)
    assert found.verdict == "determined"
    assert found.low < theta[1] < found.high
    assert width(found) == pytest.approx(3.92 * covariance[1, 1] ** 0.5, rel=0.15)


def test_a_chosen_learners_estimate_stands_beside_the_best_fit():
    result = json.loads(invoke("demo", "consumer", "--rows", 100, "--json").stdout)
    for name, found in result["identification"].items():
        assert found["low"] <= min(result["theta"][name], found["best"])
        assert found["high"] >= max(result["theta"][name], found["best"])
    assert "Best fit" in invoke("demo", "consumer", "--rows", 30).stdout


def test_the_default_adopts_a_better_fit_that_assessing_finds(monkeypatch):
    data = table(50)
    early = invopt.Result(np.array([7.0, 1.0]), "local", minimises=True)
    monkeypatch.setattr(invopt, "minimise_misfit", lambda misfit: early)
    estimate = invopt.fit(line(), data, identification=True)
    assert estimate.vector == pytest.approx(regression(data)[0], abs=1e-3)
    assert estimate.mean_loss < 0.02
