"""What the data show of one unknown."""

from __future__ import annotations

from typing import Any

import attrs


@attrs.frozen
class Identified:
    """A verdict on one unknown, its 95% interval, and the same in words.

    `low` and `high` are clipped to the user's bounds. Each is None on a side that nothing
    closes, and both are where no honest interval can be given.
    """

    verdict: str
    low: float | None
    high: float | None
    statement: str

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `--json` prints."""
        return attrs.asdict(self)
