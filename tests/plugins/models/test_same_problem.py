"""One problem, stated as each kind of model, gives one estimate."""

import numpy as np
import pyomo.environ as pyo
import pytest

import invopt_framework as invopt
from tests import families

EDGES = ("f13", "f14", "f23", "f25", "f34", "f35")
COSTS = dict.fromkeys(["c23", "c25"], (1, 10, 1))
LP = """\
minimize
 3.124 f13 + 4.119 f14 + f23 + f25 + 5.398 f34 + 2.899 f35 + [ 2 y1^2 + 10 y2^2 ] / 2
subject to
 node1: f13 + f14 - y1 = 0
 node2: f23 + f25 - y2 = 0
 d3: f13 + f23 - f34 - f35 = 0
 d4: f14 + f34 = 0
 d5: f25 + f35 = 0
bounds
 y1 <= 3
 y2 <= 1.5
end
"""
NETWORK = """\
kind = "network-flow"
nodes = { 1 = 0, 2 = 0, 3 = "d3", 4 = "d4", 5 = "d5" }

[unknowns]
c23 = { lower = 1, upper = 10, start = 1 }
c25 = { lower = 1, upper = 10, start = 1 }

[edges]
f13 = { source = "1", target = "3", capacity = 1.3, cost = 3.124 }
f14 = { source = "1", target = "4", capacity = 1.3, cost = 4.119 }
f23 = { source = "2", target = "3", capacity = 1.3, cost = "c23" }
f25 = { source = "2", target = "5", capacity = 1.3, cost = "c25" }
f34 = { source = "3", target = "4", capacity = 1.3, cost = 5.398 }
f35 = { source = "3", target = "5", capacity = 1.3, cost = 2.899 }
y1 = { target = "1", capacity = 3, congestion = 2 }
y2 = { target = "2", capacity = 1.5, congestion = 10 }
"""


def as_pyomo(_):
    m = pyo.ConcreteModel()
    for name in ("c23", "c25", "d3", "d4", "d5"):
        m.add_component(name, pyo.Param(mutable=True))
    for name, capacity in (dict.fromkeys(EDGES, 1.3) | {"y1": 3, "y2": 1.5}).items():
        m.add_component(name, pyo.Var(bounds=(0, capacity)))
    m.node = pyo.ConstraintList()
    m.node.add(m.f13 + m.f14 == m.y1)
    m.node.add(m.f23 + m.f25 == m.y2)
    m.node.add(m.f13 + m.f23 == m.d3 + m.f34 + m.f35)
    m.node.add(m.d4 == m.f14 + m.f34)
    m.node.add(m.f25 + m.f35 == m.d5)
    known = 3.124 * m.f13 + 4.119 * m.f14 + 5.398 * m.f34 + 2.899 * m.f35
    m.total = pyo.Objective(expr=known + m.c23 * m.f23 + m.c25 * m.f25 + m.y1**2 + 5 * m.y2**2)
    return invopt.make_model("pyomo", model=m, signals=["d3", "d4", "d5"], unknowns=COSTS)


def as_mps(folder):
    (folder / "flow.lp").write_text(LP)
    keys = {"cost": {"f23": "c23", "f25": "c25"}, "rhs": {"d?": "{name}"}, "upper": {"f*": 1.3}}
    return invopt.make_model("mps", file=folder / "flow.lp", unknowns=COSTS, **keys)


def as_network(folder, text=NETWORK):
    (folder / "flow.toml").write_text(text)
    return invopt.load_model(folder / "flow.toml")


def as_consumer(**keys):
    keys = {
        "goods": families.names("x", 10),
        "utility": families.names("r", 10),
        "satiation": families.PAPER_Q,
        "prices": families.names("p", 10),
        "budget": 40,
    } | keys
    unknowns = dict.fromkeys(families.names("r", 10), (0, 5, 0))
    return invopt.make_model("consumer", unknowns=unknowns, **keys)


@pytest.mark.parametrize("learner", ["auto", "implicit"])
@pytest.mark.parametrize("stated", [as_pyomo, as_mps, as_network])
def test_transshipment_gives_the_estimate_of_its_matrices(stated, learner, tmp_path):
    family = families.transshipment(0)
    data = family.data(40)
    expected = invopt.fit(family.model, data, learner=learner)
    estimate = invopt.fit(stated(tmp_path), data, learner=learner)
    assert expected.theta["c23"] > 1.1
    assert estimate.theta == pytest.approx(expected.theta, abs=1e-5)
    assert estimate.mean_loss == pytest.approx(expected.mean_loss)


def test_consumer_gives_the_estimate_of_its_matrices(cases):
    data = families.paper_consumer(0).data(30)
    expected = invopt.fit(invopt.load_model(cases / "consumer.toml"), data, learner="implicit")
    assert invopt.fit(as_consumer(), data, learner="implicit").theta == pytest.approx(
        expected.theta
    )


def test_the_price_at_a_node_is_the_cost_of_one_more_unit(tmp_path):
    model = as_network(tmp_path, 'observed = { price = "dual(4)" }\n' + NETWORK)
    table = invopt.predict(model, {"d3": [0], "d4": [1], "d5": [0]}, {"c23": 9, "c25": 9})
    assert np.asarray(table["price"]) == pytest.approx([2 + 4.119])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('target = "4"', 'target = "44"', "edges.f14: unknown node '44'"),
        ('target = "4"', 'target = "1"', "edges.f14 needs a source and a target"),
        ("congestion = 2", "congeston = 2", "did you mean 'edges.y1.congestion'"),
        ('y1 = { target = "1", capacity = 3, congestion = 2 }', "y1 = 3", "y1"),
    ],
)
def test_a_mistake_in_a_network_is_named(tmp_path, old, new, message):
    with pytest.raises(invopt.InputError, match=message):
        as_network(tmp_path, NETWORK.replace(old, new))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"prices": ["p1"]}, "prices has 1 entries, but there are 10 goods"),
        ({"prices": 3}, "prices"),
    ],
)
def test_a_mistake_in_a_consumer_is_named(keys, message):
    with pytest.raises(invopt.InputError, match=message):
        as_consumer(**keys)
