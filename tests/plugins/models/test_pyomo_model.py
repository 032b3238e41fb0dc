"""What the Pyomo reader makes of a model, against Pyomo's own evaluation and solves."""

import io
import pickle

import numpy as np
import pyomo.environ as pyo
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyomo.core.base.matrix_constraint import MatrixConstraint
from pyomo.gdp import Disjunction
from pyomo.mpec import Complementarity, complements
from pyomo.repn.beta.matrix import compile_block_linear_constraints

import invopt_framework as invopt


def small():
    """Two plants meet a demand; each test adds its own rows."""
    m = pyo.ConcreteModel()
    m.cost = pyo.Param([1, 2], mutable=True, initialize=0)
    m.demand = pyo.Param(mutable=True, initialize=0)
    m.p = pyo.Var([1, 2], bounds=(0, 5))
    m.total = pyo.Objective(expr=m.cost[1] * m.p[1] + m.cost[2] * m.p[2])
    return m


def compiled(m, signals=("demand",), unknowns=None, **keys):
    unknowns = unknowns or {"cost": (0, 9)}
    return invopt.make_model("pyomo", model=m, signals=signals, unknowns=unknowns, **keys)


def decided(model, theta, **signals):
    table = invopt.predict(model, {name: [value] for name, value in signals.items()}, theta)
    return {name: float(table[name][0]) for name in table if name not in signals}


COSTS = {"cost[1]": 2.0, "cost[2]": 7.0}


def farm():
    m = pyo.ConcreteModel()
    m.crops = pyo.Set(initialize=["wheat", "sugar beet", "1"])
    m.cost = pyo.Param(m.crops, mutable=True, default=0)
    m.price = pyo.Param(mutable=True, initialize=0)
    m.rain = pyo.Param(mutable=True, initialize=1)
    m.land = pyo.Param(mutable=True, initialize=10)
    m.wage = pyo.Param(mutable=True, initialize=0.25)
    m.area = pyo.Var(m.crops, domain=pyo.NonNegativeReals, bounds=(None, m.land / 2))
    m.hands = pyo.Var(domain=pyo.NonNegativeIntegers)
    m.pond = pyo.Var(initialize=1.5)
    m.pond.fix()
    m.unused = pyo.Var()

    @m.Block([(1, "a"), (2, "b")])
    def field(b, k, _):
        b.water = pyo.Var(bounds=(0, k * pyo.sqrt(m.rain)))
        b.toll = pyo.Param(mutable=True, initialize=0.1)

    m.used = pyo.Expression(expr=sum(m.area.values()) + m.pond)
    m.fits = pyo.Constraint(expr=pyo.inequality(2, m.used, m.land))
    m.work = pyo.Constraint(expr=2.5 * m.hands >= m.used)
    m.thirst = pyo.Constraint(expr=m.area["wheat"] / m.rain <= sum(m.field[:, :].water))
    m.off = pyo.Constraint(expr=m.area["wheat"] ** 3 <= 0)
    m.off.deactivate()
    m.barn = pyo.Block()
    m.barn.empty = pyo.Constraint(expr=m.hands == 0)
    m.barn.deactivate()
    income = sum((m.price - m.cost[c]) * m.area[c] for c in m.crops)
    tolls = sum(b.toll * b.water for b in m.field.values())
    m.profit = pyo.Objective(expr=income - m.wage * m.hands - tolls, sense=pyo.maximize)
    return m


FARM = {"signals": ["price", "rain"], "unknowns": {"cost": (0, 6), "land": (4, 20)}}


def test_names_have_no_quotes_and_fixed_variables_need_no_column():
    model = compiled(farm(), **FARM)
    free = ("area[wheat]", "area[sugar beet]", "area[1]", "hands")
    water = ("field[1,a].water", "field[2,b].water")
    assert model.variables == (*free, "pond", *water)
    assert model.observed.columns == free + water
    assert model.unknowns.names == ("cost[wheat]", "cost[sugar beet]", "cost[1]", "land")


