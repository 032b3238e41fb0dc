"""Fits models that others wrote: a market's dispatch, three power grids, and MPS files.

Run `python -m tests.benchmarks.outside_models [NAME ...]`. Each figure is printed beside its
target, and the exit code is 1 if any target is missed.
"""

import functools
import runpy
import sys
import time
import warnings
from pathlib import Path

import attrs
import numpy as np
import pandas as pd
import pyomo.environ as pyo

import invopt_framework as invopt
from invopt_plugins.models.mps.reading import read_mps

DATA = Path(__file__).parents[3] / "shared" / "data"
EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "docs/examples/dispatch/dispatch.py"))
GRIDS = ("case5_pjm", "case30_as", "case118_ieee")
MPS_FILES = ("afiro", "adlittle", "blend", "25fv47", "HS118", "QAFIRO", "CVXQP1_S")


@attrs.frozen
class Scenario:
    """A model, a table to fit, the true unknowns, and perhaps a table that is held out."""

    model: invopt.Model
    data: dict
    truth: dict
    held_out: dict | None = None

    def loss(self, theta):
        """The mean squared distance from the data to ordinary forward solves."""
        predicted = invopt.predict(self.model, _signals(self.model, self.data), theta)
        errors = [np.asarray(predicted[c]) - self.data[c] for c in self.model.observed.columns]
        return float((np.array(errors) ** 2).sum(axis=0).mean())

    def unit_error(self, theta):
        """The mean absolute error of the running units in the held-out hours, in MW."""
        return EXAMPLE["unit_error"](self.model, theta, self.held_out)


def rts_gmlc(hours=240, folder=DATA):
    """The manual's dispatch example, on a market simulator's records."""
    units = EXAMPLE["read_units"](folder / "rts_gmlc" / "units.csv")
    model = EXAMPLE["dispatch_model"](units)
    table = EXAMPLE["read_hours"](folder / "rts_gmlc" / "dispatch.csv", model)
    fitted, held_out = EXAMPLE["split"](table, hours)
    return Scenario(model, fitted, EXAMPLE["true_costs"](units), held_out)


def power_flow(grid, count=200, seed=0, folder=DATA):
    """DC optimal power flow, with the linear costs unknown and the dispatch recorded.

    Each load is its usual size times a common factor on 0.6..1.1 and its own on 0.8..1.2.
    Each recorded output has normal noise of 1% of that generator's mean output.
    """
    bus, branch, gen, gencost = (
        pd.read_csv(folder / "pglib_opf" / f"{grid}_{part}.csv")
        for part in ("bus", "branch", "gen", "gencost")
    )
    gen = gen.join(gencost).query("status > 0 and Pmax > 0")
    branch = branch.query("status > 0")
    loads = bus.set_index("bus_i").Pd.loc[lambda load: load != 0]
    m = pyo.ConcreteModel()
    m.demand = pyo.Param(list(loads.index), mutable=True)
    m.cost = pyo.Param(list(gen.index), mutable=True)
    m.p = pyo.Var(list(gen.index), bounds=lambda m, g: (gen.Pmin[g], gen.Pmax[g]))
    m.flow = pyo.Var(list(branch.index), bounds=lambda m, k: (-branch.rateA[k], branch.rateA[k]))
    m.angle = pyo.Var(list(bus.bus_i))
    m.angle[bus.bus_i[bus.type == 3].item()].fix(0)

    @m.Constraint(list(branch.index))
    def kirchhoff(m, k):
        susceptance = 100 / (branch.x[k] * (branch.ratio[k] or 1))
        return m.flow[k] == susceptance * (m.angle[branch.fbus[k]] - m.angle[branch.tbus[k]])

    @m.Constraint(list(bus.bus_i))
    def balance(m, b):
        made = sum(m.p[g] for g in gen.index[gen.bus == b])
        arriving = sum(m.flow[k] for k in branch.index[branch.tbus == b])
        leaving = sum(m.flow[k] for k in branch.index[branch.fbus == b])
        return made + arriving - leaving == (m.demand[b] if b in loads.index else 0)

    m.total = pyo.Objective(expr=sum(m.cost[g] * m.p[g] + gen.c2[g] * m.p[g] ** 2 for g in m.p))
    model = invopt.make_model(
        "pyomo",
        model=m,
        signals=["demand"],
        unknowns={"cost": (0, 1.5 * gen.c1.max())},
        observed=[f"p[{g}]" for g in m.p],
    )
    rng = np.random.default_rng(seed)
    level = rng.uniform(0.6, 1.1, 2 * count)
    signals = {
        f"demand[{b}]": d * level * rng.uniform(0.8, 1.2, 2 * count) for b, d in loads.items()
    }
    return _simulated(model, {f"cost[{g}]": float(gen.c1[g]) for g in m.p}, signals, count, rng)


