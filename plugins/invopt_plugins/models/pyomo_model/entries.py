"""Turns the coefficients of Pyomo expressions into entries, with the marked Params as names."""

import functools
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
import pyomo.core as pyo
import pyomo.core.expr as expr
from pyomo.core.expr.numeric_expr import MaxExpression, MinExpression
from pyomo.core.expr.numvalue import is_potentially_variable

import invopt_framework as invopt
from invopt_plugins.models.pyomo_model.names import name_of

Value: TypeAlias = float | invopt.Expression


class Entries:
    """Reads expressions, and notes the Params and variables met. Only a `formula` has free ones.

    `marked` gives, for each signal and unknown, the name that stands for it in entries.
    """

    def __init__(self, marked: Mapping[str, str]) -> None:
        self.marked = marked
        self.names: set[str] = set()
        self.fixed: dict[int, Any] = {}
        self.free: dict[int, Any] = {}
        self._in_formula = False
        # By identity, with the node kept so that its identity is not used again.
        self._known: dict[int, tuple[Any, Value]] = {}

    def __call__(self, node: Any) -> Value:
        if type(node) in expr.native_numeric_types or type(node) is bool:
            return float(node)
        if id(node) not in self._known:
            value = self._read(node)
            if isinstance(value, invopt.Expression) and value.constant is not None:
                value = value.constant
            self._known[id(node)] = node, value
        return self._known[id(node)][1]

    def formula(self, node: Any) -> Value:
        """Read an expression with each free variable as its name."""
        self._in_formula = True
        try:
            return self(node)
        finally:
            self._in_formula = False

    def folded(self, node: Any) -> Any:
        """Copy an expression, with a number or a new Param for each part without free variables.

        Pyomo takes `x ** two` and any `Expr_if` for nonlinear unless it may compute values.
        """
        if next(expr.identify_variables(node, include_fixed=False), None) is None:
            if isinstance(value := self(node), float):
                return value
            stand_in = pyo.Param(mutable=True, name=str(value))
            stand_in.construct()
            self._known[id(stand_in)] = stand_in, value
            return stand_in
        if not node.is_expression_type():
            return node
        parts = [self.folded(argument) for argument in node.args]
        if isinstance(node, expr.Expr_ifExpression) and not is_potentially_variable(parts[0]):
            return parts[0] * parts[1] + (1 - parts[0]) * parts[2]
        if isinstance(node, expr.SumExpression) or node.is_named_expression_type():
            return sum(parts)
        return node.create_node_with_local_data(tuple(parts))

    def _read(self, node: Any) -> Value:
        if not hasattr(node, "is_expression_type"):
            raise invopt.InputError(f"{node!r:.60} is not a number")
        if not node.is_expression_type():
            return self._leaf(node)
        if isinstance(node, expr.ExternalFunctionExpression):
            if any(isinstance(self(a), invopt.Expression) for a in node.args if _is_pyomo(a)):
                raise invopt.InputError(
                    f"the external function {node.getname()} cannot take a signal or an unknown, "
                    "or a variable; add its values to the data as a signal of their own"
                )
            return float(expr.value(node))
        if isinstance(node, expr.SumExpression):
            return invopt.Expression.sum(map(self, _summands(node)))
        arguments = [self(argument) for argument in node.args]
        return arguments[0] if node.is_named_expression_type() else _operation(node, arguments)

    def _leaf(self, node: Any) -> Value:
        if node.is_variable_type():
            if not node.fixed and self._in_formula:
                self.free[id(node)] = node
                return invopt.symbol(name_of(node))
            if not node.fixed:
                raise invopt.InputError(f"the variable {name_of(node)} cannot stand in a bound")
            self.fixed[id(node)] = node
        elif node.is_parameter_type() and (name := name_of(node)) in self.marked:
            self.names.add(name)
            return invopt.symbol(self.marked[name])
        value = node(exception=False)
        if value is None and node.is_variable_type():
            raise invopt.InputError(f"{name_of(node)} is fixed, but has no value; give it one")
        if value is None:
            raise invopt.InputError(
                f"Param {name_of(node)} has no value; give it one, "
                "or list it as a signal or an unknown"
            )
        return self(value)


def _summands(node: Any) -> Iterator[Any]:
    """Flatten a sum without recursion: Pyomo nests a sum of Params one level for each term."""
    pending = [node]
    while pending:
        node = pending.pop()
        if isinstance(node, expr.SumExpression):
            pending += reversed(node.args)
        else:
            yield node


def _is_pyomo(node: Any) -> bool:
    return type(node) not in expr.native_types


def _operation(node: Any, arguments: list[Any]) -> Any:
    match node:
        case expr.ProductExpression():
            return arguments[0] * arguments[1]
        case expr.NegationExpression():
            return -arguments[0]
        case expr.DivisionExpression():
            return invopt.Expression.of(arguments[0]) / arguments[1]
        case expr.PowExpression():
            return arguments[0] if arguments[1] == 1 else _applied(np.power, *arguments)
        case expr.UnaryFunctionExpression() if hasattr(np, node.getname()):
            return _applied(getattr(np, node.getname()), *arguments)
        case MaxExpression() | MinExpression():
            pairwise = np.maximum if isinstance(node, MaxExpression) else np.minimum
            return functools.reduce(functools.partial(_applied, pairwise), arguments)
        case expr.Expr_ifExpression():
            return _chosen(*arguments)
        case expr.EqualityExpression():
            return _applied(_equal, *arguments)
        case expr.InequalityExpression():
            return _applied(_less if node.strict else _at_most, *arguments)
        case expr.RangedExpression():
            tests = (_less if strict else _at_most for strict in node.strict)
            return functools.reduce(operator.mul, map(_applied, tests, arguments, arguments[1:]))
    raise invopt.InputError(f"the operation '{node.getname()}' is not supported")


def _applied(function: Callable[..., Any], *arguments: Value) -> invopt.Expression:
    # A result that is not finite is refused later, with the name of its place.
    with np.errstate(all="ignore"):
        return invopt.apply(function, *arguments)


def _chosen(condition: Value, then: Value, otherwise: Value) -> Value:
    """Return `then if condition else otherwise`, as a sum so that unknowns stay affine.

    The choice is made inside each term, since the branch not taken may be undefined.
    """
    if isinstance(condition, float):
        return then if condition else otherwise
    terms = []
    for taken, branch in ((1.0, then), (0.0, otherwise)):
        for product, weight in invopt.Expression.of(branch).terms.items():
            names = invopt.Expression({tuple(f for f in product if isinstance(f, str)): 1.0})
            rest = invopt.Expression({tuple(f for f in product if not isinstance(f, str)): weight})
            terms.append(names * _applied(np.where, condition, *(rest, 0.0)[:: 1 if taken else -1]))
    return invopt.Expression.sum(terms)


def _equal(left: Any, right: Any) -> Any:
    return np.equal(left, right) * 1.0


def _less(left: Any, right: Any) -> Any:
    return np.less(left, right) * 1.0


def _at_most(left: Any, right: Any) -> Any:
    return np.less_equal(left, right) * 1.0
