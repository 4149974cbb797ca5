import jax
import jax.numpy as jnp
import numpy as np
import pytest

from acdc_jax.teachers import causal_models
from acdc_jax.teachers.causal_models import TERMS, Experience, disagreement, member_loss
from classroom import STUDENT, practise, scoring, teacher

KEY = jax.random.key(0)


def with_states(task, size):
    """Mastered episodes, whose states are `size(context)` in every coordinate."""

    def attempt(context, number, key):
        plain = scoring(task, lambda *_: 6.0)(context, number, key)
        seen = plain.obs.observation.at[:, :4].set(size(context))
        return plain._replace(obs=plain.obs._replace(observation=seen))

    return attempt


def test_the_loss_and_the_disagreement_leave_out_padding():
    rng, live = np.random.default_rng(0), np.arange(6) < 4
    seen = Experience(*(rng.normal(size=shape) for shape in [(6, 4), (6, 2), (6, 4), 6]), live)
    truths = dict(zip(TERMS, (*seen[:3], seen.reward[:, None]), strict=True))
    guesses, kl = {term: rng.normal(size=truths[term].shape) for term in TERMS}, rng.random(6)
    errors = sum(np.mean((guesses[term] - truths[term])[:4] ** 2) for term in TERMS)
    assert member_loss(guesses, kl, seen, 3) == pytest.approx(errors + 3 * kl[:4].sum(), 1e-5)
    members = rng.normal(size=(5, 6, 3))
    assert disagreement(members, live) == pytest.approx(members[:, :4].std(0, ddof=1).mean(), 1e-5)


@pytest.mark.slow
def test_a_long_episode_in_pieces_teaches_as_it_would_whole(monkeypatch):
    rng, live = np.random.default_rng(0), np.arange(400) < 200
    seen = Experience(*(rng.normal(size=(400, *n)) for n in [(4,), (2,), (4,), ()]), live)
    models = causal_models.CausalModels(3, causal_models.Sizes(2, 2, 8, 8), 1e-3, 1.0)
    start, found = models.init(seen, KEY), []
    for piece in (128, 400):
        monkeypatch.setattr(causal_models, "_PIECE", piece)
        after, disagreements = jax.jit(lambda: models.learn(start, seen, KEY))()
        found.append([(after.params["params"][t], disagreements[t]) for t in TERMS[2:]])
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-6), *found)


@pytest.mark.parametrize("stale", [False, True])
def test_the_models_see_each_state_with_its_action_and_without_its_context(stale):
    cp_drl = teacher("cp_drl", stale_action=stale)
    attempt = scoring(cp_drl.task, lambda *_: 1.0)(jnp.ones(2), 0, KEY)
    counting = jnp.arange(101.0)[:, None] + jnp.zeros(6)
    obs = attempt.obs._replace(observation=counting)
    seen = cp_drl.experience(attempt._replace(obs=obs, action=counting[:-1, :2], length=5))
    assert seen.state.shape == (100, 4) and (seen.next_state == seen.state + 1).all()
    assert seen.state[seen.live, 0].tolist() == list(range(stale, 5))
    assert seen.action[seen.live, 0].tolist() == list(range(5 - stale))


@pytest.mark.slow
def test_the_weighted_disagreement_is_added_to_the_return_and_falls_with_familiarity():
    weights = {"state_weight": 1, "action_weight": 2, "transition_weight": 3, "reward_weight": 4}
    cp_drl = teacher("cp_drl", particles=300, episodes_per_update=200, **weights)
    attempt, observe = with_states(cp_drl.task, lambda c: c[0]), jax.jit(cp_drl.observe)
    state, familiar, logged = jax.jit(cp_drl.init)(KEY), attempt(jnp.ones(2), 0, KEY), []
    for key in jax.random.split(KEY, 100):
        state, metrics = observe(state, familiar, STUDENT, key)
        logged.append([metrics[f"{term}_disagreement"] for term in TERMS])
    np.testing.assert_allclose(state.pending.scores[:100], 6 + np.dot(logged, [1, 2, 3, 4]), 1e-5)
    _, novel = observe(state, attempt(jnp.array([-3.0, 1]), 0, KEY), STUDENT, KEY)
    assert logged[-1][2] < logged[0][2] / 2 < novel["transition_disagreement"]


@pytest.mark.slow
@pytest.mark.parametrize("source", ["disagreement", "improvement"])
def test_the_transport_form_moves_contexts_towards_what_it_rewards(source):
    """The targets lie to both sides, and the same keys with no weight are the control."""

    def mean_position(weight, side):
        weights = {"transition_weight": 0, "improvement_weight": 0}
        weights["transition_weight" if source == "disagreement" else "improvement_weight"] = weight
        cp_drl = teacher(
            "cp_drl", causal_form="transport", particles=40, episodes_per_update=30,
            ensemble_size=3, ensemble_lr=0, **weights,
        )  # fmt: skip

        def lead(context):
            return (4 + side * context[0]) / 2

        improving = scoring(cp_drl.task, lambda c, number, key: 6 + lead(c) * number / 30)
        attempt = with_states(cp_drl.task, lead) if source == "disagreement" else improving
        return practise(cp_drl, attempt, 8, 30)[0].curriculum.particles[:, 0].mean()

    weight = 100 if source == "disagreement" else 10
    assert mean_position(weight, -1) + 0.3 < mean_position(0, 1) < mean_position(weight, 1) - 0.3
