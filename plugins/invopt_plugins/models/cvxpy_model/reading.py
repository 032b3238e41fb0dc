"""Reads a CVXPY problem, without changing it, as formulas in named variables and Parameters."""

import functools
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import cvxpy
import numpy as np

import invopt_framework as invopt
from invopt_framework import Expression
from invopt_plugins.models.cvxpy_model.atoms import (
    ATOMS,
    MINIMA,
    REARRANGING,
    Array,
    each,
    rearranged,
)

_UNDERSTOOD = {"nonneg", "nonpos", "pos", "neg", "bounds", "integer", "boolean"}
_TWO_SIDED = (
    "{} has variables on both sides, and CVXPY does not record which side of an inequality was "
    "written on the right, so the sign of its dual is lost; move the variables to one side"
)


def read_cvxpy(problem: Any, signals: Sequence[Any], unknowns: list[str]) -> invopt.ConvexProblem:
    """Return the problem, with the Parameters that are listed as signals or unknowns as names."""
    leaves = [*problem.variables(), *problem.parameters()]
    names = [leaf.name() for leaf in leaves]
    if twice := sorted({name for name in names if names.count(name) > 1}):
        raise invopt.InputError(f"two Variables or Parameters are named {twice[0]}; rename one")
    families = {leaf.name(): _members(leaf).ravel().tolist() for leaf in problem.parameters()}
    given = [signal.name() if isinstance(signal, cvxpy.Parameter) else signal for signal in signals]
    read, learned = _marked("signals", given, families), _marked("unknowns", unknowns, families)
    if both := sorted(read & learned):
        raise invopt.InputError(f"{invopt.listed(both)} is both a signal and an unknown")

    reader = _Reader(read | learned, problem.is_dcp())
    for variable in problem.variables():
        reader.declare(variable)
    stated = list(reader.lower)
    objective = reader.within("the objective", problem.objective.expr).item()
    for count, constraint in enumerate(problem.constraints, 1):
        reader.constrain(getattr(constraint, "label", None) or str(count), constraint)
    return invopt.ConvexProblem(
        variables=list(reader.lower),
        objective=objective,
        sense="max" if isinstance(problem.objective, cvxpy.Maximize) else "min",
        constraints=reader.rows | reader.domains,
        lower=reader.lower,
        upper=reader.upper,
        integer=reader.integer,
        members=families,
        observed=stated,
        no_duals=reader.no_duals,
    )


def _indexed(name: str, shape: tuple[int, ...]) -> Array:
    names = [f"{name}[{','.join(map(str, at))}]" if at else name for at in np.ndindex(shape)]
    return np.array(names, object).reshape(shape)


def _members(leaf: Any) -> Array:
    return _indexed(leaf.name(), leaf.shape)


def _marked(key: str, wanted: Sequence[Any], families: dict[str, list[str]]) -> set[str]:
    """Return the members that some Parameters' names, or some members' own, stand for."""
    known = {member: [member] for members in families.values() for member in members} | families
    for name in wanted:
        if not isinstance(name, str):
            raise invopt.InputError(f"{key}: {name!r:.60} is neither a Parameter nor its name")
        if name not in known:
            raise invopt.InputError(f"{key}: {invopt.unrecognised('Parameter', name, known)}")
    return {member for name in wanted for member in known[name]}


