"""Which components exist, and which of them run."""
