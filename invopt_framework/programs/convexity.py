"""Tests whether a Hessian is convex, since solvers do not all do so."""

import numpy as np

from invopt_framework.base.arrays import Sparse

TOLERANCE = 1e-9
_DENSE_SIZE = 1000


def curvature(hessian: Sparse) -> int:
    """Return 1 for a definite matrix, 0 for a semidefinite one, and -1 for any other.

    The matrix is scaled to a unit diagonal, so the answer does not depend on the variables' units.
    """
    on, diagonal = hessian.rows == hessian.columns, hessian.main_diagonal
    coupled = np.unique(hessian.rows[~on & (hessian.values != 0)])
    if (diagonal < -1e-14 * np.abs(diagonal).max()).any() or (diagonal[coupled] <= 0).any():
        return -1
    best = int((diagonal > 0).all())
    if not len(coupled):
        return best
    scale = diagonal[coupled] ** -0.5
    unit = hessian.take(coupled).scaled(scale).T.take(coupled).scaled(scale)
    if _is_definite(unit, -TOLERANCE):
        return best
    return 0 if _is_definite(unit, TOLERANCE) else -1


def _is_definite(matrix: Sparse, shift: float) -> bool:
    size = matrix.shape[0]
    if size <= _DENSE_SIZE:
        try:
            np.linalg.cholesky(matrix.dense + shift * np.eye(size))
        except np.linalg.LinAlgError:
            return False
        return True
    import scipy.sparse.linalg

    shifted = Sparse.assemble(matrix.shape, (0, 0, matrix), (0, 0, Sparse.diagonal([shift] * size)))
    try:
        # With pivots taken only from the diagonal, their signs are those of the eigenvalues.
        factor = scipy.sparse.linalg.splu(shifted.csc, "MMD_AT_PLUS_A", diag_pivot_thresh=0.0)
    except RuntimeError:
        return False
    return bool((factor.perm_r == factor.perm_c).all() and (factor.U.diagonal() > 0).all())
