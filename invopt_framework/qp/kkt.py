"""The KKT conditions of the forward problem, derived once for every encoding to use.

Each constraint side is written `g'x >= h(θ)`, or `= h(θ)` for an equality, and has a multiplier.
With `z = (x, multipliers)` the conditions are a mixed complementarity problem:

    stationarity   Qx + c(θ) − G' multipliers      pairs with x
    slack          Gx − h(θ)                       pairs with the multipliers

A known lower bound on x needs no multiplier of its own: x's stationarity row is then its reduced
cost, as in the paper's Appendix A. The sum of all the products is the duality gap.
"""

from __future__ import annotations

import attrs
import numpy as np

from invopt_framework.base.arrays import Floats, Indices, Sparse, sum_at
from invopt_framework.model.encoding import Encoding
from invopt_framework.model.model import Model
from invopt_framework.programs.program import Program, Quadratic
from invopt_framework.qp.parametric import Terms


@attrs.frozen(eq=False)
class Conditions:
    """The conditions for one signal, with each row of A and the objective scaled to about 1.

    Row i of the program goes with variable `len(unknowns) + i`. In each pair the slack comes
    first and the multiplier second. `units` holds, for each pair, what one unit of each member
    is in the user's own units. The scaled objective is `objective_scale` times the user's.
    """

    encoding: Encoding
    units: Floats
    objective_scale: float


