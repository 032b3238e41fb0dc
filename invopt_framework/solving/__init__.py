"""Numeric programs, and how they are solved."""