def mps_file(name, count=60, seed=0, folder=DATA):
    """An LP or QP with 10 right-hand sides as signals and 10 costs unknown.

    The rows are those with the largest duals, and vary by 20%. The costs are those that move the
    decision most across their range, which holds the truth off centre. Noise is as above.
    """
    file, rng = folder / "mps" / f"{name}.mps", np.random.default_rng(seed)
    problem, sides = read_mps(file)
    columns, rows, sides = problem.variables, problem.constraints, np.array(sides)
    sizes = _sizes(np.array(problem.c))
    costs = problem.c + 1e-3 * sizes * rng.uniform(0, 1, len(columns))
    known = dict(zip(columns, costs.tolist(), strict=True))

    # With every cost a signal, each row of a table is a trial of other costs.
    duals = {f"dual {row}": f"dual({row})" for row in rows}
    probe = invopt.make_model(
        "mps",
        file=file,
        cost={"*": "c_{name}", columns[0]: f"`c_{columns[0]}` + nothing"},
        unknowns={"nothing": (0, 0)},
        observed=duals,
    )

    def solved(trials, names):
        table = {f"c_{column}": trials[:, j] for j, column in enumerate(columns)}
        predicted = invopt.predict(probe, table, {"nothing": 0})
        return np.array([predicted[name] for name in names]).T

    x, y = np.split(solved(costs[None], [*columns, *duals])[0], [len(columns)])
    varied = np.argsort(-np.abs(y) * np.where(sides, 1, 1e-6), kind="stable")[:10]
    candidates = np.argsort(-np.abs(x) * sizes, kind="stable")[:30]
    steps = 0.5 * sizes[candidates, None] * (candidates[:, None] == np.arange(len(columns)))
    moves = sum(np.abs(solved(costs + side * steps, columns) - x).sum(axis=1) for side in (-1, 1))
    chosen = candidates[np.argsort(-np.nan_to_num(moves, nan=-1), kind="stable")[:10]]

    lower = costs - sizes * rng.uniform(0.1, 0.9, len(columns))
    model = invopt.make_model(
        "mps",
        file=file,
        cost=known | {columns[j]: "c_{name}" for j in chosen},
        rhs={rows[i]: "b_{name}" for i in varied},
        unknowns={f"c_{columns[j]}": (lower[j], lower[j] + sizes[j]) for j in chosen},
    )
    spread = 0.2 * np.where(sides, np.abs(sides), 0.1 * np.median(np.abs(x[np.abs(x) > 1e-6])))
    signals = {f"b_{rows[i]}": sides[i] + spread[i] * rng.uniform(-1, 1, 2 * count) for i in varied}
    truth = {f"c_{columns[j]}": known[columns[j]] for j in chosen}
    return _simulated(model, truth, signals, count, rng)


def _sizes(costs):
    """The size of each cost, with a typical one in place of zero."""
    typical = np.abs(costs[costs != 0]).mean() if costs.any() else 10.0
    return np.where(costs, np.abs(costs), typical)


def _signals(model, table):
    return {name: table[name] for name in model.signals}


def _simulated(model, truth, signals, count, rng):
    """Keep the first feasible draws, and record their decisions with noise."""
    predicted = invopt.predict(model, signals, truth)
    exact = np.array([predicted[column] for column in model.observed.columns], float)
    kept = np.flatnonzero(np.isfinite(exact).all(axis=0))[:count]
    exact = exact[:, kept]
    noisy = exact + 0.01 * np.abs(exact).mean(axis=1, keepdims=True) * rng.normal(size=exact.shape)
    data = {name: values[kept] for name, values in signals.items()}
    return Scenario(model, data | dict(zip(model.observed.columns, noisy, strict=True)), truth)


SCENARIOS = {
    "rts_gmlc": rts_gmlc,
    **{grid: functools.partial(power_flow, grid) for grid in GRIDS},
    **{name: functools.partial(mps_file, name) for name in MPS_FILES},
}


def _timed(function, *arguments):
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def _figures(scenario):
    """Yield a line for each figure of the default fit, and whether it meets its target."""
    model, data = scenario.model, scenario.data
    estimate, seconds = _timed(invopt.fit, model, data)
    if scenario.held_out is None:
        found, true = scenario.loss(estimate.theta), scenario.loss(scenario.truth)
        figure = f"loss {found:.6g} is {found / true:.4f} of the true costs' (target 1.02)"
        yield f"{figure}; {estimate.observations} rows in {seconds:.1f} s", found <= 1.02 * true
        return
    error, best = scenario.unit_error(estimate.theta), scenario.unit_error(scenario.truth)
    yield f"error {error:.2f} MW (target 2.85; the true costs give {best:.2f})", error < 2.85
    _, once = _timed(invopt.predict, model, _signals(model, data), scenario.truth)
    figure = f"{seconds:.1f} s, or {seconds / once:.0f} forward passes (target 10 s, or 20)"
    yield figure, seconds < max(10, 20 * once)


def main(names):
    if unknown := set(names) - set(SCENARIOS):
        sys.exit(f"no scenario {invopt.listed(unknown)}; choose from {', '.join(SCENARIOS)}")
    # The scenarios draw more rows than they need, and keep those that have an optimum.
    warnings.filterwarnings("ignore", "no optimal decision")
    missed = False
    for name in names or SCENARIOS:
        try:
            figures = list(_figures(SCENARIOS[name]()))
        except invopt.InvoptError as error:
            figures = [(str(error), False)]
        for figure, met in figures:
            print(f"{name:13} {'met   ' if met else 'MISSED'} {figure}", flush=True)
            missed |= not met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
