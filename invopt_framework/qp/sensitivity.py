"""How decisions and multipliers move with the unknowns while the active set stays the same."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from invopt_framework.base.arrays import Floats, Indices, Scatter, Sparse
from invopt_framework.model.decisions import Decisions
from invopt_framework.model.model import Model
from invopt_framework.qp.active_sets import ActiveSystem, system_work
from invopt_framework.qp.parametric import ParametricProgram, Terms

if TYPE_CHECKING:
    from invopt_framework.qp.forward import QpForward

_REMEMBERED_CELLS = 4_000_000


def has_slopes(model: Model) -> bool:
    """Say whether a prediction can move continuously with the unknowns, and not only by jumps."""
    program = model.program
    moves = program.quadratic or model.observed.has_duals
    return len(program.integer) < program.n and bool(
        moves or program.unknowns_in("matrix", "lower", "upper").any()
    )


def jacobians(forward: QpForward, decisions: Decisions) -> Iterator[tuple[slice, Floats]]:
    """Yield chunks of rows with the observed columns' Jacobian, of shape (rows, columns, unknowns).

    It is zero for a row that is not solved, and where a tie would make the decision jump.
    """
    model = forward.model
    shape = (len(model.observed.columns), len(model.unknowns))
    remember = len(forward.data) * shape[0] * shape[1] <= _REMEMBERED_CELLS
    remember &= len(forward.data) > 1 and not model.program.unknowns_in("hessian", "matrix").any()
    remember &= not len(model.program.integer)
    for rows in forward.chunks(len(model.unknowns)):
        if not has_slopes(model):
            yield rows, np.broadcast_to(0.0, (len(decisions.x[rows]), *shape))
        elif remember:
            yield rows, _updated(forward, decisions, rows)
        else:
            yield rows, model.observed.change(*derivatives(forward, decisions, rows))


def _updated(forward: QpForward, decisions: Decisions, rows: slice) -> Floats:
    """Reuse the last Jacobians: with Q and A known, only a new active set changes a row's."""
    observed, key = forward.model.observed, f"jacobians from {rows.start}"
    pattern = np.column_stack((decisions.active[rows], decisions.outcome[rows]))
    if key in forward.kept:
        earlier, jacobian = forward.kept[key]
        changed = np.unique(np.flatnonzero(pattern != earlier) // pattern.shape[1])
        if len(changed):
            jacobian = jacobian.copy()
            jacobian[changed] = observed.change(
                *derivatives(forward, decisions, rows.start + changed)
            )
    else:
        jacobian = np.ascontiguousarray(observed.change(*derivatives(forward, decisions, rows)))
    jacobian.flags.writeable = False
    forward.kept[key] = pattern, jacobian
    return jacobian  # type: ignore[no-any-return]


def derivatives(
    forward: QpForward, decisions: Decisions, rows: slice | Indices
) -> tuple[Floats, Floats]:
    """Return the derivatives of x and of the rows' multipliers, with the unknowns last."""
    forward, part, scaling = forward.equilibrated(decisions[rows])
    program = forward.model.program
    n, features, active = program.n, forward.data.features[rows], part.active
    batch = forward.batch(decisions.theta, rows)
    if len(program.integer):
        # With no multipliers to go by, hold the integers and whatever is tight.
        at = batch.activity(part.x)
        near = 1e-8 * batch.sizes * np.abs(part.x).max(axis=1, keepdims=True)
        sides = at - batch.lower <= near, batch.upper - at <= near
        active = np.select(sides, (1, -1)).astype(np.int8)
        active[:, program.integer] = 1
    right = conditions_derivative(
        program, features, part, active[:, :n] == 0, active > 0, active < 0
    )
    right[:, program.integer] = 0.0
    right[part.outcome.nonzero()[0]] = 0.0
    right = ActiveSystem(batch, active).derivative(right)[0]
    forward.solver.budget.charge(system_work(program, active))
    if scaling is not None:
        right *= np.append(scaling.columns, scaling.objective / scaling.units[n:])[:, None]
    return right[:, :n], right[:, n:]


def conditions_derivative(
    program: ParametricProgram,
    features: Floats,
    decisions: Decisions,
    free: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
) -> Floats:
    """Return the right-hand sides that each unknown gives the linearised KKT conditions.

    `free` weights each variable's stationarity, and `lower` and `upper` each stacked bound.
    """
    right = np.zeros((*lower.shape, program.unknown_count))
    _add_stationarity(right, program, features, decisions, -1.0 * free)
    for section, weights in ("lower", lower), ("upper", upper):
        terms = program.unknown_terms(section)
        _add(right, terms, terms.slot, features, weights[:, terms.slot])
    terms = program.unknown_terms("matrix")
    i, j = program.n + program.matrix.rows[terms.slot], program.matrix.columns[terms.slot]
    _add(right, terms, i, features, -decisions.x[:, j] * (lower[:, i] + upper[:, i]))
    return right


def stationarity_derivative(
    program: ParametricProgram, features: Floats, decisions: Decisions
) -> Floats:
    """Return the derivative of `Qx + c − A'y` in the unknowns alone, as (rows, n, unknowns)."""
    result = np.zeros((len(features), program.n, program.unknown_count))
    _add_stationarity(result, program, features, decisions, np.ones((1, program.n)))
    return result


def _add_stationarity(
    onto: Floats, program: ParametricProgram, features: Floats, decisions: Decisions, by: Floats
) -> None:
    """Add that derivative, with each variable's equation multiplied by its entry of `by`."""
    terms = program.unknown_terms("cost")
    _add(onto, terms, terms.slot, features, by[:, terms.slot])
    for section, sign, pattern, factor in (
        ("hessian", 1, program.hessian, decisions.x),
        ("matrix", -1, program.matrix.T, decisions.y),
    ):
        if len(terms := program.unknown_terms(section)):
            i, j = pattern.rows[terms.slot], pattern.columns[terms.slot]
            _add(onto, terms, i, features, sign * factor[:, j] * by[:, i])


def objective_parts(program: ParametricProgram, features: Floats, x: Floats) -> Floats:
    """Return each row's objective at x as weights on `(θ, 1)`, in which it is affine.

    The objective is that of the minimisation, without its constant.
    """
    parts = np.zeros((len(x), 1, program.unknown_count + 1))
    at, hessian = program.sections, program.hessian
    squares = 0.5 * x[:, hessian.rows] * x[:, hessian.columns]
    for section, factor in ((at.cost, x), (at.hessian, squares)):
        terms = program.terms.within(section)
        parts[:, 0, -1] += factor @ program.base[section]
        _add(parts, terms, np.zeros(len(terms), np.intp), features, factor[:, terms.slot])
    return parts[:, 0]


def objective_rows(program: ParametricProgram, features: Floats) -> Sparse:
    """Return the derivative of one row's linear costs, with a row for each unknown."""
    terms, shape = program.unknown_terms("cost"), (program.unknown_count, program.n)
    return Sparse(shape, terms.unknown, terms.slot, terms.weight * features[terms.feature])


def _add(
    onto: Floats, terms: Terms, places: Indices, features: Floats, factor: np.ndarray | float
) -> None:
    """Add each term's coefficient, times a factor, at its place and under its unknown."""
    if len(terms):
        values = features[:, terms.feature] * terms.weight * factor
        _scatter((places * onto.shape[2] + terms.unknown).tobytes()).add(
            values, onto.reshape(len(onto), -1)
        )


@functools.lru_cache(maxsize=32)
def _scatter(places: bytes) -> Scatter:
    return Scatter(np.frombuffer(places, np.intp))
