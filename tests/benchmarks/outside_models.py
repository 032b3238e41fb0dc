"""Fits models that others wrote: a market's dispatch, power grids, a battery's day, and MPS files.

Run `python -m tests.benchmarks.outside_models [NAME ...] [--seeds FIRST STOP]`. Each figure is
printed beside its target, and the exit code is 1 if any target is missed.
"""

import argparse
import contextlib
import functools
import runpy
import sys
import time
import warnings
from pathlib import Path

import attrs
import clarabel
import numpy as np
import pandas as pd
import pyomo.environ as pyo
import scipy.sparse

import invopt_framework as invopt
from invopt_framework.files.tables import read_observations
from invopt_plugins.models.mps.reading import read_mps
from tests.families import rows_of

DATA = Path(__file__).parents[3] / "shared" / "data"
EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "docs/examples/dispatch/dispatch.py"))
GRIDS = ("case5_pjm", "case30_as", "case118_ieee")
MPS_FILES = ("afiro", "adlittle", "blend", "25fv47", "HS118", "QAFIRO", "CVXQP1_S")
INTEGER_FILES = ("flugpl", "lseu")


@attrs.frozen
class Scenario:
    """A model, a table to fit, the true unknowns, and perhaps a table that is held out."""

    model: invopt.Model
    data: dict
    truth: dict
    held_out: dict | None = None

    def loss(self, theta):
        """The mean squared distance to the nearest optimum, among ties that the model makes."""
        context = invopt.Stream(self.model, learner="newton").context
        misfit = invopt.Misfit(context, read_observations(self.model, self.data))
        score = misfit(self.model.unknowns.vector(theta))
        return np.inf if score.failed else score.value

    def unit_error(self, theta):
        """The mean absolute error of the running units in the held-out hours, in MW."""
        return EXAMPLE["unit_error"](self.model, theta, self.held_out)


def rts_gmlc(hours=240, seed=0, folder=DATA):
    """The manual's dispatch example, on a market simulator's records."""
    units = EXAMPLE["read_units"](folder / "rts_gmlc" / "units.csv")
    model = EXAMPLE["dispatch_model"](units)
    table = EXAMPLE["read_hours"](folder / "rts_gmlc" / "dispatch.csv", model)
    fitted, held_out = EXAMPLE["split"](table, hours)
    return Scenario(model, fitted, EXAMPLE["true_costs"](units), held_out)


