"""Mapping with the worlds last, against `jax.vmap`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from acdc_envs.physics.mjx.worlds import map_worlds, stored, worlds_first

TABLE = np.arange(24.0).reshape(8, 3)
FUNCTIONS = {
    "elementwise": lambda x: jnp.where(x > 0, jnp.sin(x) * TABLE[0], x[:, :1] / 2).clip(
        -1, x.max()
    ),
    "shapes": lambda x: jnp.pad(jnp.stack([x[::2].T, x[1::2].reshape(3, 4)]), 1).sum((0, 2)),
    "small products": lambda x: jnp.einsum("bi,bj,jk->kib", x, TABLE, x[:3]),
    "large products": lambda x: TABLE.T @ x + x.T @ x,
    "lookups": lambda x: (x[np.array([5, 0, 5])], x[x[:, 0].argmax()], jax.lax.top_k(x[:, 1], 2)),
    "constants": lambda x: (jnp.ones(3), jnp.asarray(TABLE).at[2].set(x[0])),
    "loops": lambda x: jax.lax.fori_loop(0, 3, lambda _, now: stored(now * x), x),
    "worlds first": lambda x: worlds_first(lambda: jnp.linalg.cholesky(x.T @ x)) + x[0],
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_result_is_vmap_s(name):
    # As many worlds as an array has columns, so that an axis taken for another would go unrefused.
    worlds = np.random.default_rng(0).normal(size=(3, 8, 3)).astype(np.float32)
    ours, theirs = (jax.jit(mapping(FUNCTIONS[name]))(worlds) for mapping in (map_worlds, jax.vmap))
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, 1e-5, 1e-4, strict=True), ours, theirs
    )


@pytest.mark.parametrize(("platform", "has_branch"), [("cpu", True), ("cuda", False)])
def test_only_a_cpu_s_program_branches_to_store_an_array(platform, has_branch):
    program = jax.jit(stored).trace(jnp.zeros(3)).lower(lowering_platforms=(platform,)).as_text()
    assert ("stablehlo.case" in program) == has_branch
