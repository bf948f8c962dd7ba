"""Models and checkpoints that earlier releases saved. The expected figures are those releases'."""

import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModel, pipeline

import subitize
from subitize.models.loading import TRAINED_FILE, trained_tensors
from subitize.training.command import train
from subitize.training.run import FORMAT_2_QUANET, RunFolder
from subitize.training.settings import parse_settings

WEIGHTS = "subitize/weights/quanet"


def test_a_quanet_of_format_1_opens_whole(tmp_path, coins):
    """The fixture holds the settings of such a model, and the names and shapes of its tensors."""
    files = json.loads(Path(__file__).with_name("format_1.json").read_bytes())
    torch.manual_seed(0)
    tensors = {name: 0.05 * torch.randn(shape) for name, shape in files.pop("shapes").items()}
    save_file(tensors, tmp_path / TRAINED_FILE)
    for name, settings in files.items():
        (tmp_path / name).write_text(json.dumps(settings))

    counter = subitize.load(tmp_path, "cpu", exact=True)
    torch.testing.assert_close(trained_tensors(counter.model), tensors, rtol=0, atol=0)
    output = counter.model(**counter.processor(images=coins, text="coins"))
    faded = output.count * (output.presence - 0.4) / 0.2  # as that release did in doubt
    assert faded.item() == pytest.approx(6.8869, rel=1e-3)


@pytest.mark.parametrize(("commit", "count"), [("d28f006", 23.7885), ("d9d0dce", 22.9264)])
def test_a_released_model_makes_the_pass_that_it_made(released, coins, commit, count):
    counter = subitize.load(released(commit, WEIGHTS), "cpu", exact=True)
    output = counter.model(**counter.processor(images=coins, text="coins"))
    assert output.count.item() == pytest.approx(count, abs=1e-3)
    assert counter(coins, "coins").count == 24
    assert counter(coins, "horses").count == 0


def test_an_old_package_counts_through_the_auto_classes(released, coins, tmp_path):
    counter = subitize.load(released("d28f006", WEIGHTS), "cpu", exact=True)
    counter.save_pretrained(tmp_path)
    tensors = load_file(tmp_path / "model.safetensors")
    old = {
        k.replace("clip_image.backbone.", "text.backbone.visual."): v for k, v in tensors.items()
    }
    save_file(old, tmp_path / "model.safetensors", {"format": "pt"})
    (tmp_path / "pipeline.py").write_text("raise SystemExit('it knows only its own release')")
    torch.testing.assert_close(
        AutoModel.from_pretrained(tmp_path).state_dict(), counter.model.state_dict()
    )
    again = pipeline("object-counting", model=str(tmp_path), trust_remote_code=True, device="cpu")
    assert round(again(coins, prompt="coins").count) == 24


def test_a_version_1_checkpoint_resumes_on_the_model_that_it_started_from(
    released, ball_folder, tmp_path
):
    start = released("d9d0dce", WEIGHTS)
    assert json.loads(FORMAT_2_QUANET.read_bytes())["config"] == json.loads(
        (start / "config.json").read_bytes()
    )
    flags = f"--recipe finetune --data {ball_folder} --output {tmp_path} --batch-size 1"
    flags += " --compare-start false --validations 1 --validation-photos 1 --set views.probes=1"
    train(parse_settings([*flags.split(), "--start", str(start), "--steps", "1"]))
    state = torch.load(tmp_path / "checkpoint.pt")
    del state["blueprint"], state["data"]
    torch.save(state | {"version": 1}, tmp_path / "checkpoint.pt")
    settings = parse_settings([*flags.split(), "--steps", "2"])
    RunFolder(settings).claim()  # now as if it had started from the model named "quanet"

    train(settings)
    assert RunFolder(settings).load()["progress"]["step"] == 2
    assert subitize.load(tmp_path, "cpu", exact=True).model.object_head is None
