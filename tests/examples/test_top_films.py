"""The recommender on MovieLens."""

import runpy
from pathlib import Path

import pytest

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "top_films.py"))


@pytest.mark.slow
def test_slates_of_films_beat_random_ones_and_avoid_the_rule(data_dir):
    _, results = EXAMPLE["recommend"](data_dir / "ml-100k", 1500)
    late = results[750:].mean()
    assert late["clicks"] > 1.15 * late["clicks at random"]
    assert late["blocks"] < late["blocks at random"]
