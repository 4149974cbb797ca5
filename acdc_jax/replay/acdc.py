"""ACDC (Wang et al.): an encoder learns the curriculum's ranking, and its norms drive replay."""

import functools
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from acdc_envs.errors import UsageError
from acdc_envs.settings import setting
from acdc_jax.core.data import Episodes, Metrics, Progress
from acdc_jax.replay import contrastive
from acdc_jax.replay.base import feature_size
from acdc_jax.replay.buffer import Buffer
from acdc_jax.replay.curriculum import Curriculum, CurriculumState
from acdc_jax.replay.encoder import Encoder, key_frame_times, random_key_frame_times
from acdc_jax.replay.travel import usual_travel

_ENCODED_AT_ONCE = 1024
_AUTHORS_LAST_FRAME = 49
# The encoder reads this many times the usual travel as 1, so that long ones do not saturate it.
_TRAVEL_UNIT = 6.5


class EncoderState(NamedTuple):
    """The trajectory encoder's weights, its optimiser's state and its latest metrics."""

    params: Any
    optimizer: optax.OptState
    metrics: Metrics


class Learner(NamedTuple):
    """What ACDC adds to the curriculum's state: its encoder, the key frames and the ranking."""

    encoder: EncoderState
    frames: jax.Array
    ranking: jax.Array  # Slots by falling F, then the buffer's capacity for each empty one.
    unit: jax.Array | None = None  # Of each coordinate of the frames, if they hold travel.


