"""Restates pairs as SOS1 sets do: of two variables that are never negative, one is zero."""

import attrs
import numpy as np

from invopt_framework.base.arrays import Sparse
from invopt_framework.programs.program import Program


def with_slacks(program: Program) -> Program:
    """Return the same program with each pair between two variables whose lower bounds are zero.

    Any other member gets a slack, appended to the variables in the members' stacked order. A
    row becomes the equation `row − slack = lower` in its place, and a variable gets the
    equation `x − slack = lower` after the last row.
    """
    n, m, lower, upper = program.n, program.m, program.lower, program.upper
    members = np.unique(program.pairs)
    members = members[(members >= n) | (lower[members] != 0)]
    if not len(members):
        return program
    count, shifted = len(members), members[members < n]
    ties = Sparse((len(shifted), n), np.arange(len(shifted)), shifted, np.ones(len(shifted)))
    room = upper[members] - lower[members]
    wider = program.extended(np.zeros(count), room, ties, lower[shifted], lower[shifted])

    slacks = n + np.arange(count)
    equations = np.concatenate((m + ties.rows, members[len(shifted) :] - n))
    minus = Sparse(wider.matrix.shape, equations, slacks, -np.ones(count))
    closed = wider.upper.copy()
    closed[wider.n + equations] = lower[members]
    places = np.arange(n + m)
    places[members] = slacks
    matrix = Sparse.assemble(minus.shape, (0, 0, wider.matrix), (0, 0, minus))
    return attrs.evolve(wider, matrix=matrix, upper=closed, pairs=places[program.pairs])
