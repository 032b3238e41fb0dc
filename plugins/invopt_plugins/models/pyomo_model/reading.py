"""Reads a Pyomo model, once and without changing it, as a problem with named entries."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyomo.core as pyo
import pyomo.core.expr as expr
from pyomo.core.base.component import ActiveComponent
from pyomo.core.expr.numeric_expr import MaxExpression, MinExpression
from pyomo.repn import generate_standard_repn

import invopt_framework as invopt
from invopt_plugins.models.pyomo_model.entries import Entries, Value
from invopt_plugins.models.pyomo_model.names import name_of

# Coefficients by the identity of their variable, and under `_CURVED` all that is not linear.
Linear = dict[int, Value]
Hessian = dict[tuple[int, int], Value]

_CURVED = 0
_UNDERSTOOD = (pyo.Block, pyo.Constraint, pyo.Objective, pyo.Suffix)
_TWO_SIDED = (
    "{} has variables on both sides, and Pyomo does not record which side of an inequality was "
    "written on the right, so the sign of its dual is lost; move the variables to one side"
)


def read_pyomo(
    model: Any, columns: Mapping[str, str], unknowns: Mapping[str, invopt.Unknown]
) -> tuple[invopt.Problem | invopt.ConvexProblem, set[str]]:
    """Return the problem in a model's active parts, and the marked Params that they hold.

    `columns` gives the column of the data for each Param that is a signal.
    """
    constraints = _constraints(model)
    _refuse_unsupported(model)
    _refuse_annotations(model, constraints)
    reader = _Reader(Entries({name: name for name in unknowns} | dict(columns)), unknowns)
    objectives = list(model.component_data_objects(pyo.Objective, active=True))
    if len(objectives) != 1:
        names = invopt.listed(map(name_of, objectives)) or "none"
        raise invopt.InputError(f"the model needs exactly one active Objective, but has {names}")
    with _reading(objectives[0]):
        cost, constant, hessian = reader.terms(objectives[0].expr, quadratic=True)
        if _CURVED not in cost:
            _check_objective(hessian, objectives[0].is_minimizing())
    for constraint in constraints:
        with _reading(constraint):
            reader.add_row(constraint)

    variables = reader.variables(model)
    lower, upper = [], []
    for variable in variables:
        with _reading(variable):
            lower.append(reader.bound(variable, "lower"))
            upper.append(reader.bound(variable, "upper"))
    place = {id(variable): j for j, variable in enumerate(variables)}
    named = [(name_of(variable), variable) for variable in variables]
    curved = cost.pop(_CURVED, None)
    bent = {row[0]: row[2].pop(_CURVED) for row in reader.rows if _CURVED in row[2]}
    problem = invopt.Problem(
        variables=[name for name, _ in named],
        sense="min" if objectives[0].is_minimizing() else "max",
        c={place[key]: entry for key, entry in cost.items()},
        Q={(place[one], place[other]): entry for (one, other), entry in hessian.items()},
        # What signals and unknowns add to the constant affects no decision.
        constant=invopt.Expression.of(constant).terms.get((), 0.0),
        constraints=[row[0] for row in reader.rows],
        A={(i, place[key]): a for i, row in enumerate(reader.rows) for key, a in row[2].items()},
        row_lower=[row[1] for row in reader.rows],
        row_upper=[row[3] for row in reader.rows],
        lower=lower,
        upper=upper,
        integer=[name for name, v in named if not v.fixed and not v.is_continuous()],
        observed=[name for name, variable in named if not variable.fixed],
        no_duals=reader.no_duals,
    )
    if curved is None and not bent:
        return problem, reader.entry.names
    return problem.as_formulas(curved or 0.0, bent), reader.entry.names


class _Reader:
    """Collects the rows, as (name, lower, coefficients, upper), and the variables in them."""

    def __init__(self, entry: Entries, unknowns: Mapping[str, invopt.Unknown]) -> None:
        self.entry, self.unknowns = entry, unknowns
        self.rows: list[tuple[str, Value, Linear, Value]] = []
        self.no_duals: dict[str, str] = {}
        self._free = entry.free

    def terms(self, node: Any, quadratic: bool = False) -> tuple[Linear, Value, Hessian]:
        """Return an expression as c, k and Q of `c'x + k + x'Qx/2`, with any rest in c."""
        if type(node) in expr.native_types or not node.is_potentially_variable():
            return {}, self.entry(node), {}
        # Computing values would freeze the Params, and drop terms that are zero just now.
        repn = generate_standard_repn(node, compute_values=False)
        if repn.nonlinear_expr is not None:
            repn = generate_standard_repn(self.entry.folded(node), compute_values=False)
        pairs = list(zip(repn.quadratic_vars, repn.quadratic_coefs, strict=True))
        formula, curved = self.entry.formula, {}
        if repn.nonlinear_expr is not None or (pairs and not quadratic):
            parts = [formula(one) * formula(other) * formula(w) for (one, other), w in pairs]
            rest = 0.0 if repn.nonlinear_expr is None else formula(repn.nonlinear_expr)
            curved, pairs = {_CURVED: invopt.Expression.sum([*parts, rest])}, []
        for variable in (*repn.linear_vars, *(v for pair, _ in pairs for v in pair)):
            self._free[id(variable)] = variable
        linear = zip(repn.linear_vars, repn.linear_coefs, strict=True)
        return (
            {id(variable): self.entry(weight) for variable, weight in linear} | curved,
            self.entry(repn.constant),
            {(id(one), id(other)): 2 * self.entry(weight) for (one, other), weight in pairs},
        )

    def add_row(self, constraint: Any) -> None:
        """Add a constraint, turned so that its dual has the sign that its author would expect."""
        name, relation = name_of(constraint), _relation(constraint)
        low: Value = -math.inf
        high: Value = math.inf
        if isinstance(relation, expr.RangedExpression):
            first, middle, last = relation.args
            body, shift, _ = self.terms(middle)
            low = low if first is None else _side(self.entry(first), shift)
            high = high if last is None else _side(self.entry(last), shift)
        elif any(side is None for side in relation.args):
            return
        else:
            equal = isinstance(relation, expr.EqualityExpression)
            (body, shift, _), (other, side, _) = map(self.terms, relation.args)
            turned = bool(other) and not body
            if body and other and not equal:
                turned = _is_quantity(shift) and side == 0
                if not (turned or (_is_quantity(side) and shift == 0)):
                    self.no_duals[name] = _TWO_SIDED.format(name)
            if turned:
                body, shift, other, side = other, side, body, shift
            for key, weight in other.items():
                body[key] = body.get(key, 0.0) - weight
            low = _side(side, shift) if equal or turned else low
            high = _side(side, shift) if equal or not turned else high
        if body or not (isinstance(low, float) and isinstance(high, float)):
            self.rows.append((name, low, body, high))
        elif low > 1e-6 or high < -1e-6:
            raise invopt.InputError("it has no free variable, and does not hold")

    def variables(self, model: Any) -> list[Any]:
        """Return the variables that the active parts hold, in the order of their declaration."""
        used = self._free | self.entry.fixed
        found = [used.pop(id(v)) for v in model.component_data_objects(pyo.Var) if id(v) in used]
        if used:
            names = invopt.listed(variable.name for variable in used.values())
            raise invopt.InputError(f"the variable {names} is not part of the model")
        if not self._free:
            raise invopt.InputError("the model's active parts hold no variable that is not fixed")
        return found

    def bound(self, variable: Any, end: str) -> Value:
        """Return a variable's lower or upper bound, with its domain taken into account."""
        if variable.fixed:
            return self.entry(variable)
        if not (variable.is_continuous() or variable.is_integer()):
            raise invopt.InputError("its domain must be an interval of reals or of integers")
        node, sign = getattr(variable, end), 1.0 if end == "lower" else -1.0
        if node is None:
            return -sign * math.inf
        entry = self.entry(node)
        joined = isinstance(node, MaxExpression if end == "lower" else MinExpression)
        if not joined or isinstance(entry, float) or not any(map(self.unknowns.get, entry.names())):
            return entry
        # Pyomo joins a bound and a domain as max(bound, 0), which is not affine in an unknown.
        first, *others = map(self.entry, node.args)
        for count, other in enumerate(others):
            if self._least(sign * (first - other)) < 0:
                name = f"{name_of(variable)}.{end}{count or ''}"
                low, high = (other, math.inf) if end == "lower" else (-math.inf, other)
                self.rows.append((name, low, {id(variable): 1.0}, high))
        return first

    def _least(self, value: Value) -> float:
        """Return the least value that an entry takes within the unknowns' bounds."""
        total = 0.0
        for product, weight in invopt.Expression.of(value).terms.items():
            if product and (len(product) > 1 or product[0] not in self.unknowns):
                return -math.inf
            box = self.unknowns[str(product[0])] if product else invopt.Unknown(1.0, 1.0)
            total += min(weight * box.lower, weight * box.upper)
        return total


