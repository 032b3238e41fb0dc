"""Random problems with known parameters, for tests and benchmarks."""

from collections.abc import Callable
from pathlib import Path

import attrs
import numpy as np

import invopt_framework as invopt

CASES = Path(__file__).parent / "cases"
PAPER_Q = np.array([2.360, 3.465, 3.127, 0.0791, 4.886, 2.110, 9.519, 9.999, 2.517, 9.867])
PAPER_R = np.array([1.180, 1.733, 1.564, 0.040, 2.443, 1.055, 4.760, 5.000, 1.258, 4.933])


@attrs.frozen
class Family:
    """A model, its true unknowns, and the range from which every signal is drawn."""

    model: invopt.Model
    truth: dict
    signal_range: tuple
    rng: np.random.Generator

    def signals(self, count):
        return {name: self.rng.uniform(*self.signal_range, count) for name in self.model.signals}

    def decisions(self, signals, theta=None):
        predicted = invopt.predict(self.model, signals, theta or self.truth)
        return np.array([predicted[name] for name in self.model.observed.columns]).T

    def data(self, count, noise=0.25):
        """Draw a table whose decisions carry uniform noise of ±`noise`."""
        signals = self.signals(count)
        exact = self.decisions(signals)
        noisy = exact + noise * self.rng.uniform(-1, 1, exact.shape)
        return signals | dict(zip(self.model.observed.columns, noisy.T, strict=True))

    def loss(self, data, theta=None):
        """The mean squared distance from the data to ordinary forward solves."""
        recorded = np.array([data[name] for name in self.model.observed.columns]).T
        return ((self.decisions(data, theta) - recorded) ** 2).sum(axis=1).mean()

    def error(self, theta, count=500):
        """The mean squared distance from predicted to noise-free decisions, on fresh signals."""
        rng = np.random.default_rng(12345)
        signals = {name: rng.uniform(*self.signal_range, count) for name in self.model.signals}
        return ((self.decisions(signals, theta) - self.decisions(signals)) ** 2).sum(axis=1).mean()


def rows_of(data):
    """Turn a mapping of columns into a list of rows."""
    columns = [np.asarray(column).tolist() for column in data.values()]
    return [dict(zip(data, row, strict=True)) for row in zip(*columns, strict=True)]


def names(prefix, count):
    return [f"{prefix}{i + 1}" for i in range(count)]


def _family(rng, signal_range, truth, box, kind="qp", **keys):
    unknowns = box if isinstance(box, dict) else dict.fromkeys(truth, box)
    variables = names("x", len(keys["c"]))
    model = invopt.make_model(kind, variables=variables, unknowns=unknowns, **keys)
    return Family(model, {k: float(v) for k, v in truth.items()}, signal_range, rng)


def _named(prefix, values):
    return dict(zip(names(prefix, len(values)), values, strict=True))


def _shopper(rng, truth, box, q, c, budget):
    prices = [names("p", len(q))]
    keys = {"sense": "max", "Q": -q, "c": c, "A": prices, "b": [budget], "relations": "<="}
    return _family(rng, (5, 25), truth, box, lower=0, **keys)


def paper_consumer(seed):
    truth = _named("r", PAPER_R)
    return _shopper(np.random.default_rng(seed), truth, (0, 5, 0), PAPER_Q, list(truth), 40)


def paper_budget(seed):
    rng = np.random.default_rng(seed)
    return _shopper(rng, {"budget": 40}, (0, 100, 0), PAPER_Q, PAPER_R, "budget")


def transshipment(seed):
    model = invopt.load_model(CASES / "transshipment.toml")
    return Family(model, {"c23": 3.814, "c25": 1.071}, (0, 1.25), np.random.default_rng(seed))


def consumer(seed, n=10):
    rng = np.random.default_rng(seed)
    q = rng.uniform(1, 10, n)
    truth = _named("r", q * rng.uniform(0.3, 0.5, n))
    return _shopper(rng, truth, (0, 5, 0), q, list(truth), 4 * n)


def lp_costs(seed, n=10, m=5):
    rng = np.random.default_rng(seed)
    matrix, truth = rng.uniform(0, 1, (m, n)), _named("c", rng.uniform(1, 5, n))
    keys = {"c": list(truth), "A": matrix, "b": names("b", m), "lower": 0}
    return _family(rng, (1, 3), truth, (1, 5, 3), "lp", **keys)


def qp_sides(seed, n=10, m=15):
    rng = np.random.default_rng(seed)
    root, matrix = rng.normal(size=(n, n)), rng.normal(size=(m, n))
    truth = _named("b", rng.uniform(-3, -1, m))
    keys = {"Q": root @ root.T / n + np.eye(n), "c": names("c", n), "A": matrix, "b": list(truth)}
    return _family(rng, (-5, 5), truth, (-5, 0, -2.5), **keys)


FAMILIES: dict[str, Callable[..., Family]] = {
    "consumer, 10 goods": consumer,
    "transshipment": transshipment,
    "LP costs, 10 variables, 5 rows": lp_costs,
    "QP right-hand sides, 10 variables, 15 rows": qp_sides,
    "LP costs, 25 variables, 12 rows": lambda seed: lp_costs(seed, 25, 12),
    "consumer, 40 goods": lambda seed: consumer(seed, 40),
}
"""The six families on which exact updates are timed."""


