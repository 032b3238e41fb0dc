"""Numeric programs and their solving. Nothing here knows of inverse optimization."""
