"""MPS and LP files, with entries in place of their numbers."""

import gzip

import numpy as np
import pyomo.environ as pyo
import pytest

import invopt_framework as invopt

INF = np.inf
MPS = """\
NAME demo
OBJSENSE
    MAX
ROWS
 N  profit
 L  cap
 G  least
 E  up
 E  down
COLUMNS
    MARKER 'MARKER' 'INTORG'
    x[1] profit 3 cap 1
    MARKER 'MARKER' 'INTEND'
    x.2 profit 2 cap 4
    x.2 least 1 up 1
    y profit 1 down 1
RHS
    rhs cap 10 least 1
    rhs up 2 down 5
    rhs profit -7
RANGES
    range cap 4 up 3
    range down -2
BOUNDS
 UP bound x[1] 6
QUADOBJ
    x.2 x.2 -2
    x.2 y 1
    y y -4
ENDATA
"""
LP = """\
maximize
 profit: 2 x + 3 y + 4 + [ -2 x^2 + 2 x * y - 4 y^2 ] / 2
subject to
 cap: x + y <= 4
 x - y >= -1
end
"""


@pytest.fixture
def load(tmp_path):
    def load(text=MPS, name="demo.mps", unknowns=None, **keys):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        keys = {"cost": {"y": "c"}} | keys
        unknowns = unknowns or {"c": (0, 9)}
        return invopt.make_model("mps", file=tmp_path / name, unknowns=unknowns, **keys)

    return load


def numbers(model, **values):
    signals = np.array([[values[name] for name in model.signals]])
    theta = np.array([values.get(name, 1.0) for name in model.unknowns.names])
    return model.program.at(model.program.features(signals)[0], theta)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (MPS, "demo.mps"),
        ("\ufeff" + MPS.replace("\n", "\r\n"), "DÉMO.MPS"),
        (MPS.encode("utf-16"), "demo.mps"),
        (("* Coûts de l'année\n" + MPS).encode("cp1252"), "demo.mps"),
        (gzip.compress(MPS.encode(), mtime=0), "demo.mps.gz"),
        (MPS.replace("OBJSENSE\n    MAX", "OBJSENSE MAXIMIZE"), "demo.mps"),
        ("*SENSE:Maximize\n" + MPS.replace("OBJSENSE\n    MAX\n", ""), "pulp.mps"),
    ],
    ids=["plain", "windows", "utf-16", "cp1252", "gzip", "one-line sense", "pulp"],
)
def test_every_section_is_read(load, text, name):
    model = load(text, name)
    program = numbers(model)
    assert model.variables == ("x[1]", "x.2", "y")
    assert (model.program.sign, program.constant, program.integer.tolist()) == (-1, -7, [0])
    assert program.cost.tolist() == [-3, -2, -1]
    assert program.hessian.dense.tolist() == [[0, 0, 0], [0, 2, -1], [0, -1, 4]]
    assert program.matrix.dense.tolist() == [[1, 4, 0], [0, 1, 0], [0, 1, 0], [0, 0, 1]]
    assert program.lower.tolist() == [0, 0, 0, 6, 1, 2, 3]
    assert program.upper.tolist() == [6, INF, INF, 10, INF, 5, 5]


TWO_OBJECTIVES = (
    MPS.replace(" N  profit", " N  waste\n N  profit")
    .replace("    y profit", "    y waste 8\n    y profit")
    .replace("    rhs profit -7", "    rhs profit -7 waste 5")
)


@pytest.mark.parametrize(
    "section",
    ["OBJNAME\n    profit", "OBJNAME profit", "objname\tprofit ", "ObjName\n* why\n\n profit"],
)
@pytest.mark.parametrize("before", ["OBJSENSE", "ROWS"])
@pytest.mark.parametrize("quadratic", ["QUADOBJ", "QSECTION waste\n    y y 6\nQSECTION profit"])
def test_objname_picks_the_objective(load, section, before, quadratic):
    text = TWO_OBJECTIVES.replace(before, f"{section}\n{before}").replace("QUADOBJ", quadratic)
    found, expected = (numbers(load(t, rhs={"cap": "s"}), s=20) for t in (text, MPS))
    assert (found.cost.tolist(), found.constant) == ([-3, -2, -1], -7)
    assert found.hessian.dense.tolist() == expected.hessian.dense.tolist()
    assert found.lower.tolist() == expected.lower.tolist()
    assert found.upper.tolist() == expected.upper.tolist()


def test_objname_changes_the_decision(load):
    text = (
        "NAME t\nOBJSENSE\n MAX\nOBJNAME\n profit\nROWS\n N waste\n N profit\n L r1\nCOLUMNS\n"
        " x waste 1 r1 1\n x profit 9\n y waste 2 r1 1\nRHS\n rhs r1 4\nENDATA\n"
    )
    table = invopt.predict(load(text, cost={}, rhs={"r1": "c"}), None, {"c": 4})
    assert [*table["x"], *table["y"]] == pytest.approx([4, 0])


def test_a_column_may_be_called_objname(load):
    assert load(MPS.replace("x.2", "objname").split("QUADOBJ")[0] + "ENDATA").variables == (
        "x[1]",
        "objname",
        "y",
    )


def test_an_lp_file_is_read(load):
    model = load("\ufeff" + LP, "demo.lp", rhs={"R1": "gap"})
    program = numbers(model, gap=-2)
    assert (program.cost.tolist(), program.constant) == ([-2, -1], -4)
    assert program.hessian.dense.tolist() == [[2, -1], [-1, 4]]
    assert (program.lower[2:].tolist(), program.upper[2:].tolist()) == ([-INF, -2], [4, INF])


