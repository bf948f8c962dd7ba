"""Uploads and downloads, through huggingface_hub's own client and a stand-in server."""

import json
import os
import subprocess
import sys
from threading import Thread

import pytest
import yaml
from conftest import ROOT
from hub_server import Hub


@pytest.fixture
def hub():
    with Hub() as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def python(hub, tmp_path):
    settings = {"HF_ENDPOINT": hub.url, "HF_TOKEN": "hf_stand_in", "HF_HUB_DISABLE_XET": "1"}
    settings |= {"HF_HOME": str(tmp_path / "home"), "HF_HUB_CACHE": str(tmp_path / "cache")}

    def python(*arguments, **options):
        command = [sys.executable, *map(str, arguments)]
        return subprocess.check_output(command, env=os.environ | settings, text=True, **options)

    return python


def test_a_trained_model_is_pushed_privately_and_loads_by_its_id(
    hub, python, tiny_backbones, ball_folder, tmp_path
):
    recipe = {"steps": 1, "model": tiny_backbones, "processor": {"short_side": 6, "min_spacing": 0}}
    (tmp_path / "tiny.yaml").write_text(yaml.safe_dump(recipe))
    flags = "--recipe", tmp_path / "tiny.yaml", "--data", ball_folder, "--output", tmp_path / "run"
    python(ROOT / "train_accelerate.py", *flags, "--push", "me/balls")
    files = hub.files["me/balls"]
    assert hub.created["me/balls"]["visibility"] == "private"
    assert {"README.md", "model.safetensors", "modeling_quanet.py", "tokenizer.json"} < files.keys()
    assert {name.rpartition(".")[2] for name in files} == {"md", "safetensors", "py", "json"}
    assert "metrics.json" not in files
    assert not [name for name, data in files.items() if str(tmp_path.parent).encode() in data]
    card = files["README.md"].decode()
    assert yaml.safe_load(card.split("---")[1])["library_name"] == "transformers"
    assert all(part in card for part in ('model="me/balls"', "| MAE |", "## Limits"))

    for name in files:
        if name.endswith(".py"):
            files[name] = b"raise SystemExit('the repository was trusted')"
    script = """
import json, sys, subitize
remote, local = subitize.load("me/balls"), subitize.load(sys.argv[1])
print(json.dumps([counter(sys.argv[2], prompt="balls").count for counter in (remote, local)]))
remote.push_to_hub("me/shown", private=False)
remote.model.push_to_hub("me/bare")
"""
    printed = python("-c", script, tmp_path / "run", ball_folder / "train" / "0.png")
    by_id, by_folder = json.loads(printed.splitlines()[0])
    assert by_id == by_folder > 0
    assert [hub.created[f"me/{k}"]["visibility"] for k in ("shown", "bare")] == [
        "public",
        "private",
    ]
    assert "| MAE |" in hub.files["me/shown"]["README.md"].decode()


def test_pickled_weights_are_never_loaded(hub, python):
    config = (ROOT / "subitize" / "weights" / "declip" / "config.json").read_bytes()
    hub.files["them/old"] = {"config.json": config, "pytorch_model.bin": b"a pickle"}
    script = """
import subitize
try:
    subitize.load("them/old")
except OSError as error:
    print(error)
"""
    assert "safetensors" in python("-c", script)


def test_deploy_uploads_a_private_space_with_its_weights(hub, python):
    assert "spaces/me/counter" in python("-m", "subitize", "deploy", "me/counter")
    request, files = hub.created["me/counter"], hub.files["me/counter"]
    assert (request["visibility"], request["sdk"]) == ("private", "gradio")
    for name in ("quanet", "declip"):
        assert {
            f"subitize/weights/{name}/trained.safetensors",
            f"modeling_{name}/__init__.py",
        } < files.keys()
    assert yaml.safe_load(files["README.md"].split(b"---")[1])["app_file"] in files
    assert b"transformers" in files["requirements.txt"]
    assert b"pytest" not in files["requirements.txt"]


def test_a_free_account_is_told_of_zero_gpu_and_gets_it(hub, python):
    hub.paid = False
    with pytest.raises(subprocess.CalledProcessError) as refusal:
        python("-m", "subitize", "deploy", "me/counter", stderr=subprocess.STDOUT)
    assert "paid plan. Pass --zero-gpu" in refusal.value.output
    python("-m", "subitize", "deploy", "me/counter", "--zero-gpu")
    assert hub.created["me/counter"]["hardware"] == "zero-a10g"
    assert b"spaces" in hub.files["me/counter"]["requirements.txt"].split()
