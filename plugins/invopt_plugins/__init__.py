"""The plugins that ship with invopt-framework."""
