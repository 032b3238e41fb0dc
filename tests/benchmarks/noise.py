"""The default loss against least squares on the paper's consumer, for each kind of noise.

Run `python -m tests.benchmarks.noise [--seeds FIRST STOP]`.
"""

import argparse

import numpy as np

import invopt_framework as invopt
from tests import families

DEVIATION = 0.15


def _wild(x, rng):
    return x + (rng.random((len(x), 1)) < 0.05) * rng.normal(0, 3, x.shape)


def _uniform(x, rng):
    return x + rng.uniform(-0.25, 0.25, x.shape)


def _normal(x, rng):
    return x + rng.normal(0, DEVIATION, x.shape)


def _serial(x, rng):
    errors = rng.normal(0, DEVIATION, x.shape)
    for t in range(1, len(x)):
        errors[t] = 0.8 * errors[t - 1] + 0.6 * errors[t]
    return x + errors


NOISES = {
    "uniform on ±0.25, the paper's": _uniform,
    "the same, and 5% wild rows": lambda x, rng: _wild(_uniform(x, rng), rng),
    "normal": _normal,
    "normal, and 5% wild rows": lambda x, rng: _wild(_normal(x, rng), rng),
    "Student's t with 2 degrees": lambda x, rng: x + 0.1 * rng.standard_t(2, x.shape),
    "10% of the value": lambda x, rng: x * rng.normal(1, 0.1, x.shape),
    "normal, with negative records written as 0": lambda x, rng: np.maximum(_normal(x, rng), 0),
    "serial": _serial,
    "rounded to 0.1": lambda x, rng: x.round(1),
}


def recorded(family, count, noise):
    """Draw a table, and record its decisions through a noise."""
    signals = family.signals(count)
    values = noise(family.decisions(signals), family.rng)
    return signals | dict(zip(family.model.observed.columns, values.T, strict=True))


def _errors(noise, count, seed, plans):
    family = families.paper_consumer(seed)
    data = recorded(family, count, noise)
    return [1e3 * family.error(invopt.fit(family.model, data, **plan).theta) for plan in plans]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", nargs=2, type=int, default=(0, 10))
    seeds = range(*parser.parse_args().seeds)
    print("| Noise | 1,000 rows: squared | likelihood | 20 rows: squared | likelihood | Worst |")
    print("|---|---|---|---|---|---|")
    for title, noise in NOISES.items():
        many, few = (
            np.array([_errors(noise, count, seed, [{"loss": "squared"}, {}]) for seed in seeds])
            for count in (1000, 20)
        )
        cells = *np.median(many, axis=0), *np.median(few, axis=0), (few[:, 1] / few[:, 0]).max()
        print(f"| {title} | " + " | ".join(f"{cell:.3g}" for cell in cells) + " |", flush=True)
    papers = [_errors(_uniform, 1000, seed, [{"learner": "implicit", "rate": 5}]) for seed in seeds]
    print(f"\nThe paper's update has {np.median(papers):.3g} under its own noise.")


if __name__ == "__main__":
    main()
