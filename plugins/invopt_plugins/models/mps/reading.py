"""Reads an MPS or LP file, through HiGHS, as a problem of plain numbers."""

import gzip
import re
import tempfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

import invopt_framework as invopt

_FLAGS = re.MULTILINE | re.IGNORECASE
_SECTION = r"(?:RHS|BOUNDS|QUADOBJ|QMATRIX|QSECTION\s+\S+|OBJSENSE.*|ENDATA)[ \t]*$"
_RANGES = re.compile(rf"^[ \t]*RANGES[ \t]*\n(?:(?![ \t]*{_SECTION}).*\n)*", _FLAGS)
# The lookahead passes over the entries of a column that is called OBJNAME.
_OBJNAME = re.compile(
    r"^[ \t]*OBJNAME(?![ \t]+\S+[ \t]+[-+.\d])(?:[ \t]*\n(?:\*.*\n|[ \t]*\n)*|[ \t])(.*)\n", _FLAGS
)
_ROWS = re.compile(r"^[ \t]*ROWS[ \t]*\n((?:.*\n)*?)(?=[ \t]*COLUMNS[ \t]*$)", _FLAGS)
_N_ROW = re.compile(r"^[ \t]*N[ \t]+(.*\S)[ \t]*\n", _FLAGS)
_FAULT = re.compile(r"ERROR|WARNING.*ignor")
# Numbers too small to keep, and the totals that follow a section's other warnings.
_HARMLESS = re.compile(r"below tolerance|section: ignored \d")


def read_mps(file: Path) -> tuple[invopt.Problem, list[float]]:
    """Return a file's problem, and the right-hand side that the file gives each row."""
    suffix = Path(file.name.lower().removesuffix(".gz")).suffix.replace("qps", "mps")
    if suffix not in (".mps", ".lp"):
        raise invopt.InputError(f"file {file} must end in .mps or .lp, which tells its format")
    text = _text(file) if suffix == ".lp" else _objective_first(_text(file), file)
    model = unranged = _parsed(text, suffix, file)
    if suffix == ".mps" and _RANGES.search(text):
        # HiGHS keeps a ranged row's two ends, but not which of them was its right-hand side.
        unranged = _parsed(_RANGES.sub("", text), suffix, file)
    sides = zip(unranged.lp_.row_lower_, unranged.lp_.row_upper_, strict=True)
    return _problem(model, text, file), [low if low > -np.inf else high for low, high in sides]


def _text(file: Path) -> str:
    opened: Any = gzip.open if file.suffix.lower() == ".gz" else open
    try:
        with opened(file, "rb") as stream, invopt.decoded(stream) as text:
            return "\n".join(line.rstrip("\r\n") for line in text) + "\n"
    except (OSError, EOFError, ValueError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise invopt.InputError(f"cannot read {file}: {reason}") from None


def _objective_first(text: str, file: Path) -> str:
    """Obey OBJNAME. HiGHS does not, and takes the first N row for the objective."""
    named = _OBJNAME.search(text)
    rows = _ROWS.search(text) if named else None
    if not (named and rows):
        return text
    name, free = named[1].strip(), list(_N_ROW.finditer(text, *rows.span(1)))
    wanted = next((row for row in free if row[1] == name), None)
    if wanted is None:
        raise invopt.InputError(
            f"{file}: OBJNAME names '{name}', which is not an N row; the N rows are "
            f"{invopt.listed(row[1] for row in free) or 'none'}: name one, or delete OBJNAME"
        )
    first = free[0].start()
    text = text[:first] + wanted[0] + text[first : wanted.start()] + text[wanted.end() :]
    return _OBJNAME.sub("", text, count=1)


def _parsed(text: str, suffix: str, file: Path) -> Any:
    import highspy

    highs, log = highspy.Highs(), list[str]()  # type: ignore[no-untyped-call]
    highs.setOptionValue("log_to_console", False)
    highs.setOptionValue("small_matrix_value", 1e-12)
    highs.cbLogging.subscribe(lambda event: log.append(event.message.strip()))
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, f"model{suffix}")
        copy.write_text(text, encoding="utf-8")
        failed = highs.readModel(str(copy)) == highspy.HighsStatus.kError
    # HiGHS skips what it cannot place with only a warning, which leaves a different problem.
    faults = [
        message.partition(":")[2].strip().replace(str(copy), file.name)
        for message in log
        if _FAULT.match(message) and not _HARMLESS.search(message)
    ]
    if failed or faults:
        reason = next(iter(faults), "it is not in that format").removesuffix(": ignored")
        if suffix == ".lp":
            reason += (
                "\nLP dialects differ; if a program wrote this file, have it write MPS instead"
            )
        raise invopt.InputError(f"cannot read {file} as {suffix[1:].upper()}: {reason}")
    return highs.getModel()


def _problem(model: Any, text: str, file: Path) -> invopt.Problem:
    lp = model.lp_
    names, kinds = lp.col_names_, [kind.name for kind in lp.integrality_]
    if not lp.num_col_:
        raise invopt.InputError(f"{file} holds no variables")
    if len(names) != lp.num_col_ or len(lp.row_names_) != lp.num_row_:
        raise invopt.InputError(f"{file} gives two rows or two columns the same name; rename one")
    if semi := [name for name, kind in zip(names, kinds, strict=False) if "Semi" in kind]:
        raise invopt.InputError(
            f"{file}: {invopt.listed(semi)} is semi-continuous, which is not supported; "
            "write it with a binary variable"
        )
    triangle = _cells(model.hessian_)
    return invopt.Problem(
        variables=names,
        sense="max" if lp.sense_.name == "kMaximize" or _says_max(text) else "min",
        c=lp.col_cost_.tolist(),
        Q=triangle | {(j, i): value for (i, j), value in triangle.items()},
        constant=lp.offset_,
        constraints=[name.replace("HiGHS_R", "R") for name in lp.row_names_],
        A=_cells(lp.a_matrix_),
        row_lower=lp.row_lower_,
        row_upper=lp.row_upper_,
        lower=lp.col_lower_,
        upper=lp.col_upper_,
        integer=[name for name, kind in zip(names, kinds, strict=False) if kind == "kInteger"],
    )


def _says_max(text: str) -> bool:
    """Find what HiGHS passes over: `OBJSENSE MAXIMIZE` on one line, and PuLP's comment."""
    for pattern in (r"^[ \t]*OBJSENSE\s+(MAX|MIN)", r"^\*SENSE:(MAX|MIN)"):
        if found := re.search(pattern, text, _FLAGS):
            return found[1].upper() == "MAX"
    return False


def _cells(matrix: Any) -> dict[tuple[int, int], float]:
    """Return the entries of a matrix that is stored by columns."""
    counts = np.diff(matrix.start_).astype(np.intp)
    columns = np.repeat(np.arange(len(counts)), counts).tolist()
    return dict(zip(zip(matrix.index_, columns, strict=True), matrix.value_, strict=True))
