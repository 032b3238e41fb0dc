"""No wrong answer leaves the core, every solve ends, and a failure says why."""

import ctypes
import json
import os
import signal
import threading

import attrs
import numpy as np
import pytest

import invopt_framework as invopt
from invopt_framework.programs import solver
from invopt_plugins.backends import daqp
from invopt_plugins.backends.highs import Highs
from tests import families
from tests.plugins.backends.programs import INF, network, program
from tests.running import launch

FAULTS = families.CASES / "faults"
OPEN = ["auto", "highs", "scip", "gurobi"]


def predicted(name, **choices):
    model = invopt.load_model(FAULTS / name / "model.toml")
    return invopt.predict(
        model, FAULTS / name / "data.csv", FAULTS / name / "truth.json", **choices
    )


def lp(**keys):
    return invopt.make_model("lp", unknowns={"k": (0, 5)}, **keys)


@pytest.mark.parametrize("backend", OPEN)
def test_integers_stay_within_fractional_bounds(backend):
    assert predicted("integer-bounds", backend=backend)["trucks"].tolist() == [1, 2, 3, 3]
    model = lp(variables=["n"], c=["-k"], lower=-0.5, upper=2.6, integer=["n"])
    assert invopt.predict(model, None, {"k": 1}, backend=backend)["n"] == 2


@pytest.mark.parametrize("backend", OPEN)
def test_an_integer_point_breaks_no_row_by_a_millionth(backend):
    keys = {"A": [[1_000_001, 1_000_000]], "b": [1e6], "relations": "<=", "lower": 0, "upper": 1}
    model = lp(variables=["a", "b"], c=["-2 * k", -1], integer=["a", "b"], **keys)
    x = invopt.predict(model, None, {"k": 1}, backend=backend)
    assert (x["a"], x["b"]) == (0, 1)


def test_a_constant_in_the_objective_changes_no_integer_decision():
    keys = {"variables": ["a", "b"], "c": ["-k", -1.9], "Q": [[1, 0.9], [0.9, 1]], "constant": 1e13}
    problem = invopt.Problem(lower=-9, upper=9, integer=["a", "b"], **keys)
    x = invopt.predict(invopt.Model.of(problem, {"k": (0, 5)}), None, {"k": 1.7})
    assert (x["a"], x["b"]) == (0, 2)


def test_variables_in_unlike_units_are_predicted():
    recorded = np.genfromtxt(FAULTS / "scaled-predict" / "data.csv", delimiter=",", names=True)
    found = predicted("scaled-predict")
    for name in ("x0", "x1", "x2"):
        assert found[name] == pytest.approx(recorded[name], rel=1e-8, abs=0)


def test_a_penalty_cost_does_not_blur_the_others():
    keys = {"A": [[1, 1, 1]], "b": [1], "lower": 0}
    model = lp(variables=["a", "b", "unmet"], c=["k", "p", 1e11], **keys)
    prices = np.linspace(0.505, 1.495, 100)
    assert invopt.predict(model, {"p": prices}, {"k": 1})["a"] == pytest.approx(1.0 * (prices > 1))


def test_rows_of_unlike_magnitude_share_a_table():
    keys = {"A": [[1, 1]], "b": ["d"], "relations": "==", "lower": 0, "upper": ["0.25 * d", INF]}
    demand = 10.0 ** np.array([9, -9, 0, 6, -7])
    for backend in OPEN:
        model = lp(variables=["a", "b"], c=["k", 2], **keys)
        x = invopt.predict(model, {"d": demand}, {"k": 1}, backend=backend)
        assert x["a"] / demand == pytest.approx(0.25)


@pytest.mark.parametrize("backend", OPEN)
def test_a_singular_hessian_with_rounded_digits_is_solved(backend):
    x = predicted("near-singular", backend=backend)
    assert [*x["a"], *x["b"]] == pytest.approx([-5] * 2 + [(2000 + 5 * 4582.575698) / 7000] * 2)


@attrs.frozen
class Unruly:
    """HiGHS, after some mischief. `answer` replaces its own."""

    mischief: object = int
    answer: object = None
    solves = ({"quadratic", "integer"},)

    def open(self, _):
        return self

    def solve(self, problem, time_limit, start):
        self.mischief()
        if self.answer is not None and len(problem.integer):
            return invopt.Solution("optimal", np.array(self.answer))
        return invopt.Solver({"highs": Highs()}).solve(problem)


@pytest.mark.parametrize("answer", [[0.0], [1.5], [3.0], [np.nan], [1.0, 1.0]])
def test_a_wrong_integer_answer_is_replaced(answer):
    problem = program([1], [(0.2, 2.6)], integer=[0])
    assert invopt.Solver({"unruly": Unruly(answer=answer)}).solve(problem).x == [1]


def test_what_a_solver_prints_stays_off_standard_output(capfd):
    def chatter():
        print("from Python")
        ctypes.CDLL(None).puts(b"from C")

    assert invopt.Solver({"unruly": Unruly(chatter)}).solve(program([1], [(2, 3)])).x == [2]
    os.write(1, b"result")
    out, err = capfd.readouterr()
    assert (out, sorted(err.splitlines())) == ("result", ["from C", "from Python"])


