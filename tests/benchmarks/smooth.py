"""Smooth models: `python -m tests.benchmarks.smooth [forward programs ces fits people roads peer]`.

`people` and `roads` need ../shared/data, and `peer` the `peers` extra.
"""

import collections
import contextlib
import sys
import time
from pathlib import Path

import numpy as np

import invopt_framework as invopt
from tests import smooth_cases as cases
from tests import smooth_families as families

DATA = Path(__file__).parents[3] / "shared" / "data"


def forward():
    """300 random problems in units from 1e-4 to 1e4, against IPOPT and against differences."""
    gaps = np.array([families.forward_errors(seed) for seed in range(300)])
    slopes = np.array([families.jacobian_error(seed) for seed in range(300)])
    print(f"objective: worst relative gap {gaps.max():.1e}, {np.sum(~(gaps <= 1e-6))} over 1e-6")
    print(f"Jacobians: worst relative gap {slopes.max():.1e}")


def programs():
    """500 random CVXPY problems with kinks, some without an optimum, against Clarabel."""
    from tests.smooth_programs import compared

    results = [compared(seed) for seed in range(1000, 1500)]
    counts = collections.Counter((theirs, ours, gap <= 1e-6) for theirs, ours, gap in results)
    for (theirs, ours, close), count in counts.most_common():
        print(
            f"{count}: {theirs} for Clarabel, {ours} here{'' if close else ', and over 1e-6 apart'}"
        )


def ces():
    """Exact choices among ten goods."""
    for rho in -2, -0.5, 0.0, 0.5, 0.9:
        model, table, truth = cases.ces_consumer(10, 200, rho)
        start, theta = time.process_time(), invopt.fit(model, table).theta
        error = max(abs(theta[name] - value) for name, value in truth.items())
        print(f"exponent {rho}: worst error {error:.1e}, in {time.process_time() - start:.1f} s")


def _mean_loss(model, table, theta):
    decided = invopt.predict(model, {name: table[name] for name in model.signals}, theta)
    return sum(np.mean((decided[name] - table[name]) ** 2) for name in model.observed.columns)


def fits(seeds=range(1000, 1100)):
    """100 noisy random models, of 100 rows each, in one unit from 1e-4 to 1e4."""
    bad, held, start = 0, [], time.process_time()
    for seed in seeds:
        problem, rng = families.drawn(seed, largest=5)
        units, scales = problem.random_units(rng)
        model = problem.model(np.full(problem.n, units[0]), scales)
        table = invopt.predict(model, problem.draw(rng, 100), problem.truth)
        noise = 0.1 * np.mean([table[name].std() for name in model.variables])
        table |= {name: table[name] + rng.normal(0, noise, 100) for name in model.variables}
        estimate = invopt.fit(model, table)
        ratio = estimate.mean_loss / _mean_loss(model, table, problem.truth)
        if not ratio <= 1.02 or estimate.unsolved_rows:
            bad += 1
            print(f"seed {seed}: {ratio:.3f} times the truth's loss")
        found = estimate.identification
        held += [
            found[name].low <= value <= found[name].high for name, value in problem.truth.items()
        ]
    print(f"{bad} of {len(seeds)} fits are bad; {np.mean(held):.1%} of {len(held)} intervals hold")
    print(f"{(time.process_time() - start) / len(seeds):.2f} CPU seconds each, with intervals")


def people(losses=("absolute", "auto")):
    """Each subject of the budget-line experiment, fitted on rounds 1-40 and tested on the rest."""
    model, table = cases.disappointment_averse(), cases.columns(DATA / "budget_lines/cfgk_2007.csv")
    for loss in losses:
        errors, start = [], time.process_time()
        for subject in np.unique(table["subject"]):
            own, early = table["subject"] == subject, table["round"] <= 40
            train, test = ({k: v[own & part] for k, v in table.items()} for part in (early, ~early))
            decided = invopt.fit(model, train, loss=loss).predict(
                {k: test[k] for k in model.signals}
            )
            errors += [np.abs(decided[name] - test[name]) for name in model.variables]
        seconds = time.process_time() - start
        print(
            f"loss {loss}: held-out mean absolute error {np.mean(errors):.2f}, in {seconds:.0f} s"
        )


