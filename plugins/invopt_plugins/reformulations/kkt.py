"""Reformulation `kkt`: the KKT conditions, with each pair kept as a pair."""

from __future__ import annotations

from collections.abc import Iterator
from typing import ClassVar, Literal

import attrs

import invopt_framework as invopt


@attrs.frozen
class ExactKkt:
    """The KKT conditions with exact complementarity, and no M."""

    supplies: ClassVar[Literal["optimality"]] = "optimality"
    features: ClassVar[frozenset[invopt.Feature]] = frozenset({"pairs"})
    native: ClassVar[bool] = True
    capabilities: ClassVar[frozenset[invopt.Capability]] = frozenset({"matrices"})

    def suits(self, task: invopt.Task) -> invopt.Suits | invopt.Refusal:
        refusal = (
            invopt.no_linear_kkt(task) if task.form == "terms" else invopt.not_continuous(task)
        )
        return refusal or invopt.Suits(100, "exact, with no M to choose")

    def encode(self, context: invopt.Context, row: invopt.Observations) -> invopt.Encoding:
        conditions: invopt.Conditions = context.kkt.at(row.features[0])
        return conditions.encoding


@invopt.hookimpl
def invopt_reformulations() -> Iterator[invopt.Component]:
    yield invopt.Component("kkt", ExactKkt)
