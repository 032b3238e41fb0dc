import base64
import html.parser
import sys
import xml.etree.ElementTree as ET

import attrs
import numpy as np
import pytest

import invopt_framework as invopt
from invopt_framework.inference.trace import Step, Trace
from invopt_framework.report.drawing import rendered, running_mean, thinned
from tests import families

ODD_NAMES = ["<script>a()</script>", '"><img src=x>', r"$\oops{$", "_価格 & {{x}}\x1b"]


class Page(html.parser.HTMLParser):
    """The tags, the texts and the pictures of some HTML."""

    def __init__(self, source):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data.strip())

    def all(self, tag):
        return [attributes for name, attributes in self.tags if name == tag]

    def pictures(self):
        """Return the texts in each picture, by its title."""
        sources = {
            img["alt"]: base64.b64decode(img["src"].split(",")[1]) for img in self.all("img")
        }
        return {title: list(ET.fromstring(svg).itertext()) for title, svg in sources.items()}


def reported(estimate, tmp_path):
    estimate.report(tmp_path / "report.html")
    return Page((tmp_path / "report.html").read_text("utf-8"))


def with_verdicts(estimate, *found):
    estimate = attrs.evolve(estimate)
    named = zip(estimate.theta, found, strict=True)
    vars(estimate)["identification"] = {
        name: invopt.Identified(*one, "words") for name, one in named
    }
    return estimate


def separable(unknowns, variables, bounds=(0, 4)):
    """Each variable's optimum is its own unknown plus the signal."""
    costs = [-invopt.symbol(name) - invopt.symbol("u") for name in unknowns]
    keys = {"variables": variables, "Q": np.ones(len(costs)), "c": costs}
    model = invopt.make_model("qp", unknowns=dict.fromkeys(unknowns, bounds), **keys)
    return families.Family(model, dict.fromkeys(unknowns, 1.0), (0, 1), np.random.default_rng(0))


@pytest.fixture(scope="module")
def online():
    family = families.transshipment(0)
    return invopt.fit(family.model, family.data(60), learner="implicit", rate=2, holdout=10)


def panel(figure, title):
    (axes,) = (axes for axes in figure.axes if axes.get_title("left").startswith(title))
    return axes


def test_the_page_shows_the_whole_fit_and_needs_no_other_file(online, tmp_path):
    page = reported(online, tmp_path)
    shown = {f"{online.theta['c23']:.5g}", f"{online.mean_loss:.4g}", online.validation.statement}
    assert shown | {str(online.worst_rows[0].row), *online.plan.values()} <= set(page.texts)
    titles = {"Predicted against observed", "Residuals by row", "Path of each unknown"}
    assert titles | {"Running loss"} <= set(page.pictures())
    links = [value for _, tag in page.tags for key, value in tag.items() if key in ("src", "href")]
    assert all(link.startswith("data:image/") for link in links)
    assert len(page.all("polyline")) == 2


def test_the_plot_draws_the_fit_itself_and_leaves_no_global_state(online):
    import matplotlib

    before, had_pyplot = matplotlib.rcParams.copy(), "matplotlib.pyplot" in sys.modules
    figure = online.plot()
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert (matplotlib.rcParams.copy(), "matplotlib.pyplot" in sys.modules) == (before, had_pyplot)

    observed, predicted = panel(figure, "Predicted").collections[0].get_offsets().T
    assert sorted(observed) == sorted(online.data.values.ravel())
    assert ((observed - predicted) ** 2).sum() / 50 == pytest.approx(online.mean_loss)
    ends = [line.get_ydata()[-1] for line in panel(figure, "Path").lines]
    assert ends == list(online.theta.values())
    running = panel(figure, "Running loss").lines[0].get_ydata()
    assert running[-1] == pytest.approx(online.running_loss)


def test_intervals_are_drawn_to_scale_and_an_open_side_runs_to_the_edge():
    family = separable(["a", "b", "c"], ["x", "y", "z"])
    fitted = attrs.evolve(invopt.fit(family.model, family.data(5)), theta={"a": 2, "b": 3, "c": 1})
    verdicts = ("determined", 1, 3), ("bounded-below", 2, None), ("not-assessed", None, None)
    estimate = with_verdicts(fitted, *verdicts)
    page = Page(estimate._repr_html_())
    bars = [bar["style"] for bar in page.all("i")]
    assert bars == ["left:25.0%;width:50.0%", "left:50.0%;width:50.0%"]
    assert {"1 to 3", "from 2", "none"} <= set(page.texts)
    axes = panel(estimate.plot(), "Estimates")
    spans = [segment[:, 0].tolist() for segment in axes.collections[1].get_segments()]
    assert spans == [[1, 3], [2, axes.get_xlim()[1]]]


def test_names_stay_text(tmp_path):
    columns = [f"{name}!" for name in ODD_NAMES]
    family = separable(ODD_NAMES, columns)
    estimate = invopt.fit(family.model, family.data(5), learner="implicit")
    estimate = attrs.evolve(estimate, notes=("<script>b()</script>",))
    report = reported(estimate, tmp_path)
    for page in (report, Page(estimate._repr_html_())):
        assert set(ODD_NAMES) <= set(page.texts)
        assert not page.all("script")
        assert all("alt" in image for image in page.all("img"))
    legible = {name.replace("\x1b", "�") for name in ODD_NAMES}
    assert legible <= set(report.pictures()["Path of each unknown"])
    drawn = set(ET.fromstring(rendered(estimate.plot(), "svg", 50)).itertext())
    assert legible | {f"{name}!" for name in legible} <= drawn


@pytest.mark.parametrize("bounds", [(0, 4), (-np.inf, np.inf), (1, 1)])
def test_a_stream_or_a_single_exact_row_still_gets_a_page(bounds, tmp_path):
    family = separable(["a"], ["x"], bounds)
    stream = invopt.Stream(family.model, learner="implicit")
    assert not reported(stream.estimate, tmp_path).pictures()
    assert len(stream.estimate.plot().axes) == 1
    exact = invopt.fit(family.model, family.data(1, noise=0), learner="implicit")
    page = reported(exact, tmp_path)
    assert len(page.pictures()) == 6
    assert not any("nan" in tag.get("style", "") for _, tag in page.tags)


def test_the_page_stays_small_for_many_unknowns_and_many_rows(tmp_path):
    family = separable(families.names("a", 200), families.names("x", 200))
    fitted = invopt.fit(family.model, family.data(3), learner="gradient")
    trace, rng = Trace(family.model.unknowns.names), np.random.default_rng(0)
    for t in range(1, 3001):
        theta = family.model.unknowns.named(1 + rng.normal(size=200) / t**0.5)
        trace.add(Step(t, None if t == 1 else 1.0, None, theta, "approximate"))
    rows = np.arange(3000) % 3
    large = attrs.evolve(fitted, trace=trace, data=fitted.data[rows], losses=None, predicted=None)
    page = reported(with_verdicts(large, *[("determined", 0.5, 1.5)] * 200), tmp_path)
    assert set(fitted.theta) <= set(page.texts)
    assert len(page.all("polyline")) == 200
    assert (tmp_path / "report.html").stat().st_size < 1_500_000


def test_a_long_curve_keeps_its_ends_and_missing_losses_are_passed_over():
    places = thinned(1_000_000, 400)
    assert (places[0], places[1], places[-1], len(places) <= 400) == (0, 1, 999_999, True)
    np.testing.assert_array_equal(running_mean(np.array([np.nan, 2, np.nan, 4])), [np.nan, 2, 2, 3])
