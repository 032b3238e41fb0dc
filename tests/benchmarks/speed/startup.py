"""Whole commands against bare imports, with bytecode cached. Each time is the best of several
runs, taken in turn with those of the import.
"""

import os
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from tests.benchmarks.speed.measuring import at_most, header, line, timed
from tests.families import CASES, paper_consumer
from tests.running import csv_text

COMMAND = Path(sysconfig.get_path("scripts")) / "invopt"


def run(given):
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"PYTHONPYCACHEPREFIX": folder, "PYTHONDONTWRITEBYTECODE": ""}
        data = Path(folder) / "rows.csv"
        data.write_text(csv_text(paper_consumer(given.seed).data(100)))

        def seconds(command):
            settings = {"env": environment, "capture_output": True, "check": True}
            return timed(subprocess.run, command, **settings)[0]

        header("Command", "Time (ms)", "Import", "Time (ms)", "Ratio", "Target")
        for name, arguments, module, target in (
            ("`invopt --help`", ["--help"], "numpy", 1.5),
            ("`invopt fit`, 100 rows", ["fit", CASES / "consumer.toml", data], "scipy.optimize", 2),
        ):
            pair = ([COMMAND, *arguments], [sys.executable, "-c", f"import {module}"])
            runs = [list(map(seconds, pair)) for _ in range(2 if given.quick else 10)]
            ours, bare = (1000 * min(times) for times in zip(*runs, strict=True))
            line(name, ours, f"`{module}`", bare, ours / bare, at_most(ours / bare, target))
