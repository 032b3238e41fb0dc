"""Runs the `invopt` command in tests, and writes the files that it reads."""

import subprocess
import sys

import numpy as np
from click.testing import CliRunner

from invopt_framework.cli.main import main

SMALL_MODEL = """
kind = "qp"
variables = ["x1", "x2"]
Q = [1, 1]
c = ["-a * u1", "-b - u2"]
lower = 0

[unknowns]
a = { lower = 0, upper = 5 }
b = { lower = 0, upper = 5 }
"""
"""The decision is x1 = a u1 and x2 = b + u2, so least squares has a closed form."""


def small_data(count, seed=0, a=2.0, b=1.0, noise=0.1):
    u1, u2, e1, e2 = np.random.default_rng(seed).uniform((1, 1, -1, -1), (3, 3, 1, 1), (count, 4)).T
    return {"u1": u1, "u2": u2, "x1": a * u1 + noise * e1, "x2": b + u2 + noise * e2}


def grouped_data(*labels):
    """Return twelve rows for each label in the column `who`, with a = 1, 2, ... and no noise."""
    parts = [small_data(12, i, a=1 + i, noise=0) | {"who": [n] * 12} for i, n in enumerate(labels)]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def least_squares(data):
    u1, u2, x1, x2 = (np.asarray(data[name]) for name in ("u1", "u2", "x1", "x2"))
    return {"a": u1 @ x1 / (u1 @ u1), "b": (x2 - u2).mean()}


def csv_text(data, rows=slice(None)):
    cells = zip(*(np.asarray(column)[rows].tolist() for column in data.values()), strict=True)
    return "".join(",".join(map(str, row)) + "\n" for row in (data, *cells))


def invoke(*arguments, code=0, stdin=None):
    """Run the command in this process, and check its exit code."""
    result = CliRunner().invoke(main, list(map(str, arguments)), stdin, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def launch(*arguments, **streams):
    """Start the command in a process of its own, with pipes."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | streams
    command = [sys.executable, "-m", "invopt_framework", *map(str, arguments)]
    return subprocess.Popen(command, text=True, **pipes)