@pytest.mark.parametrize("seed", range(5))
def test_decisions_match_pyomos_own_solve(seed):
    rng, m = np.random.default_rng(seed), farm()
    model = compiled(m, **FARM)
    theta = model.unknowns.named(rng.uniform(model.unknowns.lower, model.unknowns.upper))
    m.price, m.rain = price, rain = rng.uniform(3, 7), rng.uniform(0.5, 2)
    ours = decided(model, theta, price=price, rain=rain)
    assert model.forward.write_back(theta) is m
    pyo.SolverFactory("highs").solve(m, options={"mip_rel_gap": 0})
    assert [ours[f"area[{c}]"] for c in m.crops] == pytest.approx(
        [m.area[c].value for c in m.crops], abs=1e-6
    )
    assert (ours["hands"], ours["pond"]) == pytest.approx((m.hands.value, 1.5))


def test_the_users_model_is_not_changed():
    m, before, after = farm(), io.StringIO(), io.StringIO()
    m.pprint(before)
    decided(
        compiled(m, **FARM),
        {"cost[wheat]": 1, "cost[sugar beet]": 2, "cost[1]": 3, "land": 9},
        price=4,
        rain=1,
    )
    m.pprint(after)
    assert before.getvalue() == after.getvalue()


def test_params_are_given_as_components_members_or_across_blocks():
    m = farm()
    unknowns = {m.cost: (0, 6), "cost[wheat]": (1, 2), "field.toll": (0, 1)}
    model = compiled(m, [m.price, m.rain], unknowns)
    assert set(model.signals) == {"price", "rain"}
    assert dict(zip(model.unknowns.names, model.unknowns.upper, strict=True)) == {
        "cost[wheat]": 2,
        "cost[sugar beet]": 6,
        "cost[1]": 6,
        "field[1,a].toll": 1,
        "field[2,b].toll": 1,
    }
    assert compiled(m, [], {"cost[ 'wheat' ]": (0, 1)}).unknowns.names == ("cost[wheat]",)


def test_a_reference_stands_for_its_members():
    m = farm()
    m.tolls = pyo.Reference(m.field[:, :].toll)
    names = compiled(m, [], {"tolls": (0, 1)}).unknowns.names
    assert names == ("field[1,a].toll", "field[2,b].toll")


def test_an_estimate_is_written_whole_or_not_at_all():
    m = small()
    m.demand.domain = pyo.NonNegativeReals
    with pytest.raises(invopt.InputError, match="demand = -1 is outside"):
        compiled(m, []).forward.write_back(COSTS | {"demand": -1})
    assert m.cost[1].value == 0


def test_signals_may_be_read_from_columns_of_other_names():
    m = small()
    m.balance = pyo.Constraint(expr=m.p[1] + m.p[2] == m.demand)
    model = compiled(m, {"cost": "fuel {index}"}, {"demand": (0, 9)})
    decision = decided(model, {"demand": 6}, **{"fuel 1": 3, "fuel 2": 2})
    assert decision == pytest.approx({"p[1]": 1, "p[2]": 5})
    with pytest.raises(invopt.InputError, match=r"cost_\{index\}"):
        compiled(m, {"cost": "fuel"}, {"demand": (0, 9)})


def test_a_member_that_affects_nothing_is_still_an_unknown():
    m = small()
    m.balance = pyo.Constraint(expr=m.p[1] + m.p[2] == m.demand)
    m.p[1].fix(1)
    model = compiled(m, observed={"both": "p[1] + p[2]"})
    assert decided(model, COSTS, demand=4) == pytest.approx({"p[1]": 1, "p[2]": 3, "both": 4})


def _total(m):
    return m.p[1] + m.p[2]


def _named(m, expression):
    m.named = pyo.Expression(expr=expression)
    return m.named


