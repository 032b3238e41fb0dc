"""Reads and predicts a million consumer rows, and prints the CPU time and peak memory of each."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.csv

MODEL = str(Path(__file__).parents[1] / "cases" / "consumer.toml")
READ = """
import sys, invopt_framework as invopt
from invopt_framework.files.tables import read_observations
assert len(read_observations(invopt.load_model(sys.argv[1]), sys.argv[2])) == 1_000_000"""


def measure(name, *arguments):
    _, status, usage = os.wait4(subprocess.Popen([sys.executable, *arguments]).pid, 0)
    assert status == 0
    print(f"{name}: {usage.ru_utime + usage.ru_stime:.1f} s, {usage.ru_maxrss / 1024:.0f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        data, saved, out = (f"{folder}/{name}" for name in ("d.csv", "e.json", "p.csv"))
        random, names = np.random.default_rng(0), [f"{c}{i}" for c in "px" for i in range(1, 11)]
        schema = pyarrow.schema((name, "float64") for name in names)
        with pyarrow.csv.CSVWriter(data, schema) as writer:
            for _ in range(100):
                writer.write(pyarrow.table(list(random.uniform(5, 25, (20, 10_000))), names))
        Path(saved).write_text(json.dumps({"theta": {f"r{i}": i / 2 for i in range(1, 11)}}))
        measure("read", "-c", READ, MODEL, data)
        command = ("predict", MODEL, data, "--estimate", saved, "--out", out)
        measure("predict", "-m", "invopt_framework", *command)
