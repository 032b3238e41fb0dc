"""Forward model `cvxpy`: a CVXPY problem whose Parameters are the unknowns and signals."""

import functools
import importlib.util
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

import invopt_framework as invopt
from invopt_plugins.examples import EXAMPLES
from invopt_plugins.models.scripts import defined_in


@attrs.frozen(kw_only=True, eq=False)
class CvxpyModel:
    """A CVXPY problem, given as `problem` or defined by a Python `file`, which is executed.

    With a file, `problem` is the name that the file gives the problem. `signals` lists Parameters,
    by name or as objects.
    """

    example = EXAMPLES / "cvxpy.toml"

    file: Path | None = attrs.field(default=None, converter=attrs.converters.optional(Path))
    problem: Any = "problem"
    signals: Sequence[Any] = ()

    @functools.cached_property
    def stated(self) -> Any:
        """The `cvxpy.Problem`."""
        if importlib.util.find_spec("cvxpy") is None:
            raise invopt.PlanningError(
                'kind cvxpy needs CVXPY; install it with pip install "invopt-framework[cvxpy]"'
            )
        import cvxpy

        if isinstance(self.problem, str) == (self.file is None):
            raise invopt.InputError(
                'kind cvxpy needs either a file, such as file = "shopper.py", '
                "or, in Python, a cvxpy.Problem as `problem`"
            )
        problem = self.problem
        if self.file is not None:
            problem = defined_in(self.file, "problem", problem, cvxpy.Problem, "a cvxpy.Problem")
        if not isinstance(problem, cvxpy.Problem):
            raise invopt.InputError(f"problem is a {type(problem).__name__}, not a cvxpy.Problem")
        return problem

    def solution_map(self, unknowns: Mapping[str, invopt.Unknown]) -> invopt.SolutionMap:
        problem = self.stated
        from invopt_plugins.models.cvxpy_model.reading import read_cvxpy

        return read_cvxpy(problem, self.signals, list(unknowns)).solution_map(unknowns)


@invopt.hookimpl
def invopt_forward_models() -> Iterator[invopt.Component]:
    yield invopt.Component("cvxpy", CvxpyModel)
