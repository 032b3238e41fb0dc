"""Forward model `network-flow`: the cheapest flow that meets the demand of every node."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

import attrs

import invopt_framework as invopt
from invopt_plugins.examples import EXAMPLES


@attrs.frozen(kw_only=True)
class Edge:
    """Carries a flow x, from 0 to `capacity`.

    One more unit costs cost + congestion · (x / scale)^power.
    An edge with no source brings goods into the network, as a plant does. One with no target
    takes them out.
    """

    source: str | None = None
    target: str | None = None
    cost: invopt.Entry = 0
    congestion: invopt.Entry = 0
    power: invopt.Entry = 1
    scale: invopt.Entry = 1
    capacity: invopt.Entry = math.inf

    def delay(self, flow: invopt.Expression) -> invopt.Expression:
        """Return what congestion adds to the cost of the whole flow."""
        power, scale = invopt.expression(self.power) + 1, invopt.expression(self.scale)
        return (flow / scale) ** power * scale * invopt.expression(self.congestion) / power


@attrs.frozen(kw_only=True)
class NetworkFlow:
    """Minimise the cost of the edges, subject to inflow − outflow == demand at each node.

    `nodes` gives each node's demand, which is negative for a supply. Each edge is a variable
    and each node is a row, so the price at a node is its dual. In its place, `commodities` gives
    such a table for each of several; then `edge[commodity]` is a hidden part of an edge's flow.
    """

    example = EXAMPLES / "network-flow.toml"

    nodes: Mapping[str, invopt.Entry] | None = None
    commodities: Mapping[str, Mapping[str, invopt.Entry]] | None = None
    edges: Mapping[str, Edge]

    def problem(
        self, unknowns: Mapping[str, invopt.Unknown]
    ) -> invopt.Problem | invopt.ConvexProblem:
        edges, demands = self.edges, self._demands()
        incidence = {}
        for name, edge in edges.items():
            if edge.source == edge.target:
                raise invopt.InputError(f"edges.{name} needs a source and a target that differ")
            for node, direction in ((edge.source, -1), (edge.target, 1)):
                if node is not None and self.nodes is not None and node not in self.nodes:
                    reason = invopt.unrecognised("node", node, self.nodes)
                    raise invopt.InputError(f"edges.{name}: {reason}")
                for index in demands if node is not None else ():
                    incidence[f"{node}{index}", name + index] = direction
        rows = {node + index: entry for index in demands for node, entry in demands[index].items()}
        parts = {name + index: name for index in demands if index for name in edges}
        for part, name in parts.items():
            rows[f"{name}.total"] = 0
            incidence |= {(f"{name}.total", name): 1, (f"{name}.total", part): -1}
        curved = {name for name, edge in edges.items() if (edge.power, edge.scale) != (1, 1)}
        problem = invopt.Problem(
            variables=[*edges, *parts],
            c={name: edge.cost for name, edge in edges.items()},
            Q={name: edge.congestion for name, edge in edges.items() if name not in curved},
            constraints=list(rows),
            A=incidence,
            relations="==",
            b=rows,
            lower=0,
            upper={name: edge.capacity for name, edge in edges.items()},
            observed=list(edges),
        )
        delays = [edge.delay(invopt.symbol(name)) for name, edge in edges.items() if name in curved]
        return problem.as_formulas(invopt.Expression.sum(delays)) if delays else problem

    def _demands(self) -> dict[str, Mapping[str, invopt.Entry]]:
        """Return every node's demand for each commodity, by the index that ends its names."""
        if self.nodes is not None and self.commodities is None:
            return {"": self.nodes}
        if self.nodes is not None or not self.commodities:
            raise invopt.InputError("give the demands either as `nodes` or as `commodities`")
        ends = (node for edge in self.edges.values() for node in (edge.source, edge.target))
        nodes: dict[str, invopt.Entry] = {node: 0 for node in ends if node is not None}
        for name, demands in self.commodities.items():
            for node in (node for node in demands if node not in nodes):
                reason = invopt.unrecognised("node", node, nodes)
                raise invopt.InputError(f"commodities.{name}: {reason}")
        return {f"[{name}]": {**nodes, **demands} for name, demands in self.commodities.items()}


@invopt.hookimpl
def invopt_forward_models() -> Iterator[invopt.Component]:
    yield invopt.Component("network-flow", NetworkFlow)
