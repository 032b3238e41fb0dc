"""Fits, streams and their estimates."""
