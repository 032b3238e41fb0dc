"""Tells residuals that a better estimate might remove from mere noise."""

import numpy as np

import invopt_framework as invopt


def lacks_fit(misfit: invopt.Misfit, score: invopt.Score) -> bool:
    """Say whether some column's residuals have a mean or an outlier that noise does not explain."""
    residuals = score.residuals
    if misfit.is_zero(score):
        return False
    total = np.sqrt(np.einsum("ij,ij->j", residuals, residuals)) + 1e-9 * misfit.size**0.5
    largest = np.abs(residuals).max(axis=0) * np.sqrt(len(residuals))
    chance = min(2 + np.sqrt(2 * np.log(residuals.size)), 0.9 * np.sqrt(len(residuals)))
    return bool((np.maximum(np.abs(residuals.sum(axis=0)), largest) > chance * total).any())
