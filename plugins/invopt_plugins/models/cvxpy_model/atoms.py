"""CVXPY's atoms as formulas. Each takes the atom, and its arguments as arrays of expressions."""

import functools
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

import invopt_framework as invopt
from invopt_framework import Expression

Array: TypeAlias = NDArray[np.object_]

REARRANGING = frozenset(
    {
        *("index", "special_index", "transpose", "reshape", "Promote", "broadcast_to"),
        *("Hstack", "Vstack", "Concatenate", "diag_vec", "diag_mat", "upper_tri"),
        *("nonneg_wrap", "nonpos_wrap", "psd_wrap", "nsd_wrap", "symmetric_wrap"),
    }
)
"""Atoms that only pick and place entries, which their own arithmetic does for us."""


def each(function: Callable[..., Any], *arrays: Any) -> Array:
    """Apply a function entry by entry, with broadcasting."""
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def rearranged(atom: Any, arguments: list[Array]) -> Array:
    """Apply such an atom to the entries' numbers, and fetch the entries. Zero stays zero."""
    entries = np.concatenate([[Expression.of(0.0)], *(argument.ravel() for argument in arguments)])
    starts = np.cumsum([1, *(argument.size for argument in arguments)])
    numbers = [
        (start + np.arange(argument.size, dtype=float)).reshape(argument.shape)
        for start, argument in zip(starts, arguments, strict=False)
    ]
    return np.asarray(entries[np.asarray(atom.numeric(numbers)).astype(int)], object)


def _along(function: Callable[[list[Any]], Any], atom: Any, array: Array) -> Array:
    """Reduce an array over the atom's axes, which are all by default, in CVXPY's order."""
    axis = getattr(atom, "axis", None)
    axes = list(range(array.ndim)) if axis is None else np.atleast_1d(axis).tolist()
    moved = np.moveaxis(array, axes[::-1], range(-len(axes), 0))
    lines = moved.reshape(-1, int(np.prod([array.shape[axis] for axis in axes])))
    return np.array([function(list(line)) for line in lines], object)


def _largest(entries: Any) -> Expression:
    return invopt.apply(np.maximum, *entries)


def _least(entries: Any) -> Expression:
    return invopt.apply(np.minimum, *entries)


def _product(left: Array, right: Array) -> Array:
    """Multiply matrices, skipping zeros."""
    if not (left.ndim and right.ndim):
        return each(operator.mul, left, right)
    if max(left.ndim, right.ndim) > 2:
        raise invopt.InputError("a product of arrays of more than two dimensions is not supported")
    columns = right.reshape(len(right), -1).T
    rows = [[(k, a) for k, a in enumerate(row) if a.terms] for row in np.atleast_2d(left)]
    cells = [Expression.sum(a * c[k] for k, a in row) for row in rows for c in columns]
    return np.array(cells, object).reshape(len(rows), len(columns))


def _exponent(atom: Any) -> float:
    return float(getattr(atom, "original_p", atom.p))


def _norm(atom: Any, x: Array) -> Array:
    p = _exponent(atom)
    powers = each(lambda a: (abs(a) if p > 1 and p % 2 else a) ** p, x)
    return _along(lambda line: Expression.sum(line) ** (1 / p), atom, powers)


def _geometric_mean(atom: Any, x: Array) -> Array:
    def mean(line: list[Expression]) -> Expression:
        given = atom.get_data()[0]
        weights = np.ones(len(line)) if given is None else np.array(given, float)
        powers = (a ** (w / weights.sum()) for a, w in zip(line, weights, strict=True) if w)
        return Expression.of(functools.reduce(operator.mul, powers))

    return _along(mean, atom, x)


def _quadratic_over_linear(atom: Any, x: Array, y: Array) -> Array:
    return each(operator.truediv, _along(Expression.sum, atom, each(lambda a: a**2, x)), y)


def _relative_entropy(x: Expression, y: Expression) -> Expression:
    return x * x.log() - x * y.log()


def _entrywise(function: Callable[..., Any]) -> Callable[..., Array]:
    return lambda _, *arguments: each(function, *arguments)


def _reducing(function: Callable[[list[Any]], Any]) -> Callable[..., Array]:
    return functools.partial(_along, function)


ATOMS: dict[str, Callable[..., Any]] = {
    "AddExpression": lambda _, *parts: functools.reduce(np.add, parts),
    "NegExpression": _entrywise(operator.neg),
    "multiply": _entrywise(operator.mul),
    "DivExpression": _entrywise(operator.truediv),
    "MulExpression": lambda _, left, right: _product(left, right),
    "Sum": _reducing(Expression.sum),
    "Trace": lambda _, x: Expression.sum(x.diagonal()),
    "cumsum": lambda atom, x: np.cumsum(x, axis=atom.axis),
    "kron": lambda _, left, right: np.kron(left, right),
    "conj": lambda _, x: x,
    "QuadForm": lambda _, x, matrix: _product(x.ravel(), _product(matrix, x.ravel())),
    "quad_over_lin": _quadratic_over_linear,
    "abs": _entrywise(abs),
    "maximum": lambda _, *parts: each(lambda *entries: _largest(entries), *parts),
    "minimum": lambda _, *parts: each(lambda *entries: _least(entries), *parts),
    "max": _reducing(_largest),
    "min": _reducing(_least),
    "norm1": _reducing(lambda line: Expression.sum(map(abs, line))),
    "norm_inf": _reducing(lambda line: _largest(map(abs, line))),
    "Pnorm": _norm,
    "Power": _entrywise(operator.pow),
    "exp": _entrywise(Expression.exp),
    "log": _entrywise(Expression.log),
    "log1p": _entrywise(lambda x: (1 + x).log()),
    "logistic": _entrywise(lambda x: (1 + x.exp()).log()),
    "xexp": _entrywise(lambda x: x * x.exp()),
    "entr": _entrywise(lambda x: 0.0 * x if x.constant == 0 else -x * x.log()),
    "rel_entr": _entrywise(_relative_entropy),
    "kl_div": _entrywise(lambda x, y: _relative_entropy(x, y) - x + y),
    "log_sum_exp": _reducing(lambda line: Expression.sum(map(Expression.exp, line)).log()),
    "GeoMean": _geometric_mean,
}
"""By the name of the atom's class, or of one that it derives from."""


def _huber(atom: Any, hidden: Callable[[], Expression], x: Array, limit: Array) -> Array:
    def entry(a: Expression, edge: Expression) -> Expression:
        beyond = hidden()
        return (a - beyond) ** 2 + 2 * edge * abs(beyond)

    return each(entry, x, limit)


def _sum_of_largest(atom: Any, hidden: Callable[[], Expression], x: Array) -> Array:
    def line(entries: list[Expression]) -> Expression:
        level = hidden()
        excess = Expression.sum(_largest((entry - level, 0.0)) for entry in entries)
        return excess + min(float(atom.k), len(entries)) * level

    return _along(line, atom, x)


MINIMA: dict[str, Callable[..., Array]] = {"HuberAtom": _huber, "sum_largest": _sum_of_largest}
"""Atoms that are the least of a formula over variables, which their second argument makes."""
