"""Forward model `consumer`: someone spends a budget on goods with diminishing returns."""

from collections.abc import Iterator, Mapping, Sequence

import attrs

import invopt_framework as invopt
from invopt_plugins.examples import EXAMPLES


@attrs.frozen(kw_only=True)
class Consumer:
    """Maximise Σ (utility · x − satiation · x² / 2) subject to Σ price · x <= budget, x >= 0.

    Each list has one entry for each good: a number, an unknown, a signal, or arithmetic of them.
    """

    example = EXAMPLES / "consumer.toml"

    goods: Sequence[str]
    utility: Sequence[invopt.Entry]
    satiation: Sequence[invopt.Entry]
    prices: Sequence[invopt.Entry]
    budget: invopt.Entry

    def problem(self, unknowns: Mapping[str, invopt.Unknown]) -> invopt.Problem:
        lists = {"utility": self.utility, "satiation": self.satiation, "prices": self.prices}
        for key, entries in lists.items():
            if len(entries) != len(self.goods):
                raise invopt.InputError(
                    f"{key} has {len(entries)} entries, but there are {len(self.goods)} goods"
                )
        return invopt.Problem(
            sense="max",
            variables=self.goods,
            c=self.utility,
            Q=[-invopt.expression(entry) for entry in self.satiation],
            constraints=["budget"],
            A=[self.prices],
            relations="<=",
            b=[self.budget],
            lower=0,
        )


@invopt.hookimpl
def invopt_forward_models() -> Iterator[invopt.Component]:
    yield invopt.Component("consumer", Consumer)
