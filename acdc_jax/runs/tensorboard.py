"""A view of a run's metrics in TensorBoard. The run folder stays the record."""

import math
import time
from collections.abc import Mapping
from typing import Any

from acdc_jax.runs.folder import step_metric
from acdc_jax.runs.run import Run


class EventFile:
    """A run's one file of events. Opening it writes it anew from the run's history.

    So it drops the epochs that a killed run will train again, and gains those that it missed.
    Each epoch keeps its place in the same file, so a TensorBoard that is open reads on.
    """

    def __init__(self, run: Run) -> None:
        # `SummaryWriter` writes from a thread, and waits for ever if a full disk has ended that.
        from tensorboardX.proto.event_pb2 import Event
        from tensorboardX.record_writer import RecordWriter

        folder = run.folder.path.absolute() / "tensorboard"  # Or `s3:run` would name a bucket.
        folder.mkdir(exist_ok=True)
        self._writer = RecordWriter(str(folder / "events.out.tfevents.acdc"))
        self._began = time.time() - (run.history[-1]["seconds"] if run.history else 0)
        self._axis = step_metric(run.config)
        header = Event(wall_time=self._began, file_version="brain.Event:2")
        self._writer.write(header.SerializeToString())
        self.log(*run.history)

    def log(self, *epochs: Mapping[str, Any]) -> None:
        """Add the metrics of `epochs`, where a running TensorBoard sees them at once."""
        from tensorboardX.proto.event_pb2 import Event

        for metrics in epochs:
            event = Event(step=metrics[self._axis], wall_time=self._began + metrics["seconds"])
            for name, value in metrics.items():
                event.summary.value.add(tag=name, simple_value=math.nan if value is None else value)
            self._writer.write(event.SerializeToString())
        self._writer.flush()

    def close(self) -> None:
        """Close the file."""
        self._writer.close()
