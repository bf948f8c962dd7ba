"""The training loop. It knows a model only by `model(**batch).loss`."""

import math
import sys
import time
from collections import defaultdict
from collections.abc import Iterator

import torch
from accelerate import Accelerator
from accelerate.utils import send_to_device
from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn
from torch.utils.data import DataLoader
from tqdm import tqdm

from subitize.counting.integers import integer_blocks_of, with_integers
from subitize.models.loading import counter_for, settings_of

from .optimization import new_optimizer, rate_factor
from .run import Checkpoint, Progress, RunFolder
from .settings import Settings
from .task import Batch, Task

GPU_STEPS_A_LOOK = 20  # reading the loss makes a GPU finish its queue


def fit(
    settings: Settings,
    accelerator: Accelerator,
    task: Task,
    progress: Progress,
    workers: int = 0,
    folder: RunFolder | None = None,
    state: Checkpoint | None = None,
) -> None:
    """Train until the budget is spent, going on from `state`. `progress` gets the best weights."""
    device = task.model.device
    optimizer = new_optimizer(task.model, settings)
    peak_rates = [group["lr"] for group in optimizer.param_groups]
    weights = task.weights(task.model)  # views of the live tensors
    average = cloned(weights)
    frozen = [
        block
        for block in integer_blocks_of(task.model)
        if settings.mixed_precision == "auto"
        and not any(p.requires_grad for p in block.parameters())
    ]
    network, optimizer = accelerator.prepare(with_integers(task.model, frozen), optimizer)
    if state:
        copy_into(weights, state["weights"])
        copy_into(average, state["average"])
        optimizer.load_state_dict(state["optimizer"])
        if accelerator.scaler and state["scaler"]:
            accelerator.scaler.load_state_dict(state["scaler"])

    loader = batches_from(progress.step * settings.accumulation, task, accelerator, workers)
    bar = tqdm(
        total=100,
        initial=100 * progress.share(settings),
        disable=not accelerator.is_main_process,
        desc="Training",
        bar_format="{l_bar}{bar}| {elapsed}<{remaining}{postfix}",
        mininterval=1,
        leave=folder is not None,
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
                with task.arithmetic(device):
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
        steps_a_look = 1 if device.type == "cpu" else GPU_STEPS_A_LOOK
        if progress.step % steps_a_look and not is_due(settings, share, progress):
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
            metrics = task.validate(counter_for(task.model, task.processor, device))
            copy_into(weights, live)
            accelerator.log({f"validation/{k}": v for k, v in metrics.items()}, progress.step)
            if progress.is_best(metrics):
                progress.best, progress.best_score = cloned(average), metrics["score"]
                progress.best_metrics = {"step": progress.step, **metrics}
            if folder and accelerator.is_main_process:
                bar.write(f"Step {progress.step}: {listed(metrics)}", file=sys.stderr)
        if (
            folder
            and accelerator.is_main_process
            and (due or progress.seconds - saved >= 60 * settings.checkpoint_minutes)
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
    accelerator.unwrap_model(network, keep_fp32_wrapper=False)


def batches_from(first: int, task: Task, accelerator: Accelerator, workers: int) -> Iterator[Batch]:
    """Batch i depends only on the seed and i, so a resumed run sees what an unbroken one would."""
    world, device = accelerator.num_processes, task.model.device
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


def listed(metrics: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:.3g}" for name, value in metrics.items())


def cloned(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.clone() for name, tensor in tensors.items()}


def copy_into(tensors: dict[str, Tensor], values: dict[str, Tensor]) -> None:
    for name, tensor in tensors.items():
        tensor.copy_(values[name])
