"""Files that a release wrote must open in every later one. Never regenerate a fixture."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from acdc_envs import UsageError
from acdc_jax import load_policy
from acdc_jax.run_folder import FORMAT_VERSION, RunFolder

FIXTURES = Path(__file__).parents[1] / "fixtures"
FORMATS = [FIXTURES / f"format_{version}" for version in range(1, FORMAT_VERSION + 1)]


@pytest.mark.parametrize("fixture", FORMATS)
@pytest.mark.parametrize("source", ["run", "policy.npz"])
def test_a_stored_policy_acts_as_it_did(fixture, source):
    expected = json.loads((fixture / "expected.json").read_text())
    action = load_policy(fixture / source)(expected["obs"])
    np.testing.assert_allclose(action, expected["action"], atol=1e-6)


@pytest.mark.parametrize("fixture", FORMATS)
def test_a_stored_run_resumes(fixture, tmp_path, acdc):
    folder = RunFolder(shutil.copytree(fixture / "run", tmp_path / "run"))
    before = folder.read_metrics()
    settings = fixture / "settings.toml"
    assert acdc("train", "--config", settings, "--out", folder.path, "--epochs", 2)[0] == 0
    *kept, added = folder.read_metrics()
    assert kept == before and added["encoder_updates"] == before[-1]["encoder_updates"] + 4


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"format_version": FORMAT_VERSION + 1}))
    with pytest.raises(UsageError, match="upgrade"):
        load_policy(tmp_path)
