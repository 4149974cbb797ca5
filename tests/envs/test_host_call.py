import jax
import jax.numpy as jnp
import numpy as np
import pytest

from acdc_envs.physics.host_call import host_function


def test_nested_maps_arrive_as_one_matrix():
    shapes = []

    def ends(rows):
        shapes.append(rows.shape)
        return rows[:, [0, -1]]

    values = np.arange(30, dtype=np.float32).reshape(2, 3, 5)
    result = jax.vmap(jax.vmap(host_function(ends, 2)))(values)
    np.testing.assert_array_equal(result, values[..., [0, -1]])
    assert shapes == [(6, 5)]


def test_an_error_reaches_the_caller():
    with pytest.raises(jax.errors.JaxRuntimeError, match="ZeroDivisionError"):
        host_function(lambda rows: 1 // 0, 2)(jnp.zeros(2)).block_until_ready()


def test_a_cpu_s_program_holds_no_python_callback_and_so_can_be_cached():
    program = host_function(np.negative, 2).lower(jnp.zeros(2)).as_text()
    assert "acdc_host_2" in program and "callback" not in program
