"""How decisions and multipliers move with the unknowns while the active set stays the same."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from invopt_framework.arrays import Floats, Indices, Scatter
from invopt_framework.problem.model import Model
from invopt_framework.problem.parametric import ParametricProgram, Terms
from invopt_framework.solving.active_sets import ActiveSystem
from invopt_framework.solving.decisions import Decisions
from invopt_framework.solving.forward import Forward


def has_slopes(model: Model) -> bool:
    """Say whether a prediction can move continuously with the unknowns, and not only by jumps."""
    program = model.program
    moves = program.quadratic or model.observed.has_duals
    return not len(program.integer) and bool(
        moves or program.unknowns_in("matrix", "lower", "upper").any()
    )


def jacobians(forward: Forward, decisions: Decisions) -> Iterator[tuple[slice, Floats]]:
    """Yield chunks of rows with the observed columns' Jacobian, of shape (rows, columns, unknowns).

    It is zero for a row that is not solved, and where a tie would make the decision jump.
    """
    model = forward.model
    for rows in forward.chunks(len(model.unknowns)):
        if not has_slopes(model):
            shape = (len(decisions.x[rows]), len(model.observed.columns), len(model.unknowns))
            yield rows, np.broadcast_to(0.0, shape)
            continue
        dx, dy = derivatives(forward, decisions, rows)
        yield rows, model.observed.change(dx, dy)


def derivatives(forward: Forward, decisions: Decisions, rows: slice) -> tuple[Floats, Floats]:
    """Return the derivatives of x and of the rows' multipliers, with the unknowns last."""
    program, part = forward.model.program, decisions[rows]
    n, features, active = program.n, forward.data.features[rows], part.active
    right = np.zeros((*active.shape, program.unknown_count))
    if not len(program.integer):
        right[:, :n] = -stationarity_derivative(program, features, part) * (
            active[:, :n, None] == 0
        )
        for section, side in (("lower", 1), ("upper", -1)):
            terms = program.unknown_terms(section)
            _add(right, terms, terms.slot, features, active[:, terms.slot] == side)
        terms = program.unknown_terms("matrix")
        i, j = n + program.matrix.rows[terms.slot], program.matrix.columns[terms.slot]
        _add(right, terms, i, features, -part.x[:, j] * (active[:, i] != 0))
        right[~part.solved] = 0.0
    if right.any():
        right = ActiveSystem(forward.batch(decisions.theta, rows), active).derivative(right)[0]
    return right[:, :n], right[:, n:]


def stationarity_derivative(
    program: ParametricProgram, features: Floats, decisions: Decisions
) -> Floats:
    """Return the derivative of `Qx + c − A'y` in the unknowns alone, as (rows, n, unknowns)."""
    result = np.zeros((len(features), program.n, program.unknown_count))
    terms = program.unknown_terms("cost")
    _add(result, terms, terms.slot, features, 1.0)
    for section, pattern, factor in (
        ("hessian", program.hessian, decisions.x),
        ("matrix", program.matrix.T, -decisions.y),
    ):
        terms = program.unknown_terms(section)
        _add(
            result,
            terms,
            pattern.rows[terms.slot],
            features,
            factor[:, pattern.columns[terms.slot]],
        )
    return result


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


def _add(
    onto: Floats, terms: Terms, places: Indices, features: Floats, factor: np.ndarray | float
) -> None:
    """Add each term's coefficient, times a factor, at its place and under its unknown."""
    if len(terms):
        values = features[:, terms.feature] * terms.weight * factor
        Scatter(places * onto.shape[2] + terms.unknown).add(values, onto.reshape(len(onto), -1))