class Kkt:
    """The pattern of the conditions. Only the numbers in it change from signal to signal.

    Unknowns in Q or A make the conditions bilinear, so those stay at the values in `held`.
    """

    def __init__(self, model: Model, held: Floats | None = None) -> None:
        self.model = model
        program, unknowns = model.program, model.unknowns
        n, p, at = program.n, len(unknowns), program.sections
        self.held = program.unknowns_in("hessian", "matrix")
        theta = np.append(unknowns.start if held is None else held, 1.0)
        self.terms = terms = _all_terms(model, np.append(self.held, False), theta)
        constant = terms.unknown == p
        size = np.append(_typical(unknowns.lower, unknowns.upper), 1.0)[terms.unknown]

        # The sides that get a multiplier; x's own known lower bounds get none.
        low, high = np.isfinite(program.base[at.lower]), np.isfinite(program.base[at.upper])
        plain = low & ~program.equal & (np.arange(len(low)) < n)
        plain[terms[~constant].within(at.lower).slot] = False
        below, above = np.flatnonzero(low & ~plain), np.flatnonzero(high & ~program.equal)
        self.constraint = np.concatenate((below, above))
        self.side = np.concatenate((np.ones(len(below), np.intp), -np.ones(len(above), np.intp)))
        count = n + len(self.constraint)
        self.shape = (count, p + count)

        # Each number below is `sign * numbers[source]`; the last source is the constant 1.
        source = np.arange(len(terms))
        entries = _Entries(self.shape)
        cost, bent, linked = (_inside(terms, s) for s in (at.cost, at.hessian, at.matrix))
        entries.add(terms.slot[cost], terms.unknown[cost], source[cost], 1, p)
        cell = terms.slot[bent] - at.hessian.start
        entries.put(program.hessian.rows[cell], p + program.hessian.columns[cell], source[bent], 1)
        cell = terms.slot[linked] - at.matrix.start
        owner = np.concatenate((np.arange(n), n + program.matrix.rows[cell]))
        column = np.concatenate((np.arange(n), program.matrix.columns[cell]))
        origin = np.concatenate((np.full(n, len(terms)), source[linked]))
        self.group = np.full(len(terms) + 1, program.m + 1)
        self.group[source[cost | bent]] = program.m
        self.group[source[linked]] = program.matrix.rows[cell]
        self.measured = np.flatnonzero(cost | bent | linked)
        for side, section in ((1, at.lower), (-1, at.upper)):
            row = np.full(len(low), -1)
            row[self.constraint[self.side == side]] = n + np.flatnonzero(self.side == side)
            kept = row[owner] >= 0
            entries.put(row[owner[kept]], p + column[kept], origin[kept], side)
            entries.put(column[kept], p + row[owner[kept]], origin[kept], -side)
            own = source[_inside(terms, section)]
            place = terms.slot[own] - section.start
            self.group[own[place >= n]] = place[place >= n] - n
            kept = row[place] >= 0
            entries.add(row[place[kept]], terms.unknown[own[kept]], own[kept], -side, p)
            if side > 0:
                entries.bound(p + place[plain[place]], own[plain[place]])
        self.entries = entries.finished()
        self.measured_group, self.measured_size = self.group[self.measured], size[self.measured]
        self.no_hessian = Sparse((p + count, p + count))
        self._last: tuple[bytes | None, Sparse, Sparse] = None, self.no_hessian, self.no_hessian

        paired = np.concatenate((plain[:n], ~program.equal[self.constraint]))
        self.floor = np.concatenate((unknowns.lower, np.where(paired, 0, -np.inf), np.zeros(count)))
        self.headroom = np.where(paired, np.inf, 0.0)
        self.ceiling = np.concatenate((unknowns.upper, np.full(count, np.inf)))
        self.floor[:p][self.held] = self.ceiling[:p][self.held] = theta[:p][self.held]
        which = np.flatnonzero(paired)
        self.pairs = np.stack((p + which, p + count + which), axis=1)
        self.pairs[which >= n] = self.pairs[which >= n, ::-1]
        self.switches = np.concatenate((np.arange(n), self.constraint))[which]
        self.sides = np.concatenate((np.ones(n, np.intp), self.side))[which]
        self.pair_group = np.where(self.switches < n, program.m + 1, self.switches - n)
        self.anchored = p + np.flatnonzero(plain[:n])
        self._lay_out_gap(p, n)
        self._lay_out_outputs(p, n)

    def _lay_out_gap(self, p: int, n: int) -> None:
        """Find the entries that survive in z'(rows): those of G cancel against those of G'."""
        rows, columns = self.entries.rows, self.entries.columns
        self.curved = np.flatnonzero((columns < p) | ((rows < n) & (columns < p + n)))
        i, j = p + rows[self.curved], columns[self.curved]
        self.gap_cells = (np.concatenate((i, j)), np.concatenate((j, i)))
        self.curved = np.tile(self.curved, 2)

    def _lay_out_outputs(self, p: int, n: int) -> None:
        observed = self.model.observed
        dual = observed.dual
        entry, multiplier = np.nonzero(n + dual.columns[:, None] == self.constraint)
        self.outputs = Sparse(
            (len(observed.columns), self.shape[1]),
            np.concatenate((observed.primal.rows, dual.rows[entry])),
            np.concatenate((p + observed.primal.columns, p + n + multiplier)),
            np.concatenate((observed.primal.values, dual.values[entry] * self.side[multiplier])),
        )
        self.dual_rows = dual.columns[entry]

    def side_names(self, places: Indices, sides: Indices) -> list[str]:
        """Name sides of constraints: by the row alone where it has only one."""
        program = self.model.program
        names, at = program.variables + program.constraints, program.sections
        single = program.equal | np.isinf(program.base[at.upper] - program.base[at.lower])
        single[: program.n] = False
        return [
            names[place] + ("" if single[place] else "_lower" if side > 0 else "_upper")
            for place, side in zip(places, sides, strict=True)
        ]

    def names(self) -> tuple[list[str], list[str]]:
        """Name the variables and the rows of the conditions."""
        variables, sides = self.model.variables, self.side_names(self.constraint, self.side)
        columns = [*self.model.unknowns.names, *variables, *(f"dual_{side}" for side in sides)]
        return columns, [f"stationarity_{name}" for name in variables] + sides

    def at(self, features: Floats) -> Conditions:
        """Return the conditions for one row of features."""
        terms, entries, m = self.terms, self.entries, self.model.program.m
        numbers = np.empty(len(terms) + 1)
        numbers[-1] = 1.0
        np.multiply(terms.weight, features[terms.feature], out=numbers[:-1])
        sizes = np.zeros(m + 2)
        measured = self.measured
        np.maximum.at(sizes, self.measured_group, np.abs(numbers[measured]) * self.measured_size)
        sizes[sizes == 0] = 1.0
        numbers /= sizes[self.group]

        count, width = self.shape
        values = numbers[entries.source] * entries.sign
        key, matrix, curved = self._last
        # Signals often leave the matrices alone, and then what they have cached is kept too.
        if key != (key := values.tobytes()):
            matrix = Sparse(self.shape, entries.rows, entries.columns, values)
            squares = values[self.curved]
            if squares.tobytes() != curved.values.tobytes():
                curved = Sparse((width, width), *self.gap_cells, squares)
            self._last = key, matrix, curved
        sides = numbers[entries.side_source] * entries.side_sign
        lower = self.floor + sum_at(entries.side_place, sides, width + count)
        upper = np.concatenate((self.ceiling, lower[width:] + self.headroom))

        # The gap is (z − anchor)'(matrix z − right), where the anchor holds x's lower bounds.
        right, anchor = lower[width:], lower[self.anchored]
        cost, constant = np.concatenate((np.zeros(width - count), -right)), 0.0
        if np.count_nonzero(anchor):
            shift = sum_at(self.anchored - (width - count), anchor, count)
            cost -= shift @ matrix.operator
            constant = float(shift @ right)
        gap = Quadratic(curved, cost, constant)

        outputs = self.outputs
        if len(self.dual_rows):
            scaled = outputs.values.copy()
            scaled[-len(self.dual_rows) :] *= sizes[m] / sizes[self.dual_rows]
            outputs = attrs.evolve(outputs, values=scaled)
        program = Program(
            np.zeros(width), matrix, lower, upper, self.no_hessian, pairs=self.pairs, gap=gap
        )
        offset = self.model.observed.offset
        encoding = Encoding(program, outputs, offset, "optimal", self.switches, self.sides)
        row_size = sizes[self.pair_group]
        return Conditions(encoding, np.array((row_size, sizes[m] / row_size)).T, 1 / sizes[m])


