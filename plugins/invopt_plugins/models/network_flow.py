"""Forward model `network-flow`: the cheapest flow that meets the demand of every node."""

import math
from collections.abc import Iterator, Mapping

import attrs

import invopt_framework as invopt
from invopt_plugins.examples import EXAMPLES


@attrs.frozen(kw_only=True)
class Edge:
    """Carries a flow x, from 0 to `capacity`, for cost · x + congestion · x² / 2.

    An edge with no source brings goods into the network, as a plant does. One with no target
    takes them out.
    """

    source: str | None = None
    target: str | None = None
    cost: invopt.Entry = 0
    congestion: invopt.Entry = 0
    capacity: invopt.Entry = math.inf


@attrs.frozen(kw_only=True)
class NetworkFlow:
    """Minimise the cost of the edges, subject to inflow − outflow == demand at each node.

    `nodes` gives each node's demand, which is negative for a supply. Each edge is a variable
    and each node is a row, so the price at a node is its dual.
    """

    example = EXAMPLES / "network-flow.toml"

    nodes: Mapping[str, invopt.Entry]
    edges: Mapping[str, Edge]

    def problem(self, unknowns: Mapping[str, invopt.Unknown]) -> invopt.Problem:
        incidence = {}
        for name, edge in self.edges.items():
            if edge.source == edge.target:
                raise invopt.InputError(f"edges.{name} needs a source and a target that differ")
            for node, direction in ((edge.source, -1), (edge.target, 1)):
                if node in self.nodes:
                    incidence[node, name] = direction
                elif node is not None:
                    reason = invopt.unrecognised("node", node, self.nodes)
                    raise invopt.InputError(f"edges.{name}: {reason}")
        return invopt.Problem(
            variables=list(self.edges),
            c=[edge.cost for edge in self.edges.values()],
            Q=[edge.congestion for edge in self.edges.values()],
            constraints=list(self.nodes),
            A=incidence,
            relations="==",
            b=self.nodes,
            lower=0,
            upper=[edge.capacity for edge in self.edges.values()],
        )


@invopt.hookimpl
def invopt_forward_models() -> Iterator[invopt.Component]:
    yield invopt.Component("network-flow", NetworkFlow)
