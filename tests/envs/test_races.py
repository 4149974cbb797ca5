"""The stored winners that `auto` follows."""

import subprocess
import sys

import pytest

from acdc_envs.devices import CARDS
from acdc_envs.errors import UsageError
from acdc_envs.physics import races
from acdc_envs.physics.races import Winner, store, winner
from acdc_envs.registry import TASKS

H100, PUSH = CARDS["h100"], TASKS["fetch_push"]
NARROW, WIDE = Winner("native", (), 20), Winner("mjx", ("fused_solver", "loops_in_graphs"), 2048)


@pytest.fixture(autouse=True)
def own_data_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    assert races.winners_file(H100).is_relative_to(tmp_path)


def test_the_nearest_width_is_on_a_log_scale():
    store(H100, PUSH, [NARROW, WIDE])
    # The geometric mean of 20 and 2,048 is 202.4.
    found = [winner(H100, PUSH, width) for width in (1, 202, 203, 10**6)]
    assert found == [NARROW, NARROW, WIDE, WIDE]


def test_winners_belong_to_one_card_and_a_new_race_replaces_only_its_task():
    assert winner(H100, PUSH, 20) is None
    store(H100, PUSH, [NARROW])
    store(H100, TASKS["hand_reach"], [NARROW])
    assert winner(H100, PUSH, 20) == NARROW
    store(H100, PUSH, [WIDE])
    assert winner(H100, PUSH, 20) == WIDE
    assert winner(H100, TASKS["hand_reach"], 20) == NARROW
    assert winner(CARDS["a100"], PUSH, 20) is None


def test_a_task_that_was_not_raced_follows_its_nearest_relative():
    raced = ["hand_block_rotate_z", "hand_reach", "hand_block_full", "hand_pen_rotate"]
    for number, name in enumerate(raced, 1):
        store(H100, TASKS[name], [Winner("mjx", (), number)])

    def follows(task_class):
        found = winner(H100, task_class, 64)
        return found and raced[found.width - 1]

    class Mine(TASKS["hand_reach"]):
        family = "mine"

    assert [follows(TASKS[name]) for name in raced] == raced
    assert follows(TASKS["hand_pen_full"]) == "hand_pen_rotate"
    assert follows(TASKS["hand_egg_full"]) == "hand_block_full"
    assert follows(Mine) == "hand_reach"
    assert follows(PUSH) is None
    assert follows(TASKS["point_mass"]) is None


def test_warp_wins_only_where_it_is_installed(monkeypatch):
    store(H100, PUSH, [NARROW, Winner("warp", (), 2048)])
    monkeypatch.setattr(races, "has_warp", lambda: True)
    assert winner(H100, PUSH, 2048).backend == "warp"
    monkeypatch.setattr(races, "has_warp", lambda: False)
    assert (winner(H100, PUSH, 2048), winner(H100, PUSH, 20)) == (None, NARROW)


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[: len(text) // 2],
        lambda text: "[]",
        lambda text: text.replace('"mjx"', '"bullet"'),
        lambda text: text.replace("fused_solver", "wandb"),
        lambda text: text.replace("2048", "0"),
        lambda text: text.replace("2048", '"wide"'),
    ],
)
def test_a_damaged_file_is_named(damage):
    file = store(H100, PUSH, [WIDE])
    file.write_text(damage(file.read_text()))
    with pytest.raises(UsageError, match="Delete that file") as caught:
        winner(H100, PUSH, 20)
    assert str(file) in str(caught.value)


def test_reading_winners_loads_no_task_and_no_backend():
    heavy = "{'acdc_envs.registry', 'mujoco.mjx', 'warp'}"
    code = f"import sys, acdc_envs.physics.races; print(*{heavy} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []
