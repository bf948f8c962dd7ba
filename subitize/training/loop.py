"""The training loop. It knows a model only by `model(**batch).loss`."""

import json
import math
import sys
import time
from collections import defaultdict
from collections.abc import Iterator

import cv2
import joblib
import torch
from accelerate import Accelerator
from accelerate.utils import send_to_device, set_seed
from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn
from torch.utils.data import DataLoader
from tqdm import tqdm

from subitize.counting.integers import integer_blocks_of, with_integers
from subitize.counting.precision import fast_attention
from subitize.models.loading import counter_for, load_counter, quiet, settings_of, trained_tensors

from .cards import trained_card
from .declip import task as declip
from .optimization import new_accelerator, new_optimizer, rate_factor
from .quanet import task as quanet
from .run import Progress, RunFolder
from .settings import Settings, parse_settings
from .task import Batch, Task

TASKS = {"quanet": quanet.prepare, "declip": declip.prepare}
GPU_STEPS_A_LOOK = 20  # reading the loss makes a GPU finish its queue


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

    optimizer = new_optimizer(task.model, settings)
    peak_rates = [group["lr"] for group in optimizer.param_groups]
    weights = trained_tensors(task.model)  # views of the live tensors
    average = cloned(weights)
    frozen = [
        block
        for block in integer_blocks_of(task.model)
        if settings.mixed_precision == "auto"
        and not any(p.requires_grad for p in block.parameters())
    ]
    network, optimizer = accelerator.prepare(with_integers(task.model, frozen), optimizer)
    progress = Progress()
    if state:
        progress = Progress(**state["progress"])
        copy_into(weights, state["weights"])
        copy_into(average, state["average"])
        optimizer.load_state_dict(state["optimizer"])
        if accelerator.scaler and state["scaler"]:
            accelerator.scaler.load_state_dict(state["scaler"])
    elif settings.start and settings.compare_start:
        # Loaded afresh, since the task may have told its model of new labels.
        progress.start_metrics = task.validate(load_counter(settings.start, accelerator.device))
        if accelerator.is_main_process:
            print(f"Before training: {listed(progress.start_metrics)}", file=sys.stderr)

    workers = (0 if on_cpu else cores - 1) if settings.workers is None else settings.workers
    if settings.uses > 1:  # one process keeps the encoded batches, and a worker has no GPU
        workers = min(workers, int(on_cpu))
    loader = batches_from(progress.step * settings.accumulation, task, accelerator, workers)
    bar = tqdm(
        total=100,
        initial=100 * progress.share(settings),
        disable=not accelerator.is_main_process,
        desc="Training",
        bar_format="{l_bar}{bar}| {elapsed}<{remaining}{postfix}",
        mininterval=1,
    )
    started, saved = time.monotonic() - progress.seconds, progress.seconds
    logs: dict[str, list[Tensor]] = defaultdict(list)  # a batch need not have every loss

    while (share := progress.share(settings)) < 1:
        for group, peak in zip(optimizer.param_groups, peak_rates, strict=True):
            group["lr"] = peak * rate_factor(settings, progress.step, share)
        torch.manual_seed(hash((settings.seed, progress.step, accelerator.process_index)))
        network.train()
        for _ in range(settings.accumulation):
            with accelerator.accumulate(network):
                batch = next(loader)
                with fast_attention(accelerator.device):
                    output = network(**batch)
                accelerator.backward(output.loss)
                if accelerator.sync_gradients and settings.max_grad_norm:
                    accelerator.clip_grad_norm_(network.parameters(), settings.max_grad_norm)
                optimizer.step()
                optimizer.zero_grad()
            for name, loss in {"total": output.loss, **output.losses}.items():
                logs[name].append(loss.detach())
        progress.step += 1
        decay = min(settings.average_decay, progress.step / (progress.step + 9))
        get_ema_multi_avg_fn(decay)(list(average.values()), list(weights.values()), None)
        if not (
            on_cpu or is_due(settings, share, progress) or progress.step % GPU_STEPS_A_LOOK == 0
        ):
            continue

        # Averaged over the processes, so that all of them stop and validate at the same step.
        losses = {f"loss/{name}": torch.stack(each).mean().item() for name, each in logs.items()}
        logs.clear()
        own = [time.monotonic() - started, losses["loss/total"]]
        figures = accelerator.reduce(torch.tensor(own, device=accelerator.device), "mean")
        progress.seconds, total = figures.tolist()
        if not math.isfinite(total):
            raise FloatingPointError(
                f"The loss is {total} at step {progress.step}. Try a lower learning rate."
            )
        accelerator.log(losses | {"loss/total": total}, progress.step)
        bar.set_postfix(step=progress.step, loss=f"{total:.3f}", refresh=False)
        bar.update(100 * progress.share(settings) - bar.n)

        if due := is_due(settings, share, progress):
            live = cloned(weights)
            copy_into(weights, average)
            network.eval()
            metrics = task.validate(counter_for(task.model, task.processor, accelerator.device))
            copy_into(weights, live)
            accelerator.log({f"validation/{k}": v for k, v in metrics.items()}, progress.step)
            if progress.is_best(metrics):
                progress.best, progress.best_score = cloned(average), metrics["score"]
                progress.best_metrics = {"step": progress.step, **metrics}
            if accelerator.is_main_process:
                bar.write(f"Step {progress.step}: {listed(metrics)}", file=sys.stderr)
        if accelerator.is_main_process and (
            due or progress.seconds - saved >= 60 * settings.checkpoint_minutes
        ):
            saved = progress.seconds
            folder.save(
                {
                    "progress": vars(progress),
                    "blueprint": {
                        "config": settings_of(task.model.config),
                        "processor": settings_of(task.processor),
                    },
                    "data": task.data,
                    "weights": weights,
                    "average": average,
                    "optimizer": optimizer.state_dict(),
                    "scaler": accelerator.scaler and accelerator.scaler.state_dict(),
                }
            )

    bar.close()
    if accelerator.is_main_process:
        hand_over(settings, task, progress)
    accelerator.end_training()


def batches_from(first: int, task: Task, accelerator: Accelerator, workers: int) -> Iterator[Batch]:
    """Batch i depends only on the seed and i, so a resumed run sees what an unbroken one would."""
    world, device = accelerator.num_processes, accelerator.device
    for batch in DataLoader(
        task.batches,
        batch_size=None,
        sampler=range(first * world + accelerator.process_index, sys.maxsize, world),
        num_workers=workers,
        prefetch_factor=4 if workers else None,
        # Python's default would import PyTorch and copy the cut-outs again for each worker.
        multiprocessing_context="fork" if workers and sys.platform == "linux" else None,
        pin_memory=device.type == "cuda",
        generator=torch.Generator(),  # or starting would draw from the seeded global one
    ):
        yield send_to_device(batch, device, non_blocking=True)


def is_due(settings: Settings, share_before: float, progress: Progress) -> bool:
    return int(progress.share(settings) * settings.validations) > int(
        share_before * settings.validations
    )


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


def listed(metrics: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:.3g}" for name, value in metrics.items())


def cloned(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.clone() for name, tensor in tensors.items()}


def copy_into(tensors: dict[str, Tensor], values: dict[str, Tensor]) -> None:
    for name, tensor in tensors.items():
        tensor.copy_(values[name])
