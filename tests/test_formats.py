"""Models that earlier releases saved."""

import json
from pathlib import Path

import torch
from safetensors.torch import save_file

import subitize
from subitize.loading import TRAINED_FILE, trained_tensors


def test_a_quanet_of_format_1_opens_whole(tmp_path, coins):
    """The fixture holds the settings of such a model, and the names and shapes of its tensors."""
    files = json.loads(Path(__file__).with_name("format_1.json").read_bytes())
    torch.manual_seed(0)
    tensors = {name: 0.05 * torch.randn(shape) for name, shape in files.pop("shapes").items()}
    save_file(tensors, tmp_path / TRAINED_FILE)
    for name, settings in files.items():
        (tmp_path / name).write_text(json.dumps(settings))

    counter = subitize.load(tmp_path, "cpu")
    torch.testing.assert_close(trained_tensors(counter.model), tensors, rtol=0, atol=0)
    assert counter.model.config.poisson_weight == counter.model.config.instance_weight == 0
    assert counter(coins, "coins").count >= 0
