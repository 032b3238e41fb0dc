"""The default fit of 1,000 consumer rows, from a mapping of arrays. Our time is the whole call. A
peer's is the time to come within a margin of its own best loss, in the setting that gets there
first, without imports or building its model. Losses come from the closed-form consumer, and
"error" is the mean squared distance to noise-free decisions on fresh prices, times 1,000.
"""

from functools import partial

import numpy as np

import invopt_framework as invopt
from tests.benchmarks.speed import peers
from tests.benchmarks.speed.measuring import at_least, fastest, header, installed, line
from tests.families import paper_consumer

MARGINS = (1e-3, 1e-5)
"""Most of the loss is noise, so 0.1% more of it can mean twice the error."""


def least_squares(solve):
    return {method: partial(peers.least_squares, solve, method) for method in ("trf", "dogbox")}


LAYERS = {"L-BFGS-B": peers.layers_lbfgs} | {
    f"Adam, rate 0.3, {steps} batches of {size}": partial(peers.layers_adam, 0.3, size, steps)
    for size, steps in ((50, 100), (100, 150))
}
FIRST_ORDER = {
    f"step {step}, batches of {share:.1%}": partial(peers.first_order, step, share, steps)
    for share, steps, sizes in ((1, 100, (1, 2, 4)), (0.05, 1000, (3, 10)), (0.005, 6000, (1, 3)))
    for step in sizes
}
PEERS = (
    # Name, module, settings, repeats, target.
    ("SciPy, looping over rows", "scipy", least_squares(peers.looped), 3, 4),
    ("SciPy, vectorised", "scipy", least_squares(peers.vectorised), 7, None),
    ("cvxpylayers", "cvxpylayers", LAYERS, 1, 10),
    ("InvOpt", "invopt", FIRST_ORDER, 1, 10),
)


def iterates(settings, repeats, prices, bought):
    """Yield the time, the setting and the value of every iterate."""
    for name, fit in [*settings.items()] * repeats:
        fit(prices, bought, trail := peers.Trail())
        yield from ((seconds, name, r) for seconds, r in trail)


def whole_run(fit, prices, bought):
    fit(prices, bought, trail := peers.Trail())
    return trail[-1]


def run(given):
    family = paper_consumer(given.seed)
    model, data = family.model, family.data(30 if given.quick else 1000)
    prices, bought = (
        np.column_stack([data[name] for name in names])
        for names in (model.signals, model.variables)
    )

    def loss(r):
        return ((peers.demands(r, prices)[0] - bought) ** 2).sum(1).mean()

    ours, estimate = fastest(7, invopt.fit, model, data)
    reached = loss(estimate.vector)
    assert np.isclose(reached, estimate.mean_loss), "the closed form and our solver disagree"

    def accuracy(r):
        return f"{loss(r):.6f}", 1000 * family.error(model.unknowns.named(r))

    header("Method", "Margin", "Setting", "Time (ms)", "Mean loss", "Error", "Ratio", "Target")
    line("ours", "", "default", 1000 * ours, *accuracy(estimate.vector), "", "")
    for name, module, settings, repeats, target in PEERS:
        if not installed(module):
            line(name, "", "not installed", *[""] * 5)
            continue
        settings = dict([*settings.items()][:2]) if given.quick else settings
        trail = sorted(iterates(settings, repeats, prices, bought), key=lambda step: step[0])
        losses = np.array([loss(r) for *_, r in trail])
        if module == "scipy":
            seconds, (_, r) = fastest(repeats, whole_run, settings["trf"], prices, bought)
            ratio = seconds / ours
            verdict = at_least(ratio, target) if target else ""
            line(
                name,
                "its own stop",
                "trf, the default",
                1000 * seconds,
                *accuracy(r),
                ratio,
                verdict,
            )
        for margin in MARGINS:
            enough = (1 + margin) * losses.min()
            seconds, setting, r = trail[np.argmax(losses <= enough)]
            ratio, time = seconds / ours, 1000 * seconds
            verdict = at_least(ratio, target) if target else ""
            verdict += "" if reached <= enough else " OUR LOSS IS HIGHER"
            line(name, f"{100 * margin:g}%", setting, time, *accuracy(r), ratio, verdict)
