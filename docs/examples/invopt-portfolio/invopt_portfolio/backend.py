"""The backend `clarabel`."""

import attrs
import numpy as np

import invopt_framework as invopt

STATUS = {"PrimalInfeasible": "infeasible", "DualInfeasible": "unbounded", "MaxTime": "time-limit"}


@attrs.frozen
class Clarabel:
    """Clarabel, an interior-point solver, for LPs and convex QPs."""

    time_limit: float | None = attrs.field(default=None, validator=invopt.positive)

    solves = ({"quadratic"},)

    def open(self, program):
        return self

    def solve(self, program, time_limit, start):
        import clarabel
        from scipy import sparse

        # Clarabel takes Ax + s = b, with s zero for equalities and not negative for the rest.
        lower, upper = program.lower, program.upper
        equal = lower == upper
        places = [
            np.flatnonzero(m)
            for m in (equal, ~equal & (upper < np.inf), ~equal & (lower > -np.inf))
        ]
        signs = np.repeat([1.0, 1.0, -1.0], list(map(len, places)))
        place = np.concatenate(places)
        stacked = sparse.vstack((sparse.eye_array(program.n), program.matrix.csr), format="csr")
        rows = (sparse.diags_array(signs) @ stacked[place]).tocsc()
        sides = np.where(signs > 0, upper[place], -lower[place])
        equalities = len(places[0])
        cones = [clarabel.ZeroConeT(equalities), clarabel.NonnegativeConeT(len(place) - equalities)]

        settings = clarabel.DefaultSettings()
        settings.verbose, settings.time_limit = False, time_limit
        settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = 1e-10
        hessian = sparse.triu(program.hessian.csc, format="csc")
        found = clarabel.DefaultSolver(hessian, program.cost, rows, sides, cones, settings).solve()

        status = str(found.status)
        if status not in ("Solved", "AlmostSolved"):
            return invopt.Solution(STATUS.get(status, "failed"), message=status)
        duals = np.bincount(place, -signs * np.array(found.z), len(lower))
        # An interior point only comes near its bounds. `refine` lands on them, with exact duals.
        return invopt.refine(program, invopt.Solution("optimal", np.array(found.x), duals))


@invopt.hookimpl
def invopt_backends():
    yield invopt.Component("clarabel", Clarabel)
