"""The look that all figures share. Nothing here touches pyplot or needs a display."""

from __future__ import annotations

import functools
import io
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from invopt_framework.base.arrays import Floats, Indices

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

INK, MUTED, FAINT = "#1f2937", "#6b7280", "#e5e7eb"
COLOURS = (
    *("#2563eb", "#ea580c", "#059669", "#9333ea", "#dc2626"),
    *("#0891b2", "#ca8a04", "#db2777", "#65a30d", "#78716c"),
)
_LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
_LONGEST = 24


def new_figure(panels: int, across: int = 2) -> tuple[Figure, list[Axes]]:
    """Return a figure with a grid of empty panels."""
    from matplotlib.figure import Figure

    across = min(across, panels)
    down = -(-panels // across)
    figure = Figure((4.9 * across, 3.3 * down), layout="constrained", facecolor="white")
    # A notebook knows how to show a Figure only once pyplot has been loaded.
    figure._repr_png_ = functools.partial(rendered, figure, "png", 100)  # type: ignore[attr-defined]
    panes = [figure.add_subplot(down, across, place + 1) for place in range(panels)]
    for axes in panes:
        axes.set_facecolor("white")
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[["left", "bottom"]].set_color("#d1d5db")
        axes.tick_params(which="both", labelsize=8, labelcolor=MUTED, color="#d1d5db")
        axes.grid(color=FAINT, linewidth=0.6)
        axes.set_axisbelow(True)
    return figure, panes


def label(axes: Axes, title: str, x: str, y: str = "") -> None:
    """Give a panel its title, and names to its axes."""
    axes.set_title(title, loc="left", size=10, color=INK, weight="bold", **_LITERAL)
    axes.set_xlabel(x, size=8.5, color=MUTED, **_LITERAL)
    axes.set_ylabel(y, size=8.5, color=MUTED, **_LITERAL)


def legend(axes: Axes, handles: Sequence[Any], names: Sequence[str], **where: Any) -> None:
    """Add a legend, by default beside the panel."""
    where = where or {"loc": "upper left", "bbox_to_anchor": (1, 1), "borderaxespad": 0.2}
    look: dict[str, Any] = {"fontsize": 8, "frameon": False, "handlelength": 1.4}
    box = axes.legend(handles, [_short(name) for name in names], labelcolor=INK, **look, **where)
    for text in box.get_texts():
        text.set(**_LITERAL)


def name_rows(axes: Axes, names: Sequence[str]) -> None:
    """Write names down the vertical axis, at 0, 1, 2 and so on."""
    size = 8 if len(names) <= 20 else 6
    axes.set_yticks(range(len(names)), [_short(name) for name in names], size=size, **_LITERAL)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.grid(False, axis="y")


def thinned(count: int, most: int) -> Indices:
    """Return at most about `most` of `count` places, and more of the early ones."""
    if count <= most:
        return np.arange(count)
    places = np.append(np.linspace(1, count, most // 2), np.geomspace(1, count, most // 2))
    return np.unique(places.round().astype(np.intp)) - 1


def running_mean(losses: Floats) -> Floats:
    """Return the mean so far at each step, passing over NaN."""
    counts = np.cumsum(~np.isnan(losses))
    means: Floats = np.nancumsum(losses) / np.where(counts, counts, np.nan)
    return means


def rendered(figure: Figure, kind: str, dpi: int) -> bytes:
    """Return a figure as "png" or "svg". The same figure always gives the same bytes."""
    import warnings

    import matplotlib

    buffer = io.BytesIO()
    svg: Any = {"svg.fonttype": "none", "svg.hashsalt": "invopt", "svg.image_inline": True}
    with matplotlib.rc_context(svg), warnings.catch_warnings():
        if kind == "svg":
            # Text stays text there, so the browser's fonts draw what Matplotlib's lack.
            warnings.filterwarnings("ignore", "Glyph .* missing")
        blank = dict.fromkeys(("Date", "Creator", "Format", "Type") if kind == "svg" else ())
        figure.savefig(buffer, format=kind, dpi=dpi, metadata=blank)
    return buffer.getvalue()


def _short(name: str) -> str:
    text = name if len(name) <= _LONGEST else f"{name[: _LONGEST - 9]}…{name[-8:]}"
    return "".join(letter if letter.isprintable() else "�" for letter in text)
