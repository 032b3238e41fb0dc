"""The functions that may be applied to variables and unknowns. Signals may be given to any."""

from collections.abc import Callable
from typing import Any

import numpy as np

DIFFERENTIABLE: dict[Callable[..., Any], str] = {
    np.reciprocal: "",
    np.power: "power",
    np.log: "log",
    np.log10: "log10",
    np.exp: "exp",
    np.sqrt: "sqrt",
    np.abs: "fabs",
    np.minimum: "fmin",
    np.maximum: "fmax",
    np.sin: "sin",
    np.cos: "cos",
    np.tan: "tan",
    np.sinh: "sinh",
    np.cosh: "cosh",
    np.tanh: "tanh",
    np.arctan: "atan",
    np.where: "if_else",
}
"""Each with its name in CasADi, if it is no operator."""
