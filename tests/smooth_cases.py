"""Smooth models with known answers: a CES consumer, real people's choices and a real network."""

import csv

import numpy as np

import invopt_framework as invopt

SIOUX_FALLS_OPTIMUM = 4_231_335.29


def ces_demand(weights, rho, prices, income):
    """Return the closed form of the demand of someone who maximises Σ w x^ρ / ρ."""
    logs = np.log(weights / prices) / (1 - rho)
    shares = np.exp(logs - logs.max(axis=1, keepdims=True))
    return shares * income[:, None] / (shares * prices).sum(axis=1, keepdims=True)


def ces_consumer(goods, rows, rho, noise=0.0, seed=0, known=False):
    """Return a CES model whose first weight is 1, a table of its choices, and the truth."""
    rng, each = np.random.default_rng(seed), range(goods)
    weights = np.append(1.0, rng.uniform(0.5, 2, goods - 1))
    prices, income = rng.uniform(1, 3, (rows, goods)), rng.uniform(50, 100, rows)
    x = ces_demand(weights, rho, prices, income) + rng.normal(0, noise, prices.shape)
    truth = {f"w{j}": weights[j] for j in each[1:]} | ({} if known else {"rho": rho})
    model = invopt.make_model(
        "consumer",
        form="ces",
        goods=[f"x{j}" for j in each],
        utility=[1, *(f"w{j}" for j in each[1:])],
        exponent=rho if known else "rho",
        prices=[f"p{j}" for j in each],
        budget="income",
        unknowns={name: (-3, 0.95) if name == "rho" else (0.05, 10) for name in truth},
    )
    table = {f"{key}{j}": part[:, j] for key, part in (("p", prices), ("x", x)) for j in each}
    return model, table | {"income": income}, truth


def disappointment_averse():
    """Return the model of someone who weights the worse of two states by `a`."""
    one, other = (f"{x}^(1 - r) / (1 - r)" for x in ("x1", "x2"))
    return invopt.make_model(
        "formula",
        variables=["x1", "x2"],
        lower=0,
        maximize=f"min(a * {one} + {other}, {one} + a * {other})",
        constraints={"budget": "x1 / max1 + x2 / max2 == 1"},
        unknowns={"a": (1, 4), "r": (0.01, 5)},
    )


def columns(file):
    """Read a table of numbers."""
    with open(file, encoding="utf-8") as lines:
        rows = list(csv.DictReader(lines))
    return {key: np.array([float(row[key]) for row in rows]) for key in rows[0]}


def sioux_falls(folder, unknowns, power="P"):
    """Return the network with a commodity for each origin, its links' names, and their table."""
    links, trips = (columns(folder / "sioux_falls" / f"{name}.csv") for name in ("links", "trips"))
    ends = zip(links["source"].astype(int), links["target"].astype(int), strict=True)
    edges = {
        f"flow_{a}_{b}": {"source": str(a), "target": str(b), "cost": t, "scale": c}
        | {"congestion": f"{t} * B", "power": power}
        for (a, b), t, c in zip(ends, links["free_time"], links["capacity"], strict=True)
    }
    commodities = {}
    for origin in np.unique(trips["origin"]):
        own = (trips["origin"] == origin) & (trips["destination"] != origin)
        pairs = zip(trips["destination"][own], trips["trips"][own], strict=True)
        demands = {f"{node:.0f}": f"{count} * demand" for node, count in pairs}
        commodities[f"{origin:.0f}"] = demands | {
            f"{origin:.0f}": f"-{trips['trips'][own].sum()} * demand"
        }
    model = invopt.make_model(
        "network-flow", edges=edges, commodities=commodities, unknowns=unknowns
    )
    return model, list(edges), links


def beckmann(links, flows):
    """Return the sum of the integrals of the travel times, at B = 0.15 and P = 4."""
    return float(links["free_time"] @ (flows * (1 + 0.03 * (flows / links["capacity"]) ** 4)))
