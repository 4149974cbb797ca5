"""A subclass of a robot's task is told what it has broken of what it inherits, and nothing else."""

import dataclasses

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

from acdc_envs import EggFull, FetchPickAndPlace, FetchPush, FetchSlide, State, Symmetry
from acdc_envs.plugins.inheritance import inheritance_problem
from acdc_envs.plugins.loading import give

slow = pytest.mark.slow


def observing(parent, edit, more=0):
    size = parent.spec.observation_size + more

    class Observing(parent):
        spec = dataclasses.replace(parent.spec, observation_size=size)

        def reset(self, key, context):
            return self.shown(super().reset(key, context))

        def step(self, state, action):
            return self.shown(super().step(state, action))

        def shown(self, state):
            return state._replace(obs=state.obs._replace(observation=edit(state.obs.observation)))

    return Observing


def acting(parent, edit):
    class Acting(parent):
        def step(self, state, action):
            return super().step(state, edit(action))

    return Acting


def modelled(parent, edit):
    class Modelled(parent):
        def build_model(self):
            edit(model := super().build_model())
            return model

    return Modelled


def with_block(x, y):
    """The floor becomes a block of 4 cm on the table, at this offset from the gripper."""

    def edit(model):
        floor = model.geom("floor0")
        floor.type, floor.size, floor.rbound = mujoco.mjtGeom.mjGEOM_BOX, 0.02, 0.035
        floor.pos, floor.sameframe = np.r_[GRIPPER + np.array([x, y]), 0.42], 0
        model.geom_aabb[floor.id] = 0, 0, 0, 0.02, 0.02, 0.02

    return modelled(FetchPush, edit)


def oil(model):
    model.geom("object0").friction[0] = model.geom("table0").friction[0] = 0.05


def load(model):
    model.body("object0").mass *= 10


GRIPPER = FetchPush(backend="native").symmetry.mirrors
GRIPPER = sum(mirror.goal.offsets[:2] for mirror in GRIPPER) / 2


class Wide(FetchPush):
    goal_range = 0.3


class Shaky(FetchPush):
    """Noise on its actions and on what it observes."""

    def reset(self, key, context):
        state = super().reset(key, context)
        return State((state.sim, key), state.obs)

    def step(self, state, action):
        key, acting, seeing = jax.random.split(state.sim[1], 3)
        action += 0.3 * jax.random.normal(acting, (4,))
        sim, obs = super().step(State(state.sim[0], state.obs), action)
        noisy = obs.observation + 0.01 * jax.random.normal(seeing, (25,))
        return State((sim, key), obs._replace(observation=noisy))


class KeepsLeft(FetchPush):
    def reward(self, achieved, desired):
        return jnp.where(achieved[..., 1] > 0.8, -1, super().reward(achieved, desired))


class Late(FetchPush):
    """It observes the state of a step ago."""

    def reset(self, key, context):
        state = super().reset(key, context)
        return State(state, state.obs)

    def step(self, state, action):
        return State(super().step(state.sim, action), state.sim.obs)


class Reaching(FetchPush):
    def step(self, state, action):
        sim, obs = super().step(state, action)
        return State(sim, obs._replace(achieved_goal=obs.observation[:3]))


def swapped(seen):
    return jnp.concatenate([seen[3:6], seen[:3], seen[6:]])


@pytest.mark.parametrize(
    "cls",
    [
        modelled(FetchPush, oil),
        pytest.param(modelled(FetchPush, load), marks=slow),
        pytest.param(modelled(FetchSlide, oil), marks=slow),
        pytest.param(modelled(FetchPickAndPlace, load), marks=slow),
        pytest.param(acting(FetchPush, lambda action: action / 2), marks=slow),
        pytest.param(Wide, marks=slow),
        pytest.param(Shaky, marks=slow),
        pytest.param(Late, marks=slow),
    ],
    ids=["slippery", "heavy", "puck", "load", "slower", "wider goals", "noisy", "late"],
)
def test_a_change_that_keeps_the_symmetries_and_the_layout_passes(cls):
    assert inheritance_problem(cls(backend="native")) is None


LAYOUT = "--mirror false --critic-hints false --distance-hints false --approach-weight 0"


