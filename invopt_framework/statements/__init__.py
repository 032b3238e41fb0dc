"""The ways to state a decision problem, and the choice of a solution map for each."""
