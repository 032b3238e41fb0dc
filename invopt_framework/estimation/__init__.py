"""The objective of a fit, and the methods that minimise it."""