@pytest.mark.parametrize("sense", [pyo.minimize, pyo.maximize])
@pytest.mark.parametrize(
    "row",
    [
        lambda m: _total(m) == m.demand,
        lambda m: m.demand == _total(m),
        lambda m: _total(m) >= m.demand,
        lambda m: m.demand <= _total(m),
        lambda m: _total(m) - m.demand == 0,
        lambda m: _named(m, m.demand) == _total(m),
        lambda m: _named(m, m.demand) <= _total(m),
        lambda m: (m.demand, _total(m), 20),
        lambda m: _total(m) >= m.demand + m.export,
        lambda m: m.demand + m.export <= _total(m),
        lambda m: _total(m) == m.demand + m.export,
        lambda m: _total(m) - m.demand == m.export,
    ],
)
def test_a_price_is_the_rise_of_the_objective_with_demand(row, sense):
    m = small()
    m.export = pyo.Var(bounds=(0, 1))
    m.balance = pyo.Constraint(expr=row(m))
    m.total.expr, m.total.sense = int(sense) * m.total.expr, sense
    model = compiled(m, observed={"price": "dual(balance)"})
    assert decided(model, COSTS, demand=6)["price"] == pytest.approx(7 * int(sense))


def test_a_dual_whose_sign_pyomo_has_lost_is_refused():
    m = small()
    m.balance = pyo.Constraint(expr=_total(m) >= m.demand)
    m.order = pyo.Constraint(expr=m.p[2] >= m.p[1])
    assert decided(compiled(m), COSTS, demand=6) == pytest.approx({"p[1]": 3, "p[2]": 3})
    with pytest.raises(invopt.InputError, match=r"order has variables on both sides"):
        compiled(m, observed={"price": "dual(order)"})


@pytest.mark.parametrize(("box", "rows"), [((0, 4), 1), ((-4, 4), 2)])
def test_an_unknown_bound_meets_the_domain(box, rows):
    m = small()
    m.least = pyo.Param(mutable=True, initialize=1)
    m.p[2].domain, m.p[2].lower = pyo.NonNegativeReals, m.least
    m.balance = pyo.Constraint(expr=_total(m) == m.demand)
    model = compiled(m, unknowns={"cost": (0, 9), "least": box})
    assert model.program.m == rows
    for least in box:
        assert decided(model, COSTS | {"least": least}, demand=4)["p[2]"] == pytest.approx(
            max(least, 0)
        )


def _signal_terms():
    leaves = st.sampled_from(["s", "t", "plain", "fixed", "zero", "named", 2.0, -0.5])
    unary = st.tuples(st.sampled_from(["abs", "log", "square", "negate", "atan", "power"]), leaves)
    names = st.sampled_from(["add", "subtract", "multiply", "divide", "if"])
    return st.recursive(leaves | unary, lambda inner: st.tuples(names, inner, inner), max_leaves=4)


def _built(m, term):
    if not isinstance(term, tuple):
        return m.component(term) if isinstance(term, str) else term
    a, b = _built(m, term[1]), _built(m, term[-1])
    return {
        "abs": lambda: abs(a),
        "log": lambda: pyo.log(1 + a * a),
        "square": lambda: a**2,
        "negate": lambda: -a,
        "atan": lambda: pyo.atan(a),
        "power": lambda: 2**a,
        "add": lambda: a + b,
        "subtract": lambda: a - b,
        "multiply": lambda: a * b,
        "divide": lambda: a / (1 + b**2),
        "if": lambda: pyo.Expr_if(m.s <= m.t, a, b),
    }[term[0]]()


