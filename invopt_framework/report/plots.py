"""Pictures of an estimate. Each is drawn from a bounded number of points, however large the fit."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats, Indices
from invopt_framework.report.drawing import (
    COLOURS,
    INK,
    MUTED,
    label,
    legend,
    name_rows,
    new_figure,
    running_mean,
    thinned,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from invopt_framework.inference.fitted import Fitted

Panel: TypeAlias = "Callable[[Axes], None]"

_MOST_POINTS = 3000
_FEWEST_ROWS = 200
_MOST_NAMES = 30
_MOST_STEPS = 400


def plot_estimate(estimate: Fitted) -> Figure:
    """Draw the estimates, how well they predict and, for an online run, how they got there."""
    sample = Sample.of(estimate)
    panels = [functools.partial(_estimates, estimate), *(sample.panels()[:3] if sample else ())]
    return figure_of([*panels, *online_panels(estimate)])


def figure_of(panels: Sequence[Panel]) -> Figure:
    """Return a figure with these panels."""
    figure, panes = new_figure(len(panels))
    for draw, axes in zip(panels, panes, strict=True):
        draw(axes)
    return figure


def _estimates(estimate: Fitted, axes: Axes) -> None:
    names, values = list(estimate.theta), estimate.vector
    found = [estimate.identification[name] for name in names]
    ends = np.array([(one.low, one.high) for one in found], float)
    assessed = np.array([one.verdict != "not-assessed" for one in found])
    sure = np.array([one.verdict == "determined" for one in found])
    colours = np.where(sure, COLOURS[0], np.where(assessed, COLOURS[1], MUTED))
    places, few = np.arange(len(names)), len(names) <= _MOST_NAMES
    sizes = np.abs(values[sure & (values != 0)])
    if len(sizes) and sizes.max() > 1000 * sizes.min():
        axes.set_xscale("symlog", linthresh=max(sizes.min(), 1e-9 * sizes.max()))
    axes.scatter(values, places, 22 if few else 4, colours, linewidths=0, zorder=3)
    axes.update_datalim(np.column_stack((ends.ravel(), places.repeat(2))))
    axes.autoscale_view()
    # A side that nothing closes runs to the edge of the panel.
    edges = axes.set_xlim(axes.get_xlim())
    closed = ~np.isnan(ends).all(axis=1) | np.array([o.verdict == "undetermined" for o in found])
    low, high = np.where(np.isnan(ends), edges, ends)[closed].T
    axes.hlines(places[closed], low, high, colours[closed], alpha=0.45, lw=4 if few else 0.9)
    if few:
        name_rows(axes, names)
    else:
        axes.invert_yaxis()
    key = " (orange: not determined)" if (assessed & ~sure).any() else ""
    title = "Estimates and 95% intervals" if closed.any() else "Estimates"
    label(axes, title, f"value{key}", "" if few else "unknown, in the model's order")


@attrs.frozen(eq=False)
class Sample:
    """Some rows of a fit, with the decisions that an ordinary solve predicts for them."""

    columns: tuple[str, ...]
    lines: Indices
    observed: Floats
    predicted: Floats

    @classmethod
    def of(cls, estimate: Fitted) -> Sample | None:
        """Solve a fixed sample of an estimate's rows, if it has any to compare with."""
        if estimate.data is None:
            return None
        columns = estimate.model.observed.columns
        data = estimate.data.sample(max(_MOST_POINTS // len(columns), _FEWEST_ROWS))
        forward = estimate.context.forward(data)
        decisions = forward.solve(estimate.vector)
        predicted = np.where(decisions.solved[:, None], forward.outputs(decisions), np.nan)
        if np.isnan(data.values - predicted).all():
            return None
        return cls(columns, data.lines, data.values, predicted)

    @property
    def residuals(self) -> Floats:
        """Observed minus predicted, with NaN where either is absent."""
        return self.observed - self.predicted

    def panels(self) -> list[Panel]:
        """Return the pictures of how well the rows are predicted."""
        return [self._agreement, self._by_column, self._by_row, self._by_prediction]

    def _agreement(self, axes: Axes) -> None:
        self._scatter(axes, self.observed, self.predicted)
        both = (*axes.get_xlim(), *axes.get_ylim())
        limits = min(both), max(both)
        axes.plot(limits, limits, color=INK, lw=0.8)
        axes.set(xlim=limits, ylim=limits)
        if 1 < len(self.columns) <= len(COLOURS):
            keys = [axes.plot([], [], "o", ms=4, color=c)[0] for c in COLOURS[: len(self.columns)]]
            legend(axes, keys, self.columns)
        label(axes, "Predicted against observed", "observed", "predicted")

    def _by_row(self, axes: Axes) -> None:
        self._scatter(
            axes, np.broadcast_to(self.lines[:, None], self.observed.shape), self.residuals
        )
        axes.axhline(0, color=INK, lw=0.8)
        axes.locator_params("x", integer=True, nbins=5)
        label(axes, "Residuals by row", "row", "observed − predicted")

    def _by_prediction(self, axes: Axes) -> None:
        self._scatter(axes, self.predicted, self.residuals)
        axes.axhline(0, color=INK, lw=0.8)
        label(axes, "Residuals by prediction", "predicted", "observed − predicted")

    def _by_column(self, axes: Axes) -> None:
        seen = np.flatnonzero(~np.isnan(self.residuals).all(axis=0))
        spread = np.nanmean(self.residuals[:, seen] ** 2, axis=0)
        shown = np.sort(seen[np.argsort(-spread)[:20]])
        levels = np.nanpercentile(self.residuals[:, shown], (5, 25, 50, 75, 95), axis=0)
        places, colours = np.arange(len(shown)), self._colours(shown)
        axes.axvline(0, color=INK, lw=0.8)
        axes.hlines(places, levels[0], levels[4], colours, lw=1.2)
        axes.hlines(places, levels[1], levels[3], colours, lw=5)
        axes.scatter(levels[2], places, 16, "white", edgecolors=colours, zorder=3)
        name_rows(axes, [self.columns[j] for j in shown])
        which = "by column" if len(shown) == len(seen) else f"of the {len(shown)} worst columns"
        label(axes, f"Residuals {which}", "observed − predicted: median, middle 50% and 90%")

    def _scatter(self, axes: Axes, x: Floats | Indices, y: Floats) -> None:
        # A shuffle also keeps the last column from hiding the others.
        cells = np.random.default_rng(0).permutation(np.argwhere(~np.isnan(self.residuals)))
        rows, columns = cells[:_MOST_POINTS].T
        many = len(rows) > 300
        size, alpha = (7, 0.55) if many else (18, 0.8)
        points = x[rows, columns], y[rows, columns]
        axes.scatter(*points, size, self._colours(columns), alpha=alpha, lw=0, rasterized=many)

    def _colours(self, columns: Indices) -> list[str]:
        return [COLOURS[j if len(self.columns) <= len(COLOURS) else 0] for j in columns]


def online_panels(estimate: Fitted) -> list[Panel]:
    """Return the pictures of an online run, or none for another fit."""
    if estimate.trace is None or not len(table := estimate.trace.table):
        return []
    shown = thinned(len(table), _MOST_STEPS)
    steps, paths, means = table[shown, 0], table[shown, 3:], running_mean(table[:, 1])[shown]
    marker = "." if len(steps) <= 20 else ""

    def draw_paths(axes: Axes) -> None:
        if len(estimate.theta) <= len(COLOURS):
            axes.set_prop_cycle(color=COLOURS)
            legend(axes, axes.plot(steps, paths, lw=1.2, marker=marker), list(estimate.theta))
        else:
            axes.plot(steps, paths, COLOURS[0], lw=0.6, marker=marker, alpha=0.4, rasterized=True)
        axes.locator_params("x", integer=True, nbins=5)
        label(axes, "Path of each unknown", "update", "value after the update")

    def draw_loss(axes: Axes) -> None:
        lines = {"running mean": axes.plot(steps, means, COLOURS[0], lw=1.5, marker=marker)[0]}
        if estimate.mean_loss is not None:
            lines["final estimate's"] = axes.axhline(estimate.mean_loss, color=INK, lw=0.8, ls="--")
        levels = np.append(means[~np.isnan(means)], estimate.mean_loss or 0.0)
        if 20 * levels.min() < levels.max() < 1e6 * levels.min():
            axes.set_yscale("log")
        legend(axes, list(lines.values()), list(lines), loc="upper right")
        axes.locator_params("x", integer=True, nbins=5)
        label(axes, "Running loss", "update", "mean squared distance, before updates")

    return [draw_paths, draw_loss]
