"""Exported packages of both models, used as from outside the project."""

import json
import os
import re
import subprocess
import sys
from importlib.metadata import packages_distributions, requires

import pytest
import torch
import yaml
from conftest import wall_of_people
from packaging.utils import canonicalize_name
from PIL import Image
from transformers import AutoModel, AutoProcessor
from transformers.dynamic_module_utils import get_imports

import subitize
from subitize.models.onnx_export import save_onnx

WITHOUT_THE_PROJECT = """
import json, sys
for name in ("subitize", "modeling_quanet", "modeling_declip"):
    sys.modules[name] = None
import torch
from PIL import Image
from transformers import AutoConfig, AutoModel, AutoProcessor, pipeline

photo, prompt, trusted = Image.open(sys.argv[1]), sys.argv[2], {"trust_remote_code": True}
counter = pipeline("object-counting", model="model", device="cpu", **trusted)
found = {"count": counter(photo, prompt=prompt).count}
found["version"] = AutoConfig.from_pretrained("model", **trusted).format_version
counter.save_pretrained("again")

model = AutoModel.from_pretrained("again", **trusted)
processor = AutoProcessor.from_pretrained("again", **trusted)
model.freeze_backbones()
labels = {"training": True} if prompt == "people" else {"points": [[[50, 50]]]}
model.train()(**processor(images=photo, text=prompt, **labels)).loss.backward()
torch.optim.Adam(model.parameters(), 1e-4).step()
model.save_pretrained("tuned")
processor.save_pretrained("tuned")
again = pipeline("object-counting", model="tuned", device="cpu", **trusted)
inputs = processor(images=photo, text=prompt)
with torch.no_grad():
    models = counter.model, model.eval(), again.model
    found["passes"] = [each(**inputs).count.item() for each in models]
print(json.dumps(found))
"""


@pytest.fixture(scope="module", params=["quanet", "declip"])
def case(request, counter, declip, coins, tmp_path_factory):
    """A counter, its package, and a photo with its prompt."""
    folder = tmp_path_factory.mktemp(request.param)
    chosen, photo, prompt = counter, coins, "coins"
    if request.param == "declip":
        chosen, photo, prompt = declip, Image.fromarray(wall_of_people(14, 8)), "people"
    photo.save(folder / "photo.png")
    chosen.save_pretrained(folder / "model")
    return chosen, folder, folder / "photo.png", prompt


def test_a_package_counts_and_fine_tunes_with_neither_subitize_nor_a_network(case):
    counter, folder, photo, prompt = case
    offline = {"HF_HOME": str(folder / "home"), "HF_HUB_OFFLINE": "1"}
    command = [sys.executable, "-c", WITHOUT_THE_PROJECT, photo, prompt]
    found = json.loads(subprocess.check_output(command, cwd=folder, env=os.environ | offline))
    assert found["count"] == pytest.approx(counter(photo, prompt=prompt).count, rel=1e-4)
    assert found["version"] == counter.model.config.format_version
    shipped, tuned, reloaded = found["passes"]
    assert shipped != tuned == pytest.approx(reloaded, rel=1e-4)
    assert "## Data and terms" in (folder / "again" / "README.md").read_text()


def test_the_card_names_one_base_model_and_every_library_that_the_code_imports(case):
    package = case[1] / "model"
    card = (package / "README.md").read_text()
    assert isinstance(yaml.safe_load(card.split("---")[1])["base_model"], str)
    named = set(re.search("pip install (.*)", card)[1].split())
    named |= {
        re.match(r"[\w-]+", need)[0] for need in requires("transformers") if "extra" not in need
    }
    owners = packages_distributions()
    for module in {name for file in package.glob("*.py") for name in get_imports(file)}:
        if module not in sys.stdlib_module_names:
            assert {*map(canonicalize_name, owners[module])} & {*map(canonicalize_name, named)}, (
                module
            )


def test_loading_a_folder_runs_none_of_its_code(case, tmp_path):
    counter, folder, photo, prompt = case
    for file in (folder / "model").iterdir():
        if file.suffix == ".py":
            (tmp_path / file.name).write_text("raise SystemExit('the folder was trusted')")
        else:
            (tmp_path / file.name).symlink_to(file)
    assert subitize.load(tmp_path, "cpu")(photo, prompt).count == counter(photo, prompt).count
    model = AutoModel.from_pretrained(tmp_path)
    assert (type(model), model.use_kernels) == (type(counter.model), False)


@pytest.mark.slow
def test_batches_dtypes_and_devices(case):
    counter, folder, photo, prompt = case
    processor, image = AutoProcessor.from_pretrained(folder / "model"), Image.open(photo)
    processor.grid = 1  # DE-CLIP's; half precision is slow on a CPU
    inputs = processor(images=[image, image.resize((700, 600))], text=prompt, return_tensors="pt")
    model = AutoModel.from_pretrained(folder / "model", device_map="auto", dtype=torch.bfloat16)
    with torch.no_grad():
        exact, halved = counter.model(**inputs).count, model(**inputs.to(model.device)).count.cpu()
        widened = model.to("cpu", torch.float32)(**inputs.to("cpu")).count
    for counts in (halved, widened, exact.flip(0)):
        assert counts.tolist() == pytest.approx(exact.tolist(), rel=0.1, abs=0.3)


def test_onnx_graphs_match_pytorch_at_two_sizes_without_it(case, tmp_path, monkeypatch):
    counter, _, photo, prompt = case
    monkeypatch.setattr(counter, "exact", True)  # as the graphs are
    save_onnx(counter, tmp_path / "onnx")
    run = "import runpy, sys; sys.modules['torch'] = None; runpy.run_path('count.py')"
    for size, text in (
        ((384, 303), prompt),
        ((600, 400), "Coin." if prompt == "coins" else prompt),
    ):
        Image.open(photo).resize(size).save(path := tmp_path / "photo.png")
        printed = subprocess.check_output(
            [sys.executable, "-c", run, path, text], cwd=tmp_path / "onnx"
        )
        assert 10 < float(printed) == pytest.approx(counter(path, text).count, rel=0.01, abs=0.02)