@given(st.tuples(*[_signal_terms()] * 4), st.integers(0, 99))
def test_compiled_numbers_match_pyomos_evaluation(terms, seed):
    m = pyo.ConcreteModel()
    # Compiling at zero would lose every term, were values computed.
    m.s, m.t, m.r = (pyo.Param(mutable=True, initialize=0) for _ in range(3))
    m.plain = pyo.Param(mutable=True, initialize=1.5)
    m.x, m.y, m.fixed, m.zero = (pyo.Var() for _ in range(4))
    m.fixed.fix(3)
    m.zero.fix(0)
    m.named = pyo.Expression(expr=m.s + 1)
    a, b, c, d = (_built(m, term) for term in terms)
    m.goal = pyo.Objective(expr=(m.x - a * m.y) ** 2 + (m.y - b) ** 2 + (m.r + c * m.r * m.s) * m.x)
    m.row = pyo.Constraint(expr=m.x + (d + m.r) * m.y + m.t <= c * m.r + m.s + m.t * m.t)
    model = compiled(m, ["s", "t"], {"r": (0, 1)})

    m.s, m.t, m.r, *point = np.random.default_rng(seed).uniform(-2, 2, 5).tolist()
    signals = np.array([[m.component(name).value for name in model.signals]])
    program = model.program.at(model.program.features(signals)[0], np.array([m.r.value]))
    m.x.value = m.y.value = 0
    constant = pyo.value(m.goal)
    m.x.value, m.y.value = point
    x = np.array([m.component(name).value for name in model.variables])
    ours = x @ (program.hessian @ x) / 2 + program.cost @ x
    assert ours == pytest.approx(pyo.value(m.goal) - constant, rel=1e-7, abs=1e-7)
    row = program.matrix @ x
    slack = min(program.upper[-1] - row[0], row[0] - program.lower[-1])
    assert slack == pytest.approx(m.row.uslack(), rel=1e-7, abs=1e-7)


def test_a_branch_that_is_not_taken_may_be_undefined():
    m = small()
    m.balance = pyo.Constraint(expr=_total(m) == pyo.Expr_if(m.demand > 0, 8 / m.demand, 1))
    table = invopt.predict(compiled(m), {"demand": [2, 0]}, COSTS)
    assert list(table["p[1]"]) == pytest.approx([4, 1])


def test_a_signal_chooses_a_term_and_a_plain_param_is_an_exponent():
    m = small()
    m.two = pyo.Param(mutable=True, initialize=2)
    m.total.expr += m.p[1] ** m.two
    m.balance = pyo.Constraint(expr=pyo.Expr_if(m.demand >= 3, _total(m), m.p[2]) == m.demand)
    table = invopt.predict(compiled(m), {"demand": [4, 2]}, COSTS)
    assert [*table["p[1]"], *table["p[2]"]] == pytest.approx([2.5, 0, 1.5, 2])


def test_long_sums_of_params_compile():
    m = pyo.ConcreteModel()
    m.target = pyo.Param(range(3000), mutable=True, initialize=1)
    m.r = pyo.Param(mutable=True)
    m.x = pyo.Var()
    m.goal = pyo.Objective(
        expr=sum((m.x - target) ** 2 for target in m.target.values()) - m.r * m.x
    )
    assert decided(
        compiled(m, ["target[0]"], {"r": (0, 1)}), {"r": 0}, **{"target[0]": 3001}
    ) == pytest.approx({"x": 2})


def _with(**parts):
    def change(m):
        for name, part in parts.items():
            m.add_component(name, part(m))

    return change


def _row(rule):
    return _with(bad=lambda m: pyo.Constraint(expr=rule(m)))


