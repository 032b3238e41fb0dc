"""Fixtures that many tests share."""

from pathlib import Path

import pytest
from hypothesis import settings

from tests.running import SMALL_MODEL, csv_text, small_data

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def cases():
    """The folder of small model files with known answers."""
    return Path(__file__).parent / "cases"


@pytest.fixture
def small_files(tmp_path, monkeypatch):
    """Work in a folder that holds the small model as m.toml, and 30 rows of it as d.csv."""
    monkeypatch.chdir(tmp_path)
    Path("m.toml").write_text(SMALL_MODEL)
    Path("d.csv").write_text(csv_text(small_data(30)))


@pytest.fixture(scope="session")
def outside_data():
    """The folder of outside data, which is not part of the project."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the outside data in ../shared/data is absent")
    return folder