def _constraints(model: Any) -> list[Any]:
    """Return each active constraint once. `component_data_objects` fails on a MatrixConstraint."""
    components = model.component_objects(pyo.Constraint, active=True)
    return list({id(c): c for part in components for c in part.values() if c.active}.values())


def _relation(constraint: Any) -> Any:
    # Both of Pyomo's MatrixConstraint classes are Mappings, and their rows have no `expr`.
    if isinstance(constraint.parent_component(), Mapping):
        return expr.RangedExpression((constraint.lower, constraint.body, constraint.upper), False)
    return constraint.expr


def _side(side: Value, shift: Value) -> Value:
    """Move the body's constant to a side. An infinite side stays as it is."""
    return side if shift == 0 or side in (math.inf, -math.inf) else side - shift


def _is_quantity(constant: Value) -> bool:
    """Say whether a side's constant is something added, as a demand or a capacity is."""
    weights = invopt.Expression.of(constant).terms.values()
    return bool(weights) and min(weights) > 0


def _check_objective(hessian: Hessian, minimised: bool) -> None:
    """Refuse here what the core could name only as `Q`, which the user never wrote."""
    if hessian and all(isinstance(entry, float) for entry in hessian.values()):
        keys, places = np.unique(list(hessian), return_inverse=True)
        rows, columns = places.reshape(-1, 2).T.copy()
        values = np.array(list(hessian.values()), float) * (1 if minimised else -1)
        half = invopt.Sparse((len(keys), len(keys)), rows, columns, values)
        if invopt.curvature(invopt.Sparse.of(half.csr + half.csr.T)) < 0:
            shape = "convex, as it is minimised" if minimised else "concave, as it is maximised"
            raise invopt.InputError(f"it must be {shape}")


