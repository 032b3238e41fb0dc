"""What a fit shows: intervals and validation."""
