"""Entries, observed columns and the unknowns' relations, against values worked out otherwise."""

from fractions import Fraction

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import invopt_framework as invopt
from invopt_framework.model.expressions import written

VALUES = {"a": 1.5, "b": -2.0, "flow[1,3]": 0.25}


def combined(parts):
    (left, u), operator, (right, v) = parts
    if operator == "/" and abs(v) < 0.1:
        operator = "*"
    value = u / v if operator == "/" else {"+": u + v, "-": u - v, "*": u * v}[operator]
    return f"({left} {operator} {right})", value


LEAVES = [(name, Fraction(value)) for name, value in VALUES.items()] + [("-3", Fraction(-3))]
TREES = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: st.tuples(inner, st.sampled_from("+-*/"), inner).map(combined),
    max_leaves=8,
)


@given(TREES)
def test_an_entry_has_the_value_of_its_arithmetic(tree):
    assert invopt.expression(tree[0]).evaluate(VALUES) == pytest.approx(float(tree[1]), abs=1e-9)


@given(TREES, TREES, st.sampled_from(["abs({})^{}", "1 / exp({} / 99) - {}", "max({}, -{})^2"]))
def test_a_formula_is_written_as_it_would_be_read(left, right, form):
    assume(left[1] != 0 and max(abs(left[1]), abs(right[1])) < 20)
    formula = invopt.expression(form.format(left[0], right[0]))
    again = invopt.expression(written(formula))
    assert again.evaluate(VALUES) == pytest.approx(formula.evaluate(VALUES), abs=1e-9)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1 - 2 - 3", -4),
        ("8 / 4 / 2", 1),
        ("1 + 2 * -a", -2),
        ("flow[1, 3] − 1e-2", 0.24),
        ("-b^2", -4),
        ("2^3**2", 512),
        ("b^-2 * 8", 2),
        ("1 / b^2", 0.25),
        ("sqrt(abs(8 * b)) + log(exp(a))", 5.5),
        ("max(a, b, 1, -a) - min(a, 2 * b)", 5.5),
    ],
)
def test_precedence_and_spelling(text, value):
    assert invopt.expression(text).evaluate(VALUES) == pytest.approx(value)


@pytest.mark.parametrize(
    "text",
    [
        *("", "a b", "a ^", "f(a)", "1,5", "(a", "a / 0", True),
        *("log(a, b)", "min(a)", "log(-1)", "9^9^9", "__import__('os')"),
        pytest.param("(" * 99 + "a" + ")" * 99, id="deep"),
        pytest.param("a^" * 99 + "a", id="tower"),
        pytest.param("(a + b) * log(" * 40 + "a" + ")" * 40, id="doubling"),
    ],
)
def test_what_is_not_arithmetic_is_refused(text):
    with pytest.raises(invopt.InputError):
        invopt.expression(text)


@pytest.mark.parametrize(("sense", "sign"), [("min", 1), ("max", -1)])
def test_sums_and_duals_are_observed(sense, sign):
    model = invopt.make_model(
        "qp",
        sense=sense,
        variables=["x", "y"],
        Q=[sign, sign],
        c=["r", 0],
        constraints=["balance"],
        A=[[1, 1]],
        relations="==",
        b=["d"],
        unknowns={"r": (-1, 1)},
        observed={"total": "x + 2 * y + 1", "price": "dual(balance)"},
    )
    # At r = 0, x = y = d / 2, and the objective is ±d² / 4.
    decided = invopt.predict(model, {"d": [6]}, {"r": 0})
    assert [*decided["total"], *decided["price"]] == pytest.approx([10, 3 * sign])


def test_relations_among_unknowns_become_rows():
    keys = {"variables": ["x", "y"], "c": ["a", "b"], "unknowns": {"a": (0, 4), "b": {"lower": 1}}}
    unknowns = invopt.make_model("lp", unknown_constraints=["1 <= a <= 2 * b"], **keys).unknowns
    assert unknowns.start.tolist() == [2, 1]
    assert unknowns.matrix.dense.tolist() == [[-1, 0], [0.5, -1]]
    assert unknowns.row_upper.tolist() == [-1, 0]
