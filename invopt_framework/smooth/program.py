"""The compiled problem: minimise f(x) subject to g(x) >= 0 or = 0 and to bounds, with derivatives.

Each side of a user's row is a row of g, and so is each domain that is linear in several variables.
Every function takes the variables x, and then `inputs`: a row's features followed by the unknowns.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import attrs
import casadi
import numpy as np

from invopt_framework.base.arrays import Indices, Sparse
from invopt_framework.model.algebra import coefficients, degree
from invopt_framework.model.expressions import Expression, Factor, written
from invopt_framework.smooth.domains import domains
from invopt_framework.smooth.formulas import Formulas
from invopt_framework.smooth.graphs import Graph, Vectorised, column, entries
from invopt_framework.smooth.inputs import Inputs
from invopt_framework.smooth.sequential import quadratic_model
from invopt_framework.smooth.transforms import transformed


@attrs.frozen(eq=False)
class Side:
    """One row of g: the side with this `sign` of row `owner`, which is -1 for a domain."""

    body: Expression
    equal: bool
    owner: int
    sign: float
    name: str
    title: str


@attrs.frozen(eq=False)
class Shapes:
    """What tells whether each formula is convex. `function` gives the entries of these patterns.

    `hessian` has a block for each formula, to be minimised, whose lines stand for `variables`
    and belong to `owners`: 0 for the objective, and then the rows of g. `kinks` holds the slope
    of a formula in a kink's variable, signed so that it must not be negative.
    """

    function: Vectorised
    hessian: Sparse
    variables: Indices
    owners: Indices
    kinks: Sparse


class SmoothProgram:
    """The functions of a problem, and the patterns of their derivatives.

    `local` gives the gradient, g, and the entries of `matrix` and of the Lagrangian's `hessian`.
    `bounds` gives the user's lower and upper bounds, and then those that the domains set. Each
    bound that a row may have is one of `bounded`, with its `sign`. The first `stated` variables
    are the user's. `loose_domains` says that the bounds alone do not keep x in the domains.
    """

    def __init__(self, formulas: Formulas, inputs: Inputs) -> None:
        self.formulas, self.inputs, self.transform = formulas, inputs, transformed(formulas)
        self.domains = list(domains(formulas))
        self.sides = self._sides()
        self.n, self.m = len(formulas.variables), len(self.sides)
        self.exponents = np.array([name in inputs.exponents for name in inputs.unknowns])
        self.stated = len(formulas.stated)
        self.loose_domains = any(len(domain.variables) != 1 for domain in self.domains)
        self.equal = np.array([side.equal for side in self.sides], bool)
        self.linear = np.array([degree(s.body, formulas.names) <= 1 for s in self.sides], bool)
        self.place = {variable.name: j for j, variable in enumerate(formulas.variables)}
        given: list[Factor] = [*inputs.signals, *inputs.derived, *inputs.unknowns]
        self._x, self._y = casadi.SX.sym("x", self.n), casadi.SX.sym("y", self.m)
        self._p = casadi.SX.sym("p", 1 + len(given))
        self._theta = self._p[-len(inputs.unknowns) :]
        self.column = {name: j for j, name in enumerate(given, 1)}
        nodes = self._x.nonzeros() + self._p.nonzeros()[1:]
        self._symbols = dict(zip([*self.place, *given], nodes, strict=True))
        self._graph = graph = Graph(self._symbols, formulas.names)

        self._f, self._g = graph(self.transform.objective), self._nodes(s.body for s in self.sides)
        hessian, self._stationarity = casadi.hessian(self._f - self._y.T @ self._g, self._x)
        self.hessian, curving = entries(hessian)
        self.matrix, linking = entries(casadi.jacobian(self._g, self._x))
        gradient = casadi.gradient(self._f, self._x)
        self.local = Vectorised([self._x, self._y, self._p], [gradient, self._g, linking, curving])
        self._bounds = self._bound_nodes()
        self.bounds = Vectorised([self._p], [column(nodes) for nodes in self._bounds])
        finite = [[not _is_infinite(node) for node in nodes] for nodes in self._bounds]
        self.upper_side, self.bounded = np.nonzero(np.logical_or(finite[:2], finite[2:]))
        self.sign, each = 1.0 - 2.0 * self.upper_side, np.arange(len(self.bounded))
        self.signed = Sparse((self.n, len(each)), self.bounded, each, self.sign).operator
        integer = np.array(sorted(self.place[name] for name in formulas.integer), np.intp)
        self.quadratic = quadratic_model(self.hessian, self.matrix, integer)

    def _sides(self) -> list[Side]:
        sides = [
            Side(body, row.is_equation, owner, sign, row.name, row.title)
            for owner, row in enumerate(self.formulas.rows)
            for sign, body in row.sides()
        ]
        wide = (domain for domain in self.domains if len(domain.variables) > 1)
        return sides + [Side(d.argument, False, -1, 1.0, written(d.call), d.title) for d in wide]

    def _nodes(self, expressions: Any) -> Any:
        return column([self._graph(expression) for expression in expressions])

    def _bound_nodes(self) -> list[list[Any]]:
        graph, variables = self._graph, self.formulas.variables
        lower = [casadi.SX(-math.inf) if v.lower is None else graph(v.lower) for v in variables]
        upper = [casadi.SX(math.inf) if v.upper is None else graph(v.upper) for v in variables]
        above, below = ([casadi.SX(end)] * self.n for end in (-math.inf, math.inf))
        for domain in (domain for domain in self.domains if len(domain.variables) == 1):
            ((name, weight),) = domain.variables.items()
            rest = coefficients(domain.argument, {name}).get((), Expression({}))
            j, slope = self.place[name], graph(weight)
            edge = -graph(rest) / slope
            if (weight.constant or 1.0) > 0:
                above[j] = casadi.if_else(slope > 0, casadi.fmax(above[j], edge), above[j])
            if (weight.constant or -1.0) < 0:
                below[j] = casadi.if_else(slope < 0, casadi.fmin(below[j], edge), below[j])
        return [lower, upper, above, below]

    @functools.cached_property
    def duals(self) -> Sparse:
        """The matrix that gives the multipliers of the problem's rows from those of g."""
        owners = np.array([side.owner for side in self.sides], np.intp)
        signs, own = np.array([side.sign for side in self.sides]), np.flatnonzero(owners >= 0)
        return Sparse((len(self.formulas.rows), self.m), owners[own], own, signs[own])

    @functools.cached_property
    def defined(self) -> Indices:
        """For each row of g, the variable that it ties to a part of a formula, or -1."""
        names = (self.formulas.rows[s.owner].defines if s.owner >= 0 else "" for s in self.sides)
        return np.array([self.place.get(name, -1) for name in names], np.intp)

    @functools.cached_property
    def defining(self) -> Sparse:
        """The matrix that adds up, for each such variable, the other entries of its rows."""
        owners = self.defined[self.matrix.rows]
        cells = np.flatnonzero((owners >= 0) & (owners != self.matrix.columns))
        return Sparse((self.n, len(owners)), owners[cells], cells, np.ones(len(cells)))

    @functools.cached_property
    def nesting(self) -> int:
        """How deep those variables stand within each other's definitions."""
        depths: dict[str, int] = {}
        for variable in self.formulas.variables[self.stated :]:
            inner = (depths.get(name, 0) for b in variable.branches for name in b.names())
            depths[variable.name] = 1 + max(inner, default=0)
        return max(depths.values(), default=0)

    @functools.cached_property
    def poles(self) -> Vectorised:
        """Gives each divisor that may be removable, and its slope in the name that moves it."""
        pairs = [(self._graph(d), self._symbols[name]) for d, name in self.inputs.poles.items()]
        slopes = [casadi.jacobian(*pair) for pair in pairs]
        return Vectorised([self._p], [column([pair[0] for pair in pairs]), column(slopes)])

    @functools.cached_property
    def tightened(self) -> Vectorised:
        """Gives x with each variable that stands for a part of a formula at that part's value."""
        graph = Graph(self._symbols, self.formulas.names)
        for variable in self.formulas.variables[self.stated :]:
            choose = casadi.fmax if variable.sign > 0 else casadi.fmin
            graph.nodes[variable.name] = functools.reduce(choose, map(graph, variable.branches))
        return Vectorised([self._x, self._p], [column([graph.nodes[name] for name in self.place])])

    @functools.cached_property
    def arguments(self) -> tuple[Vectorised, Sparse]:
        """Gives the arguments that must be positive and their Jacobian, with its pattern."""
        values = self._nodes(domain.argument for domain in self.domains)
        pattern, slopes = entries(casadi.jacobian(values, self._x))
        return Vectorised([self._x, self._p], [values, slopes]), pattern

    @functools.cached_property
    def factor(self) -> Vectorised:
        """Gives the transform's `factor` and `positive`, and the factor's slopes in x and θ."""
        factor, positive = map(self._graph, (self.transform.factor, self.transform.positive))
        slopes = [casadi.gradient(factor, self._x), casadi.gradient(factor, self._theta)]
        return Vectorised([self._x, self._p], [factor, positive, *slopes])

    @functools.cached_property
    def sensitivity(self) -> tuple[Vectorised, Sparse]:
        """Gives the derivatives in θ of the Lagrangian's gradient, of g and of the bounds."""
        lower, upper, above, below = map(column, self._bounds)
        ends = (
            casadi.if_else(above > lower, above, lower),
            casadi.if_else(below < upper, below, upper),
        )
        stacked = column([self._stationarity, self._g, *ends])
        pattern, slopes = entries(casadi.jacobian(stacked, self._theta))
        return Vectorised([self._x, self._y, self._p], [slopes]), pattern

    @functools.cached_property
    def shapes(self) -> Shapes:
        """Gives g, each block's gradient, the blocks' entries, and the kinks' slopes."""
        variables, every = self.formulas.variables, column([self._f, -self._g])
        bodies = [self.transform.objective, *(side.body for side in self.sides)]
        blocks, gradients, places, owners = [casadi.SX(0, 0)], [], [], []
        for owner in [0, *(1 + np.flatnonzero(~self.linear)).tolist()]:
            held = sorted({self.place[n] for n in bodies[owner].names() if n in self.place})
            if held:
                hessian, gradient = casadi.hessian(every[owner], self._x[held])
                blocks.append(hessian)
                gradients.append(gradient)
                places += held
                owners += [owner] * len(held)
        pattern, curving = entries(casadi.diagcat(*blocks))
        signs = casadi.sparsify(casadi.diag(casadi.DM([variable.sign for variable in variables])))
        kinks, slopes = entries(casadi.jacobian(every, self._x) @ signs)
        # Neither a domain nor the rows that define a kink's variable are among its uses.
        stated = np.array([True, *(side.owner >= 0 for side in self.sides)])[kinks.rows]
        used = np.flatnonzero(stated & (np.append(-1, self.defined)[kinks.rows] != kinks.columns))
        kinks = Sparse(kinks.shape, kinks.rows[used], kinks.columns[used], kinks.values[used])
        outputs = [self._g, column(gradients), curving, column([slopes[k] for k in used.tolist()])]
        function = Vectorised([self._x, self._p], outputs)
        return Shapes(
            function, pattern, np.array(places, np.intp), np.array(owners, np.intp), kinks
        )


def _is_infinite(node: Any) -> bool:
    return bool(node.is_constant()) and math.isinf(float(node))