def dispatch(seed, n=20):
    """Plants with unknown costs meet a demand; their capacities vary."""
    rng = np.random.default_rng(seed)
    truth = _named("c", rng.uniform(10, 90, n))
    keys = {"c": list(truth), "A": [[1] * n], "b": [f"{n} * (d - 1)"], "relations": "=="}
    return _family(rng, (1, 2), truth, (0, 100), "lp", lower=0, upper=names("u", n), **keys)


def large_lp(seed, n=10_000, unknown=100, kind="lp"):
    """A sparse covering problem with n / 2 rows. Each variable's cost has one of a few rates."""
    import scipy.sparse

    rng = np.random.default_rng(seed)
    m = n // 2
    rows = np.repeat(np.arange(m), 4)
    columns = (2 * rows + rng.integers(-20, 20, 4 * m)) % n
    matrix = scipy.sparse.csr_array((rng.uniform(0.5, 1.5, 4 * m), (rows, columns)), (m, n))
    truth = _named("c", rng.uniform(1, 5, unknown))
    c = [f"{rng.uniform(0, 1):.6f} + c{rng.integers(unknown) + 1}" for _ in range(n)]
    b = [f"{rng.uniform(0.5, 1.5):.6f} * d{rng.integers(10) + 1}" for _ in range(m)]
    keys = {"c": c, "A": matrix, "b": b, "lower": 0}
    keys |= {"Q": rng.uniform(1, 3, n)} if kind == "qp" else {}
    return _family(rng, (1, 3), truth, (1, 5), kind, **keys)


def lp_sides(seed, n=8, m=6):
    """An LP with known costs, which vary, and unknown capacities."""
    rng = np.random.default_rng(seed)
    truth = _named("b", rng.uniform(2, 4, m))
    keys = {"sense": "max", "c": names("p", n), "A": rng.uniform(0.1, 1, (m, n)), "b": list(truth)}
    return _family(rng, (1, 3), truth, (0, 10), "lp", relations="<=", lower=0, **keys)


def costs_and_bounds(seed, n=6, kind="lp"):
    """Plants with unknown costs and unknown capacities, beside an import at a varying price."""
    rng = np.random.default_rng(seed)
    costs, caps = _named("c", rng.uniform(1, 5, n)), _named("u", rng.uniform(1, 3, n))
    box = dict.fromkeys(costs, (0, 8)) | dict.fromkeys(caps, (0, 6))
    keys = {"c": [*costs, "price"], "A": [[1] * (n + 1)], "b": ["2 * d"], "relations": "=="}
    keys |= {"Q": rng.uniform(0.5, 2, n + 1)} if kind == "qp" else {}
    return _family(rng, (0.5, 7), costs | caps, box, kind, lower=0, upper=[*caps, np.inf], **keys)


def semidefinite(seed, n=8, m=4, rank=3):
    rng = np.random.default_rng(seed)
    root, truth = rng.normal(size=(n, rank)), _named("c", rng.uniform(1, 5, n))
    keys = {"Q": root @ root.T / rank, "c": list(truth), "A": rng.uniform(0, 1, (m, n))}
    return _family(rng, (1, 3), truth, (1, 5), b=names("b", m), lower=0, upper=10, **keys)


def knapsack(seed, n=8):
    rng = np.random.default_rng(seed)
    truth = _named("v", rng.uniform(1, 10, n))
    keys = {"sense": "max", "c": list(truth), "A": [names("w", n)], "b": [1.2 * n]}
    keys |= {"relations": "<=", "lower": 0, "upper": 1, "integer": names("x", n)}
    return _family(rng, (1, 5), truth, (0, 10), "lp", **keys)


def curvatures(seed, n=4):
    """A consumer whose linear and quadratic utilities are both unknown, but for one."""
    rng = np.random.default_rng(seed)
    q, r = _named("q", rng.uniform(1, 4, n)), _named("r", rng.uniform(3, 6, n))
    keys = {"sense": "max", "Q": [f"-{name}" for name in q], "lower": 0}
    keys["c"] = [f"{name} - p{i + 1}" for i, name in enumerate(r)]
    keys |= {"A": [[1] * n], "b": [n], "relations": "<="}
    return _family(rng, (0, 3), q | r, (-2, 10), **keys)


def usage_rates(seed, n=4):
    """A QP in which each product's use of one resource is unknown."""
    rng = np.random.default_rng(seed)
    truth = _named("a", rng.uniform(0.5, 2, n))
    keys = {
        "Q": np.ones(n),
        "c": [f"-{p}" for p in names("p", n)],
        "A": [list(truth)],
        "b": ["2 * b"],
    }
    return _family(rng, (1, 4), truth, (0, 5), relations="<=", lower=0, **keys)


FURTHER = {
    "budget": paper_budget,
    "transshipment": transshipment,
    "LP right-hand sides": lp_sides,
    "QP right-hand sides": qp_sides,
    "LP costs and bounds": costs_and_bounds,
    "QP costs and bounds": lambda seed: costs_and_bounds(seed, kind="qp"),
    "semidefinite Q": semidefinite,
    "0/1 knapsack": knapsack,
    "unknowns in Q": curvatures,
    "unknowns in A": usage_rates,
}
"""Further families on which the default fit is judged."""
