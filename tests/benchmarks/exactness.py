"""Compare many random updates with an enumeration of active sets, and replay 1,000 steps.

python -m tests.benchmarks.exactness [--seeds N] [--replay FOLDER] [--backend NAME]
"""

import argparse
from pathlib import Path

from tests.acceptance.test_exact_updates import PLANS, replay, sweep

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seeds", type=int, default=500)
parser.add_argument("--replay", type=Path, help="holds observations.csv and trajectory.csv")
parser.add_argument("--backend", action="append")
given = parser.parse_args()
failed = False
for plan in PLANS:
    if given.backend and plan[0] not in given.backend:
        continue
    compared, wrong = sweep(range(given.seeds), *plan)
    print(*plan, f"{compared} compared, {len(wrong)} differ", wrong or "", flush=True)
    failed |= bool(wrong)
    if given.replay:
        loss, theta = replay(given.replay, 1000, *plan)
        print(*plan, f"replay: loss within {loss:.1e}, unknowns within {theta:.1e}", flush=True)
        failed |= not (loss < 1e-2 and theta < 1e-3)
raise SystemExit(failed)
