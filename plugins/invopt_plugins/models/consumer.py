"""Forward model `consumer`: someone spends a budget on goods with diminishing returns."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping, Sequence

import attrs

import invopt_framework as invopt
from invopt_plugins.examples import EXAMPLES

_OWN_KEYS = {
    "quadratic": "satiation",
    "cobb-douglas": None,
    "ces": "exponent",
    "stone-geary": "subsistence",
}


@attrs.frozen(kw_only=True)
class Consumer:
    """Maximise a utility subject to Σ price · x <= budget, x >= 0. By its `form`, it is the sum of

        quadratic       utility · x − satiation · x² / 2
        cobb-douglas    utility · log(x)
        ces             utility · x^exponent / exponent
        stone-geary     utility · log(x − subsistence)

    Each list has one entry for each good: a number, an unknown, a signal, or a formula in them.
    """

    example = EXAMPLES / "consumer.toml"

    goods: Sequence[str]
    form: str = "quadratic"
    utility: Sequence[invopt.Entry]
    satiation: Sequence[invopt.Entry] | None = None
    exponent: invopt.Entry | None = None
    subsistence: Sequence[invopt.Entry] | None = None
    prices: Sequence[invopt.Entry]
    budget: invopt.Entry

    def problem(
        self, unknowns: Mapping[str, invopt.Unknown]
    ) -> invopt.Problem | invopt.ConvexProblem:
        self._check()
        shopping = invopt.Problem(
            sense="max",
            variables=self.goods,
            c=0,
            constraints=["budget"],
            A=[self.prices],
            relations="<=",
            b=[self.budget],
            lower=0,
        )
        if self.satiation is not None:
            curvatures = [-invopt.expression(entry) for entry in self.satiation]
            return attrs.evolve(shopping, c=self.utility, Q=curvatures)
        amounts = [invopt.symbol(good) for good in self.goods]
        if self.subsistence is not None:
            amounts = [x - least for x, least in zip(amounts, self.subsistence, strict=True)]
        power = invopt.expression(0 if self.exponent is None else self.exponent)
        worths = (x.log() if power.constant == 0 else x**power / power for x in amounts)
        weights = map(invopt.expression, self.utility)
        return shopping.as_formulas(invopt.Expression.sum(map(operator.mul, weights, worths)))

    def _check(self) -> None:
        if self.form not in _OWN_KEYS:
            raise invopt.unrecognised("form", self.form, _OWN_KEYS)
        for form, key in _OWN_KEYS.items():
            if key and getattr(self, key) is not None and form != self.form:
                raise invopt.InputError(f'{key} goes with form = "{form}", not "{self.form}"')
        if (key := _OWN_KEYS[self.form]) and getattr(self, key) is None:
            raise invopt.InputError(f"key '{key}' is missing, which form {self.form} needs")
        for key in "utility", "satiation", "subsistence", "prices":
            if (entries := getattr(self, key)) is not None and len(entries) != len(self.goods):
                raise invopt.InputError(
                    f"{key} has {len(entries)} entries, but there are {len(self.goods)} goods"
                )


@invopt.hookimpl
def invopt_forward_models() -> Iterator[invopt.Component]:
    yield invopt.Component("consumer", Consumer)
