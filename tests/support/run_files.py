"""Reading back what runs wrote, without the product's readers where it matters."""

import json
import signal
import struct

import numpy as np
import orbax.checkpoint as ocp
import pytest

from acdc_jax.host.signals import Interrupted
from acdc_jax.runs.folder import RunFolder
from acdc_jax.runs.training import train_epochs

# Two copies of a smoke run's normaliser and actor on the task Point, which has 6 inputs.
POINT_POLICY_BYTES = 2 * 4 * (2 * 6 + 7 * 32 + 2 * 33 * 32 + 33 * 3)


def stopped_after_two_epochs(config):
    """The folder of an unfinished run, which has saved epochs 1 and 2."""
    with pytest.raises(Interrupted):
        for _ in train_epochs(config):
            signal.raise_signal(signal.SIGTERM)
    return config.folder


def checkpoints(folder):
    return sorted(path.name for path in (folder / "checkpoints").iterdir())


def cut_last_line(folder):
    text = (file := folder / "metrics.jsonl").read_bytes()
    file.write_bytes(text[:-40])


def untimed_metrics(folder):
    return [
        {key: value for key, value in line.items() if not key.endswith(("seconds", "per_second"))}
        for line in RunFolder(folder).read_metrics()
    ]


def saved_state(folder, epoch):
    state = ocp.PyTreeCheckpointer().restore(folder / "checkpoints" / str(epoch) / "state")
    return {name: np.asarray(array) for name, array in state.items() if name != "checksum"}


def results(folder):
    """Metrics without their timings, and the whole final state."""
    lines = untimed_metrics(folder)
    return lines, {name: array.tobytes() for name, array in saved_state(folder, len(lines)).items()}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def wandb_records(file):
    """A .wandb file is a LevelDB log after a 7-byte header: records, cut at blocks of 32 KiB."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, place, pieces = file.read_bytes(), 7, b""
    while place < len(data):
        if (left := 32768 - place % 32768) < 7:
            place += left
            continue
        _, length, kind = struct.unpack_from("<IHB", data, place)
        pieces += data[place + 7 : place + 7 + length]
        place += 7 + length
        if kind in (1, 4):  # A whole record, or the last piece of one.
            yield Record.FromString(pieces)
            pieces = b""


def wandb_history(records):
    rows = [
        {
            item.key or item.nested_key[0]: json.loads(item.value_json)
            for item in record.history.item
        }
        for record in records
        if record.HasField("history")
    ]
    return [{key: row[key] for key in row if not key.startswith("_")} for row in rows]
