"""Stands in for pip: lays a distribution out in a folder, as an installer would."""

import os
import subprocess
import sys
import textwrap

HEADER = "import attrs\nimport invopt_framework as invopt\n"


def install(folder, distribution, points, **modules):
    """Write a distribution's entry points, and its modules under the usual imports."""
    record = folder / f"{distribution.replace('-', '_')}-1.0.dist-info"
    record.mkdir(parents=True)
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {distribution}\nVersion: 1.0\n")
    lines = "".join(f"{name} = {target}\n" for name, target in points.items())
    (record / "entry_points.txt").write_text(f"[invopt_framework]\n{lines}")
    for name, source in modules.items():
        (folder / f"{name}.py").write_text(HEADER + textwrap.dedent(source), encoding="utf-8")


def run(*arguments, site, cwd=None, module="invopt_framework"):
    """Run a command in a new interpreter that has the folder `site` installed."""
    return subprocess.run(
        [sys.executable, "-m", module, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | {"PYTHONPATH": str(site)},
        capture_output=True,
        text=True,
    )
