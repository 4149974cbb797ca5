import jax
import jax.numpy as jnp
import numpy as np
import pytest

import oracles
from acdc_jax import Progress
from acdc_jax.replay.base import feature_size
from probes import START, assert_drawn_from, sample, store, strategy, walks

ACHIEVED, DESIRED = walks(20)
DIVERSITY = oracles.scaled_diversity(ACHIEVED)
QUALITY = oracles.quality(ACHIEVED[:, -1], DESIRED)
LATER = START._replace(episodes=jnp.array(4000))
LAMBDA_LATER = 0.1 * 1.01**200


def train_encoder(replay, state, buffer, updates, episodes=LATER.episodes, first=0):
    """The strategy's part in a cycle of this many gradient steps."""

    def step(state, update):
        return replay.update(state, buffer, Progress(episodes, update, update), keys[update]), None

    keys = jax.vmap(jax.random.key)(jnp.arange(first + updates))
    state = jax.lax.scan(step, state, first + jnp.arange(updates))[0]
    return replay.after_updates(state, buffer, Progress(episodes, first, first), keys[first:])


@pytest.mark.parametrize(
    ("name", "settings", "weights"),
    [
        ("ac_d", {}, DIVERSITY),
        ("ac_d", {"window": 3}, oracles.scaled_diversity(ACHIEVED, 3)),
        ("ac_d", {"diversity_scaling": "none"}, [oracles.diversity(goals) for goals in ACHIEVED]),
        ("ac_q", {}, QUALITY),
        (
            "ac_q",
            {"quality_sigma": 0.1, "quality_floor": 0.01},
            oracles.quality(ACHIEVED[:, -1], DESIRED, 0.1).clip(0.01),
        ),
        ("ac", {}, DIVERSITY + LAMBDA_LATER * QUALITY),
        ("ac", {"fixed_lambda": 3}, DIVERSITY + 3 * QUALITY),
    ],
)
def test_ablations_draw_in_proportion_to_their_scores(name, settings, weights):
    replay = strategy(name, **settings)
    state, buffer = store(replay, ACHIEVED, DESIRED, progress=LATER)
    np.testing.assert_allclose(state.weights[:20], weights, rtol=1e-3)
    assert_drawn_from(sample(replay, state, buffer, 40_000)[1], weights)


def test_pair_scaling_is_min_max_over_two_episodes():
    state, _ = store(strategy("ac_d", diversity_scaling="pair"), ACHIEVED, DESIRED)
    pairs = DIVERSITY.reshape(10, 2)
    np.testing.assert_array_equal(state.weights[:20], (pairs > pairs[:, ::-1]).ravel())


@pytest.mark.parametrize(("settings", "share"), [({}, 0.7), ({"eta_smoothing": 0.3}, 0.3)])
def test_eta_follows_algorithm_1(settings, share):
    replay, eta = strategy("ac", **settings), 0.01
    state = replay.init(23, jax.random.key(0))
    for success, target in [(0.1, 0.005), (0.5, 0.01), (0.9, 0.02), (0.9, 0.02)]:
        state, eta = replay.end_epoch(state, jnp.array(success)), share * target + (1 - share) * eta
        assert state.eta == pytest.approx(eta, rel=1e-5)


def test_goal_features_and_thresholds_follow_the_goal_type():
    full, rotate = strategy("acdc", "hand_egg_full"), strategy("acdc", "hand_pen_rotate")
    assert (feature_size(full.task), full.threshold_low, full.threshold_high) == (7, 0.3, 0.65)
    assert (rotate.threshold_low, rotate.threshold_high) == (0.25, 0.35)
    assert rotate.task.goal_features(jnp.arange(7)).tolist() == [3, 4, 5, 6]


def test_overwritten_episodes_lose_their_scores():
    replay = strategy("ac")
    earlier = store(replay, 2 * ACHIEVED[::-1] - 0.55, DESIRED, capacity=20)
    state, _ = store(replay, ACHIEVED, DESIRED, onto=earlier)
    np.testing.assert_allclose(state.weights, DIVERSITY + 0.1 * QUALITY, rtol=1e-3)


@pytest.mark.slow
def test_warm_up_draws_by_raw_scores_and_trains_nothing():
    replay = strategy("acdc")
    state, buffer = store(replay, ACHIEVED, DESIRED)
    raw = np.array([oracles.diversity(goals) for goals in ACHIEVED])
    weights = raw / raw.sum() + 0.1 * QUALITY / QUALITY.sum()
    assert_drawn_from(sample(replay, state, buffer, 40_000)[1], weights)
    state = train_encoder(replay, state, buffer, 10, episodes=jnp.array(20))
    assert replay.metrics(state, buffer)["encoder_updates"] == 0


def test_the_encoder_s_loss_is_that_of_the_top_and_bottom_of_f():
    replay = strategy("acdc", set_sample=8)
    state, buffer = store(replay, ACHIEVED, DESIRED, progress=LATER)
    z = oracles.encoding(state.learner.encoder.params, ACHIEVED[:, ::2], LAMBDA_LATER)
    order = np.argsort(DIVERSITY + LAMBDA_LATER * QUALITY)
    logged = replay.metrics(train_encoder(replay, state, buffer, 5), buffer)
    expected = oracles.contrastive(z[order[-6:]], z[order[:6]])
    assert logged["contrastive_loss"] + 0.5 * logged["norm_loss"] == pytest.approx(expected, 1e-3)
    assert logged["positive_norm"] == pytest.approx(np.linalg.norm(z[order[-6:]], axis=1).mean())


