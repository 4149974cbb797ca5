"""The README's first command, with its real learner. `.ci/run` runs this with full optimisation."""

import json

import pytest

from acdc_jax import load_run


@pytest.mark.slow
def test_the_default_learner_pushes_the_block_within_three_epochs(acdc, tmp_path):
    code, printed, _ = acdc("train", "fetch_push", "--epochs", 3, "--out", tmp_path, "--json")
    assert code == 0
    config = (run := load_run(tmp_path)).config
    assert {score.shape for score in run.scores.values()} == {(600,)}
    assert (config["preset"], config["critic"], config["replay"]) == ("fast", "lookahead", "acdc")
    # An idle arm scores about 0.07, since some goals lie under the block.
    assert json.loads(printed)["success_rate"] >= 0.7
    in_stock = json.loads(acdc("eval", tmp_path, "--reference", "--episodes", 40, "--json")[1])
    assert in_stock["success_rate"] >= 0.7
