"""A small model file of each shipped kind, which the conformance checks run on."""

from pathlib import Path

EXAMPLES = Path(__file__).parent
