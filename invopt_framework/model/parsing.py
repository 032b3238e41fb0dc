"""Reads a formula such as "base + slope * log(income)". Nothing is ever executed."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from invopt_framework.base.errors import InputError

MAX_LENGTH = 1_000_000
MAX_DEPTH = 50
MAX_FACTORS = 100

FUNCTIONS = ("log", "exp", "sqrt", "abs", "min", "max")
_OF_SEVERAL = ("min", "max")
_ALLOWED = f"numbers, names, + - * / ^ ( ) and {', '.join(FUNCTIONS)}"

_TOKEN = re.compile(
    r"""\s*(?:
        (?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)
      | `(?P<quoted>[^`]+)`
      | (?P<name>[^\W\d]\w*(?:\[[^\[\]]*\]|\.[^\W\d]\w*)*)
      | (?P<operator>\*\*|\S)
    )""",
    re.VERBOSE,
)


def parse(
    text: str,
    number: Callable[[float], Any],
    symbol: Callable[[str], Any],
    total: Callable[[Iterable[Any]], Any],
    call: Callable[[str, list[Any]], Any],
) -> Any:
    """Return what arithmetic gives on the values that the four functions make.

    `call` gets the name of one of the `FUNCTIONS`, and its arguments.
    """
    if len(text) > MAX_LENGTH:
        raise InputError(f"an entry may hold at most {MAX_LENGTH:,} characters")
    try:
        parser = _Parser(text, number, symbol, total, call)
        result = parser.sum(0)
        parser.expect("")
    except InputError as error:
        shown = text if len(text) <= 60 else text[:57] + "..."
        raise InputError(f'cannot read "{shown}": {error}') from None
    return result


class _Parser:
    """Recursive descent over a stack of (kind, text) tokens."""

    def __init__(self, text: str, *makers: Callable[..., Any]) -> None:
        self.number, self.symbol, self.total, self.call = makers
        found = _TOKEN.finditer(text.rstrip().replace("−", "-"))
        self.tokens = [("end", ""), *reversed([(m.lastgroup, m[m.lastgroup or 0]) for m in found])]

    def take(self, *operators: str) -> str:
        kind, text = self.tokens[-1]
        return self.tokens.pop()[1] if kind == "operator" and text in operators else ""

    def expect(self, text: str) -> None:
        if self.tokens[-1][1] != text:
            raise self.unexpected()
        self.tokens.pop()

    def unexpected(self) -> InputError:
        text = self.tokens[-1][1]
        what = f"unexpected '{text}'" if text else "it ends too soon"
        return InputError(f"{what}; only arithmetic is allowed: {_ALLOWED}")

    def sum(self, depth: int) -> Any:
        return self.total(self.summands(depth))

    def summands(self, depth: int) -> Iterator[Any]:
        yield self.product(depth)
        while operator := self.take("+", "-"):
            yield self.product(depth) * (1.0 if operator == "+" else -1.0)

    def product(self, depth: int) -> Any:
        result = self.factor(depth)
        for _ in range(MAX_FACTORS):
            operator = self.take("*", "/")
            if not operator:
                return result
            factor = self.factor(depth)
            result = result * factor if operator == "*" else result / factor
        raise InputError(f"a product may have at most {MAX_FACTORS} factors")

    def factor(self, depth: int) -> Any:
        """Read a signed power. As in mathematics, -a^b^c is -(a^(b^c))."""
        if depth > MAX_DEPTH:
            raise InputError(f"parentheses and powers may nest at most {MAX_DEPTH} deep")
        sign = 1.0
        while operator := self.take("+", "-"):
            sign = sign if operator == "+" else -sign
        base = self.operand(depth)
        result = base ** self.factor(depth + 1) if self.take("^", "**") else base
        return result if sign > 0 else result * sign

    def operand(self, depth: int) -> Any:
        if self.take("("):
            inner = self.sum(depth + 1)
            self.expect(")")
            return inner
        kind, text = self.tokens[-1]
        if kind in ("operator", "end"):
            raise self.unexpected()
        self.tokens.pop()
        if kind == "number":
            return self.number(float(text))
        if kind == "name" and text.lower() in ("inf", "infinity"):
            return self.number(math.inf)
        if kind == "name" and self.take("("):
            return self.function(text, depth + 1)
        # Members are named flow[1,3], however the user spaces the index.
        name = text if kind == "quoted" else re.sub(r"\s*([,\[\]])\s*", r"\1", text)
        return self.symbol(name)

    def function(self, name: str, depth: int) -> Any:
        if name not in FUNCTIONS:
            raise InputError(f"{name} is not a function; only arithmetic is allowed: {_ALLOWED}")
        arguments = [self.sum(depth)]
        while self.take(","):
            arguments.append(self.sum(depth))
        self.expect(")")
        if (len(arguments) > 1) != (name in _OF_SEVERAL):
            wanted = "two or more arguments" if name in _OF_SEVERAL else "one argument"
            raise InputError(f"{name} takes {wanted}, not {len(arguments)}")
        return self.call(name, arguments)