@pytest.mark.parametrize(
    ("change", "keys", "message"),
    [
        (
            _row(lambda m: m.p[1] * m.p[2] <= 1),
            {},
            r"constraint bad .* is not convex: p\[1\] \* p\[2\] is nonlinear",
        ),
        (_row(lambda m: pyo.exp(m.p[1]) == 2), {}, r"constraint bad .* exp\(p\[1\]\) is nonlinear"),
        (_row(lambda m: pyo.floor(m.p[1]) <= 2), {}, r"constraint bad .* no known derivative"),
        (_row(lambda m: (m.p[1], m.p[2], 3)), {}, r"Constraint bad: the variable p\[1\]"),
        (_row(lambda m: pyo.Constraint.Infeasible), {}, "Constraint bad: .* does not hold"),
        (
            _with(other=lambda m: pyo.Objective(expr=m.p[1])),
            {},
            "one active Objective.*total, other",
        ),
        (_with(sos=lambda m: pyo.SOSConstraint(var=m.p, sos=1)), {}, "SOSConstraint sos"),
        (
            _with(either=lambda m: Disjunction(expr=[[m.p[1] == 0], [m.p[2] == 0]])),
            {},
            "Disjunct.* either",
        ),
        (_with(k=lambda m: pyo.Param(initialize=1)), {"signals": ["k"]}, "k is immutable"),
        (
            _with(k=lambda m: pyo.Param([1], initialize=1)),
            {"unknowns": {"k[1]": (0, 1)}},
            "k is immutable",
        ),
        (_with(k=lambda m: pyo.Param(mutable=True)), {"signals": ["k"]}, "k stands nowhere"),
        (
            _with(
                k=lambda m: pyo.Param(mutable=True),
                bad=lambda m: pyo.Constraint(expr=m.p[1] <= m.k),
            ),
            {},
            "Constraint bad: Param k has no value",
        ),
        (
            lambda m: m.p[1].set_value(None) or m.p[1].fix(),
            {},
            r"p\[1\] is fixed, but has no value",
        ),
        (lambda m: setattr(m.p[1], "domain", pyo.RangeSet(0, 4, 2)), {}, r"Var p\[1\]: its domain"),
        (lambda m: m.total.set_value(m.p[1] * m.p[2]), {}, "Objective total: it must be convex"),
        (_with(), {"signals": ["demnd"]}, "did you mean 'demand'"),
        (_with(), {"signals": ["p"]}, "p is a Var"),
        (_with(), {"signals": "demand"}, "signals must be a list"),
        (_with(), {"signals": ["cost[1]"]}, r"cost\[1\] is both"),
        (_with(), {"unknowns": {"cost[3]": (0, 1)}}, r"unknown member 'cost\[3\]'"),
    ],
)
def test_what_is_unsupported_is_refused_by_name(change, keys, message):
    m = small()
    m.balance = pyo.Constraint(expr=_total(m) == m.demand)
    m.demand = 2
    change(m)
    with pytest.raises(invopt.InputError, match=message):
        compiled(m, **keys)


def supplied():
    """With no further condition, a demand of 4 is met by 4 and 0 at the usual costs."""
    m = small()
    m.balance = pyo.Constraint(expr=_total(m) >= m.demand)
    return m


def plants(m, demand=4):
    found = decided(compiled(m), COSTS, demand=demand)
    return [found["p[1]"], found["p[2]"]]


def transformed(m, *names):
    for name in names:
        m = pyo.TransformationFactory(name).create_using(m)
    return m


@pytest.mark.parametrize("steps", [[], ["mpec.standard_form"], ["mpec.nl"]], ids=str)
@pytest.mark.parametrize("place", ["either", r"site\[a\].either"])
@pytest.mark.parametrize("index", [(), ([1, 2],)], ids=["scalar", "indexed"])
def test_complementarity_is_refused_by_name_in_every_form(steps, place, index):
    m = supplied()
    m.site = pyo.Block(["a"])
    block = m if place == "either" else m.site["a"]
    pair = complements(m.p[1] >= 0, m.p[2] >= 0)
    block.either = Complementarity(*index, rule=(lambda _, i: pair) if index else (lambda _: pair))
    with pytest.raises(invopt.InputError, match=f"Complementarity {place}"):
        compiled(transformed(m, *steps))


def test_complementarity_as_a_product_is_refused_as_nonlinear():
    m = supplied()
    m.either = Complementarity(expr=complements(m.p[1] >= 0, m.p[2] >= 0))
    with pytest.raises(invopt.InputError, match=r"either\.ccon .* is nonlinear"):
        compiled(transformed(m, "mpec.simple_nonlinear"))


def test_complementarity_is_read_where_no_condition_is_lost():
    m = supplied()
    m.either = Complementarity(expr=complements(m.p[1] >= 0, m.p[2] >= 1))
    assert plants(transformed(m, "mpec.simple_disjunction", "gdp.bigm")) == pytest.approx([3, 1])
    off = transformed(m, "mpec.standard_form")
    off.either.deactivate()
    assert plants(off) == pytest.approx([4, 0])
    m.either.set_value(complements(m.p[2] == 2, m.p[1]))
    assert plants(transformed(m, "mpec.standard_form")) == pytest.approx([2, 2])


