"""The noise that a fit found, in numbers and in one sentence."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats
from invopt_framework.base.errors import listed
from invopt_framework.base.statistics import column_means
from invopt_framework.estimation.score_sums import lag_sums, serial_correlation
from invopt_framework.model.noise_law import NoiseLaw

if TYPE_CHECKING:
    from invopt_framework.inference.fitted import Fitted

_MOST_WILD = 1000
_NAMED = 3
_EXACT = 1e-6
_NEARLY_UNIFORM = 12


@attrs.frozen
class WildCell:
    """A record that the fit set aside."""

    row: int
    column: str
    observed: float
    predicted: float


@attrs.frozen
class NoiseFound:
    """The `law` of the errors, its parameters, and a `statement` of them.

    `scale`, `growth`, `floor`, `ceiling` and `step` map columns to numbers, and `wavering` maps
    unknowns; each leaves out those that have none. `serial` is the correlation of successive rows'
    errors. `wild` lists the worst of the `wild_count` cells that were set aside.
    """

    law: str
    statement: str
    scale: dict[str, float] = attrs.field(factory=dict)
    freedom: float | None = None
    power: float | None = None
    growth: dict[str, float] = attrs.field(factory=dict)
    floor: dict[str, float] = attrs.field(factory=dict)
    ceiling: dict[str, float] = attrs.field(factory=dict)
    step: dict[str, float] = attrs.field(factory=dict)
    by_weight: bool = False
    wavering: dict[str, float] = attrs.field(factory=dict)
    serial: float = 0.0
    wild_count: int = 0
    wild: tuple[WildCell, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `--json` prints."""
        return attrs.asdict(self)


def noise_found(estimate: Fitted) -> NoiseFound:
    """Describe an estimate's noise."""
    law, model = estimate.law, estimate.model
    residuals, wild, count = _residuals(estimate)
    serial = 0.0 if residuals is None else _serial(residuals)
    if residuals is None and estimate.remembered and estimate.remembered.sums:
        serial = serial_correlation(estimate.remembered.sums.lags[0])
    last = [f"successive rows' errors are serially correlated ({serial:.2f})"] * bool(serial)
    if law is None:
        name, words = _without_law(estimate, residuals)
        return NoiseFound(name, _sentence([words, *last]), serial=serial)
    columns, tails = model.observed.columns, law.tails
    wavering = _named(model.unknowns.names, law.wavering) if law.wavering.size else {}
    if count:
        where = (f"{cell.column} in row {cell.row}" for cell in wild[:_NAMED])
        cells = "1 wild cell was" if count == 1 else f"{count:,} wild cells were"
        last.append(f"{cells} set aside ({', '.join(where)}{', …' * (count > _NAMED)})")
    return NoiseFound(
        "wavering" if law.wavering.size else tails.name,
        _sentence([*_clauses(law, columns, wavering), *last]),
        _named(columns, law.scales),
        tails.freedom if tails.heavy else None,
        tails.power if tails.power != 2 else None,
        _named(columns, law.growth),
        _named(columns, law.floors, -np.inf),
        _named(columns, law.ceilings, np.inf),
        _named(columns, law.steps),
        law.by_weight,
        wavering,
        serial,
        count,
        wild,
    )


def _residuals(estimate: Fitted) -> tuple[Floats | None, tuple[WildCell, ...], int]:
    """Return the ordinary residuals, the worst wild cells, and the count of all those."""
    data, predicted, law = estimate.data, estimate.predicted, estimate.law
    if data is None or predicted is None:
        return None, (), 0
    seen, wild = ~np.isnan(predicted - data.values), np.zeros(predicted.shape, bool)
    if law is not None:
        predicted = np.clip(predicted, law.floors, law.ceilings)
        wild = law.wild(data.values, predicted, data.weights) & seen
    residuals = np.where(seen, predicted - data.values, 0.0)
    rows, columns = np.nonzero(wild)
    sizes = np.abs(residuals[wild]) / (1.0 if law is None else law.scales[columns])
    order, names = np.argsort(-sizes, kind="stable")[:_MOST_WILD], estimate.model.observed.columns
    cells = tuple(
        WildCell(int(data.lines[i]), names[j], float(data.values[i, j]), float(predicted[i, j]))
        for i, j in zip(rows[order], columns[order], strict=True)
    )
    least = _EXACT * column_means(np.abs(data.values), seen & ~wild)
    return residuals * (~wild & (np.abs(residuals) > least)), cells, len(rows)


def _serial(residuals: Floats) -> float:
    """Return the residuals' serial correlation. An offset that they all share is none."""
    noisy = residuals != 0
    return serial_correlation(lag_sums((residuals - column_means(residuals, noisy)) * noisy))


def _without_law(estimate: Fitted, residuals: Floats | None) -> tuple[str, str]:
    if residuals is not None and not residuals.any():
        return "exact", "The fit meets every record exactly"
    if estimate.status in ("time-limit", "interrupted"):
        return "unknown", "The fit was stopped before it had learned the law of the errors"
    if getattr(estimate.context.loss, "learns_noise", False):
        return "unknown", "The errors are too few to show their law, so the fit is least squares"
    return "unknown", f"Loss {estimate.plan['loss']} does not learn the law of the errors"


def _clauses(law: NoiseLaw, columns: Sequence[str], wavering: dict[str, float]) -> Iterator[str]:
    tails = law.tails
    if law.wavering.size:
        sizes = listed((f"{name} by {spread:.2g}" for name, spread in wavering.items()), 6)
        yield f"The decisions are optimal for unknowns that waver from row to row: {sizes}"
        return
    size = f"a scale of {_range(law.scales)}"
    if tails.heavy:
        yield f"The errors are heavy-tailed (Student's t, {tails.freedom:g} degrees), with {size}"
    elif tails.power == 1:
        yield f"The errors follow Laplace's law, with a mean size of {_range(law.scales)}"
    elif tails.light:
        shape = "nearly uniform" if tails.power >= _NEARLY_UNIFORM else "light-tailed"
        yield f"The errors are {shape} (generalised normal, power {tails.power:g}), with {size}"
    else:
        yield f"The errors look normal, with a standard deviation of {_range(law.scales)}"
    if law.growth.any():
        yield f"they grow with the value, to {_range(100 * law.growth)}% of it"
    for side, ends in ("below", law.floors), ("above", law.ceilings):
        if cut := _named(columns, ends, np.inf if side == "above" else -np.inf):
            yield f"{listed(cut, _NAMED)} cannot be recorded {side} {_range(list(cut.values()))}"
    if (coarse := law.steps > law.scales / 2).any():
        yield f"records are rounded to {_range(law.steps[coarse])}"


def _range(values: Any) -> str:
    ends = dict.fromkeys(f"{end + 0.0:.3g}" for end in (min(values), max(values)))
    return " to ".join(ends)


def _named(names: Sequence[str], values: Floats, absent: float = 0.0) -> dict[str, float]:
    pairs = zip(names, values.tolist(), strict=True)
    return {name: value for name, value in pairs if value != absent and math.isfinite(value)}


def _sentence(clauses: Sequence[str]) -> str:
    return "; ".join(clauses) + "."
