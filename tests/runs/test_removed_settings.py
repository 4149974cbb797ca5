"""A stored run with settings that are gone. The release that wrote it recorded the answers."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from acdc_envs import UsageError
from acdc_jax import load_run, train
from acdc_jax.policy.saved import SavedPolicy

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format_2"
RUN = FIXTURES / "removed"


def test_it_opens_whole_and_acts_as_it_did():
    run, expected = load_run(RUN), json.loads(RUN.with_suffix(".json").read_text())
    for policy in (run.policy, SavedPolicy.of(RUN).through_agent(import_code=False)):
        np.testing.assert_allclose(policy(expected["obs"]), expected["action"], atol=1e-5)
    np.testing.assert_allclose(run.q(expected["obs"], expected["action"]), expected["q"], 1e-5)
    np.testing.assert_allclose(run.scores["weight"], expected["weight"], 1e-5)


def test_training_it_further_is_refused_by_name(tmp_path):
    run = shutil.copytree(RUN, tmp_path / "run")
    before = (run / "config.json").read_bytes()
    for where in ({"out": run}, {"out": tmp_path / "new", "init_from": run}):
        with pytest.raises(UsageError, match=r"encoder_goal.*norm_power.*relative_inputs"):
            train({"task": "fetch_push", "preset": "smoke", **where})
    assert (run / "config.json").read_bytes() == before
