import csv

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from acdc_experiments.disagreement import protocol
from acdc_experiments.disagreement.cubes import overlap, with_cube
from acdc_jax.teachers.causal_models import Experience


def test_the_overlap_is_a_share_of_the_goal_s_volume():
    cubes = jnp.array([[0, 0, 0], [0.05, -0.025, 0], [0.2, 0.2, 0]])
    np.testing.assert_allclose(overlap(cubes, jnp.zeros(3), 0.1), [1, 0.375, 0], atol=1e-6)


def test_a_larger_cube_rests_higher_and_keeps_its_mass():
    small, large = with_cube(0.05), with_cube(0.1)
    heights = [task.context_space.low[2] for task in (small, large)]
    assert heights == pytest.approx([0.425, 0.45], abs=2e-3)
    assert small.model.body("object0").mass == large.model.body("object0").mass


def test_growth_is_paired_by_seed_and_a_rise_must_be_steady_and_certain():
    levels, gains = np.array([[1.0], [10], [100], [2], [72]]), np.linspace([0.4], [0.6], 5)
    curves = [
        levels * (1 + gains * [0, 0.2, 0.5, 1]),
        levels * (1 + gains * [0, 0.5, 0.2, 1]),  # It dips at T3.
        levels * (1 + (gains - 0.42) * [0, 0.2, 0.5, 1]),  # One seed falls.
        levels * (1 - gains * [0, 0.2, 0.5, 1]),
    ]
    found = protocol.rows("made up", np.stack(curves, axis=-1))
    assert [row["rises"] for row in found] == [True, False, False, False]
    expected = [37, 37 + (0.4 + 4.5 + 50 + 1.1 + 43.2) / 5, 0.5, 0.4, 0.6]
    assert [found[0][key] for key in ("T1", "T4", "growth", "low", "high")] == pytest.approx(
        expected
    )


def test_the_models_train_on_t1_alone_and_are_shown_each_task_s_other_episodes(monkeypatch):
    """An episode here is one step, whose state is its edge and a number that names it."""

    def episodes(edge, action_scale, keys, settings):
        names, ones = jax.vmap(jax.random.uniform)(keys)[:, None], jnp.ones((len(keys), 1))
        states = jnp.stack([edge * ones, names], axis=-1)
        return Experience(states, action_scale * ones[..., None], states, 0.5 * ones, ones > 0)

    shown = []
    monkeypatch.setattr(protocol, "random_episodes", episodes)
    monkeypatch.setattr(protocol, "_disagreements", lambda _, *seen: shown.append(seen[:2]))
    for name in ("all three", "all three, clipped actions"):
        protocol.measure(protocol.VARIANTS[name], seeds=2, training_steps=1)
    (training, tests), (_, clipped) = shown
    (trained_edges, trained), (edges, tested) = (np.moveaxis(one[0], -1, 0) for one in shown[0])
    np.testing.assert_allclose(trained_edges, np.full((2, 10), 0.05))
    np.testing.assert_allclose(edges[1, :, 0], [0.05, 0.065, 0.08, 0.1])
    assert (tested == tested[:, :1]).all() and len(np.union1d(trained, tested)) == 30
    assert tests.action[0, :, 0, 0].tolist() == [1, 2, 3, 4] and (clipped.action == 1).all()
    assert tests.reward[0, :, 0].tolist() == [0.5, 1, 1.5, 2] and (training.reward == 0.5).all()


@pytest.mark.slow
def test_scaled_actions_raise_the_disagreement_and_clipped_ones_less(acdc, tmp_path):
    assert acdc("disagreement", "--seeds", 5, "--out", tmp_path)[0] == 0
    with (tmp_path / "disagreement.csv").open() as file:
        rows = {(row["variant"], row["term"]): row for row in csv.DictReader(file)}
    for term in ("action", "transition"):
        assert rows["all three", term]["rises"] == "True"
        growths = [
            float(rows[one, term]["growth"]) for one in ("all three", "all three, clipped actions")
        ]
        assert growths[0] > growths[1]
    assert (tmp_path / "disagreement.png").stat().st_size