def test_a_solvers_exception_is_a_failure_that_the_next_backend_mends():
    broken, problem = Unruly(lambda: 1 / 0), program([1], [(2, 3)])
    assert "ZeroDivisionError" in invopt.Solver({"broken": broken}).solve(problem).message
    assert invopt.Solver({"broken": broken, "highs": Highs()}).solve(problem).x == [2]


@pytest.mark.parametrize("name", ["solver-chatter", "solver-hang"])
def test_a_badly_scaled_fit_ends_and_prints_one_object(name):
    run = launch("fit", FAULTS / name / "model.toml", FAULTS / name / "data.csv", "--json")
    out, err = run.communicate(timeout=120)
    assert (run.returncode, err) == (0, "")
    assert json.loads(out)["unsolved_rows"] == 0


def test_daqp_gives_up_where_it_would_cycle(monkeypatch):
    monkeypatch.setattr(daqp, "_LEAST_PATIENCE", 1e-9)
    monkeypatch.setattr(daqp, "_SECONDS_PER_FLOP", 0.0)
    assert invopt.Solver({"daqp": daqp.Daqp()}).solve(network(200)).status == "failed"


def test_ctrl_c_leaves_a_long_solve_by_daqp():
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        invopt.Solver({"daqp": daqp.Daqp()}).solve(network(1200))


@pytest.mark.parametrize("backend", OPEN)
@pytest.mark.parametrize("curvature", [0, 1])
def test_a_search_over_unbounded_integers_ends(backend, curvature, monkeypatch):
    # The rows make a tube along a whole-numbered direction, with no whole point in it.
    monkeypatch.setattr(solver, "_PATIENCE", 0.3)
    rng, names = np.random.default_rng(0), families.names("x", 7)
    across, tube = rng.normal(size=(14, 6)), np.column_stack((np.eye(6), -rng.integers(1, 4, 6)))
    across = np.vstack((across, -across))
    keys = {"A": across @ tube, "b": across.sum(axis=1) / 2 + 0.7, "relations": "<="}
    keys |= {"variables": names, "integer": names, "c": "k * u", "Q": curvature}
    model = invopt.make_model("qp", unknowns={"k": (0, 5)}, **keys)
    with pytest.raises(invopt.SolveError, match=r"infeasible|give them bounds"):
        invopt.predict(model, {"u": [0]}, {"k": 1}, backend=backend)


@pytest.mark.parametrize("curvature", [0, 1])
def test_a_search_that_its_rows_limit_is_never_given_up(curvature, monkeypatch):
    monkeypatch.setattr(solver, "_PATIENCE", 1e-9)
    keys = {"hessian": curvature * np.eye(2) / 10, "integer": [0, 1]}
    problem = program([-5, -4], [(0, INF)] * 2, [[6, 4], [1, 2]], [(0, 24), (0, 6.5)], **keys)
    assert invopt.Solver({"highs": Highs()}).solve(problem).x.tolist() == [4, 0]


@pytest.mark.parametrize("choice", [{}, {"learner": "implicit"}, {"loss": "suboptimality"}])
def test_an_infeasible_problem_names_its_rows_and_a_conflict(choice):
    model = invopt.load_model(FAULTS / "infeasible" / "model.toml")
    with pytest.raises(
        invopt.SolveError, match=r"row 2.*constraints need, limit_u, limit_v cannot"
    ):
        invopt.fit(model, FAULTS / "infeasible" / "data.csv", **choice)


def test_a_fit_names_the_rows_that_it_leaves_unsolved():
    model = invopt.load_model(FAULTS / "infeasible" / "model.toml")
    estimate = invopt.fit(model, {"D": [5, 9, 6], "u": [3, 3, 3], "v": [2, 6, 3]})
    assert any("row 2 is infeasible (constraints need," in note for note in estimate.notes)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        (
            {"A": [[1, 1, 0], [0, 0, 1]], "b": [5, 0], "lower": 0, "upper": 2},
            r"infeasible \(constraint 1 and the bounds of x, y cannot all hold",
        ),
        (
            {"A": [[0, 2, 0]], "b": [1], "relations": "==", "lower": 0, "integer": ["x", "y"]},
            r"constraint 1 and whole values within the bounds of y cannot all hold",
        ),
        (
            {"lower": [0, 0.2, 0], "upper": 0.8, "integer": ["x", "y"]},
            r"no whole number lies within the bounds of y\)",
        ),
        (
            {"A": [[-1, 1, 0]], "b": [0], "lower": 0},
            r"unbounded \(no constraint stops x, y from improving",
        ),
    ],
)
def test_the_cause_is_as_small_as_it_can_be(keys, cause):
    with pytest.raises(invopt.SolveError, match=cause):
        invopt.predict(lp(variables=["x", "y", "z"], c=["-k", 0, 0], **keys), None, {"k": 1})
