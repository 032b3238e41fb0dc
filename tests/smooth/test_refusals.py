"""What a user is told of a formula that is wrong, or of a row that has no optimum."""

import re

import pytest

import invopt_framework as invopt


def model(**keys):
    keys = {"variables": ["x", "y"], "lower": 0, "unknowns": {"a": (-5, 5)}} | keys
    return invopt.make_model("formula", **keys)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({}, "either minimize or maximize"),
        ({"minimize": "a * x", "maximize": "x"}, "either minimize or maximize"),
        ({"minimize": "a * ln(x)"}, 'the objective: cannot read "a * ln(x)": ln is not a function'),
        ({"minimize": "exp(x) + y"}, "unknowns.a stands nowhere"),
        ({"minimize": "exp(x) + a"}, "unknowns.a stands nowhere"),
        ({"minimize": "a * x", "variables": ["x", "a"]}, "a is both a variable and an unknown"),
        ({"minimize": "a * x + inf * exp(y)"}, "not finite"),
        ({"minimize": "a * x", "upper": ["y", 1]}, 'bounds of x: "y" holds a variable'),
        ({"maximize": "(x - 1)^2 + a * y"}, '"(x - 1)^2 + a * y" must be concave'),
        ({"maximize": "abs(x - 1) + a * y"}, "is not concave, because of abs(x - 1)"),
        ({"minimize": "a * exp(x)", "integer": ["x"]}, "x must be whole"),
        *(
            ({"minimize": "a * x", "constraints": {"c": relation}}, words)
            for relation, words in [
                ("x < 1", 'constraint c: "x < 1" needs one of <=, >= and =='),
                ("x + y", "needs one of"),
                ("1 <= x >= 0", "needs one of"),
                ("y <= x <= 3", '"y" holds a variable'),
                ("a <= 3", "belongs in unknown_constraints"),
                ("x == y^2", 'constraint c "x == y^2" is not convex'),
                ("x * y <= 1", 'constraint c "x * y <= 1" is not convex'),
                ("max(x, y) >= 1", "is not convex, because of max(x, y)"),
                (3, "constraints.c must be text"),
            ]
        ),
    ],
)
def test_a_mistake_in_the_model_is_named(keys, words):
    with pytest.raises(invopt.InputError, match=re.escape(words)):
        model(**keys)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        (
            {"maximize": "a * (x + 1)^s - 3 * x - y", "upper": 9},
            'row 2 is not convex (the objective "a * (x + 1)^s - 3 * x - y" is not concave at '
            "a = 1, s = 2, x = ",
        ),
        (
            {"minimize": "a * (x^2 - s + 0.5)^2 + y", "upper": 4},
            "row 2 is not convex (the objective",
        ),
        (
            {"minimize": "a * (x + y)", "constraints": {"need": "x^s + y^s >= 1"}},
            'row 2 is not convex (constraint need "x^s + y^s >= 1" is not convex',
        ),
        (
            {
                "minimize": "a * x - y",
                "upper": 3,
                "constraints": {"c": "(1 - s) * abs(y - 1) <= 2"},
            },
            'row 2 is not convex (abs(y - 1) keeps constraint c "(1 - s) * abs(y - 1) <= 2" from',
        ),
        (
            {"minimize": "(a - s) * x^2 + y", "upper": 1},
            'row 2 is not convex (the objective "(a - s) * x^2 + y" must be convex',
        ),
        (
            {"maximize": "a * log(x) + (s - 2) * x - y"},
            'row 2 is unbounded (no constraint stops x from improving the objective "a * log(x)',
        ),
        (
            {"minimize": "a * exp(-y) + (2 - s) * y + x"},
            "row 2 is unbounded (no constraint stops y from",
        ),
        (
            {"maximize": "a * sqrt(y) - y + (s - 1) * x"},
            "row 2 is unbounded (no constraint stops x from",
        ),
        (
            {"maximize": "(s - a) * x - y"},
            'row 2 is unbounded (no constraint stops x from improving the objective "(s - a) * x',
        ),
        (
            {"maximize": "a * log(x) - y", "constraints": {"b": "x + y <= 1 - s"}},
            "row 2 is infeasible (constraint b and the bounds of x, y cannot all hold)",
        ),
        (
            {"minimize": "a * x", "constraints": {"disc": "x^2 + y^2 <= 1", "c": "x + y >= s"}},
            "row 2 is infeasible (constraints disc, c",
        ),
        (
            {"maximize": "a * log(2 * (x - s)) - y", "constraints": {"b": "x + y <= 1"}},
            'row 2 is undefined (log(2 * x - 2 * s) in the objective "a * log(2 * (x - s))',
        ),
        (
            {"maximize": "sqrt(a - s) * log(x) - x - y"},
            "row 2 is undefined (sqrt(a - s) in the objective",
        ),
    ],
)
def test_a_row_without_an_optimum_is_explained(keys, words):
    with pytest.warns(UserWarning, match=re.escape(words)):
        table = invopt.predict(model(**keys), {"s": [0.5, 2]}, {"a": 1})
    assert table["x"][0] == table["x"][0]


@pytest.mark.parametrize("rest", ["a * x", "a * exp(x)"])
def test_a_signal_outside_a_domain_is_named_with_its_parentheses(rest):
    stated = model(minimize=f"{rest} + y / (s - 2)^0.5")
    with pytest.raises(
        invopt.InputError, match=re.escape("row 2: 1 / ((s - 2)^0.5) is not finite")
    ):
        invopt.predict(stated, {"s": [3, 2]}, {"a": 1})


@pytest.mark.parametrize("learner", ["implicit", "exact-batch"])
def test_the_exact_learners_refuse_with_a_remedy(learner):
    table = {"x": [1.0], "y": [0.0]}
    with pytest.raises(invopt.PlanningError, match=r"not an LP.*What can run: --learner batch"):
        invopt.fit(model(maximize="a * log(x) - x - y"), table, learner=learner)
