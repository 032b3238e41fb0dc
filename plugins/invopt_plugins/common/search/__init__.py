"""The search for the unknowns whose ordinary forward solves fit the data best."""
