"""The solution map of a smooth convex problem."""
