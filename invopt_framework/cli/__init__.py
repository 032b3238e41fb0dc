"""The `invopt` command, one file for each subcommand."""
