"""Arithmetic over names, kept as a sum of products so that unknowns can be factored out."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NoReturn, TypeAlias

import attrs
import numpy as np

from invopt_framework.base.errors import InputError
from invopt_framework.model.parsing import parse

MAX_PRODUCTS = 100_000
"""The most terms that multiplying two sums may give."""

MAX_SIZE = 500_000
"""The most terms and factors in a formula or a function's arguments, when multiplied out."""

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "log": np.log,
    "exp": np.exp,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "min": np.minimum,
    "max": np.maximum,
}
_SHOWN = {function: name for name, function in _FUNCTIONS.items()}
_TOO_LARGE = f"multiplied out, it has more than {MAX_SIZE:,} terms and factors"


@attrs.frozen(cache_hash=True)
class Call:
    """A function of expressions that is neither a sum nor a product, such as 1 / x."""

    function: Callable[..., Any]
    arguments: tuple[Expression, ...]

    @functools.cached_property
    def names(self) -> frozenset[str]:
        """The names that stand in the arguments."""
        return frozenset(name for argument in self.arguments for name in argument.names())

    @functools.cached_property
    def size(self) -> int:
        """The number of terms and factors that it takes to write the call out."""
        return 1 + sum(argument.size for argument in self.arguments)

    def __str__(self) -> str:
        return self._text

    @functools.cached_property
    def _text(self) -> str:
        """The form that fingerprints hash, and that must not change. Messages use `written`."""
        if self.function is np.reciprocal:
            return f"1 / ({self.arguments[0]})"
        name = getattr(self.function, "__name__", "function")
        return f"{name}({', '.join(map(str, self.arguments))})"


Factor: TypeAlias = str | Call
Product: TypeAlias = tuple[Factor, ...]


@attrs.frozen(eq=False, repr=False)
class Expression:
    """A weighted sum of products of names. Build one from `symbol` with arithmetic."""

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

    @property
    def size(self) -> int:
        """The number of terms and factors that it takes to write the expression out."""
        return sum(1 + sum(1 if isinstance(f, str) else f.size for f in p) for p in self.terms)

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
        if _is_array(power):
            return NotImplemented
        return self if Expression.of(power).constant == 1 else _finite(np.power, self, power)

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
    result: Expression = parse(text, Expression.of, symbol, _bounded_sum, _called)
    return result


def _bounded_sum(parts: Iterable[Expression]) -> Expression:
    """Add up parts as they are read, and stop as soon as they are too large."""
    kept, size = [], 0
    for part in parts:
        kept.append(part)
        if (size := size + part.size) > MAX_SIZE:
            raise InputError(_TOO_LARGE)
    return Expression.sum(kept)


def _called(name: str, arguments: list[Expression]) -> Expression:
    function = _FUNCTIONS[name]
    return apply(function, *arguments) if len(arguments) > 1 else _finite(function, *arguments)


def _finite(function: Callable[..., Any], *arguments: Entry) -> Expression:
    """Apply a function, and refuse numbers that lie outside its domain."""
    with np.errstate(all="ignore"):
        result = apply(function, *arguments)
    if result.constant is not None and not math.isfinite(result.constant):
        call = Call(function, tuple(map(Expression.of, arguments)))
        raise InputError(f"{written(call)} is not a finite number")
    return result


def _reduced(function: Callable[..., Any], arguments: Sequence[Entry]) -> Expression:
    """Apply `np.minimum` or `np.maximum` to many arguments, in pairs so that they nest little."""
    half = len(arguments) // 2
    if not half:
        return Expression.of(arguments[0])
    parts = arguments[:half], arguments[half:]
    return apply(function, *(_reduced(function, part) for part in parts))


def symbol(name: str) -> Expression:
    """Return the unknown or signal of this name, which may hold any characters."""
    return Expression({(name,): 1.0})


def apply(function: Callable[..., Any], *arguments: Entry) -> Expression:
    """Apply an element-wise NumPy function: `apply(np.log, symbol("price"))`.

    `np.minimum` and `np.maximum` take any number of arguments.
    """
    if function in (np.minimum, np.maximum) and len(arguments) != 2:
        return _reduced(function, arguments)
    operands = tuple(Expression.of(argument) for argument in arguments)
    constants = [operand.constant for operand in operands]
    if None not in constants:
        return Expression.of(float(function(*constants)))
    call = Call(function, operands)
    if call.size > MAX_SIZE:
        raise InputError(_TOO_LARGE)
    return Expression({(call,): 1.0})


def written(part: Expression | Product | Factor) -> str:
    """Write a formula or a part of one as a person would, with the parentheses that it needs."""
    if isinstance(part, str):
        return part
    if isinstance(part, Expression):
        signed = (f"{'-' if w < 0 else '+'} {_term(p, abs(w))}" for p, w in part.terms.items())
        text = " ".join(signed)
        return ("-" if text.startswith("-") else "") + text[2:] or "0"
    if isinstance(part, tuple):
        return _term(part, 1.0)
    if part.function is np.reciprocal:
        return _term((part,), 1.0)
    if part.function is np.power:
        return "^".join(map(_enclosed, part.arguments))
    name = _SHOWN.get(part.function) or getattr(part.function, "__name__", "function")
    return f"{name}({', '.join(map(written, part.arguments))})"


def _term(product: Product, weight: float) -> str:
    below = [f for f in product if isinstance(f, Call) and f.function is np.reciprocal]
    above = [written(factor) for factor in product if factor not in below]
    number = [] if weight == 1 and above else [f"{weight:.15g}"]
    return " / ".join([" * ".join(number + above), *(_enclosed(f.arguments[0]) for f in below)])


def _enclosed(operand: Expression) -> str:
    """Write an operand of ^ or /, in parentheses unless it is a name, a number or a call."""
    text, (first, *others) = written(operand), operand.terms.items() or [((), 0.0)]
    product, weight = first
    operators = [f for f in product if getattr(f, "function", None) in (np.power, np.reciprocal)]
    single = weight == 1 and len(product) == 1 and not operators
    return text if not others and (single or (not product and weight >= 0)) else f"({text})"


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
