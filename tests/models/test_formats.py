"""Models that earlier releases saved."""

import json
from copy import deepcopy
from pathlib import Path

import torch
from safetensors.torch import save_file

import subitize
from subitize.models.loading import TRAINED_FILE, trained_tensors, untrained
from subitize.training.quanet.upgrade import upgraded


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


def test_a_quanet_with_no_token_norm_counts_alike_once_upgraded(counter, coins):
    config = deepcopy(counter.model.config)
    config.normalize_tokens, config.known_words = False, []
    torch.manual_seed(0)
    old = untrained(config).eval()
    config.presence_range = (-1, 0)
    inputs = counter.processor(images=coins.resize((112, 112)), text="coins")
    with torch.no_grad():
        for name, parameter in old.named_parameters():
            if name.startswith(("image_projection.", "guidance_projection.2.")):
                parameter *= 20
        before = old(**inputs).density_map
        config.normalize_tokens = True
        new = upgraded(old, ["coins"], inputs["pixel_values"]).eval()
        after = new(**inputs).density_map
    assert new.recogniser is not None
    assert isinstance(new.token_norm, torch.nn.LayerNorm)
    assert (after - before).abs().sum() < 0.1 * before.sum()