def roads():
    """Sioux Falls, at four levels of demand with 5% noise on the flows."""
    truth = {"B": 0.15, "P": 4.0}
    both, names, links = cases.sioux_falls(DATA, {"B": (0.01, 2), "P": (1, 8)})

    def flows(model, theta, demands):
        decided = invopt.predict(model, {"demand": demands}, theta)
        return np.column_stack([decided[name] for name in names])

    objective = cases.beckmann(links, flows(both, truth, [1.0])[0])
    print(f"objective {objective:,.2f}, off by {objective / cases.SIOUX_FALLS_OPTIMUM - 1:.1e}")
    one = cases.sioux_falls(DATA, {"B": (0.01, 2)}, power=4)[0]
    demands, fresh = [0.7, 0.85, 1.0, 1.2], [0.9, 1.1]
    exact = flows(both, truth, demands)
    for seed in range(3):
        noisy = exact * np.random.default_rng(seed).normal(1, 0.05, exact.shape)
        table = dict(zip(names, noisy.T, strict=True)) | {"demand": demands}
        start, theta = time.process_time(), invopt.fit(one, table).theta
        seconds = time.process_time() - start
        missed = np.sqrt(np.mean((flows(one, theta, fresh) - flows(both, truth, fresh)) ** 2))
        print(f"B = {theta['B']:.4f}, held-out flows off by {missed:.0f}, in {seconds:.0f} s")
        start, estimate = time.process_time(), invopt.fit(both, table)
        ratio = estimate.mean_loss / ((noisy - exact) ** 2).sum(axis=1).mean()
        seconds, found = time.process_time() - start, estimate.theta
        print(f"  B = {found['B']:.4f}, P = {found['P']:.2f}", end=": ")
        print(f"{ratio:.3f} of the truth's loss, in {seconds:.0f} s")


def peer():
    """1,000 noisy CES rows with the exponent known, against L-BFGS through cvxpylayers."""
    import cvxpy as cp
    import scipy.optimize
    import torch
    from cvxpylayers.torch import CvxpyLayer

    torch.set_num_threads(1)
    invopt.fit(
        *cases.ces_consumer(2, 10, 0.5)[:2]
    )  # Loads the libraries, as the layer's call below does.
    for name in "auto", "squared":
        model, table, _ = cases.ces_consumer(10, 1000, 0.5, noise=0.2, known=True)
        start, estimate = time.process_time(), invopt.fit(model, table, loss=name)
        ours = time.process_time() - start
        print(f"loss {name}: {estimate.mean_loss:.6f} in {ours:.2f} CPU seconds")

    x, weights, prices = cp.Variable(10), cp.Parameter(10, nonneg=True), cp.Parameter(10)
    problem = cp.Problem(cp.Maximize(weights @ cp.sqrt(x)), [prices @ x <= 1])
    layer = CvxpyLayer(problem, [weights, prices], [x])
    p, y = (torch.tensor(np.column_stack([table[f"{k}{j}"] for j in range(10)])) for k in "px")
    income, trail = torch.tensor(table["income"])[:, None], []

    def loss(logs):
        logs = torch.tensor(logs, requires_grad=True)
        (shares,) = layer(torch.cat((torch.ones(1), logs.exp())).expand(1000, 10), p)
        value = ((shares * income - y) ** 2).sum(axis=1).mean()
        value.backward()
        trail.append((value.item(), time.process_time() - start))
        if value.item() <= (1 + 1e-5) * estimate.mean_loss:
            raise StopIteration
        return value.item(), logs.grad.numpy()

    layer(torch.ones(2, 10, dtype=p.dtype, requires_grad=True), p[:2])[0].sum().backward()
    start = time.process_time()
    with contextlib.suppress(StopIteration):
        scipy.optimize.minimize(loss, np.zeros(9), jac=True, method="L-BFGS-B")
    for within in 1e-3, 1e-5:
        theirs = [when for value, when in trail if value <= (1 + within) * estimate.mean_loss]
        took = (
            f"{theirs[0]:.1f} CPU seconds, {theirs[0] / ours:.0f} times ours" if theirs else "never"
        )
        print(f"cvxpylayers, to within {within:.3%} of that loss: {took}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (forward, programs, ces, fits, people, roads, peer)}
    for name in sys.argv[1:] or parts:
        print(f"{name}: {parts[name].__doc__}")
        parts[name]()