@attrs.frozen(eq=False)
class _Layout:
    rows: Indices
    columns: Indices
    source: Indices
    sign: Floats
    side_place: Indices
    side_source: Indices
    side_sign: Floats


class _Entries:
    """Collects where each term goes: into the matrix, or into a stacked lower bound."""

    def __init__(self, shape: tuple[int, int]) -> None:
        self.width = shape[1]
        self.cells: list[tuple[np.ndarray, ...]] = []
        self.sides: list[tuple[np.ndarray, ...]] = []

    def put(self, rows: Indices, columns: Indices, source: Indices, sign: int) -> None:
        self.cells.append((rows, columns, source, np.full(len(rows), float(sign))))

    def bound(self, places: Indices, source: Indices, sign: int = 1) -> None:
        self.sides.append((places, source, np.full(len(places), float(sign))))

    def add(self, rows: Indices, unknown: Indices, source: Indices, sign: int, none: int) -> None:
        """Add terms to rows: in an unknown's column, or on the other side if they hold none."""
        known = unknown == none
        self.put(rows[~known], unknown[~known], source[~known], sign)
        self.bound(self.width + rows[known], source[known], -sign)

    def finished(self) -> _Layout:
        fields = (*zip(*self.cells, strict=True), *zip(*self.sides, strict=True))
        return _Layout(*map(np.concatenate, fields))


def _all_terms(model: Model, held: np.ndarray, theta: Floats) -> Terms:
    """Return the program's terms and constants, with the held unknowns replaced by numbers."""
    program, none = model.program, len(model.unknowns)
    terms = program.terms
    slots = np.flatnonzero(np.isfinite(program.base) & (program.base != 0))
    fixed = held[terms.unknown]
    return Terms(
        np.concatenate((terms.slot, slots)),
        np.concatenate((terms.feature, np.zeros_like(slots))),
        np.concatenate((np.where(fixed, none, terms.unknown), np.full_like(slots, none))),
        np.concatenate(
            (terms.weight * np.where(fixed, theta[terms.unknown], 1), program.base[slots])
        ),
    )


def _inside(terms: Terms, section: slice) -> np.ndarray:
    inside: np.ndarray = (terms.slot >= section.start) & (terms.slot < section.stop)
    return inside


def _typical(lower: Floats, upper: Floats) -> Floats:
    """Return a magnitude for each unknown: 1, unless its bounds rule that out."""
    typical: Floats = np.abs(np.clip(np.where(upper > -lower, 1.0, -1.0), lower, upper))
    return typical
