"""The paper's experiments as data: a model file for each demo, and `plans.toml` for the rest."""
