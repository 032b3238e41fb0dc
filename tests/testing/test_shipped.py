"""Every shipped component runs the conformance checks."""

from unittest import SkipTest

import pytest

from invopt_framework.planning.registry import DISTRIBUTION, registry
from invopt_framework.testing import checks

CHECKS = [
    pytest.param(kind, check, id=f"{kind} {name}: {check}")
    for kind, known in registry().components.items()
    for name, entry in known.items()
    if entry.provider.startswith(DISTRIBUTION)
    for check in checks(kind, name)
]


@pytest.mark.parametrize(("kind", "check"), CHECKS)
def test_conforms(kind, check):
    try:
        check()
    except SkipTest as skip:
        assert kind == "backend", f"only a solver may be missing: {skip}"  # noqa: PT017
        raise
