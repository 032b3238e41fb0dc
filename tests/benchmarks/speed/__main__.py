"""Times the product and its peers in one run, on one thread, and prints Markdown tables."""

import argparse
import importlib
import os
import platform
import re
from pathlib import Path

SECTIONS = ("updates", "fits", "scaling", "large", "startup", "features")
THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS")


def processor():
    about = Path("/proc/cpuinfo")
    named = about.exists() and re.search(r"model name\s*: (.*)", about.read_text())
    return named[1] if named else platform.processor() or platform.machine()


def main():
    parser = argparse.ArgumentParser("python -m tests.benchmarks.speed", description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    parser.add_argument("--seed", type=int, help="repeat a run; the default is a fresh seed")
    size = parser.add_mutually_exclusive_group()
    size.add_argument("--quick", action="store_true", help="tiny sizes, to check that it runs")
    size.add_argument("--full", action="store_true", help="also stream a million rows")
    given = parser.parse_args()
    for name in set(given.sections) - set(SECTIONS):
        parser.error(f"there is no section {name}; choose from {', '.join(SECTIONS)}")
    if given.seed is None:
        given.seed = int.from_bytes(os.urandom(2))
    # The libraries read these when they load, so no section may be imported earlier.
    os.environ.update(dict.fromkeys(THREADS, "1"))
    print(f"{processor()}, one thread, Python {platform.python_version()}, seed {given.seed}.")
    if given.quick:
        print("These sizes are too small to judge a target.")
    for name in given.sections or SECTIONS:
        section = importlib.import_module(f"{__package__}.{name}")
        print(f"\n## {name.capitalize()}\n\n{section.__doc__.strip()}", flush=True)
        section.run(given)


if __name__ == "__main__":
    main()
