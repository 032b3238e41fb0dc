import attrs

import invopt_framework as invopt


@attrs.frozen
class Portfolio:
    """Maximise returns'x − aversion · x' covariance x / 2, over shares x >= 0 that add up to 1."""

    assets: list[str]
    returns: list[invopt.Entry]
    covariance: list[list[float]]
    aversion: invopt.Entry = 1
    example = "investor.toml"

    def problem(self, unknowns):
        aversion = invopt.expression(self.aversion)
        risk = [[-aversion * cell for cell in row] for row in self.covariance]
        budget = {"A": [[1] * len(self.assets)], "relations": "==", "b": 1, "lower": 0}
        return invopt.Problem(sense="max", variables=self.assets, c=self.returns, Q=risk, **budget)


@invopt.hookimpl
def invopt_forward_models():
    yield invopt.Component("portfolio", Portfolio)
