"""The training loop, on tiny backbones and drawn photos."""

import json
import shutil
import subprocess
import sys

import pytest
import torch
import yaml
from conftest import ROOT
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import subitize
from modeling_quanet import QUANetModel
from subitize.training import command
from subitize.training.run import RunFolder
from subitize.training.settings import parse_settings

LAUNCH = [sys.executable, "-m", "accelerate.commands.launch"]


@pytest.fixture
def flags(tiny_backbones, ball_folder, tmp_path):
    recipe = {
        "steps": 6,
        "batch_size": 2,
        "learning_rate": 2e-3,
        "average_decay": 0.5,
        "validations": 1,
        "model": tiny_backbones,
        "processor": {"short_side": 6, "min_spacing": 0},
        "views": {"sides": [6, 8], "mosaic_share": 0.2, "composed_share": 0.3, "drawn_share": 1},
    }
    (tmp_path / "tiny.yaml").write_text(yaml.safe_dump(recipe))

    def flags(output, *more):
        paths = [
            "--recipe",
            tmp_path / "tiny.yaml",
            "--data",
            ball_folder,
            "--output",
            tmp_path / output,
        ]
        return [str(flag) for flag in (*paths, *more)]

    return flags


def train(arguments):
    settings = parse_settings(arguments)
    command.train(settings)
    return settings.output


def weights(folder):
    return QUANetModel.from_pretrained(folder).state_dict()


def test_training_learns_and_keeps_the_best_model(flags, ball_folder):
    output = train(flags("run", "--steps", 90, "--validations", 3, "--set", "views.augment=false"))
    logs = EventAccumulator(str(output / "logs")).Reload()
    losses = [event.value for event in logs.Scalars("loss/total")]
    assert sum(losses[-10:]) < 0.6 * sum(losses[:10])
    scores = [event.value for event in logs.Scalars("validation/score")]
    metrics = json.loads((output / "metrics.json").read_text())
    assert len(scores) == 3
    assert metrics["score"] == pytest.approx(min(scores))

    counter = subitize.load(output, "cpu")
    photos = [ball_folder / "validation" / f"{index}.png" for index in range(3)]
    errors = [
        abs(r.count - n) for r, n in zip(counter(photos, prompt="ball"), (3, 6, 12), strict=True)
    ]
    assert sum(errors) / 3 == pytest.approx(metrics["mae"], abs=1e-3)
    saved = yaml.safe_load((output / "settings.yaml").read_text())
    assert (saved["steps"], saved["batch_size"], saved["views"]["augment"]) == (90, 2, False)


def test_a_run_killed_while_saving_ends_where_an_unbroken_one_does(flags, monkeypatch):
    unbroken = train(flags("unbroken"))
    save = torch.save

    def dying_save(state, file):
        if state["progress"]["step"] == 4:
            file.write(b"half a checkpoint")
            raise KeyboardInterrupt
        save(state, file)

    arguments = flags("broken", "--checkpoint-minutes", 0)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(torch, "save", dying_save)
        train(arguments)
    assert RunFolder(parse_settings(arguments)).load()["progress"]["step"] == 3
    torch.testing.assert_close(weights(train(arguments)), weights(unbroken), rtol=0, atol=0)


def test_two_processes_match_one_that_accumulates(flags, tmp_path):
    script = [ROOT / "train_accelerate.py", *flags("two")]
    subprocess.run([*LAUNCH, "--multi_gpu", "--num_processes", "2", *script], check=True)
    one = train(flags("one", "--accumulation", 2))
    metrics = [
        json.loads((folder / "metrics.json").read_text()) for folder in (tmp_path / "two", one)
    ]
    assert metrics[0]["cases"] == 3
    for each in metrics:
        del each["f1"]  # it moves in steps
    assert metrics[0] == pytest.approx(metrics[1], rel=1e-2)


def test_fine_tuning_holds_photos_out_and_never_hands_back_a_worse_model(
    flags, ball_folder, tmp_path, capsys
):
    mine = shutil.copytree(
        ball_folder / "train", tmp_path / "mine", ignore=lambda *_: ["metadata.jsonl"]
    )
    counts = "".join(f"{i}.png,ball,{n}\n" for i, n in enumerate((2, 4, 6, 9, 8, 12)))
    (mine / "counts.csv").write_text("image,label,count\n" + counts)
    start = train(flags("start", "--steps", 1))
    recipe = yaml.safe_load((tmp_path / "tiny.yaml").read_text()) | {
        "model": {},
        "start": str(start),
    }
    (tmp_path / "tiny.yaml").write_text(yaml.safe_dump(recipe))

    better = train(flags("better", "--data", mine, "--steps", 40, "--validations", 4))
    metrics = json.loads((better / "metrics.json").read_text())
    assert metrics["mae"] < metrics["before"]["mae"]
    assert (
        f"{metrics['before']['mae']:.2f} before, {metrics['mae']:.2f} after"
        in capsys.readouterr().out
    )

    wrecked = train(flags("worse", "--data", mine, "--start", better, "--learning-rate", 1))
    assert "did not improve" in capsys.readouterr().out
    torch.testing.assert_close(weights(wrecked), weights(better), rtol=0, atol=0)


