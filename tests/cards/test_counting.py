"""Counting launches, waits and bytes, on a module small enough to count by eye."""

import pytest

from acdc_experiments.cards import hlo, launches
from acdc_experiments.cards.launches import Work

MODULE = """HloModule example

%pick (table: f32[1000,4], rows: s32[8]) -> f32[8,4] {
  %table = f32[1000,4]{1,0} parameter(0)
  %rows = s32[8]{0} parameter(1)
  ROOT %picked = f32[8,4]{1,0} gather(%table, %rows), offset_dims={1}
}

%put (into: f32[1000,4], row: f32[1,4], at: s32[]) -> f32[1000,4] {
  %into = f32[1000,4]{1,0} parameter(0)
  %row = f32[1,4]{1,0} parameter(1)
  %at = s32[] parameter(2)
  ROOT %written = f32[1000,4]{1,0} dynamic-update-slice(%into, %row, %at, %at)
}

%idle (same: f32[1000,4]) -> f32[1000,4] {
  ROOT %same = f32[1000,4]{1,0} parameter(0)
}

%busy (old: f32[1000,4]) -> f32[1000,4] {
  %old = f32[1000,4]{1,0} parameter(0)
  ROOT %twin = f32[1000,4]{1,0} copy(%old)
}

%turn (buffer: f32[1000,4]) -> f32[1000,4] {
  %buffer = f32[1000,4]{1,0} parameter(0)
  %slots = s32[8]{0} constant({...})
  %due = pred[] constant(true)
  %batch = f32[8,4]{1,0} fusion(%buffer, %slots), calls=%pick, metadata={op_name="jit(f)/vmap(update)/while/body/sample/gather"}
  ROOT %choice = f32[1000,4]{1,0} conditional(%due, %buffer, %buffer), branch_computations={%idle, %busy}
}

%call_home (bits: pred[16]) -> pred[16] {
  %bits = pred[16]{0} parameter(0)
  ROOT %answer = pred[16]{0} custom-call(%bits), custom_call_target="xla_ffi_python_gpu_callback"
}

ENTRY %main (state: f32[1000,4], new: f32[1,4], slot: s32[]) -> f32[1000,4] {
  %state = f32[1000,4]{1,0} parameter(0)
  %new = f32[1,4]{1,0} parameter(1)
  %slot = s32[] parameter(2)
  %flags = pred[16]{0} constant({...})
  %open = pred[16]{0} while(%flags), condition=%test, body=%call_home, metadata={op_name="jit(f)/collect/while"}
  %stored = f32[1000,4]{1,0} fusion(%state, %new, %slot), calls=%put, metadata={op_name="jit(f)/store/scatter"}
  ROOT %loop = f32[1000,4]{1,0} while(%stored), condition=%test, body=%turn, metadata={op_name="jit(f)/vmap(update)/while"}, backend_config={"known_trip_count":{"n":"10"}}
}
"""  # noqa: E501


@pytest.fixture
def events():
    return launches.events(hlo.parse(MODULE))


def test_work_is_summed_by_scope_over_the_turns_of_each_loop(events):
    gather, copy = 128 + 32 + 128, 2 * 16_000
    assert launches.by_scope(events) == {
        "update": Work(launches=20, host_waits=10, bytes=10 * (gather + copy)),
        "collect": Work(launches=2, host_waits=2, bytes=32),
        "store": Work(launches=1, host_waits=0, bytes=16 + 4 + 16),
    }


def test_one_pass_of_a_loop_is_split_by_the_scopes_inside_it(events):
    inside = launches.by_scope(launches.in_one_pass(events, "update"))
    assert inside == {"sample": Work(10, 0, 2880), "other": Work(10, 10, 320_000)}
    assert launches.in_one_pass(events, "store") == []


def test_a_rare_wait_is_never_rounded_away():
    assert Work(4, 1, 0).times(1 / 1000).rounded()["host_waits"] == 0.1
    assert Work(4, 3, 0).times(1 / 10).rounded()["host_waits"] == 0.3


def test_an_opcode_with_a_digit_is_counted():
    module = hlo.parse(MODULE.replace("copy(%old)", "atan2(%old, %old)"))
    assert launches.by_scope(launches.events(module))["update"].launches == 20


@pytest.mark.parametrize("wrapper", ["closed_call", "eval_jaxpr"])
def test_the_name_that_jax_gives_a_loop_s_body_is_no_scope(wrapper, events):
    module = hlo.parse(MODULE.replace("jit(f)/", f"jit(f)/while/body/{wrapper}/"))
    assert launches.by_scope(launches.events(module)) == launches.by_scope(events)