class _Reader:
    """Gathers the variables and the rows. `marked` holds the members that stay names."""

    def __init__(self, marked: set[str], disciplined: bool) -> None:
        self.marked, self.disciplined = marked, disciplined
        self.lower: dict[str, Any] = {}
        self.upper: dict[str, Any] = {}
        self.integer: list[str] = []
        self.rows: dict[str, tuple[Any, Any, Any]] = {}
        self.domains: dict[str, tuple[Any, Any, Any]] = {}
        self.no_duals: dict[str, str] = {}
        self._known: dict[int, tuple[Any, Array]] = {}

    def declare(self, variable: Any) -> None:
        """Add a Variable's members, with the bounds and the integrality of its attributes."""
        name, shape = variable.name(), variable.shape
        held = {k: v for k, v in variable.attributes.items() if v is not None and v is not False}
        if refused := held.keys() - _UNDERSTOOD:
            raise invopt.InputError(f"Variable {name}: {refused.pop()}=... is not supported")
        lower, upper = (
            self._array(free if end is None else end)
            for end, free in zip(
                held.get("bounds", (None,) * 2), (-math.inf, math.inf), strict=True
            )
        )
        binary, whole = (_flagged(held.get(key), shape) for key in ("boolean", "integer"))
        members = _members(variable)
        for member, low, high, is_binary in np.broadcast(members, lower, upper, binary):
            if held.keys() & {"nonneg", "pos"} or is_binary:
                low = invopt.apply(np.maximum, low, 0.0)
            if held.keys() & {"nonpos", "neg"} or is_binary:
                high = invopt.apply(np.minimum, high, float(is_binary))
            self.lower[member], self.upper[member] = low, high
        self.integer += members[binary | whole].tolist()

    def constrain(self, name: str, constraint: Any) -> None:
        """Add a row for each member. A side without variables is the right-hand side."""
        kind, place = type(constraint).__name__, f"constraint {name}"
        sides = list(constraint.args)
        if kind in ("Zero", "NonPos", "NonNeg"):
            sides.insert(kind != "NonNeg", cvxpy.Constant(0.0))
        elif kind not in ("Equality", "Inequality"):
            raise invopt.InputError(f"{place}: {kind} is not supported; use <=, >= or ==")
        turned, equal = not sides[0].variables(), kind in ("Equality", "Zero")
        left, right = (self.within(place, side) for side in (sides[::-1] if turned else sides))
        two_sided = all(side.variables() for side in sides)
        if two_sided:
            left, right = np.asarray(left - right, object), self._array(0.0)
        names = _indexed(name, constraint.shape)
        for row, body, limit in np.broadcast(names, left, right):
            if row in self.rows:
                raise invopt.InputError(f"two constraints are named {row}; give one another label")
            self.rows[row] = (
                limit if equal or turned else None,
                body,
                None if turned > equal else limit,
            )
            if two_sided and not equal:
                self.no_duals[row] = _TWO_SIDED.format(f"constraint {row}")

    def within(self, place: str, node: Any) -> Array:
        """Read an expression, and name its place in any error."""
        try:
            return self._array(node)
        except RecursionError:
            raise invopt.InputError(f"{place} is nested too deeply") from None
        except invopt.InputError as error:
            raise invopt.InputError(f"{place}: {error}") from None

    def _array(self, node: Any) -> Array:
        if not isinstance(node, cvxpy.Expression):
            values = np.asarray(node.toarray() if hasattr(node, "toarray") else node)
            if np.iscomplexobj(values):
                raise invopt.InputError("complex numbers are not supported")
            return each(Expression.of, values.astype(float))
        if id(node) not in self._known:
            self._known[id(node)] = node, np.asarray(self._read(node), object).reshape(node.shape)
        return self._known[id(node)][1]

    def _read(self, node: Any) -> Any:
        if isinstance(node, cvxpy.Variable):
            return each(invopt.symbol, _members(node))
        if isinstance(node, cvxpy.Parameter):
            return self._parameter(node)
        if not node.variables() and not node.parameters():
            return self._array(node.value)
        kinds = [kind.__name__ for kind in type(node).__mro__]
        kind = next((kind for kind in kinds if kind in {*ATOMS, *MINIMA, *REARRANGING}), None)
        if kind is None and not node.variables() and not any(self._marks(node)):
            for parameter in node.parameters():
                self._array(parameter)
            return self._array(node.value)
        if kind is None:
            raise invopt.InputError(
                f"the atom {_name(node)} is not supported; the manual lists the linear, quadratic, "
                "piecewise-linear and smooth atoms that are"
            )
        arguments = [self._array(argument) for argument in node.args]
        if kind in REARRANGING:
            return rearranged(node, arguments)
        if kind in ("Power", "HuberAtom"):
            arguments.append(self._array(node.p if kind == "Power" else node.M))
        if kind in MINIMA:
            if not (self.disciplined and node.variables()):
                raise invopt.InputError(
                    f"the atom {_name(node)} must hold a Variable, in a problem that follows the "
                    "DCP rules; give the Parameters that multiply it nonneg=True"
                )
            return MINIMA[kind](node, functools.partial(self._hidden, _name(node)), *arguments)
        if (
            node.variables()
            and not node.args[0].is_nonneg()
            and (kind == "xexp" or (kind == "Power" and _is_one_sided(node)))
        ):
            self._keep_positive(arguments[0])
        return ATOMS[kind](node, *arguments)

    def _hidden(self, atom: str) -> Expression:
        name = f"{atom}.level[{len(self.lower)}]"
        self.lower[name], self.upper[name] = -math.inf, math.inf
        return invopt.symbol(name)

    def _marks(self, node: Any) -> Iterator[bool]:
        return (not self.marked.isdisjoint(_members(p).flat) for p in node.parameters())

    def _parameter(self, node: Any) -> Array:
        names = _members(node)
        if self.marked.issuperset(names.flat):
            return each(invopt.symbol, names)
        if node.value is None:
            raise invopt.InputError(
                f"Parameter {node.name()} has no value; give it one, "
                "or list it as a signal or an unknown"
            )
        values = self._array(node.value)
        return each(
            lambda name, v: invopt.symbol(name) if name in self.marked else v, names, values
        )

    def _keep_positive(self, arguments: Array) -> None:
        """Add the domain that CVXPY gives an atom whose formula has a value beyond it."""
        for argument in arguments.flat:
            name = str(argument)
            if name in self.lower:
                self.lower[name] = invopt.apply(np.maximum, self.lower[name], 0.0)
            else:
                self.domains[f"domain[{len(self.domains)}]"] = 0.0, argument, None


def _name(atom: Any) -> str:
    """Return the name by which a user calls an atom."""
    name = type(atom).__name__.removesuffix("Atom").removesuffix("Approx")
    return name if hasattr(cvxpy, name) else re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()


def _is_one_sided(power: Any) -> bool:
    """Say whether a whole power, such as a cube, is one that CVXPY defines only above zero."""
    exponent = None if power.p.parameters() else float(power.p.value)
    whole = exponent is not None and exponent > 1 and exponent % 1 == 0
    return whole and len(power.domain) > len(power.args[0].domain)


def _flagged(attribute: Any, shape: tuple[int, ...]) -> Any:
    """Mark the members that `boolean` or `integer` covers: all, none, or those at some indices."""
    flags = np.full(shape, attribute is True)
    if attribute is not None and attribute is not True:
        flags[tuple(np.reshape(attribute, (-1, len(shape))).T)] = True
    return flags
