"""Exact updates through `Stream.update`, against SCIP on the same updates, sampled evenly along
our run. SCIP has SOS1 pairs, no heuristics, no gap, and the faster of two epigraph forms; only its
solve time counts. "Difference" is the largest in the objective, relative to max(1, objective).
"""

import math
import statistics

import numpy as np

import invopt_framework as invopt
from tests.benchmarks.speed.measuring import at_least, header, installed, line, timed
from tests.families import FAMILIES, rows_of

UPDATES = 200
SAMPLES = dict(zip(FAMILIES, (100, 100, 100, 50, 25, 10), strict=True))
FORMS = ("each square", "whole objective")
AGREEMENT = 1e-4
"""SCIP meets each epigraph only to its feasibility tolerance."""


def scip_update(model, row, start, step, form):
    """Return SCIP's solve time and objective. Only the forward problem's numbers are ours."""
    import pyscipopt

    scip = pyscipopt.Model()
    scip.hideOutput()
    scip.setHeuristics(pyscipopt.SCIP_PARAMSETTING.OFF)
    scip.setParams({"limits/gap": 0.0, "limits/time": 60.0})

    def variables(lower, upper):
        ends = zip(lower, upper, strict=True)
        return np.array([scip.addVar(lb=low, ub=high) for low, high in ends])

    def dot(weights, terms):
        return pyscipopt.quicksum(float(weights[j]) * terms[j] for j in np.flatnonzero(weights))

    features = model.program.features(np.array([[row[name] for name in model.signals]]))[0]
    zero = model.program.at(features, 0 * start)
    units = [model.program.at(features, unit) for unit in np.eye(len(start))]
    theta = variables(model.unknowns.lower, model.unknowns.upper)

    def entry(part, i):
        base = float(getattr(zero, part)[i])
        return base + dot([getattr(unit, part)[i] - base for unit in units], theta)

    n = zero.n
    x = variables(zero.lower[:n], zero.upper[:n])
    gradient = [dot(q, x) + entry("cost", j) for j, q in enumerate(zero.hessian.dense)]
    for i, normal in enumerate(np.vstack([np.eye(n), zero.matrix.dense])):
        equal = model.program.equal[i]
        for side, part in [(1, "lower")] if equal else [(1, "lower"), (-1, "upper")]:
            if math.isinf(bound := getattr(zero, part)[i]):
                continue
            multiplier, room = scip.addVar(lb=None if equal else 0), dot(normal, x) - entry(part, i)
            for j in np.flatnonzero(normal):
                gradient[j] -= side * float(normal[j]) * multiplier
            if equal:
                scip.addCons(room == 0)
            elif i < n and side == 1 and bound == 0:
                scip.addConsSOS1([x[i], multiplier])
            else:
                slack = scip.addVar()
                scip.addCons(side * room == slack)
                scip.addConsSOS1([slack, multiplier])
    for slope in gradient:
        scip.addCons(slope == 0)

    squares = [0.5 * (v - at) ** 2 for v, at in zip(theta, start.tolist(), strict=True)]
    squares += [step * (v - row[name]) ** 2 for v, name in zip(x, model.variables, strict=True)]
    parts = squares if form == "each square" else [pyscipopt.quicksum(squares)]
    heights = [scip.addVar(obj=1) for _ in parts]
    for part, height in zip(parts, heights, strict=True):
        scip.addCons(part <= height)
    scip.optimize()
    return scip.getSolvingTime(), scip.getObjVal() if scip.getStatus() == "optimal" else math.nan


def best_form(model, problems):
    """Return the faster form's total time, its name, and its objectives."""
    best = (math.inf, "", ())
    for form in FORMS:
        total, objectives = 0.0, []
        for problem in problems:
            seconds, objective = scip_update(model, *problem, form)
            total += seconds
            objectives.append(objective)
            if total > best[0]:
                break
        else:
            best = (total, form, objectives)
    return best


def our_run(model, rows, rate):
    """Return each update's problem, its median time over three runs, and its step."""
    runs = []
    for _ in range(3):
        stream = invopt.Stream(model, learner="implicit", rate=rate)
        runs.append(
            [
                (
                    (row, model.unknowns.vector(stream.theta), rate / t**0.5),
                    *timed(stream.update, row),
                )
                for t, row in enumerate(rows, 1)
            ]
        )
    # A whole run of ours is so short that one hiccup of the machine would decide it.
    return [sorted(same, key=lambda update: update[1])[1] for same in zip(*runs, strict=True)]


def run(given):
    count, ratios = 12 if given.quick else UPDATES, {}
    times = (f"Ours, all {count} (ms)", "Sampled", "Ours (ms)", "SCIP (ms)", "Epigraph")
    header("Family", *times, "Ratio", "Target", "Difference")
    for name, make in FAMILIES.items():
        family = make(given.seed)
        rate = 2 if name == "transshipment" else 5
        rows = rows_of(family.data(count))
        updates = our_run(family.model, rows, rate)
        overall = 1000 * statistics.mean(seconds for _, seconds, _ in updates)
        size = 1 if given.quick else SAMPLES[name]
        problems, seconds, steps = zip(*updates[count // size // 2 :: count // size], strict=True)
        ours = (overall, size, 1000 * statistics.mean(seconds))
        if not installed("pyscipopt"):
            line(name, *ours, "not installed", *[""] * 4)
            continue
        total, form, objectives = best_form(family.model, problems)
        # The machine's speed drifts, so we are timed both before and after SCIP.
        again = [update[1] for update in our_run(family.model, rows, rate)]
        later = again[count // size // 2 :: count // size]
        means = (statistics.mean(again), statistics.mean([*seconds, *later]))
        ours = ((overall + 1000 * means[0]) / 2, size, 1000 * means[1])
        ratio = ratios[name] = total / size / means[1]
        found = np.array([step.objective for step in steps])
        worst = np.max(np.abs(found - objectives) / np.maximum(1, found))
        agreed = worst <= AGREEMENT and all(step.status == "optimal" for *_, step in updates)
        difference = f"{worst:.0e}" + ("" if agreed else ": DISAGREES OR UNPROVEN")
        line(name, *ours, 1000 * total / size, form, ratio, at_least(ratio, 15), difference)
    if ratios:
        mean, consumer = statistics.geometric_mean(ratios.values()), ratios["consumer, 10 goods"]
        header("Summary", "Ratio", "Target")
        line("geometric mean", mean, at_least(mean, 100))
        line("consumer, 10 goods", consumer, at_least(consumer, 20))