def test_a_right_hand_side_is_the_files_and_ranges_keep_their_width(load):
    program = numbers(load(rhs={"*": "{value} * scale"}), scale=10)
    assert program.lower[3:].tolist() == [96, 10, 20, 48]
    assert program.upper[3:].tolist() == [100, INF, 23, 50]


def test_one_end_of_a_row_and_bounds_are_replaced(load):
    model = load(row_lower={"cap": "s"}, lower={"y": "-inf"}, upper={"x[?]": "{value} + s"})
    program = numbers(model, s=2)
    assert (program.lower[2:4].tolist(), program.upper[[0, 3]].tolist()) == ([-INF, 2], [8, 10])


def test_patterns_name_unknowns_and_a_name_overrides_a_pattern(load):
    unknowns = {"c_x.2": (0, 1), "c_*": (0, 9)}
    model = load(cost={"y": 5, "*": "2 * c_{name} + {value}"}, unknowns=unknowns)
    bounds = dict(zip(model.unknowns.names, model.unknowns.upper, strict=True))
    assert (bounds, model.signals) == ({"c_x[1]": 9, "c_x.2": 1}, ())
    assert numbers(model).cost.tolist() == [-5, -4, -5]


def test_a_pattern_replaces_only_coefficients_that_exist(load):
    model = load(coefficients={"*": {"x.2": "{value} * a[{row}]"}, "up": {"y": 8}})
    matrix = numbers(model, **{"a[cap]": 2, "a[least]": 3, "a[up]": 4}).matrix
    assert matrix.dense.tolist() == [[1, 8, 0], [0, 3, 0], [0, 4, 8], [0, 0, 1]]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"rhs": {"lest": 1}}, "rhs: unknown row 'lest'; did you mean 'least'"),
        ({"upper": {"z*": 1}}, r"upper: 'z\*' matches no column"),
        ({"upper": {"x": {"2": 1}}}, "unknown column 'x'"),
        ({"upper": {"y": "u_{nme}"}}, "upper.y: unknown placeholder 'nme'"),
        ({"upper": {"y": "1 +"}}, "upper.y: cannot read"),
        ({"upper": [1, 2, 3]}, "upper must be a table"),
        ({"coefficients": {"cap": 1}}, "coefficients.cap must be a table"),
        ({"coefficients": {"down": {"x*": 1}}}, "matches no coefficient"),
        ({"unknowns": {"d*": (0, 1)}}, r"'d\*' matches no name"),
        ({"name": "demo.txt"}, "must end in .mps or .lp"),
        ({"text": MPS.replace("ROWS", "OBJNAME cap\nROWS")}, "'cap', which is not an N.*profit"),
        ({"text": MPS.replace("ROWS", "OBJNAME\n gain\nROWS")}, "OBJNAME names 'gain'"),
        ({"text": "max: 3x + 2y;\nx + y <= 4;\n", "name": "a.lp"}, "write MPS instead"),
        ({"text": ""}, "cannot read .*demo.mps"),
        ({"text": MPS[:200]}, "cannot read .*demo.mps"),
        ({"text": MPS.replace("cap 4\n", "cab 4\n")}, 'Row name "cab"'),
        ({"text": MPS.replace("cap 10", "cap 10,5")}, "10,5"),
        ({"text": MPS.replace(" UP bound x[1]", " SC bound y")}, "y is semi-continuous"),
        ({"text": LP.replace("x + y <=", "x + y + 1 <="), "name": "a.lp"}, "(?s)constant.*a.lp:4"),
        ({"text": LP.replace(" x - y", " cap: x - y"), "name": "a.lp"}, "'cap' 2 times"),
    ],
)
def test_mistakes_are_named(load, keys, message):
    with pytest.raises(invopt.InputError, match=message):
        load(**keys)


@pytest.mark.parametrize("suffix", ["lp", "mps"])
def test_what_pyomo_writes_is_read(tmp_path, suffix):
    m, file = pyo.ConcreteModel(), tmp_path / f"written.{suffix}"
    m.x = pyo.Var([1, 2], domain=pyo.NonNegativeIntegers)
    m.room = pyo.Constraint(expr=(1, m.x[1] + 2 * m.x[2], 7.5))
    m.gain = pyo.Objective(expr=m.x[1] + 3 * m.x[2] + 5, sense=pyo.maximize)
    m.write(str(file), io_options={"symbolic_solver_labels": True})
    model = invopt.make_model("mps", file=file, cost={"x(1)": "c * s"}, unknowns={"c": (0, 9)})
    table = invopt.predict(model, {"s": [1, 2]}, {"c": 1})
    assert [*table["x(1)"], *table["x(2)"]] == pytest.approx([1, 7, 3, 0])


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(invopt.InputError, match=r"absent\.mps"):
        invopt.make_model("mps", file=tmp_path / "absent.mps", unknowns={"c": (0, 1)})


OPTIMA = {
    "afiro": -464.7531,
    "adlittle": 225495.0,
    "blend": -30.81215,
    "25fv47": 5501.846,
    "HS118": 664.8205,
    "QAFIRO": -1.590782,
    "CVXQP1_S": 11590.72,
    "flugpl": 1201500,
    "lseu": 1120,
}


@pytest.mark.parametrize("name", OPTIMA)
def test_standard_models_solve_to_their_listed_optima(outside_data, name):
    file, cost = outside_data / "mps" / f"{name}.mps", {"*": "{value} + c - s"}
    model = invopt.make_model("mps", file=file, cost=cost, unknowns={"c": (0, 2)})
    table, program = invopt.predict(model, {"s": [1]}, {"c": 1}), numbers(model, s=1)
    x = np.array([table[variable][0] for variable in model.variables])
    value = x @ (program.hessian @ x) / 2 + program.cost @ x + program.constant
    assert value == pytest.approx(OPTIMA[name], rel=1e-6)
