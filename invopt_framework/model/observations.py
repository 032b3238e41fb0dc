"""Rows of data, as the learners see them."""

from __future__ import annotations

from collections.abc import Sequence

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats, Indices, Mask


@attrs.frozen(eq=False)
class Observations:
    """Checked rows: the `features` of each signal, the recorded `values`, and row `weights`.

    `values` has the model's observed columns, with NaN where a cell is not observed.
    `lines` holds the number by which a message calls each row.
    """

    features: Floats
    values: Floats
    weights: Floats
    lines: Indices

    def __len__(self) -> int:
        return len(self.features)

    def __getitem__(self, rows: slice | Indices | Mask) -> Observations:
        return Observations(
            self.features[rows], self.values[rows], self.weights[rows], self.lines[rows]
        )

    @classmethod
    def joined(cls, parts: Sequence[Observations]) -> Observations:
        """Return the rows of all the parts, in order."""
        if len(parts) == 1:
            return parts[0]
        return cls(
            *(np.concatenate([getattr(p, f.name) for p in parts]) for f in attrs.fields(cls))
        )

    def in_canonical_order(self) -> Observations:
        """Return the rows in an order that follows from their content alone."""
        rng = np.random.default_rng(0)

        def key(cells: Floats) -> Floats:
            cells = np.nan_to_num(cells)
            mix = rng.uniform(1, 2, cells.shape[1]) / (np.abs(cells).max(axis=0) + 1e-300)
            mixed: Floats = np.einsum("ij,j->i", cells, mix)
            return mixed

        return self[np.lexsort((self.weights, key(self.values), key(self.features)))]

    def sample(self, most: int) -> Observations:
        """Return at most this many rows, in order, and the same ones every time."""
        if len(self) <= most:
            return self
        return self[np.sort(np.random.default_rng(0).choice(len(self), most, replace=False))]
