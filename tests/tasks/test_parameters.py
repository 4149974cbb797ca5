"""Parameters as a user meets them: in settings, contexts, stock's model and their own robot."""

import jax
import numpy as np
import pytest

from acdc_envs import ContextSpace, UsageError, factors_in, make, make_stock, parameter
from acdc_envs.adapters.rendering import Renderer
from acdc_envs.tasks.fetch.tasks import FetchPush
from acdc_jax import Config
from acdc_jax.policy.scoring import episode_keys
from examples.puck import Puck

KEY = jax.random.key(0)


def starts(task, count):
    return jax.jit(jax.vmap(task.start))(episode_keys(count, 0))


class HeavyPuck(Puck):
    context_space = ContextSpace(np.full(2, -0.3), np.full(2, 0.3), solved_return=-15)

    puck_mass: str = parameter("mass", "puck", default="2:8")
    drag: str = parameter("damping", "x", "y")

    def sample_context(self, key):
        return self.context_space.uniform(key)


@pytest.mark.parametrize("given", ["0", "-1", "2:1", "1:2:3", "1:", "heavy", "nan", "1:inf", True])
def test_a_factor_that_makes_no_sense_is_refused(given):
    with pytest.raises(UsageError, match="object_mass must be a number above 0, or two as LOW"):
        make("fetch_push", "native", object_mass=given)


def test_a_factor_of_one_is_the_plain_task_and_one_that_cannot_apply_is_refused():
    plain = make("fetch_push", "native")
    assert make("fetch_push", "native", object_mass="1.0:1") is plain and type(plain) is FetchPush
    assert jax.eval_shape(plain.start, KEY).sim.factors is None
    with pytest.raises(UsageError, match="actuator_gain has no effect"):
        Config("fetch_push", actuator_gain=2)
    with pytest.raises(UsageError, match="FetchStack cannot vary object_size"):
        make("fetch_stack", "native", object_size=2)


def test_each_episode_draws_its_factors_and_keeps_the_start_and_goal_of_its_key():
    task = make("fetch_push", "native", object_mass="0.5:3", object_friction=0.2)
    varied, plain = starts(task, 200), starts(make("fetch_push", "native"), 200)
    masses, frictions = factors_in(varied).T
    np.testing.assert_allclose(np.quantile(masses, [0, 0.5, 1]), [0.5, 1.75, 3], atol=0.15)
    np.testing.assert_allclose(frictions, 0.2)
    jax.tree.map(np.testing.assert_array_equal, varied.obs, plain.obs)


@pytest.mark.parametrize(("name", "size"), [("fetch_push", 1.4), ("fetch_slide", 0.7)])
def test_an_object_of_another_size_and_its_goal_rest_on_the_table_here_and_in_stock(name, size):
    task = make(name, "native", object_size=size)
    height = 0.4 + size * {"fetch_push": 0.025, "fetch_slide": 0.02}[name]
    state = jax.jit(task.start)(KEY)
    seen = [state.obs._asdict(), jax.jit(task.step)(state, np.zeros(4)).obs._asdict()]
    with make_stock(task) as env:
        seen += [env.reset(seed=0)[0], env.reset()[0], env.step(np.zeros(4))[0]]
    heights = [obs[key][2] for obs in seen for key in ("achieved_goal", "desired_goal")]
    np.testing.assert_allclose(heights, height, atol=3e-4)


def test_the_hand_starts_with_an_object_that_settled_at_the_episode_s_size():
    task = make("hand_egg_full", "native", object_size="0.7:1.3", start_pool=128)
    state = starts(task, 64)
    sizes, heights = factors_in(state)[:, 0], state.obs.achieved_goal[:, 2]
    # The egg's half-axes are 30 to 40 mm, and a larger one sinks less between the fingers.
    assert 0.02 < np.polyfit(sizes, heights, 1)[0] < 0.07


@pytest.mark.slow
def test_an_object_that_never_stays_on_the_hand_is_an_error():
    with pytest.raises(UsageError, match="does not stay on the hand"):
        make("hand_egg_full", "native", object_mass=1e4, start_pool=128).start(KEY)


@pytest.mark.parametrize("friction", [0.1, 0.3])
def test_a_block_in_stock_slides_as_far_as_coulomb_s_law_says(friction):
    with make_stock(make("fetch_push", "native", object_friction=friction, object_mass=3)) as env:
        env.reset(seed=0)
        joint = env.unwrapped.data.joint("object0:joint")
        joint.qpos[:2], joint.qvel[1] = (1.15, 0.5), 0.6
        for _ in range(20):
            env.step(np.zeros(4))
        assert joint.qpos[1] - 0.5 == pytest.approx(0.6**2 / (2 * friction * 9.81), rel=0.05)
        assert env.unwrapped.model.body("object0").invweight0[0] == pytest.approx(1 / 6)


@pytest.mark.parametrize("name", ["fetch_pick_and_place", "hand_egg_full"])
def test_the_pairs_that_stock_is_given_change_nothing_by_themselves(name):
    actions, paths = np.random.default_rng(0).uniform(-1, 1, (8, 20)), []
    for friction in (1, 1 + 1e-9):
        with make_stock(make(name, "native", object_friction=friction)) as env:
            env.reset(seed=1)
            if "fetch" in name:  # Between the fingers.
                env.unwrapped.data.joint("object0:joint").qpos[:3] = 1.34, 0.78, 0.53
            size = env.action_space.shape[0]
            paths.append([env.step(action[:size])[0]["observation"] for action in actions])
    np.testing.assert_allclose(*paths, atol=1e-4)


def test_a_user_s_task_needs_only_the_declaration():
    task = HeavyPuck(drag="2")
    np.testing.assert_array_equal(task.context_space[:2], [[-0.3, -0.3, 1, 1], [0.3, 0.3, 8, 2]])
    state = task.reset(KEY, np.array([0.1, 0.2, 5.0, 2.0]))
    np.testing.assert_allclose(state.obs.desired_goal, [0.1, 0.2])
    # Four implicit Euler steps of m·dv/dt = F − c·v, with 4 N, 1 kg and 10 N·s/m.
    speed = task.step(state, np.array([1.0, 0.0])).sim.qvel[0]
    assert speed == pytest.approx(4 / 10 * (1 - (1 + 0.01 * 10 / 1) ** -4), rel=1e-4)
    assert task.context_space.holds(task.sample_context(KEY))


@pytest.mark.slow
def test_a_film_shows_the_episode_s_size(require_opengl):
    require_opengl()
    task = make("fetch_push", "native", object_mass=2, object_size=2)
    renderer = Renderer(task, 16, 16)
    for _ in range(2):
        renderer.frame(jax.jit(task.start)(KEY))
    np.testing.assert_allclose(renderer._data.model.geom("object0").size, 0.05)
    renderer.close()