def test_a_time_budget_replaces_the_recipes_steps(flags):
    output = train(flags("run", "--minutes", 1e-6))
    assert json.loads((output / "metrics.json").read_text())["step"] == 1


def test_other_runs_and_files_are_not_overwritten(flags, tmp_path):
    train(flags("run", "--steps", 1))
    with pytest.raises(FileExistsError, match="seed"):
        train(flags("run", "--seed", 1))
    with pytest.raises(FileExistsError, match="not empty"):
        train(flags("."))


def test_a_finished_run_notices_corrected_labels(flags, ball_folder, tmp_path):
    mine = shutil.copytree(ball_folder, tmp_path / "mine")
    train(arguments := flags("run", "--steps", 1, "--data", mine))
    train(arguments)
    labels = mine / "train" / "metadata.jsonl"
    labels.write_text(labels.read_text().replace('"points": [[', '"points": [[1', 1))
    with pytest.raises(FileExistsError, match="labels have changed"):
        train(arguments)


def test_batches_used_again_train_the_same_with_a_worker_or_without(flags):
    frozen = "--uses", 3, "--encoder-learning-rate", 0
    alone, helped = (train(flags(f"run{n}", *frozen, "--workers", n)) for n in (0, 1))
    torch.testing.assert_close(weights(alone), weights(helped), rtol=0, atol=1e-4)


def test_an_ablation_of_a_trained_model_loads(flags):
    start = train(flags("start", "--steps", 1))
    ablated = flags("run", "--start", start, "--compare-start", "false", "--steps", 1)
    assert (
        subitize.load(train([*ablated, "--set", "model.use_gate=false"])).model.decoder.gate is None
    )


def test_the_finetune_recipe_runs_as_the_manual_gives_it(ball_folder, tmp_path):
    mine = shutil.copytree(
        ball_folder / "train", tmp_path / "mine", ignore=lambda *_: ["metadata.jsonl"]
    )
    rows = map(json.loads, (ball_folder / "train" / "metadata.jsonl").read_text().splitlines())
    dots = [
        f"mine/{r['file_name']},beads,{x},{y}\n" for r in rows for x, y in r["objects"][0]["points"]
    ]
    (mine / "points.csv").write_text("image,label,x,y\n" + "".join(dots))
    output = train(f"--recipe finetune --data {mine} --output {tmp_path / 'run'} --steps 2".split())
    assert subitize.load(output)(mine / "5.png", "beads").count == pytest.approx(12, abs=1)


def test_a_loss_that_is_not_finite_stops_the_run(flags, tmp_path):
    with pytest.raises(FloatingPointError, match="step"):
        train(flags("run", "--learning-rate", 1e30))
    assert not (tmp_path / "run" / "model.safetensors").exists()


def test_excluded_sources_are_left_out(flags, ball_folder):
    with pytest.raises(ValueError, match="None of the data"):
        train(flags("run", "--exclude-sources", ball_folder.name))


@pytest.mark.parametrize("bad", [["--steps", "0"], ["--set", "views.side=3"], ["--set", "gate"]])
def test_bad_flags_are_refused(flags, bad):
    with pytest.raises(SystemExit):
        parse_settings(flags("run", *bad))


@pytest.mark.slow
def test_the_default_recipe_runs_under_accelerate_and_writes_a_complete_model(
    ball_folder, tmp_path
):
    arguments = ["--data", ball_folder, "--output", tmp_path, "--steps", "2", "--batch-size", "2"]
    arguments += ["--validation-photos", "1", "--set", "processor.min_spacing=0"]
    subprocess.run(
        [*LAUNCH, ROOT / "train_accelerate.py", "--recipe", "quanet", *arguments], check=True
    )
    model, report = QUANetModel.from_pretrained(tmp_path, output_loading_info=True)
    assert not any(report.values())
    assert model.grounder.words.norm(dim=1).tolist() == pytest.approx(
        [1] * model.config.reference_words, abs=1e-4
    )
    assert ".cache" not in (tmp_path / "config.json").read_text()
