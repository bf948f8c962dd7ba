"""A training run from start to end: prepare or resume it, fit, and save the best model."""

import json
import sys

import cv2
import joblib
import torch
from accelerate.utils import set_seed

from subitize.models.loading import counter_for, load_counter, quiet, trained_tensors

from .cards import trained_card
from .declip import task as declip
from .loop import copy_into, fit, listed
from .optimization import new_accelerator
from .quanet import task as quanet
from .run import Progress, RunFolder
from .settings import Settings, parse_settings
from .task import Task

TASKS = {"quanet": quanet.prepare, "declip": declip.prepare}


def main() -> None:
    try:
        train(parse_settings())
    except (ValueError, OSError, FloatingPointError) as error:
        sys.exit(f"Error: {error}")


def train(settings: Settings) -> None:
    accelerator = new_accelerator(settings)
    on_cpu = accelerator.device.type == "cpu"
    cores = max(1, joblib.cpu_count(only_physical_cores=on_cpu) // accelerator.num_processes)
    if on_cpu:  # `accelerate launch` leaves each process one thread
        torch.set_num_threads(settings.threads or cores)
    cv2.setNumThreads(0)  # views are small, and its threads do not survive a fork
    folder = RunFolder(settings)
    folder.check()
    state = folder.load()
    set_seed(settings.seed)
    with accelerator.main_process_first():  # the others then find its downloads and caches
        task = TASKS[settings.family](settings, accelerator, state)
    folder.check_data(state, task.data)
    accelerator.wait_for_everyone()
    if accelerator.is_main_process:
        folder.claim()
    accelerator.init_trackers("logs")
    if not accelerator.log_with:
        accelerator.print('For training curves, run: pip install ".[tensorboard]"', file=sys.stderr)

    progress = Progress(**state["progress"]) if state else Progress()
    if settings.start and settings.compare_start and not state:
        # Loaded afresh, since the task may have told its model of new labels.
        progress.start_metrics = task.validate(load_counter(settings.start, accelerator.device))
        if accelerator.is_main_process:
            print(f"Before training: {listed(progress.start_metrics)}", file=sys.stderr)
    workers = (0 if on_cpu else cores - 1) if settings.workers is None else settings.workers
    if settings.uses > 1:  # one process keeps the encoded batches, and a worker has no GPU
        workers = min(workers, int(on_cpu))

    fit(settings, accelerator, task, progress, workers, folder, state)
    if accelerator.is_main_process:
        hand_over(settings, task, progress)
    accelerator.end_training()


def hand_over(settings: Settings, task: Task, progress: Progress) -> None:
    """Write the best model, or the starting one if none beat it, and say how it compares."""
    before, after = progress.start_metrics, progress.best_metrics or progress.start_metrics
    counter = load_counter(settings.start, "cpu") if settings.start else None
    if progress.best or counter is None:
        card = trained_card(settings, counter.card if counter else None, before, after)
        copy_into(trained_tensors(task.model), progress.best)
        counter = counter_for(task.model, task.processor, task.model.device)
        counter.card = card
    with quiet():
        counter.save_pretrained(settings.output)
    metrics = {**after, "before": before} if before else after
    (settings.output / "metrics.json").write_text(json.dumps(metrics, indent=2))
    if before:
        name, figure = ("MAE", "mae") if "mae" in before else ("Loss", "score")
        print(
            f"{name} on the held-out photos: {before[figure]:.2f} before, {after[figure]:.2f} after"
        )
        if not progress.best:
            print("Training did not improve on the starting model, so that is what was saved.")
    print(f"Saved the best model in {settings.output}", file=sys.stderr)
    if settings.push:
        print(counter.push_to_hub(settings.push))