def _refuse_unsupported(model: Any) -> None:
    for component in model.component_objects(active=True):
        kind = component.ctype
        if kind.__name__ == "DerivativeVar" or (
            kind not in _UNDERSTOOD
            and isinstance(component, ActiveComponent)
            and any(member.active for member in component.values())
        ):
            raise invopt.InputError(
                f"{kind.__name__} {name_of(component)} is not supported; deactivate it, "
                "or transform the model into linear constraints first"
            )


def _refuse_annotations(model: Any, constraints: list[Any]) -> None:
    """Refuse conditions that exist only as marks for Pyomo's NL writer."""
    for constraint in constraints:
        if any(hasattr(constraint, mark) for mark in ("_complementarity_type", "_complementarity")):
            raise invopt.InputError(
                f"Complementarity {name_of(constraint.parent_block())} is not supported, also "
                "after mpec.standard_form or mpec.nl; deactivate it, or transform the model "
                "with mpec.simple_disjunction and then gdp.bigm instead"
            )
    for suffix in model.component_objects(pyo.Suffix, active=True):
        if suffix.local_name == "sosno" and any(suffix.values()):
            raise invopt.InputError(
                f"Suffix {name_of(suffix)} declares SOS sets, which are not supported; "
                "delete it, or write the sets with binary variables"
            )


@contextlib.contextmanager
def _reading(part: Any) -> Iterator[None]:
    """Name the component at fault in any error."""
    try:
        yield
    except (ValueError, ArithmeticError, RecursionError) as error:
        deep = "it is nested too deeply; give its parts variables of their own"
        reason = deep if isinstance(error, RecursionError) else error
        raise invopt.InputError(f"{part.ctype.__name__} {name_of(part)}: {reason}") from None
