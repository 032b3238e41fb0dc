"""Learn what power plants' output costs, from their hourly totals and the market's price.

    python dispatch.py                        simulate hours for the units.csv beside this file
    python dispatch.py UNITS.csv HOURS.csv    fit your own records

UNITS has the columns unit, pmin and width1 to width3; to simulate, also cost1 to cost3.
HOURS has demand, price, and on_UNIT and p_UNIT for each unit.
"""

import argparse
import csv
from pathlib import Path

import numpy as np
import pyomo.environ as pyo

import invopt_framework as invopt

BLOCKS = (1, 2, 3)


def dispatch_model(units, highest_cost=150):
    """Each hour, the units that are on meet demand with their cheapest blocks above `pmin`."""
    m = pyo.ConcreteModel()
    m.units = pyo.Set(initialize=list(units))
    m.demand = pyo.Param(mutable=True)
    m.on = pyo.Param(m.units, mutable=True)
    m.cost = pyo.Param(m.units, BLOCKS, mutable=True)
    m.p = pyo.Var(m.units)
    m.block = pyo.Var(
        m.units, BLOCKS, bounds=lambda m, u, k: (0, m.on[u] * float(units[u][f"width{k}"]))
    )
    m.output = pyo.Constraint(
        m.units, rule=lambda m, u: m.p[u] == m.on[u] * float(units[u]["pmin"]) + sum(m.block[u, :])
    )
    m.balance = pyo.Constraint(expr=sum(m.p.values()) == m.demand)
    m.total = pyo.Objective(expr=pyo.sum_product(m.cost, m.block))
    return invopt.make_model(
        "pyomo",
        model=m,
        signals={"demand": "demand", "on": "on_{index}"},
        unknowns={"cost": (0, highest_cost)},
        unknown_constraints=[" <= ".join(f"`cost[{u},{k}]`" for k in BLOCKS) for u in units],
        observed={f"p_{u}": f"`p[{u}]`" for u in units} | {"price": "dual(balance)"},
    )


def read_units(path):
    return {row["unit"]: row for row in _rows(path)}


def read_hours(path, model):
    rows, columns = _rows(path), (*model.signals, *model.observed.columns)
    return {name: np.array([float(row[name] or "nan") for row in rows]) for name in columns}


def _rows(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def true_costs(units):
    return {f"cost[{u},{k}]": float(units[u][f"cost{k}"]) for u in units for k in BLOCKS}


def simulated_hours(model, units, count=336):
    """Switch units on at random, draw a demand that they can meet, and add noise of 0.5."""
    rng = np.random.default_rng(0)
    on = (rng.random((count, len(units))) < 0.8) * 1.0
    on[:, 0] = 1
    least = on @ [float(unit["pmin"]) for unit in units.values()]
    room = on @ [sum(float(unit[f"width{k}"]) for k in BLOCKS) for unit in units.values()]
    hours = {f"on_{u}": column for u, column in zip(units, on.T, strict=True)}
    hours["demand"] = least + room * rng.random(count)
    exact = invopt.predict(model, hours, true_costs(units))
    return hours | {
        name: exact[name] + rng.normal(0, 0.5, count) for name in model.observed.columns
    }


def split(hours, count):
    """Return the first hours, and the rest."""
    return [{k: v[part] for k, v in hours.items()} for part in (slice(count), slice(count, None))]


def unit_error(model, theta, hours):
    """The mean absolute error of the predicted output of running units, in MW."""
    predicted = invopt.predict(model, {name: hours[name] for name in model.signals}, theta)
    units = [name.removeprefix("p_") for name in model.observed.columns if name != "price"]
    errors = np.array([predicted[f"p_{u}"] - hours[f"p_{u}"] for u in units])
    recorded = np.array([(hours[f"on_{u}"] > 0) & np.isfinite(hours[f"p_{u}"]) for u in units])
    return float(np.abs(errors[recorded]).mean())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("units", nargs="?", default=Path(__file__).with_name("units.csv"))
    parser.add_argument("hours", nargs="?", help="simulated if not given")
    parser.add_argument("--train", type=int, default=240, help="hours to fit (default 240)")
    given = parser.parse_args()
    units = read_units(given.units)
    model = dispatch_model(units)
    hours = read_hours(given.hours, model) if given.hours else simulated_hours(model, units)
    fitted, held_out = split(hours, given.train)
    estimate = invopt.fit(model, fitted)
    for name, cost in estimate.theta.items():
        print(f"{name:28}{cost:8.2f}")
    if len(held_out["demand"]):
        print(f"Error in the other hours: {unit_error(model, estimate.theta, held_out):.2f} MW")


if __name__ == "__main__":
    main()
