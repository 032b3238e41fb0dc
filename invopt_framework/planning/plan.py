"""The components that a fit runs, and why each was chosen."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import attrs

if TYPE_CHECKING:
    from invopt_framework.planning.contracts import Task
    from invopt_framework.programs.backend import Backend


@attrs.frozen
class Choice:
    """One component with its options set. A part that the plan does not use is named "none"."""

    name: str
    component: Any
    reason: str = ""


UNUSED = Choice("none", None, "only forward solves are needed")


@attrs.frozen
class Plan:
    """A learner, loss and reformulation that fit together, and the backends to run them on."""

    task: Task
    learner: Choice
    loss: Choice
    reformulation: Choice
    backends: Mapping[str, Backend]

    @property
    def automatic_backend(self) -> bool:
        """Whether each program goes to the backend that ranks it highest."""
        return "backend" not in self.task.explicit

    @property
    def choices(self) -> dict[str, Choice]:
        """The learner, the loss and the reformulation, by kind."""
        return {"learner": self.learner, "loss": self.loss, "reformulation": self.reformulation}
