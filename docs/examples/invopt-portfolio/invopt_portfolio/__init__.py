"""Five plugins for invopt-framework, one for each hook."""
