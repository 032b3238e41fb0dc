"""What a backend must do."""

from typing import ClassVar, Protocol

from invopt_framework.programs.program import Feature, Program, Solution


class Session(Protocol):
    """A solver that is kept open on one program.

    It may add up its `work`, in nominal microseconds that follow from counts such as iterations
    and never from a clock. Without that, a fit's budget is charged only by the program's size.
    """

    def solve(self, program: Program, time_limit: float, start: Solution | None) -> Solution:
        """Solve a program that differs from the opened one at most in cost, constant and bounds.

        `time_limit` is in seconds for this call, and may be infinite. `start` is an earlier
        solution of a like program, and may be ignored. Report a failure as a status.
        """


class Backend(Protocol):
    """Solves numeric programs.

    `solves` lists the largest combinations of features that the solver takes by itself, such as
    `({"quadratic"}, {"integer"})`. The core's search supplies pairs and integers where they are
    lacking; `branches` narrows that, for a solver that is unsafe under one of them.

    A backend may have a `time_limit` option, which the core passes to its sessions, and
    `priority(self, program) -> int | None`, without which `auto` never picks it. While it
    solves, standard output goes to standard error, unless it declares `silent = True`.
    """

    solves: ClassVar[tuple[set[Feature], ...]]

    def open(self, program: Program) -> Session:
        """Load a program whose features lie within one member of `solves`."""
