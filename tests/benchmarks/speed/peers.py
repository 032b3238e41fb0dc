"""Other ways to fit the paper's consumer. Each shows its iterates to a `Trail`."""

import functools
import time

import numpy as np
import scipy.optimize

from tests.families import PAPER_Q

BUDGET, BOX = 40, (0, 5)
START = np.full(len(PAPER_Q), 2.5)
"""The centre of the box. At our start of 0 nothing is bought, and the loss has no slope."""


class Trail(list):
    """Iterates, with the seconds since the last `restart`."""

    def restart(self):
        self.began = time.perf_counter()

    def __call__(self, r):
        self.append((time.perf_counter() - self.began, np.array(r)))


def demand(r, p):
    """Return the bundle bought at one row of prices, and the budget's multiplier."""
    order, share = (-r / p).argsort(), p / PAPER_Q
    levels = ((share * r)[order].cumsum() - BUDGET) / (share * p)[order].cumsum()
    level = max(levels.max(), 0.0)
    return np.maximum(r - level * p, 0) / PAPER_Q, level


def demands(r, p):
    """The same, for all rows at once."""
    order, share = (-r / p).argsort(), p / PAPER_Q
    spent, slope = (np.take_along_axis(share * v, order, 1).cumsum(1) for v in (r, p))
    level = np.maximum(((spent - BUDGET) / slope).max(1), 0)
    return np.maximum(r - level[:, None] * p, 0) / PAPER_Q, level


def looped(r, prices):
    bundles, jacobians = [], []
    for p in prices:
        x, level = demand(r, p)
        free = (x > 0) / PAPER_Q
        jacobian = np.diag(free)
        if level > 0:
            share = free * p
            jacobian -= share[:, None] * (share / (share @ p))
        bundles.append(x)
        jacobians.append(jacobian)
    return np.array(bundles), np.array(jacobians)


def vectorised(r, prices):
    x, level = demands(r, prices)
    free = (x > 0) / PAPER_Q
    share = free * prices
    scale = np.divide(-1, (share * prices).sum(1), out=np.zeros(len(x)), where=level > 0)
    jacobians, goods = share[:, :, None] * (share * scale[:, None])[:, None], np.arange(len(r))
    jacobians[:, goods, goods] += free
    return x, jacobians


def least_squares(solve, method, prices, bought, trail):
    @functools.lru_cache(1)  # The residuals and the Jacobian share one pass over the rows.
    def at(*r):
        x, jacobians = solve(np.array(r), prices)
        trail(r)
        return (x - bought).ravel(), jacobians.reshape(-1, len(r))

    trail.restart()
    scipy.optimize.least_squares(lambda r: at(*r)[0], START, lambda r: at(*r)[1], BOX, method)


def _layer_loss(prices, bought):
    """Return the mean loss of some rows as a function that torch can differentiate."""
    import cvxpy
    import torch
    from cvxpylayers.torch import CvxpyLayer

    torch.set_num_threads(1)
    x, r, p = cvxpy.Variable(len(START)), cvxpy.Parameter(len(START)), cvxpy.Parameter(len(START))
    utility = r @ x - cvxpy.quad_form(x, np.diag(PAPER_Q)) / 2
    problem = cvxpy.Problem(cvxpy.Maximize(utility), [p @ x <= BUDGET, x >= 0])
    layer, prices, bought = CvxpyLayer(problem, [r, p], [x]), *map(torch.tensor, (prices, bought))

    def loss(r, rows):
        return ((layer(r, prices[rows])[0] - bought[rows]) ** 2).sum(1).mean()

    loss(torch.tensor(START, requires_grad=True), slice(2)).backward()  # Loads the solver.
    return loss


def layers_lbfgs(prices, bought, trail):
    import torch

    loss = _layer_loss(prices, bought)

    def value_and_gradient(r):
        tensor = torch.tensor(r, requires_grad=True)
        value = loss(tensor, slice(None))
        value.backward()
        trail(r)
        return value.item(), tensor.grad.numpy()

    trail.restart()
    settings = {"method": "L-BFGS-B", "bounds": [BOX] * len(START), "options": {"maxfun": 60}}
    scipy.optimize.minimize(value_and_gradient, START, jac=True, **settings)


def layers_adam(rate, size, steps, prices, bought, trail):
    import torch

    loss, r = _layer_loss(prices, bought), torch.tensor(START, requires_grad=True)
    adam, rng = torch.optim.Adam([r], rate, (0.9, 0.9)), np.random.default_rng(0)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(adam, steps)
    order = np.concatenate([rng.permutation(len(prices)) for _ in range(steps)])
    trail.restart()
    for rows in np.resize(order, (steps, size)):
        adam.zero_grad()
        loss(r, rows).backward()
        adam.step()
        schedule.step()
        trail(r.data.clamp_(*BOX).numpy())


def first_order(step, share, steps, prices, bought, trail):
    """InvOpt's method, with the closed form as its oracle. Mini-batches average their iterates."""
    from invopt import FOM

    np.random.seed(0)  # noqa: NPY002 (InvOpt draws from the global generator.)
    trail.restart()
    FOM(
        list(zip(prices, bought, strict=True)),
        lambda _, x: -x,
        START,
        lambda r, p, _: demand(r, p)[0],
        lambda t: step if share == 1 else step / (t + 1) ** 0.5,
        steps,
        "nonnegative",
        batch_type=share,
        averaged=0 if share == 1 else 2,
        callback=trail,
        callback_resolution=max(steps // 200, 1),
    )