def test_a_trained_encoder_s_norms_drive_the_sampling():
    replay = strategy("acdc", encoder_input="displacement", set_sample=8, fixed_lambda=0.1)
    state, buffer = store(replay, ACHIEVED, DESIRED, capacity=20, progress=LATER)
    state = train_encoder(replay, state, buffer, 502)
    state, buffer = store(replay, ACHIEVED, DESIRED, progress=LATER, onto=(state, buffer))
    assert replay.metrics(state, buffer)["encoder_updates"] == 100

    frames = (ACHIEVED[:, ::2] - ACHIEVED[:, :1]) / 0.05
    norms = np.linalg.norm(oracles.encoding(state.learner.encoder.params, frames, 0.1), axis=1)
    np.testing.assert_allclose(state.weights, norms, rtol=1e-3)
    assert_drawn_from(sample(replay, state, buffer, 40_000)[1], norms)
    order = np.argsort(DIVERSITY + 0.1 * QUALITY)
    assert norms[order[-6:]].mean() - norms[order[:6]].mean() > 0.45


@pytest.mark.slow
@pytest.mark.parametrize(("cycle", "is_due"), [(201, False), (202, True)])
def test_a_large_buffer_is_rescored_every_few_cycles_and_new_episodes_at_once(cycle, is_due):
    """The buffer is rescored at cycles 0 and 2, and from then on at every fourth."""
    replay = strategy("acdc", rescored_per_cycle=10, set_sample=8, fixed_lambda=0.1)
    last_due = START._replace(episodes=jnp.array(20 * 198))
    state, buffer = store(replay, ACHIEVED, DESIRED, capacity=40, progress=last_due)
    stale = np.array(state.weights[:20])
    state = train_encoder(replay, state, buffer, 50)
    progress = START._replace(episodes=jnp.array(20 * cycle))
    state, buffer = store(replay, ACHIEVED, DESIRED, progress=progress, onto=(state, buffer))

    z = oracles.encoding(state.learner.encoder.params, ACHIEVED[:, ::2], 0.1)
    fresh = np.linalg.norm(z, axis=1)
    assert not np.allclose(fresh, stale, rtol=1e-2)
    np.testing.assert_allclose(state.weights, [*(fresh if is_due else stale), *fresh], rtol=1e-3)
    if not is_due:  # The sets come from the twenty that have a rank.
        logged = replay.metrics(train_encoder(replay, state, buffer, 5), buffer)
        worst = np.argsort(DIVERSITY + 0.1 * QUALITY)[:6]
        assert logged["negative_norm"] == pytest.approx(fresh[worst].mean(), rel=1e-4)


@pytest.mark.parametrize(
    ("width", "cycles", "capacity"), [(200, 48, 40_000), (40, 1200, 40_000), (7, 900, 3000)]
)
def test_a_growing_buffer_is_rescored_as_often_as_its_size_asks(width, cycles, capacity):
    replay = strategy("acdc", rescored_per_cycle=1000)
    due = np.flatnonzero(
        jax.vmap(lambda n: replay.is_rescored(n, width, capacity))(np.arange(2 * cycles))
    )
    stored = np.minimum((due + 1) * width, capacity)
    assert due[0] == 0 and due[-1] >= cycles
    np.testing.assert_array_equal(np.diff(due), np.ceil(stored[:-1] / 1000))


@pytest.mark.parametrize(("first", "updates"), [(0, 4), (3, 7), (5, 7)])
def test_encoder_steps_after_a_cycle_equal_those_taken_between_its_updates(first, updates):
    trained = []
    for refresh in ("cycle", "encoder_step"):
        replay = strategy("acdc", set_sample=2, norm_refresh=refresh, encoder_cell="conv")
        state, buffer = store(replay, ACHIEVED, DESIRED, progress=LATER)
        trained.append(train_encoder(replay, state, buffer, updates, first=first).learner.encoder)
    assert trained[0].metrics["encoder_updates"] == (first + updates) // 5 - first // 5
    for later, between in zip(*map(jax.tree.leaves, trained), strict=True):
        np.testing.assert_allclose(later, between, atol=1e-6)


@pytest.mark.parametrize(
    "settings",
    [
        {"encoder_cell": "gru", "key_frames": 3},
        {"encoder_cell": "conv", "key_frame_times": "random"},
    ],
)
@pytest.mark.slow
def test_other_encoders_learn_and_norms_can_refresh_at_each_step(settings):
    replay = strategy("acdc", norm_refresh="encoder_step", set_sample=8, **settings)
    state, buffer = store(replay, ACHIEVED, DESIRED, progress=LATER)
    order = np.argsort(DIVERSITY + LAMBDA_LATER * QUALITY)
    weights = np.array(train_encoder(replay, state, buffer, 1500).weights)
    assert weights[order[-6:]].mean() > 1.1 * weights[order[:6]].mean()


@pytest.mark.parametrize(
    ("times", "steps"), [("even", [0, 25, 50, 75, 100]), ("first_50", [0, 12, 25, 37, 49])]
)
def test_key_frames_of_a_long_episode(times, steps):
    replay = strategy("acdc", "hand_block_full", key_frame_times=times)
    state, _ = store(replay, np.tile(np.arange(101.0)[:, None], (1, 1, 7)), np.ones((1, 7)))
    assert state.learner.frames[0, :, 0].tolist() == steps