class Acdc(Curriculum):
    """`acdc`: replays episodes in proportion to the norms of their learned encodings.

    The encoder is trained to give longer encodings to the episodes with the highest combined score
    F than to those with the lowest. Until `warmup_episodes`, diversity and quality set the weights.
    """

    encoder_cell: Literal["lstm", "gru", "conv"] = setting("lstm", "what reads the key frames")
    encoder_input: Literal["raw", "displacement", "travel"] = setting(
        "raw", "achieved goals as they are, their displacement from the first, or their travel"
    )
    displacement_scale: float = setting(0.05, "displacements are divided by this", above=0)
    key_frames: int = setting(5, "achieved goals that the encoder reads", at_least=2)
    key_frame_times: Literal["even", "random", "first_50"] = setting(
        "even", "spread over the episode, random between its ends, or over its first 50 states"
    )
    encoder_lr: float = setting(1e-3, "Adam step size of the encoder", above=0)
    encoder_period: int = setting(5, "gradient steps between the encoder's", at_least=1)
    warmup_episodes: int = setting(
        500, "episodes before the encoder is used and, without norm_fit, trains", at_least=0
    )
    pair_fraction: float = setting(
        0.3, "share of the buffer in each contrastive set", above=0, at_most=0.5
    )
    set_sample: int = setting(
        600, "most episodes of each set in one encoder step", at_least=1, at_most=40_000
    )
    norm_refresh: Literal["cycle", "encoder_step"] = setting(
        "cycle", "when the sampling norms are recomputed; encoder_step is the paper's, and slow"
    )
    rescored_per_cycle: int = setting(
        0,
        "if above 0, a buffer of n times this many episodes is rescored again after n cycles",
        at_least=0,
    )
    temperature: float = setting(0.1, "temperature of the contrastive loss", above=0)
    norm_margin: float = setting(0.5, "m, the gap sought between the sets' mean norms", at_least=0)
    norm_weight: float = setting(0.5, "weight of the norm loss", at_least=0)
    norm_fit: float = setting(
        0.0,
        "weight of a further loss, which makes each norm follow its episode's F",
        static=True,
        at_least=0,
    )

    def check(self) -> None:
        super().check()
        if self.encoder_input == "travel" and self.displacement_scale != Acdc.displacement_scale:
            raise UsageError("displacement_scale has no effect on travel: set encoder_input too")
        if self.key_frames > (states := self.task.spec.horizon + 1):
            raise UsageError(
                f"key_frames must be at most an episode's {states} states, not {self.key_frames}"
            )

    def init(self, capacity: int, key: jax.Array) -> CurriculumState:
        """Return the curriculum's first state, with a new encoder as its `learner`."""
        state = super().init(capacity, key)
        frames = jnp.zeros((capacity, self.key_frames, feature_size(self.task)))
        params = Encoder(self.encoder_cell).init(key, frames[:1], state.quality_weight)
        names = (
            "contrastive_loss",
            "norm_loss",
            "positive_norm",
            "negative_norm",
            "encoder_updates",
        )
        encoder = EncoderState(
            params, self._optimizer.init(params), dict.fromkeys(names, jnp.zeros(()))
        )
        unit = jnp.ones(frames.shape[-1]) if self.encoder_input == "travel" else None
        return state._replace(learner=Learner(encoder, frames, jnp.arange(capacity), unit))

    def reweigh(
        self,
        state: CurriculumState,
        buffer: Buffer,
        episodes: Episodes,
        slots: jax.Array,
        progress: Progress,
        key: jax.Array,
    ) -> CurriculumState:
        """Store the new episodes' key frames, and return the state with new sampling weights.

        When a rescoring is due, the whole buffer is ranked and weighted again. Otherwise only the
        new episodes get weights.
        """
        new_frames = self._key_frames(buffer, episodes, key)
        collected = progress.episodes + len(slots)
        frames = state.learner.frames.at[slots].set(new_frames)
        unit = state.learner.unit
        if unit is not None:
            unit = _TRAVEL_UNIT * usual_travel(frames[:, -1], buffer.filled)
        state = state._replace(learner=state.learner._replace(frames=frames, unit=unit))

        def score_new() -> tuple[jax.Array, jax.Array]:
            norms = self._norms_of(new_frames, state)
            return state.weights.at[slots].set(norms), state.learner.ranking

        def score_all() -> tuple[jax.Array, jax.Array]:
            order = jnp.argsort(jnp.where(buffer.filled, -self.priorities(state, buffer), jnp.inf))
            weights = jax.lax.cond(
                collected >= self.warmup_episodes,
                lambda: self._norms(state, collected),
                lambda: self._warmup_weights(state, buffer),
            )
            return weights, jnp.where(buffer.filled, order, buffer.capacity)

        if self.rescored_per_cycle:
            is_due = self.is_rescored(progress.episodes // len(slots), len(slots), buffer.capacity)
            # Norms and the warm-up's weights are on different scales, and must not mix.
            is_due |= progress.episodes < max(self.warmup_episodes, 1)
            weights, ranking = jax.lax.cond(is_due, score_all, score_new)
        else:
            weights, ranking = score_all()
        return state._replace(weights=weights, learner=state.learner._replace(ranking=ranking))

    def cycles_per_rescoring(self, episodes: int) -> int:
        """Return the cycles that pass after a buffer of this many episodes has been rescored."""
        return -(-episodes // self.rescored_per_cycle) if self.rescored_per_cycle else 1

    def is_rescored(self, cycle: jax.Array, width: int, capacity: int) -> jax.Array:
        """Say whether the whole buffer is rescored in `cycle`, if each adds `width` episodes."""
        due = [0]
        while (stored := self.dataset_episodes + (due[-1] + 1) * width) < capacity:
            due.append(due[-1] + self.cycles_per_rescoring(stored))
        once_full = (cycle >= due[-1]) & (
            (cycle - due[-1]) % self.cycles_per_rescoring(capacity) == 0
        )
        return once_full | (cycle == np.array(due)).any()

    def update(
        self, state: CurriculumState, buffer: Buffer, progress: Progress, key: jax.Array
    ) -> CurriculumState:
        """Train the encoder and refresh the weights if due, under `norm_refresh=encoder_step`."""
        if self.norm_refresh == "cycle":
            return state

        def train_and_refresh() -> CurriculumState:
            combined = self.priorities(state, buffer)
            trained = _with_encoder(state, self._train_encoder(state, buffer, combined, key))
            is_warm = progress.episodes >= self.warmup_episodes
            weights = jnp.where(is_warm, self._norms(trained, progress.episodes), state.weights)
            fresh = trained._replace(weights=weights)
            return fresh._replace(cumulative=buffer.cumulate(self.sampling_weights(fresh, buffer)))

        is_due = (progress.updates + 1) % self.encoder_period == 0
        is_due &= progress.episodes >= self._first_lesson
        return jax.lax.cond(is_due, train_and_refresh, lambda: state)

    def after_updates(
        self, state: CurriculumState, buffer: Buffer, progress: Progress, keys: jax.Array
    ) -> CurriculumState:
        """Take this cycle's encoder steps, which can wait since only the next cycle reads it."""
        if self.norm_refresh != "cycle":
            return state
        period, (whole, spare) = self.encoder_period, divmod(len(keys), self.encoder_period)
        first, combined = -(progress.updates + 1) % period, self.priorities(state, buffer)

        def train(encoder: EncoderState, step: jax.Array) -> tuple[EncoderState, None]:
            latest = _with_encoder(state, encoder)
            trained = self._train_encoder(latest, buffer, combined, keys[step])
            if spare:  # The last step falls due in some cycles only.
                keep = functools.partial(jnp.where, step < len(keys))
                trained = jax.tree.map(keep, trained, encoder)
            return trained, None

        steps = first + period * jnp.arange(whole + bool(spare))
        encoder = jax.lax.cond(
            (progress.episodes >= self._first_lesson) & (first < len(keys)),
            lambda: jax.lax.scan(train, state.learner.encoder, steps)[0],
            lambda: state.learner.encoder,
        )
        return _with_encoder(state, encoder)

    def metrics(self, state: CurriculumState, buffer: Buffer) -> Metrics:
        """Return the curriculum's metrics, and the encoder's latest losses, norms and updates."""
        return super().metrics(state, buffer) | state.learner.encoder.metrics

    def _key_frames(self, buffer: Buffer, episodes: Episodes, key: jax.Array) -> jax.Array:
        horizon = self.task.spec.horizon

        def choose(goals: jax.Array, key: jax.Array) -> jax.Array:
            if self.key_frame_times == "random":
                return goals[random_key_frame_times(horizon, self.key_frames, key)]
            if self.key_frame_times == "first_50":
                times = key_frame_times(_AUTHORS_LAST_FRAME + 1, self.key_frames)
                return goals[times.clip(max=min(horizon, _AUTHORS_LAST_FRAME))]
            return goals[key_frame_times(horizon, self.key_frames)]

        goals = self.goal_features(episodes.achieved_goal)
        if self.encoder_input == "travel":
            goals = self.travel_so_far(buffer, episodes)
        frames = jax.vmap(choose)(goals, jax.random.split(key, len(goals)))
        if self.encoder_input == "displacement":
            return (frames - frames[:, :1]) / self.displacement_scale
        return frames

    def _encode(self, params: Any, frames: jax.Array, state: CurriculumState) -> jax.Array:
        frames = frames if state.learner.unit is None else frames / state.learner.unit
        return jnp.asarray(Encoder(self.encoder_cell).apply(params, frames, state.quality_weight))

    def _norms_of(self, frames: jax.Array, state: CurriculumState) -> jax.Array:
        """Eq. 18, before it is normalised."""
        return jnp.linalg.norm(self._encode(state.learner.encoder.params, frames, state), axis=-1)

    def _norms(self, state: CurriculumState, collected: jax.Array) -> jax.Array:
        """Of the whole buffer. Blocks that no episode has reached are skipped."""
        frames = state.learner.frames
        block = min(_ENCODED_AT_ONCE, len(frames))

        def encode_block(index: jax.Array, norms: jax.Array) -> jax.Array:
            chosen = jax.lax.dynamic_slice_in_dim(frames, index * block, block)
            fresh = self._norms_of(chosen, state)
            return jax.lax.dynamic_update_slice_in_dim(norms, fresh, index * block, 0)

        blocks = -(-jnp.minimum(self.dataset_episodes + collected, len(frames)) // block)
        return jax.lax.fori_loop(0, blocks, encode_block, jnp.zeros(len(frames)))

    def _warmup_weights(self, state: CurriculumState, buffer: Buffer) -> jax.Array:
        if self._by_travel:
            return self.priorities(state, buffer)
        quality = state.quality_weight * buffer.probabilities(state.quality)
        return buffer.probabilities(state.diversity) + quality

    def _train_encoder(
        self, state: CurriculumState, buffer: Buffer, combined: jax.Array, key: jax.Array
    ) -> EncoderState:
        encoder, frames, ranking, _ = state.learner
        ranked = buffer.size
        if self.rescored_per_cycle:  # Episodes newer than the last rescoring have no rank yet.
            # An unrolled binary search here can hang LLVM's vectoriser in a wave of runs.
            ranked = jnp.sum(ranking < buffer.capacity)
        chosen = (ranking, ranked, self.pair_fraction, self.set_sample)
        top_key, bottom_key = jax.random.split(key)
        top, in_top = contrastive.top_set(*chosen, top_key)
        bottom, in_bottom = contrastive.bottom_set(*chosen, bottom_key)
        both, in_both = jnp.concatenate([top, bottom]), jnp.concatenate([in_top, in_bottom])

        def loss(params: Any) -> tuple[jax.Array, Metrics]:
            encodings = self._encode(params, frames[both], state)
            positives = contrastive.Encodings(encodings[: len(top)], in_top)
            negatives = contrastive.Encodings(encodings[len(top) :], in_bottom)
            total, metrics = contrastive.total_loss(
                positives, negatives, self.temperature, self.norm_margin, self.norm_weight
            )
            if self.norm_fit:
                everyone = contrastive.Encodings(encodings, in_both)
                total += self.norm_fit * contrastive.fit_loss(everyone, combined[both])
            return total, metrics

        gradients, metrics = jax.grad(loss, has_aux=True)(encoder.params)
        changes, optimizer = self._optimizer.update(gradients, encoder.optimizer)
        metrics["encoder_updates"] = encoder.metrics["encoder_updates"] + 1
        return EncoderState(optax.apply_updates(encoder.params, changes), optimizer, metrics)

    @property
    def _first_lesson(self) -> int:
        """An encoder that fits F learns it during the warm-up, and so takes over without a dip."""
        return 0 if self.norm_fit else self.warmup_episodes

    @property
    def _optimizer(self) -> optax.GradientTransformation:
        adam = optax.chain(optax.clip_by_global_norm(3.0), optax.adam(self.encoder_lr))
        return optax.apply_if_finite(adam, max_consecutive_errors=2**31 - 1)


def _with_encoder(state: CurriculumState, encoder: EncoderState) -> CurriculumState:
    return state._replace(learner=state.learner._replace(encoder=encoder))
