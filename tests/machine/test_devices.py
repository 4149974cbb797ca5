"""The memory and cores that a run may count on, on machines that these tests only imitate."""

import builtins
import ctypes
import io
import os
from types import SimpleNamespace

import jax
import pytest

from acdc_envs import UsageError
from acdc_envs.machine.devices import Device, local_device, usable_cores
from acdc_jax.runs import memory


@pytest.fixture
def second_card(monkeypatch):
    """JAX's device is the 8 GB card of a machine whose first card has 80."""

    def get(handle, ordinal):
        handle.contents.value = 100 + ordinal
        return 0

    def total(answer, handle):
        answer.contents.value = {100: 80 * 10**9, 101: 8 * 10**9}[handle.value]
        return 0

    driver = SimpleNamespace(cuInit=lambda _: 0, cuDeviceGet=get, cuDeviceTotalMem_v2=total)
    card = SimpleNamespace(platform="gpu", device_kind="A card", local_hardware_id=1)
    card.client = SimpleNamespace(platform_version="cuda 13000")
    monkeypatch.setattr(ctypes, "CDLL", {"libcuda.so.1": driver}.get)
    monkeypatch.setattr(jax, "devices", lambda *_: [card])
    for name in ("XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION"):
        monkeypatch.delenv(name, raising=False)
    return card, driver


@pytest.mark.parametrize("stats", [None, {"bytes_limit": 8 * 10**9}], ids=["no count", "growing"])
def test_a_card_offers_three_quarters_of_its_own_memory(second_card, stats):
    second_card[0].memory_stats = lambda: stats
    assert local_device() == Device("gpu", "A card", 6 * 10**9)
    assert memory.peak_bytes() == 0


@pytest.mark.parametrize("name", ["XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION"])
def test_or_the_share_that_the_user_gave_jax(second_card, name, monkeypatch):
    monkeypatch.setenv(name, ".5")
    assert local_device().memory_bytes == 4 * 10**9


def test_another_maker_s_card_needs_no_cuda(second_card):
    card, _ = second_card
    card.client.platform_version, card.memory_stats = "rocm 70000", lambda: {"bytes_limit": 10**9}
    assert local_device() == Device("gpu", "A card", 10**9)


def test_a_driver_s_error_is_not_taken_for_a_card_without_memory(second_card):
    second_card[1].cuDeviceGet = lambda *_: 101
    with pytest.raises(UsageError, match="CUDA error 101"):
        local_device()


@pytest.mark.parametrize(("quota", "cores"), [("400000", 4), ("150000", 2), ("max", 48)])
def test_a_container_s_quota_bounds_the_cores(quota, cores, monkeypatch):
    usable_cores()  # It imports what it needs from the real files.
    with monkeypatch.context() as host:
        host.setattr(os, "cpu_count", lambda: 64)
        host.setattr(os, "sched_getaffinity", lambda _: range(48), raising=False)
        host.setattr(os.path, "exists", lambda path: path == "/sys/fs/cgroup/cpu.max")
        host.setattr(builtins, "open", lambda _: io.StringIO(f"{quota} 100000\n"))
        found = usable_cores()
    assert found == cores
