"""Kills a stream at random moments and resumes it, and watches its memory over a long feed."""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from tests import families
from tests.running import csv_text, launch

MODEL = families.CASES / "consumer.toml"


def start(data, *arguments):
    with data.open() as rows:
        return launch("fit", MODEL, "-", "--json", *arguments, stdin=rows, stderr=None)


def finish(process):
    estimate = json.loads(process.communicate()[0].splitlines()[-1])
    assert process.returncode == 0
    return estimate


def kills(folder, rows, count, choices):
    data, state, rng = folder / "rows.csv", folder / "state.json", np.random.default_rng()
    data.write_text(csv_text(families.paper_consumer(0).data(rows)))
    alone = finish(start(data, *choices))
    saved = []
    for _ in range(count):
        with start(data, *choices, "--state", state) as process:
            for _ in range(rng.integers(1, 1.5 * rows / count)):
                process.stdout.readline()
            time.sleep(rng.uniform(0, 0.002))
            assert process.poll() is None, "the stream ended before it was killed; use more rows"
            process.kill()
        saved.append(json.loads(state.read_text())["progress"]["rows"] if state.exists() else 0)
    resumed = finish(start(data, *choices, "--state", state))
    print(f"Rows in the state after each kill: {saved}")
    same = all(resumed[key] == alone[key] for key in ("theta", "running_loss", "observations"))
    print(f"Identical to the stream left alone: {same}")
    return same


def memory(folder, rows, choices):
    data, sizes = folder / "long.csv", {}
    data.write_text(csv_text(families.paper_consumer(1).data(rows + 2000)))
    files = ("--state", folder / "long.json", "--trace", folder / "trace.csv")
    with start(data, *choices, *files) as process:
        for count, _ in enumerate(process.stdout, 1):
            if count % (rows // 10) == 0 and count <= rows:
                sizes[count] = psutil.Process(process.pid).memory_info().rss / 1e6
    print("Resident MB:", ", ".join(f"{size:.1f} at {row}" for row, size in sizes.items()))
    return process.returncode == 0 and max(sizes.values()) < 1.05 * sizes[rows // 10]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=["kills", "memory"])
    parser.add_argument("--rows", type=int)
    given, choices = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        if given.check == "kills":
            passed = kills(Path(folder), given.rows or 20_000, 20, choices)
        else:
            passed = memory(Path(folder), given.rows or 100_000, choices)
    raise SystemExit(not passed)


if __name__ == "__main__":
    main()
