"""Rerun the paper's experiments, and put their tables and plots into docs/experiments.md.

python -m tests.benchmarks.paper [--repetitions N] [--jobs N]
"""

import sys
from pathlib import Path

from invopt_framework.cli.main import main
from invopt_framework.files.atomic import write_text

PAGE = Path(__file__).parents[2] / "docs" / "experiments.md"
FOLDER = PAGE.parent / "images" / "experiments"
MARK = "<!-- results -->"

if __name__ == "__main__":
    if code := main(["experiments", "--out", str(FOLDER), *sys.argv[1:]], standalone_mode=False):
        sys.exit(code)
    results = FOLDER / "results.md"
    tables = results.read_text("utf-8").replace("](", "](images/experiments/")
    write_text(PAGE, f"{PAGE.read_text('utf-8').partition(MARK)[0]}{MARK}\n\n{tables}")
    results.unlink()
