"""Simulated experiments with known answers, which a plugin supplies as data."""
