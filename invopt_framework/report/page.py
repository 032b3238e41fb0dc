"""An estimate as HTML: a summary for notebooks, and a page that needs no other file."""

from __future__ import annotations

import base64
import collections
import functools
import math
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats
from invopt_framework.files.atomic import refuse_state, write_text
from invopt_framework.report.drawing import rendered, thinned
from invopt_framework.report.plots import Panel, Sample, figure_of, online_panels

if TYPE_CHECKING:
    import jinja2

    from invopt_framework.inference.fitted import Fitted
    from invopt_framework.inference.verdicts import Identified

_PATH_STEPS = 60
_MOST_PATHS = 2000


def summary_html(estimate: Fitted) -> str:
    """Return the estimates and the plan as a fragment, whose styles touch nothing around it."""
    return _templates().get_template("summary.html").render(_facts(estimate))


def write_report(estimate: Fitted, path: str | os.PathLike[str]) -> None:
    """Write the plan, the estimates, their pictures and their validation as one page."""
    refuse_state(path)
    sample = Sample.of(estimate)
    page = _templates().get_template("report.html")
    fit_pictures = _pictures(sample.panels() if sample else [])
    online_pictures = _pictures(online_panels(estimate))
    pictures = {"sample": sample, "fit_pictures": fit_pictures, "online_pictures": online_pictures}
    write_text(path, page.render(_facts(estimate) | pictures))


@attrs.frozen
class _Line:
    """One unknown in the table. `marks` places its interval and its value on a bar, in percent."""

    name: str
    value: float
    found: Identified
    lower: float
    upper: float
    path: str

    @property
    def marks(self) -> tuple[float, float, float] | None:
        low, high = self.found.low, self.found.high
        if low is None and high is None and self.found.verdict != "undetermined":
            return None
        points = np.array((low, self.value, high), float)
        points = np.where(np.isnan(points), (-math.inf, 0, math.inf), points)
        known = [x for x in (*points, self.lower, self.upper) if math.isfinite(x)]
        margin = (max(known) - min(known)) or 1.0
        left = self.lower if math.isfinite(self.lower) else min(known) - margin
        right = self.upper if math.isfinite(self.upper) else max(known) + margin
        start, middle, end = (100 * (points - left) / (right - left or 1)).clip(0, 100).round(1)
        return start, middle, end


def _facts(estimate: Fitted) -> dict[str, Any]:
    unknowns, found = estimate.model.unknowns, estimate.identification
    paths = [""] * len(unknowns)
    if estimate.trace is not None and len(unknowns) <= _MOST_PATHS:
        table = estimate.trace.table
        if len(table) > 1:
            shown = table[thinned(len(table), _PATH_STEPS)]
            paths = [_polyline(shown[:, 0], values) for values in shown[:, 3:].T]
    lines = [
        _Line(name, estimate.theta[name], found[name], lower, upper, path)
        for name, lower, upper, path in zip(
            unknowns.names, unknowns.lower, unknowns.upper, paths, strict=True
        )
    ]
    verdicts = collections.Counter(line.found.verdict for line in lines)
    return {"estimate": estimate, "lines": lines, "verdicts": verdicts}


def _polyline(steps: Floats, values: Floats) -> str:
    """Return a path's points in a box of 200 by 40."""
    x = 200 * (steps - steps[0]) / np.ptp(steps)
    y = 20 - 36 * (values - (values.min() + values.max()) / 2) / (np.ptp(values) or 1.0)
    return " ".join(f"{a:.0f},{b:.0f}" for a, b in zip(x, y, strict=True))


def _pictures(panels: Sequence[Panel]) -> list[tuple[str, str]]:
    """Return a title and a data URL for each panel. An image can run no script."""
    pictures = []
    for panel in panels:
        figure = figure_of([panel])
        encoded = base64.b64encode(rendered(figure, "svg", 130)).decode()
        pictures.append((figure.axes[0].get_title("left"), f"data:image/svg+xml;base64,{encoded}"))
    return pictures


def _number(value: float | None, digits: int = 4) -> str:
    if value is None:
        return "–"
    if math.isinf(value):
        return "∞" if value > 0 else "−∞"
    text = f"{value:,.0f}" if 10**digits <= abs(value) < 1e12 else f"{value + 0.0:.{digits}g}"
    return text.replace("-", "−")


@functools.cache
def _templates() -> jinja2.Environment:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("invopt_framework.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(number=_number, whole="{:,}".format)
    return environment
