"""Turns expressions into CasADi's graphs, and evaluates graphs for many rows at once."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Set
from typing import Any

import casadi
import numpy as np

from invopt_framework.base.arrays import Floats, Sparse
from invopt_framework.model.algebra import coefficients
from invopt_framework.model.expressions import Call, Expression, Factor, Product
from invopt_framework.smooth.functions import DIFFERENTIABLE

_KEPT_COUNTS = 16
"""A function is laid out anew for each number of rows, and remembers this many layouts."""


def _power(base: Any, exponent: Any) -> Any:
    """Return a power, as a square root if it is one, whose derivatives are far quicker."""
    is_root = exponent.is_constant() and float(exponent) == 0.5
    return casadi.sqrt(base) if is_root else base**exponent


_OPERATIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    function: getattr(casadi, name) for function, name in DIFFERENTIABLE.items() if name
} | {np.reciprocal: lambda divisor: 1 / divisor, np.power: _power}


class Graph:
    """Builds expressions from `symbols`, which gives a node for each name and some calls."""

    def __init__(self, symbols: Mapping[Factor, Any], variables: Set[str]) -> None:
        self.nodes, self.variables = dict(symbols), variables

    def __call__(self, expression: Expression) -> Any:
        """Return an expression's node, with each function of the variables factored out.

        Multiplied out, `(1 - x) * log(1 - x)` would lose its derivatives to rounding near 1.
        """
        groups: dict[Product, list[Any]] = {}
        for held, weight in coefficients(expression, self.variables).items():
            plain = self._product(tuple(f for f in held if isinstance(f, str)))
            number = _total([w * self._product(p) for p, w in weight.terms.items()])
            groups.setdefault(tuple(f for f in held if not isinstance(f, str)), []).append(
                number * plain
            )
        return _total([_total(parts) * self._product(shared) for shared, parts in groups.items()])

    def _product(self, product: Product) -> Any:
        return functools.reduce(operator.mul, map(self._factor, product), 1.0)

    def _factor(self, factor: Factor) -> Any:
        if factor not in self.nodes:
            assert not isinstance(factor, str)
            node = self._soft_maximum(factor.arguments[0]) if factor.function is np.log else None
            if node is None:
                node = _OPERATIONS[factor.function](*map(self, factor.arguments))
            self.nodes[factor] = node
        return self.nodes[factor]

    def _soft_maximum(self, argument: Expression) -> Any:
        """Return the logarithm of a sum of exponentials without overflow, or None for another."""
        terms = []
        for held, weight in coefficients(argument, self.variables).items():
            raised = [f for f in held if isinstance(f, Call) and f.function is np.exp]
            if len(raised) < len(held):
                return None
            terms.append((self(weight), _total([self(f.arguments[0]) for f in raised])))
        top = functools.reduce(casadi.fmax, (power for _, power in terms))
        return top + casadi.log(
            _total([weight * casadi.exp(power - top) for weight, power in terms])
        )


def _total(parts: list[Any]) -> Any:
    return sum(parts, casadi.SX(0.0))


def column(parts: list[Any]) -> Any:
    """Stack nodes, of which there may be none."""
    return casadi.vertcat(casadi.SX(0, 1), *parts)


def entries(matrix: Any) -> tuple[Sparse, Any]:
    """Return a matrix's pattern, and the column of its entries in that order."""
    matrix = casadi.sparsify(matrix)
    rows, columns = (np.array(index, np.intp) for index in matrix.sparsity().get_triplet())
    return Sparse(matrix.shape, rows, columns, np.ones(len(rows))), column(matrix.nonzeros())


class Vectorised:
    """A function of columns of symbols, called with an array of rows for each."""

    def __init__(self, inputs: list[Any], outputs: list[Any]) -> None:
        ends = np.cumsum([0, *(output.numel() for output in outputs)]).tolist()
        self.width, self.parts = ends[-1], list(map(slice, ends, ends[1:]))
        stacked = casadi.densify(column([casadi.vec(output) for output in outputs]))
        function = casadi.Function("rows", [column(inputs)], [stacked], {"cse": True})
        self.operations: int = function.n_instructions()
        self._mapped = functools.lru_cache(_KEPT_COUNTS)(function.map)

    def __call__(self, *arrays: Floats) -> Floats:
        """Return the outputs side by side. `parts` says where each lies."""
        given = np.ascontiguousarray(np.concatenate(arrays, axis=1), float)
        result = np.empty((len(given), self.width))
        if result.size:
            buffer, run = self._mapped(len(given)).buffer()
            buffer.set_arg(0, given.data)
            buffer.set_res(0, result.data)
            run()
        return result
