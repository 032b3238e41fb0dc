"""Model files, tables and saved results."""
