"""The wandb workspace: which metrics are drawn, and against what."""

from wandb_workspaces import workspaces
from wandb_workspaces.reports.v2 import LinePlot

from acdc_jax.runs.wandb_logger import X_AXES

_LOGARITHMIC = ("lambda",)
# Each panel's x axis and metrics.
SECTIONS: dict[str, list[tuple[str, ...]]] = {
    "Success by method": [
        *((axis, "success_rate") for axis in X_AXES),
        ("env_steps", "train_success_rate"),
    ],
    "Curriculum": [("epoch", "lambda"), ("epoch", "eta"), ("epoch", "effective_sample_share")],
    "Encoder": [
        ("epoch", "contrastive_loss"),
        ("epoch", "norm_loss"),
        ("epoch", "positive_norm", "negative_norm"),
    ],
    "Teacher": [
        ("env_steps", "eval_return", "train_return"),
        ("env_steps", "gate_position_distance", "gate_width_distance"),
        ("env_steps", "causal_metric"),
    ],
    "Learner": [("epoch", "critic_loss"), ("epoch", "mean_q"), ("epoch", "dropped_episodes")],
    "Speed": [("epoch", "steps_per_second"), ("epoch", "epoch_seconds")],
}


def workspace(entity: str, project: str) -> workspaces.Workspace:
    """Return our wandb workspace for `entity` and `project`, not yet saved.

    In each panel a line is the median of a group's seeds, and its band is their range.
    """
    return workspaces.Workspace(
        entity=entity,
        project=project,
        name="acdc-jax",
        sections=[
            workspaces.Section(name=name, panels=[_panel(*plot) for plot in plots], is_open=True)
            for name, plots in SECTIONS.items()
        ],
        runset_settings=workspaces.RunsetSettings(groupby=[workspaces.Metric("Group")]),
    )


def _panel(axis: str, *metrics: str) -> LinePlot:
    return LinePlot(
        title=f"{', '.join(metrics)} by {axis}",
        x=axis,
        y=list(metrics),
        log_y=metrics[0] in _LOGARITHMIC,
        groupby_aggfunc="median",
        groupby_rangefunc="minmax",
    )
