"""The installed project, used from outside the checkout as its manual says."""

import json
import re
import shutil
import subprocess
import sys
from importlib.metadata import files
from pathlib import Path

import pytest
from conftest import ROOT


@pytest.mark.parametrize(("page", "blocks"), [("README.md", None), ("docs/usage.md", 1)])
def test_the_manuals_python_runs(tmp_path, page, blocks):
    shutil.copytree(ROOT / "subitize" / "examples", tmp_path / "subitize" / "examples")
    snippets = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[:blocks]
    command = [sys.executable, "-P", "-c", "\n".join(snippets)]
    assert round(float(subprocess.check_output(command, cwd=tmp_path).split()[0])) == 24


def test_the_command_counts_with_the_installed_weights(tmp_path, coins_file):
    command = [Path(sys.executable).with_name("subitize"), "count", coins_file, "-m", "declip"]
    row = json.loads(subprocess.check_output([*command, "--json"], cwd=tmp_path))
    assert (row["prompt"], row["count"] < 3) == ("people", True)


def test_the_wheel_holds_every_file_of_the_packages():
    installed = {str(path) for path in files("subitize")}
    if any("editable" in name for name in installed) or "pyproject.toml" in installed:
        pytest.skip("the project is not installed from a wheel")
    sources = [
        path for pattern in ("subitize/**/*.*", "modeling_*/*.py") for path in ROOT.glob(pattern)
    ]
    assert {str(path.relative_to(ROOT)) for path in sources if path.suffix != ".pyc"} <= installed


def test_counting_and_teaching_do_not_need_opencv():
    modules = "subitize.cli, subitize.demo, subitize.training.quanet.teaching"
    code = f"import sys; sys.modules['cv2'] = None; import {modules}"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
