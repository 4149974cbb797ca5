import csv

import jax.numpy as jnp
import numpy as np
import pytest

from acdc_experiments.disagreement.cubes import overlap, with_cube


def test_the_overlap_is_a_share_of_the_goal_s_volume():
    cubes = jnp.array([[0, 0, 0], [0.05, -0.025, 0], [0.2, 0.2, 0]])
    np.testing.assert_allclose(overlap(cubes, jnp.zeros(3), 0.1), [1, 0.375, 0], atol=1e-6)


def test_a_larger_cube_rests_higher_and_keeps_its_mass():
    small, large = with_cube(0.05), with_cube(0.1)
    heights = [task.context_space.low[2] for task in (small, large)]
    assert heights == pytest.approx([0.425, 0.45], abs=2e-3)
    assert small.model.body("object0").mass == large.model.body("object0").mass


@pytest.mark.slow
def test_scaled_actions_raise_the_disagreement_and_rewards_cannot(acdc, tmp_path):
    assert acdc("disagreement", "--seeds", 4, "--out", tmp_path)[0] == 0
    with (tmp_path / "disagreement.csv").open() as file:
        rows = {(row["variant"], row["term"]): row for row in csv.DictReader(file)}
    for term in ("action", "transition"):
        assert rows["all three", term]["rises"] == "True"
        assert rows["reward scale alone", term]["T1"] == rows["reward scale alone", term]["T4"]
        growths = [
            float(rows[one, term]["growth"]) for one in ("all three", "all three, clipped actions")
        ]
        assert growths[0] > growths[1]
    assert (tmp_path / "disagreement.png").stat().st_size
