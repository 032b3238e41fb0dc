"""Reasons that several components have for refusing a task."""

from invopt_framework.planning.contracts import Refusal, Task


def not_continuous(task: Task) -> Refusal | None:
    """Refuse integer variables, for which KKT conditions and duality do not hold."""
    if len(task.model.program.integer):
        return Refusal("the model has integer variables")
    return None


def unknowns_in(task: Task, *sections: str) -> Refusal | None:
    """Refuse unknowns in any of these sections of the program."""
    names = {"hessian": "Q", "matrix": "A", "lower": "b or a bound", "upper": "b or a bound"}
    for section in sections:
        held = task.model.program.unknowns_in(section)
        if held.any():
            first = task.model.unknowns.names[int(held.argmax())]
            return Refusal(f"the unknown {first} stands in {names[section]}")
    return None


def no_linear_kkt(task: Task) -> Refusal | None:
    """Refuse a model whose KKT conditions are absent, or are not linear in the unknowns."""
    return not_continuous(task) or unknowns_in(task, "hessian", "matrix")


def unknown_feasible_set(task: Task) -> Refusal | None:
    """Refuse unknowns outside the objective."""
    return unknowns_in(task, "matrix", "lower", "upper")
