"""Lets `python -m invopt_framework` stand for `invopt`."""

from invopt_framework.cli.main import main

if __name__ == "__main__":
    main(prog_name="invopt")
