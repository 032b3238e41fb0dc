"""Reformulations."""
