"""Unknowns, observations, and the solution map that links them."""
