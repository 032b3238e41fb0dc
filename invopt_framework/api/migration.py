"""Brings the content of a state file from an earlier format up to the present one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from invopt_framework.api.digests import MARK_DIGITS, NO_MARK
from invopt_framework.files.fingerprints import NO_ROWS


def migrated(saved: dict[str, Any]) -> dict[str, Any]:
    """Return a state's content in the present format."""
    return _from_format_1(saved) if saved["format"] == 1 else saved


def _from_format_1(saved: dict[str, Any]) -> dict[str, Any]:
    """Format 1 has one chain over all the rows, and the count at which the latest input began."""
    progress, split = saved["progress"], saved["appended_at"]
    rows = progress["rows"]
    hashes = {0: NO_ROWS, **dict(saved["hashes"]), rows: progress["hash"]}
    spans = [] if split is None else [(0, split), (split, rows)]
    inputs = [
        [end - start, hashes[end], _marks(hashes, start, end), hashes[start]]
        for start, end in spans
        if start < end
    ]
    waiting = [row for row in progress["waiting"] if row["weight"]]
    added = {
        "marks": _marks(hashes, 0, rows),
        "waiting": waiting,
        "weightless": len(progress["waiting"]) - len(waiting),
    }
    return saved | {"progress": progress | added, "inputs": inputs}


def _marks(hashes: Mapping[int, str], start: int, end: int) -> str:
    counts = (start + 2**power for power in range((end - start).bit_length()))
    return "".join(hashes.get(count, NO_MARK)[:MARK_DIGITS] for count in counts)
