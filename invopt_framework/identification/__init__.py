"""What the data determine: a verdict and a 95% interval for each unknown."""
