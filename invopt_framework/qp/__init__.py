"""The solution map of LPs, QPs and MILPs."""
