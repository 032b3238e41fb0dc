"""What users call: fits, streams and predictions."""