@pytest.mark.parametrize("name", ["sosno", "site.sosno"])
def test_sets_in_a_sosno_suffix_are_refused(name):
    m = supplied()
    m.site = pyo.Block()
    block = m if name == "sosno" else m.site
    block.sosno = pyo.Suffix(direction=pyo.Suffix.EXPORT)
    assert plants(m) == pytest.approx([4, 0])
    block.sosno[m.p[1]] = block.sosno[m.p[2]] = 1
    with pytest.raises(invopt.InputError, match=f"Suffix {name} declares SOS"):
        compiled(m)


@pytest.mark.parametrize("array", [list, np.array])
@pytest.mark.parametrize(("low", "high"), [(None, 1), (-np.inf, 1), (1, 1), (0, 1)])
def test_a_matrix_constraint_is_read(array, low, high):
    m = supplied()
    rows = map(array, ([1.0, -1.0, 1.0], [0, 1, 1], [0, 2, 3], [low, 3], [high, None]))
    m.rows = MatrixConstraint(*rows, [m.p[1], m.p[2]])
    m.rows[1].deactivate()
    assert plants(m) == pytest.approx([2.5, 1.5])
    m.rows[1].activate()
    assert plants(m)[1] == pytest.approx(3)


def test_compiled_linear_constraints_are_read():
    m = small()
    m.gap = pyo.Constraint(expr=m.p[1] - m.p[2] <= 1)
    compile_block_linear_constraints(m, "rows")
    m.balance = pyo.Constraint(expr=_total(m) >= m.demand)
    assert plants(m) == pytest.approx([2.5, 1.5])


SCRIPT = """\
import pathlib
import pyomo.environ as pyo
from settings import CAPACITY

print("building")
model = pyo.ConcreteModel()
model.r = pyo.Param(mutable=True)
model.x = pyo.Var(bounds=(float(pathlib.Path("least.txt").read_text()), CAPACITY))
model.goal = pyo.Objective(expr=(model.x - model.r) ** 2)
if __name__ == "__main__":
    raise RuntimeError
"""


def project(folder, script=SCRIPT, capacity=3):
    folder.mkdir(exist_ok=True)
    (folder / "farm.py").write_text(script)
    (folder / "settings.py").write_text(f"CAPACITY = {capacity}")
    (folder / "least.txt").write_text("1")
    (folder / "farm.toml").write_text('kind = "pyomo"\nfile = "farm.py"\n[unknowns]\nr = {}')
    return folder / "farm.toml"


def test_a_file_runs_beside_its_own_modules_and_data(tmp_path, capsys):
    for capacity in (3, 4):
        model = invopt.load_model(project(tmp_path / str(capacity), capacity=capacity))
        program = model.program.at(np.ones(1), np.zeros(1))
        assert (program.lower[0], program.upper[0]) == (1, capacity)
    assert capsys.readouterr() == ("", "building\n" * 2)
    assert pickle.loads(pickle.dumps(model)).forward.write_back({"r": 2.5}).r.value == 2.5


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("model.r) **", "model.q) **", r"farm.py, line 9: AttributeError: .*'q'"),
        ("mutable=True)", "mutable=True", r"farm.py, line 7: SyntaxError"),
        ('print("building")', "raise SystemExit(0)", "line 5: it exits"),
        ("model", "m", 'does not define `model`; set model = "m"'),
        ("if __name__", "model = pyo.AbstractModel()\nif __name__", "abstract"),
        ("if __name__", "model = 3\nif __name__", "not a ConcreteModel"),
    ],
)
def test_a_mistake_in_the_file_is_named(tmp_path, old, new, message):
    with pytest.raises(invopt.InputError, match=message):
        invopt.load_model(project(tmp_path, SCRIPT.replace(old, new)))
