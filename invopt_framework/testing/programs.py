"""Small programs with known answers, for every combination of features."""

from __future__ import annotations

from collections.abc import Collection

import attrs
import numpy as np
from numpy.typing import ArrayLike

from invopt_framework.base.arrays import Floats, Sparse
from invopt_framework.model.encoding import joined
from invopt_framework.programs.program import Program

INF = np.inf


@attrs.frozen(eq=False)
class Solved:
    """A program and its only optimum."""

    program: Program
    x: Floats


def _program(cost: list[float], rows: ArrayLike, *bounds: tuple[float, float]) -> Program:
    lower, upper = np.array(bounds, float).T.copy()
    return Program(np.array(cost, float), Sparse.of(rows), lower, upper)


def _linear() -> Solved:
    """Every sort of bound and row: one-sided, free, fixed, ranged and equal."""
    rows = [[1, 1, 0, 0, 0], [-1, 0, 1, 0, 0], [0, 0, 0, 1, 1], [1, 1, 1, 1, 1]]
    variables = (0, INF), (-INF, 3), (-INF, INF), (2, 2), (-INF, INF)
    program = _program(
        [-2.5, -2, 1, 1, 1], rows, *variables, (-INF, 4), (-3, -3), (1, 5), (-INF, INF)
    )
    # Each entry comes in two halves, which a backend must add up.
    half = program.matrix.scaled(0.5)
    matrix = Sparse.assemble(half.shape, (0, 0, half), (0, 0, half))
    return Solved(attrs.evolve(program, matrix=matrix), np.array([1, 3, -2, 2, -1], float))


def _quadratic() -> Solved:
    """A Hessian that is singular, and not diagonal."""
    program = _program([-6, -6, 1], [[0, -1, 1]], (-INF, 2), (-INF, INF), (-INF, INF), (0, INF))
    hessian = Sparse.of([[2, 1, 0], [1, 2, 0], [0, 0, 0]])
    return Solved(attrs.evolve(program, hessian=hessian), np.array([2, 1.5, 1.5], float))


def _integer() -> Solved:
    """Integers that are not binary, and that rounding the relaxation does not find."""
    rows = [[6, 4, 0], [1, 2, 0], [0, 0, 2]]
    program = _program([-5, -4, 1], rows, (0, 9), (0, 9), (-9, 9), (-INF, 24), (-INF, 6), (-5, INF))
    return Solved(attrs.evolve(program, integer=np.arange(3)), np.array([4, 0, -2], float))


def _pairs() -> Solved:
    """A variable paired with a row, both with lower bounds of 1; and two paired variables."""
    program = _program([-1, -2, -1, -1], [[0, 2, 0, 0]], (1, 4), (0, 3), (0, 5), (0, 2), (1, INF))
    return Solved(
        attrs.evolve(program, pairs=np.array([[0, 4], [2, 3]])), np.array([1, 3, 5, 0], float)
    )


def known(features: Collection[str]) -> Solved:
    """Return a program with just these features. It starts with the linear one's variables."""
    others = {"quadratic": _quadratic, "integer": _integer, "pairs": _pairs}
    parts = [_linear(), *(make() for name, make in others.items() if name in features)]
    program = joined([part.program for part in parts], np.ones(len(parts)), 0)
    return Solved(program, np.concatenate([part.x for part in parts]))


def changed(solved: Solved) -> list[tuple[str, Solved]]:
    """Return a known program after each of several changes, which build on each other."""
    n, x = solved.program.n, solved.x
    dearer = edited(solved.program, "cost", 4, -1.0)
    narrower = edited(dearer, "upper", 1, 2.0)
    looser = edited(narrower, "upper", n, 6.0)
    return [
        ("a cost", Solved(dearer, np.append([1, 3, -2, 2, 3], x[5:]))),
        ("a variable's bound", Solved(narrower, np.append([2, 2, -1, 2, 3], x[5:]))),
        ("a row's bound", Solved(looser, np.append([4, 2, 1, 2, 3], x[5:]))),
    ]


def infeasible(program: Program) -> Program:
    """Return a known program in which x0 + x1 <= 4 cannot hold."""
    return edited(edited(program, "lower", 0, 3.0), "lower", 1, 2.0)


def unbounded(program: Program) -> Program:
    """Return a known program in which x4 can fall for ever."""
    return edited(program, "lower", program.n + 2, -INF)


def edited(program: Program, part: str, place: int, value: float) -> Program:
    """Return a program with one number changed in its cost, lower or upper."""
    numbers = getattr(program, part).copy()
    numbers[place] = value
    return attrs.evolve(program, **{part: numbers})


def laborious(n: int = 120) -> Program:
    """Return a dense LP that takes any solver many steps."""
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(2 * n, n))
    lower = np.concatenate((np.full(n, -10.0), np.full(2 * n, -INF)))
    upper = np.concatenate((np.full(n, 10.0), rng.uniform(1, 2, 2 * n)))
    return Program(rng.normal(size=n), Sparse.of(rows), lower, upper)