def power_flow(grid, count=100, seed=0, folder=DATA):
    """DC optimal power flow, with the linear costs and one line's limit unknown.

    That line is the busiest one whose flow can be cut, and is derated so that it often binds.
    Each load is its usual size times a common factor on 0.6..1.1 and its own on 0.8..1.2.
    Each recorded output has normal noise of 1% of the mean output.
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
    rng = np.random.default_rng(seed)
    level = rng.uniform(0.6, 1.1, 2 * count)
    signals = {
        f"demand[{b}]": d * level * rng.uniform(0.8, 1.2, 2 * count) for b, d in loads.items()
    }
    truth = {f"cost[{g}]": float(gen.c1[g]) for g in m.p}
    keys = {"model": m, "signals": ["demand"], "unknowns": {"cost": (0, 1.5 * gen.c1.max())}}
    free = invopt.predict(invopt.make_model("pyomo", **keys), signals, truth)
    flows = {k: np.nanmedian(np.abs(free[f"flow[{k}]"])) for k in m.flow}
    m.limit = pyo.Param(mutable=True)
    for line in sorted(flows, key=flows.get, reverse=True):
        m.flow[line].bounds = (-m.limit, m.limit)
        keys["unknowns"]["limit"], truth["limit"] = (0, 4 * flows[line]), 0.9 * flows[line]
        model = invopt.make_model("pyomo", observed=[f"p[{g}]" for g in m.p], **keys)
        with contextlib.suppress(invopt.SolveError):
            exact = _columns(model, invopt.predict(model, signals, truth))
            if np.isfinite(exact).all(axis=1).mean() > 0.7:
                return _recorded(model, truth, signals, exact, count, 0.01, rng)
        m.flow[line].bounds = (-branch.rateA[line], branch.rateA[line])
    raise AssertionError("no line can be derated")


def storage_day(count=60, seed=0):
    """A day of dispatch, with a battery's size and wear cost and a plant's ramp limit unknown."""
    rng, m = np.random.default_rng(seed), pyo.ConcreteModel()
    m.hours = pyo.RangeSet(0, 23)
    m.demand, m.price = (pyo.Param(m.hours, mutable=True) for _ in range(2))
    m.size_, m.wear, m.ramp = (pyo.Param(mutable=True) for _ in range(3))
    m.plant, m.bought = pyo.Var(m.hours, bounds=(0, 100)), pyo.Var(m.hours, bounds=(0, None))
    m.charge, m.discharge = (pyo.Var(m.hours, bounds=(0, 25)) for _ in range(2))
    m.level = pyo.Var(m.hours, bounds=(0, m.size_))
    m.rules = pyo.ConstraintList()
    for h in m.hours:
        m.rules.add(m.plant[h] + m.bought[h] + m.discharge[h] - m.charge[h] == m.demand[h])
        m.rules.add(m.level[h] == (h and m.level[h - 1]) + 0.92 * m.charge[h] - m.discharge[h])
        if h:
            m.rules.add(m.plant[h] - m.plant[h - 1] <= m.ramp)
            m.rules.add(m.plant[h - 1] - m.plant[h] <= m.ramp)
    costs = (35 * m.plant[h] + m.price[h] * m.bought[h] + m.wear * m.discharge[h] for h in m.hours)
    m.total = pyo.Objective(expr=sum(costs))
    model = invopt.make_model(
        "pyomo",
        model=m,
        signals=["demand", "price"],
        unknowns={"size_": (0, 500), "wear": (0, 50), "ramp": (0, 100)},
        observed=[f"{name}[{h}]" for name in ("plant", "bought") for h in m.hours],
    )
    shape = 1 - 0.35 * np.cos((np.arange(24) - 4) * np.pi / 12)
    signals = {f"demand[{h}]": 80 * shape[h] * rng.uniform(0.8, 1.2, count) for h in m.hours}
    signals |= {f"price[{h}]": 40 * shape[h] * rng.uniform(0.7, 1.3, count) for h in m.hours}
    truth = {"size_": rng.uniform(40, 120), "wear": rng.uniform(2, 12), "ramp": rng.uniform(5, 20)}
    exact = _columns(model, invopt.predict(model, signals, truth))
    return _recorded(model, truth, signals, exact, count, 0.02, rng)


def mps_file(name, count=60, seed=0, folder=DATA):
    """A file's model with eight unknown costs, and four binding right-hand sides that vary by 30%.

    The costs are drawn from those of variables that are in use, and moved by up to 1% so that
    only known costs tie. Each range holds the truth off centre. Clarabel makes the records, or
    SCIP if there are integers. The noise is 2% of a typical value.
    """
    file, rng = folder / "mps" / f"{name}.mps", np.random.default_rng(seed)
    problem, sides = read_mps(file)
    columns, rows, sides = problem.variables, problem.constraints, np.array(sides)
    costs, sizes = np.array(problem.c), _sizes(np.array(problem.c))
    relaxed = invopt.Model.of(attrs.evolve(problem, integer=(), c=["z", *costs[1:]]), {"z": {}})
    program = relaxed.program.at(np.ones(1), costs[:1])
    x, binding = _by_clarabel(program)
    binding = binding[program.n :] * np.where(sides, 1, 1e-6) + 1e-12
    if problem.integer:
        # Whole numbers seldom meet an equality whose side is drawn at random.
        binding *= (program.lower < program.upper)[program.n :]
    varied = rng.choice(len(rows), 4, replace=False, p=binding**0.5 / (binding**0.5).sum())
    used = (np.abs(x) > 1e-6 * np.abs(x).max()) + 1e-9
    chosen = rng.choice(len(columns), 8, replace=False, p=used / used.sum())
    costs[chosen] += 0.01 * sizes[chosen] * rng.uniform(0, 1, 8)
    lower = costs - sizes * rng.uniform(0.1, 0.9, len(columns))
    model = invopt.make_model(
        "mps",
        file=file,
        cost={columns[j]: "c_{name}" for j in chosen},
        rhs={rows[i]: "b_{name}" for i in varied},
        unknowns={f"c_{columns[j]}": (lower[j], lower[j] + sizes[j]) for j in chosen},
    )
    spread = 0.3 * np.where(sides, np.abs(sides), 0.1 * np.median(np.abs(x[used > 0.5])))
    signals = {f"b_{rows[i]}": sides[i] + spread[i] * rng.uniform(-1, 1, 4 * count) for i in varied}
    truth = {f"c_{columns[j]}": float(costs[j]) for j in chosen}
    exact = np.full((4 * count, len(columns)), np.nan)
    for place, row in enumerate(rows_of(signals)):
        if np.isfinite(exact[:, 0]).sum() < count:
            exact[place] = _by_another_solver(model, row, truth)
    return _recorded(model, truth, signals, exact, count, 0.02, rng)


def _by_another_solver(model, row, truth):
    if len(model.program.integer):
        with contextlib.suppress(invopt.SolveError):
            return _columns(model, invopt.predict(model, row, truth, backend="scip"))[0]
        return np.nan
    features = np.array([1, *(row[name] for name in model.signals)])
    return _by_clarabel(model.program.at(features, model.unknowns.vector(truth)))[0]


def _by_clarabel(program):
    """Return the optimum, or NaN if there is none, and the size of each constraint's dual."""
    stacked = scipy.sparse.vstack((scipy.sparse.eye_array(program.n), program.matrix.csr)).tocsr()
    equal = program.lower == program.upper
    low, high = np.isfinite(program.lower) & ~equal, np.isfinite(program.upper) & ~equal
    matrix = scipy.sparse.vstack((stacked[equal], -stacked[low], stacked[high])).tocsc()
    sides = np.concatenate((program.lower[equal], -program.lower[low], program.upper[high]))
    cones = [clarabel.ZeroConeT(equal.sum()), clarabel.NonnegativeConeT(low.sum() + high.sum())]
    settings = clarabel.DefaultSettings()
    settings.verbose, settings.tol_gap_rel, settings.tol_feas = False, 1e-11, 1e-10
    hessian = scipy.sparse.triu(program.hessian.csr, format="csc")
    found = clarabel.DefaultSolver(hessian, program.cost, matrix, sides, cones, settings).solve()
    places = np.concatenate([np.flatnonzero(side) for side in (equal, low, high)])
    x = np.array(found.x) if "Solved" in str(found.status) else np.nan
    return x, np.bincount(places, np.abs(found.z), len(equal))


