"""Arithmetic over names, kept as a sum of products so that unknowns can be factored out."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NoReturn, TypeAlias

import attrs
import numpy as np

from invopt_framework.base.errors import InputError
from invopt_framework.model.parsing import parse

MAX_PRODUCTS = 100_000
"""The most terms that multiplying two sums may give."""


@attrs.frozen(cache_hash=True)
class Call:
    """A function of expressions that is neither a sum nor a product, such as 1 / x."""

    function: Callable[..., Any]
    arguments: tuple[Expression, ...]

    def __str__(self) -> str:
        if self.function is np.reciprocal:
            return f"1 / ({self.arguments[0]})"
        name = getattr(self.function, "__name__", "function")
        return f"{name}({', '.join(map(str, self.arguments))})"


Factor: TypeAlias = str | Call
Product: TypeAlias = tuple[Factor, ...]


@attrs.frozen(eq=False, repr=False)
class Expression:
    """A weighted sum of products of names. Build one from `symbol` with + - * /."""

    terms: Mapping[Product, float]

    @classmethod
    def of(cls, value: Entry) -> Expression:
        """Wrap a number, or read a string of arithmetic; an expression stays as it is."""
        if isinstance(value, Expression):
            return value
        if isinstance(value, str):
            return _parsed(value)
        return cls({(): float(value)} if value else {})

    @classmethod
    def sum(cls, parts: Iterable[Entry]) -> Expression:
        """Add many parts, in time linear in their number."""
        return _collected(term for part in parts for term in cls.of(part).terms.items())

    @property
    def constant(self) -> float | None:
        """The value, if no name stands in the expression."""
        return None if any(self.terms) else self.terms.get((), 0.0)

    def names(self) -> Iterator[str]:
        """Yield each use of a name, in order."""
        for product in self.terms:
            yield from names_in(product)

    def evaluate(self, values: Mapping[str, Any]) -> Any:
        """Return the value, given a number or an array for each name."""
        return sum(weight * product_value(p, values) for p, weight in self.terms.items())

    def __add__(self, other: Entry) -> Expression:
        return NotImplemented if _is_array(other) else Expression.sum((self, other))

    def __sub__(self, other: Entry) -> Expression:
        return NotImplemented if _is_array(other) else self + -Expression.of(other)

    def __rsub__(self, other: float | str) -> Expression:
        return -self + other

    def __pos__(self) -> Expression:
        return self

    def __pow__(self, power: Entry) -> Expression:
        return self if power == 1 else apply(np.power, self, power)

    def __rpow__(self, base: float) -> Expression:
        return apply(np.power, base, self)

    def __abs__(self) -> Expression:
        return apply(np.abs, self)

    # NumPy's functions of these names call these methods, on an expression or an array of them.
    def exp(self) -> Expression:
        """Return e to this power."""
        return apply(np.exp, self)

    def log(self) -> Expression:
        """Return the natural logarithm."""
        return apply(np.log, self)

    def sqrt(self) -> Expression:
        """Return the square root."""
        return apply(np.sqrt, self)

    def _no_value(self, *_: object) -> NoReturn:
        raise TypeError(
            f"{self!r:.60} is an expression, which has no value until the data are read; "
            "use invopt.apply, as in invopt.apply(np.maximum, signal, 0)"
        )

    __lt__ = __le__ = __gt__ = __ge__ = __float__ = _no_value

    def __neg__(self) -> Expression:
        return self * -1.0

    def __mul__(self, other: Entry) -> Expression:
        if _is_array(other):
            return NotImplemented
        theirs = Expression.of(other).terms
        if len(self.terms) * len(theirs) > MAX_PRODUCTS:
            raise InputError(f"multiplied out, it has more than {MAX_PRODUCTS:,} terms")
        return _collected(
            (tuple(sorted(left + right, key=str)) if left and right else left + right, u * v)
            for left, u in self.terms.items()
            for right, v in theirs.items()
        )

    def __truediv__(self, other: Entry) -> Expression:
        if _is_array(other):
            return NotImplemented
        divisor = Expression.of(other)
        if divisor.constant == 0:
            raise InputError("it divides by zero")
        if divisor.constant is not None:
            return Expression({p: w / divisor.constant for p, w in self.terms.items()})
        return self * apply(np.reciprocal, divisor)

    def __rtruediv__(self, other: float | str) -> Expression:
        return Expression.of(other) / self

    __radd__ = __add__
    __rmul__ = __mul__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expression) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(frozenset(self.terms.items()))

    def __repr__(self) -> str:
        parts = (
            " * ".join(([] if weight == 1 and p else [f"{weight:.15g}"]) + [str(f) for f in p])
            for p, weight in self.terms.items()
        )
        return " + ".join(parts) or "0"


Entry: TypeAlias = float | str | Expression


def expression(entry: object) -> Expression:
    """Return a number, a string of arithmetic or an expression as an expression."""
    if isinstance(entry, Expression):
        return entry
    if isinstance(entry, str):
        return _parsed(entry)
    if isinstance(entry, numbers.Real) and not isinstance(entry, bool):
        if isinstance(entry, int) and entry.bit_length() > 1023:
            raise InputError("the integer is too large, and not a finite number")
        return Expression.of(float(entry))
    raise InputError(f"{entry!r:.60} is neither a number nor a string of arithmetic")


@functools.lru_cache(maxsize=4096)
def _parsed(text: str) -> Expression:
    result: Expression = parse(text, Expression.of, symbol, Expression.sum)
    return result


def symbol(name: str) -> Expression:
    """Return the unknown or signal of this name, which may hold any characters."""
    return Expression({(name,): 1.0})


def apply(function: Callable[..., Any], *arguments: Entry) -> Expression:
    """Apply an element-wise NumPy function to signals: `apply(np.log, symbol("price"))`."""
    operands = tuple(Expression.of(argument) for argument in arguments)
    constants = [operand.constant for operand in operands]
    if None not in constants:
        return Expression.of(float(function(*constants)))
    return Expression({(Call(function, operands),): 1.0})


def names_in(product: Product) -> Iterator[str]:
    """Yield each use of a name in a product, calls included."""
    for factor in product:
        if isinstance(factor, str):
            yield factor
        else:
            for argument in factor.arguments:
                yield from argument.names()


def product_value(product: Product, values: Mapping[str, Any]) -> Any:
    """Return a product's value, given a number or an array for each name."""
    result = 1.0
    for factor in product:
        if isinstance(factor, str):
            result = result * values[factor]
        else:
            result = result * factor.function(*(a.evaluate(values) for a in factor.arguments))
    return result


def _collected(terms: Iterable[tuple[Product, float]]) -> Expression:
    total: dict[Product, float] = {}
    for product, weight in terms:
        total[product] = total.get(product, 0.0) + weight
    return Expression({product: weight for product, weight in total.items() if weight})


def _is_array(other: object) -> bool:
    """Say whether NumPy should do the operation, entry by entry."""
    return isinstance(other, np.ndarray)
