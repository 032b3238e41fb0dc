"""Errors and arrays."""
