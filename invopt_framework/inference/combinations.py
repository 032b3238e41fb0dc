"""Words for what the data do show of unknowns that can move together without any effect."""

from __future__ import annotations

import numpy as np

from invopt_framework.base.arrays import Floats
from invopt_framework.inference.local_fit import LocalFit

_NEGLIGIBLE = 1e-6
_MOST_TERMS = 4


def known_combinations(fit: LocalFit) -> dict[int, str]:
    """Return a clause for each unknown that has a slope, but lies in a flat direction.

    A few unknowns span the flat directions. Each other one, less the part that follows from
    those, is known.
    """
    theta, names = fit.best.theta, fit.region.unknowns.names
    moving = np.flatnonzero((fit.null_space.diagonal() > 1e-8) & (fit.hessian.diagonal() > 0))
    if not len(moving):
        return {}
    left, sizes, _ = np.linalg.svd(fit.flat_directions[moving], full_matrices=False)
    flat = left[:, sizes > _NEGLIGIBLE]
    pivots = _pivots(flat)
    follows = flat @ np.linalg.inv(flat[pivots])
    clauses: dict[int, str] = {}
    for place in np.setdiff1d(np.arange(len(moving)), pivots):
        own, used = int(moving[place]), np.abs(follows[place]) > _NEGLIGIBLE
        others = moving[pivots][used]
        if not 0 < len(others) < _MOST_TERMS:
            continue
        weights = np.zeros(len(theta))
        weights[own] = 1.0
        weights[others] = -follows[place, used] * fit.scale[own] / fit.scale[others]
        value, half = weights @ theta, fit.half_width(weights)
        if len(others) == 1 and abs(value) < _NEGLIGIBLE * abs(theta[own]):
            what, base = f"{names[own]} / {names[others[0]]}", theta[others[0]]
            value, half = theta[own] / base, half / abs(base)
        else:
            what = names[own] + "".join(_term(weights[k], names[k]) for k in others)
        for j in own, *others.tolist():
            clauses.setdefault(j, f"{what} is {value:.4g} ± {half:.2g}")
    return clauses


def _pivots(basis: Floats) -> list[int]:
    """Choose as many rows as there are columns, as far from dependent as can be, last first."""
    pivots, rest = [], basis.copy()
    for _ in range(basis.shape[1]):
        norms = np.linalg.norm(rest, axis=1)
        pivots.append(int(np.flatnonzero(norms > 0.5 * norms.max())[-1]))
        along = rest[pivots[-1]] / norms[pivots[-1]]
        rest -= np.outer(rest @ along, along)
    return pivots


def _term(weight: float, name: str) -> str:
    size = f"{abs(weight):.4g}"
    return f" {'-' if weight < 0 else '+'} {'' if size == '1' else size + ' * '}{name}"