def _sizes(costs):
    """The size of each cost, with a typical one in place of zero."""
    typical = np.abs(costs[costs != 0]).mean() if costs.any() else 10.0
    return np.where(costs, np.abs(costs), typical)


def _signals(model, table):
    return {name: table[name] for name in model.signals}


def _columns(model, table):
    return np.column_stack([table[column] for column in model.observed.columns])


def _recorded(model, truth, signals, exact, count, noise, rng):
    """Keep the first feasible draws, and add noise of this share of a typical value."""
    kept = np.flatnonzero(np.isfinite(exact).all(axis=1))[:count]
    sizes = np.abs(exact[kept])
    typical = np.median(sizes[sizes > 1e-6 * sizes.max()])
    noisy = exact[kept] + noise * typical * rng.normal(size=sizes.shape)
    data = {name: values[kept] for name, values in signals.items()}
    return Scenario(model, data | dict(zip(model.observed.columns, noisy.T, strict=True)), truth)


SCENARIOS = {
    "rts_gmlc": rts_gmlc,
    **{grid: functools.partial(power_flow, grid) for grid in GRIDS},
    "storage": storage_day,
    **{name: functools.partial(mps_file, name) for name in MPS_FILES + INTEGER_FILES},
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
        figure = f"loss {found:.6g} is {found / true:.4f} of the truth's (target 1.02)"
        yield f"{figure}; {estimate.observations} rows in {seconds:.1f} s", found <= 1.02 * true
        return
    error, best = scenario.unit_error(estimate.theta), scenario.unit_error(scenario.truth)
    yield f"error {error:.2f} MW (target 2.85; the true costs give {best:.2f})", error < 2.85
    _, once = _timed(invopt.predict, model, _signals(model, data), scenario.truth)
    figure = f"{seconds:.1f} s, or {seconds / once:.0f} forward passes (target 10 s, or 20)"
    yield figure, seconds < max(10, 20 * once)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="|".join(SCENARIOS))
    parser.add_argument("--seeds", nargs=2, type=int, default=(0, 3), metavar=("FIRST", "STOP"))
    given = parser.parse_args()
    # The scenarios draw more rows than they need, and keep those that have an optimum.
    warnings.filterwarnings("ignore", "no optimal decision")
    missed = False
    for name in given.names or SCENARIOS:
        for seed in [0] if name == "rts_gmlc" else range(*given.seeds):
            try:
                figures = list(_figures(SCENARIOS[name](seed=seed)))
            except invopt.InvoptError as error:
                figures = [(str(error), False)]
            for figure, met in figures:
                print(f"{name:13} {seed} {'met   ' if met else 'MISSED'} {figure}", flush=True)
                missed |= not met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
