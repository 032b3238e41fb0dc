"""The CVXPY problem of the example `cvxpy.toml`."""

import cvxpy as cp

x = cp.Variable(2, name="x", nonneg=True)
taste = cp.Parameter(2, name="taste", nonneg=True)
price = cp.Parameter(2, name="price", nonneg=True)
problem = cp.Problem(cp.Maximize(taste @ cp.log(1 + x) - price @ x), [cp.sum(x) <= 3])
