"""Chooses the tails of the errors by their likelihood."""

from __future__ import annotations

import bisect
import functools
import math

import numpy as np

from invopt_framework.base.arrays import Floats
from invopt_framework.estimation.column_scales import (
    PLAINLY,
    Errors,
    final_scales,
    likeliest_scales,
)
from invopt_framework.model.tails import Tails

_FREEDOMS = (10.0, 6.0, 4.0, 3.0, 2.0, 1.5, 1.0)
_POWERS = (3.0, 4.0, 6.0, 8.0, 12.0, 16.0, 24.0, 32.0)
_LEAST_KURTOSIS = 1.55
"""Uniform errors have 1.8. Less shows two clusters, which a wrong model leaves, and noise not."""


def _pooled(errors: Errors, scales: Floats) -> Floats:
    """Return the errors' sizes in scales, as one column."""
    sizes: Floats = (np.maximum(errors.sizes, errors.least / 100) / scales)[errors.noisy][:, None]
    return sizes


def choose_tails(errors: Errors, lightest: float) -> Tails:
    """Return the tails that the errors show, of a power of at most `lightest`."""
    sizes = _pooled(errors, final_scales(errors, Tails(), 0.0)[0])
    squares = sizes * sizes
    kurtosis = float(np.mean(squares * squares) / np.mean(squares) ** 2)
    if abs(kurtosis - 3) < 2 * math.sqrt(24 / len(sizes)) or kurtosis < _LEAST_KURTOSIS:
        return Tails()
    heavy = [Tails(freedom) for freedom in _FREEDOMS]
    light = [Tails(power=power) for power in _POWERS if power <= lightest]
    found = _likeliest(sizes, heavy if kurtosis > 3 else light or [Tails()])
    return found if _deviance(sizes, found) < _deviance(sizes, Tails()) - PLAINLY**2 else Tails()


def heaviness(errors: Errors, scales: Floats) -> Tails:
    """Return the likeliest of Student's laws, given each column's rough scale."""
    return _likeliest(_pooled(errors, scales), [Tails(freedom) for freedom in _FREEDOMS])


def _likeliest(sizes: Floats, candidates: list[Tails]) -> Tails:
    """Bisect a list of ever less normal tails for the last that fits better than the one before."""
    deviance = functools.cache(lambda place: _deviance(sizes, candidates[place]))
    places = range(len(candidates) - 1)
    return candidates[bisect.bisect(places, False, key=lambda i: deviance(i + 1) >= deviance(i))]


def _deviance(sizes: Floats, tails: Tails) -> float:
    scale = float(likeliest_scales(sizes, np.ones(sizes.shape, bool), tails)[0])
    fall = float(tails.terms(sizes / scale)[0].mean()) if tails.heavy else 1 / tails.power
    return 2 * len(sizes) * (fall + math.log(scale) - tails.log_peak)