@pytest.mark.parametrize(
    ("cls", "cause", "flags"),
    [
        (with_block(0.07, 0.1), "moves otherwise", "--mirror false"),
        (observing(FetchPush, swapped), "Entry 0", LAYOUT),
        *(
            pytest.param(*case, marks=slow)
            for case in [
                (acting(FetchPush, lambda a: a.at[1].add(0.15)), "mirrored in y", "--mirror false"),
                (acting(FetchSlide, lambda a: a[jnp.array([1, 0, 2, 3])]), "y", "--mirror false"),
                (KeepsLeft, "reward differs", "--mirror false"),
                (Reaching, "achieved goal", LAYOUT),
                (observing(FetchPush, lambda x: x[:-2], -2), "23", LAYOUT),
                (observing(FetchPush, lambda x: jnp.append(x, 1), 1), "appends", "--mirror false"),
                (observing(FetchSlide, swapped), "Entry 0", f"{LAYOUT} --coasting-model false"),
                (
                    observing(EggFull, lambda x: x[::-1]),
                    "Entry",
                    "--pose-inputs false --critic mlp",
                ),
            ]
        ),
    ],
    ids="obstacle reordered drift axes reward goal shorter longer puck hand".split(),  # noqa: SIM905
)
def test_a_broken_inheritance_is_named_with_its_flags(cls, cause, flags):
    small = {"start_pool": 32} if issubclass(cls, EggFull) else {}
    problem = inheritance_problem(cls(backend="native", **small))
    assert cause in problem and f"Give {flags}, or define" in problem


@slow
def test_an_obstacle_on_a_mirror_s_plane_breaks_only_the_other_mirror():
    problem = inheritance_problem(with_block(0.1, 0)(backend="native"), ["mirror"])
    assert "mirrored in x" in problem  # The mirror in y is tested after it, and would be named.


@slow
def test_millimetres_need_their_units_declared():
    cls = observing(FetchPush, lambda seen: jnp.append(seen, 1000 * seen[0]), 1)
    assert "has_known_units = False" in inheritance_problem(cls(backend="native"), [])


@slow
def test_the_hand_s_learner_sees_and_predicts_appended_entries():
    cls = observing(EggFull, lambda seen: jnp.append(seen, 7 * seen[3]), 1)
    task = cls(backend="native", start_pool=32, pose_inputs=True)
    assert inheritance_problem(task) is None
    state = jax.jit(task.start)(jax.random.key(0))
    obs, later = state.obs, jax.jit(task.step)(state, jnp.ones(20)).obs
    change = task.state_change(obs, later)
    assert change.shape == task.change_weights.shape
    assert later.observation[-1] in task.network_inputs(later)[0]
    predicted = task.apply_change(obs, change)
    np.testing.assert_allclose(np.hstack(predicted), np.hstack(later), atol=1e-4)


@pytest.mark.parametrize(
    ("parent", "given", "flag"),
    [
        (FetchPush, ["--mirror", "false"], "--critic-hints false"),
        (EggFull, [], "--pose-inputs false"),
        (EggFull, ["--pose-inputs", "false"], "--critic mlp"),
    ],
)
def test_an_observation_too_short_to_trace_gets_its_remedy_too(parent, given, flag, acdc):
    cls = observing(parent, lambda seen: seen[:9], 9 - parent.spec.observation_size)
    small = ["--start-pool", 32] if parent is EggFull else []
    code, _, error = acdc("train", give("mine:Short", cls), *given, *small, "--dry-run")
    assert code == 2 and f"Give {flag}" in error


def test_a_subclass_that_overrides_nothing_simulates_nothing():
    class Same(FetchPush):
        """Only its name differs."""

    assert inheritance_problem(task := Same(backend="native")) is None
    assert "physics" not in vars(task)


def test_training_is_refused_until_the_remedy_is_followed(acdc, tmp_path):
    class Declared(KeepsLeft):
        symmetry = Symmetry()

    name = give("mine:KeepsLeft", KeepsLeft)
    code, _, error = acdc("train", name, "--out", tmp_path / "run")
    assert code == 2 and "--mirror false" in error and not list(tmp_path.iterdir())
    assert acdc("train", name, *["--mirror", "false"], "--dry-run")[0] == 0
    assert inheritance_problem(Declared(backend="native")) is None
