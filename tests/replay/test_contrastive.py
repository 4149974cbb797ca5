import jax
import jax.numpy as jnp
import numpy as np
import pytest

import oracles
from acdc_jax import contrastive_loss
from acdc_jax.replay import contrastive
from acdc_jax.replay.encoder import Encoder, key_frame_times, random_key_frame_times
from probes import assert_drawn_from


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("settings", [(), (0.5, 2.0, 1.5), (0.05, 0.0, 0.0)])
def test_loss(seed, settings):
    rng = np.random.default_rng(seed)
    positives = rng.normal(0.3 * seed, rng.uniform(0.2, 2), (7, 32)).astype(np.float32)
    negatives = rng.normal(0.3 * seed, rng.uniform(0.2, 2), (5, 32)).astype(np.float32)
    expected = oracles.contrastive(positives, negatives, *settings)
    assert contrastive_loss(positives, negatives, *settings) == pytest.approx(expected, rel=1e-3)


def test_padding_rows_do_not_count():
    rows = np.random.default_rng(0).normal(0.5, 1, (2, 6, 8)).astype(np.float32)
    sets = [contrastive.Encodings(jnp.array(part), jnp.arange(6) < 4) for part in rows]
    loss, _ = contrastive.total_loss(*sets, 0.1, 0.5, 0.5)
    assert loss == pytest.approx(oracles.contrastive(*rows[:, :4]), rel=1e-3)


def test_gradient_is_finite_at_zero_encodings():
    assert np.isfinite(jax.grad(contrastive_loss)(jnp.zeros((3, 4)), jnp.zeros((3, 4)))).all()


@pytest.mark.parametrize(("size", "members"), [(1, 0), (10, 3), (19, 5), (20, 6)])
def test_sets_are_the_ends_of_the_ranking(size, members):
    ranking = np.random.default_rng(0).permutation(25)
    arguments = (jnp.array(ranking), jnp.array(size), 0.3, 8, jax.random.key(0))
    top, in_top = contrastive.top_set(*arguments)
    bottom, in_bottom = contrastive.bottom_set(*arguments)
    assert sorted(top[in_top].tolist()) == sorted(ranking[:members])
    assert sorted(bottom[in_bottom].tolist()) == sorted(ranking[size - members : size])


def test_a_bounded_sample_is_distinct_and_even():
    keys = jax.random.split(jax.random.key(0), 2000)
    draw = jax.vmap(lambda key: contrastive.top_set(jnp.arange(100), jnp.array(100), 0.3, 8, key))
    chosen, present = draw(keys)
    assert present.all() and (np.diff(np.sort(chosen)) > 0).all()
    assert_drawn_from(np.ravel(chosen), np.arange(100) < 30)


def test_key_frames():
    assert key_frame_times(50, 5).tolist() == [0, 12, 25, 37, 50]
    assert key_frame_times(100, 3).tolist() == [0, 50, 100]
    keys = jax.random.split(jax.random.key(0), 500)
    times = np.array(jax.vmap(lambda key: random_key_frame_times(10, 5, key))(keys))
    assert (times[:, 0] == 0).all() and (times[:, -1] == 10).all() and (np.diff(times) > 0).all()
    assert_drawn_from(times[:, 1:-1].ravel() - 1, np.ones(9))


@pytest.mark.parametrize("quality_weight", [0.1, 3.0])
def test_encoder(quality_weight):
    frames = np.random.default_rng(0).normal(size=(6, 5, 3)).astype(np.float32)
    params = jax.jit(Encoder().init)(jax.random.key(0), frames, jnp.array(0.1))
    ours = jax.jit(Encoder().apply)(params, frames, jnp.array(quality_weight))
    expected = oracles.encoding(params, frames, quality_weight)
    np.testing.assert_allclose(ours, expected, rtol=1e-3, atol=1e-6)
