"""The manual's dispatch example."""

import runpy
from pathlib import Path

import pytest

import invopt_framework as invopt

FOLDER = Path(__file__).parents[3] / "docs" / "examples" / "dispatch"


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(str(FOLDER / "dispatch.py"))


def test_hidden_blocks_costs_are_learned_from_totals_and_prices(example):
    units = example["read_units"](FOLDER / "units.csv")
    model = example["dispatch_model"](units)
    estimate = invopt.fit(model, example["simulated_hours"](model, units, 120))
    assert estimate.theta == pytest.approx(example["true_costs"](units), abs=1.5)


def test_the_true_costs_give_a_market_simulators_dispatch(example, outside_data):
    units = example["read_units"](outside_data / "rts_gmlc" / "units.csv")
    model = example["dispatch_model"](units)
    hours = example["read_hours"](outside_data / "rts_gmlc" / "dispatch.csv", model)
    _, held_out = example["split"](hours, 240)
    assert example["unit_error"](model, example["true_costs"](units), held_out) < 0.2
