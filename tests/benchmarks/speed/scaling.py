"""Ten times the consumer rows, each size in its own process. The peak includes the table itself.
"Error" is the mean squared distance from predicted to noise-free decisions.
"""

import numpy as np

import invopt_framework as invopt
from tests.benchmarks.speed.measuring import at_most, fastest, header, isolated, line, timed
from tests.benchmarks.speed.peers import demands
from tests.families import PAPER_R, paper_consumer, rows_of

BLOCK, LIMIT = 10_000, 1800


def blocks(family, count):
    return (family.data(min(BLOCK, count - top)) for top in range(0, count, BLOCK))


def repeats(count):
    return 3 if count <= 100_000 else 1


def fit(family, count):
    parts = list(blocks(family, count))
    data = {name: np.concatenate([part.pop(name) for part in parts]) for name in list(parts[0])}
    seconds, theta = fastest(repeats(count), lambda: invopt.fit(family.model, data).theta)
    return seconds, family.error(theta)


def predict(family, count):
    model, signals = family.model, family.signals(count)
    seconds, found = fastest(repeats(count), invopt.predict, model, signals, family.truth)
    prices, bought = (
        np.column_stack([found[name][:: max(count // 1000, 1)] for name in names])
        for names in (model.signals, model.variables)
    )
    return seconds, ((demands(PAPER_R, prices)[0] - bought) ** 2).sum(1).mean()


def newton(family, count):
    stream = invopt.Stream(family.model, learner="newton")

    def feed(rows):
        for row in rows:
            stream.update(row)

    seconds = sum(timed(feed, rows_of(block))[0] for block in blocks(family, count))
    return seconds, family.error(stream.theta)


def measure(task, seed, count):
    task(paper_consumer(seed), 50)  # Loads the modules.
    return task(paper_consumer(seed), count)


def run(given):
    sizes = (100, 1000) if given.quick else (10_000, 100_000, 1_000_000)
    header("Task", "Rows", "Time (s)", "Ratio", "Target", "Peak (GB)", "Target", "Error")
    for task in (fit, predict, newton):
        before = None
        for count in sizes[:2] if task is newton and not given.full else sizes:
            result, peak = isolated(LIMIT, measure, task, given.seed, count)
            if result is None:
                line(task.__name__, count, f"over {LIMIT}", *[""] * 5)
                break
            seconds, error = result
            growth = (seconds / before, at_most(seconds / before, 12)) if before else ("", "")
            line(task.__name__, count, seconds, *growth, peak, at_most(peak, 2), error)
            before = seconds
