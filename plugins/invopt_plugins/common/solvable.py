"""The core's ways of keeping the unknowns where the forward problems have optima."""

from invopt_framework import made_solvable, solvable_region

__all__ = ["made_solvable", "solvable_region"]
