"""What is to be learned, and from what."""
