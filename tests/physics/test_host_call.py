import jax
import jax.numpy as jnp
import numpy as np
import pytest

from acdc_envs import SimulationError
from acdc_envs.physics.host_call import host_function, plain_failures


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


@pytest.mark.parametrize("platform", ["cpu", "default"], ids=["cpu", "gpu"])
def test_a_user_s_error_is_named_with_its_line_on_either_device(platform, monkeypatch, caplog):
    def divide(rows):
        return 1 // 0

    monkeypatch.setattr(jax.lax, "platform_dependent", lambda row, **ways: ways[platform](row))
    call = host_function(divide, 2)
    epoch = jax.jit(lambda row: jax.lax.fori_loop(0, 3, lambda _, x: call(x), row))
    place = rf"test_host_call.py:{divide.__code__.co_firstlineno + 1}: ZeroDivisionError"
    with pytest.raises(SimulationError, match=place), plain_failures():
        epoch(jnp.zeros(2)).block_until_ready()
    assert not caplog.records


def test_a_cpu_s_program_holds_no_python_callback_and_so_can_be_cached():
    program = host_function(np.negative, 2).lower(jnp.zeros(2)).as_text()
    assert "acdc_host_2" in program and "callback" not in program
