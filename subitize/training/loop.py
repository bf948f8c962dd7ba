"""The training loop. It knows a model only by `model(**batch).loss`."""

import json
import math
import sys
import time
from typing import Any

import joblib
import numpy as np
import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from accelerate.utils import gather_object, send_to_device, set_seed
from datasets import Dataset, concatenate_datasets
from torch.utils.data import DataLoader
from tqdm import tqdm

from subitize.data.readers import MissingSplitError, read
from subitize.evaluation import count_cases, summarize
from subitize.loading import counter_for, quiet, trained_tensors

from .quanet import prepare
from .run import Progress, RunFolder
from .settings import Settings, parse_settings

VALIDATION_ABSENT_PROMPTS = 4


def main() -> None:
    try:
        train(parse_settings())
    except (ValueError, OSError, FloatingPointError) as error:
        sys.exit(f"Error: {error}")


def train(settings: Settings) -> None:
    accelerator = new_accelerator(settings)
    if accelerator.device.type == "cpu":  # `accelerate launch` leaves each process one thread
        cores = joblib.cpu_count(only_physical_cores=True)  # honours a container's limits
        torch.set_num_threads(settings.threads or max(1, cores // accelerator.num_processes))
    folder = RunFolder(settings)
    folder.check()
    photos = gather_photos(settings, "train", settings.max_photos)
    held_out = gather_photos(settings, settings.validation_split, settings.validation_photos)
    set_seed(settings.seed)
    with accelerator.main_process_first():  # the others then find its downloads and caches
        model, processor, batches = prepare(settings, photos, accelerator.device)
    accelerator.wait_for_everyone()
    if accelerator.is_main_process:
        folder.claim()
    accelerator.init_trackers("logs")

    optimizer = new_optimizer(model, settings)
    peak_rates = [group["lr"] for group in optimizer.param_groups]
    weights = trained_tensors(model)  # views of the live tensors
    average = {name: tensor.clone() for name, tensor in weights.items()}
    network, optimizer = accelerator.prepare(model, optimizer)
    progress = Progress()
    if state := folder.load():
        progress = Progress(**state["progress"])
        copy_into(weights, state["weights"])
        copy_into(average, state["average"])
        optimizer.load_state_dict(state["optimizer"])
        if accelerator.scaler and state["scaler"]:
            accelerator.scaler.load_state_dict(state["scaler"])

    # Batch i depends only on the seed and i, so a resumed run sees what an unbroken one would.
    world, rank = accelerator.num_processes, accelerator.process_index
    indices = range(progress.step * settings.accumulation * world + rank, sys.maxsize, world)
    loader = iter(
        DataLoader(batches, batch_size=None, sampler=indices, num_workers=settings.workers)
    )
    counter = counter_for(model, processor, accelerator.device)
    bar = tqdm(
        total=100,
        initial=100 * progress.share(settings),
        disable=not accelerator.is_main_process,
        desc="Training",
        bar_format="{l_bar}{bar}| {elapsed}<{remaining}{postfix}",
        mininterval=1,
    )
    started, saved = time.monotonic() - progress.seconds, progress.seconds

    while (share := progress.share(settings)) < 1:
        for group, peak in zip(optimizer.param_groups, peak_rates, strict=True):
            group["lr"] = peak * rate_factor(settings, progress.step, share)
        torch.manual_seed(hash((settings.seed, progress.step, rank)))
        network.train()
        logs: dict[str, torch.Tensor] = {}
        for _ in range(settings.accumulation):
            with accelerator.accumulate(network):
                output = network(**send_to_device(next(loader), accelerator.device))
                accelerator.backward(output.loss)
                if accelerator.sync_gradients and settings.max_grad_norm:
                    accelerator.clip_grad_norm_(network.parameters(), settings.max_grad_norm)
                optimizer.step()
                optimizer.zero_grad()
            for name, value in {"total": output.loss, **output.losses}.items():
                logs[name] = logs.get(name, 0) + value.detach() / settings.accumulation
        progress.step += 1
        decay = min(settings.average_decay, progress.step / (progress.step + 9))
        for name, tensor in average.items():
            tensor.lerp_(weights[name], 1 - decay)

        # Averaged over the processes, so that all of them stop and validate at the same step.
        clock = torch.tensor(time.monotonic() - started, device=accelerator.device)
        progress.seconds, *values = accelerator.reduce(
            torch.stack([clock, *logs.values()]), "mean"
        ).tolist()
        if not math.isfinite(values[0]):
            raise FloatingPointError(
                f"The loss is {values[0]} at step {progress.step}. Try a lower learning rate."
            )
        accelerator.log({f"loss/{k}": v for k, v in zip(logs, values, strict=True)}, progress.step)
        bar.set_postfix(step=progress.step, loss=f"{values[0]:.3f}", refresh=False)
        bar.update(100 * progress.share(settings) - bar.n)

        due = int(progress.share(settings) * settings.validations) > int(
            share * settings.validations
        )
        if due:
            live = {name: tensor.clone() for name, tensor in weights.items()}
            copy_into(weights, average)
            score, metrics = validate(accelerator, counter, held_out)
            copy_into(weights, live)
            accelerator.log({f"validation/{k}": v for k, v in metrics.items()}, progress.step)
            if progress.best_score is None or score < progress.best_score:
                progress.best = {name: tensor.clone() for name, tensor in average.items()}
                progress.best_score, progress.best_metrics = (
                    score,
                    {"step": progress.step, **metrics},
                )
            if accelerator.is_main_process:
                figures = ", ".join(f"{name} {value:.3g}" for name, value in metrics.items())
                bar.write(f"Step {progress.step}: {figures}", file=sys.stderr)
        if accelerator.is_main_process and (
            due or progress.seconds - saved >= 60 * settings.checkpoint_minutes
        ):
            saved = progress.seconds
            folder.save(
                {
                    "progress": vars(progress),
                    "weights": weights,
                    "average": average,
                    "optimizer": optimizer.state_dict(),
                    "scaler": accelerator.scaler and accelerator.scaler.state_dict(),
                }
            )

    bar.close()
    if accelerator.is_main_process:
        copy_into(weights, progress.best or average)
        with quiet():
            counter.save_pretrained(settings.output)
        (settings.output / "metrics.json").write_text(json.dumps(progress.best_metrics, indent=2))
        print(f"Saved the best model in {settings.output}", file=sys.stderr)
    accelerator.end_training()


def new_accelerator(settings: Settings) -> Accelerator:
    precision: str = settings.mixed_precision
    if precision == "auto":
        precision = "no"
        if torch.cuda.is_available():
            precision = (
                "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
            )
    return Accelerator(
        cpu=not torch.cuda.is_available(),  # unless told so, CPU processes would each train alone
        mixed_precision=precision,
        gradient_accumulation_steps=settings.accumulation,
        log_with="tensorboard",
        project_dir=settings.output,
        # A loss that is turned off leaves its layers without gradients.
        kwargs_handlers=[DistributedDataParallelKwargs(find_unused_parameters=True)],
    )


def gather_photos(settings: Settings, split: str, most: int | None) -> Dataset:
    """One split of all the data sets that have it, less the excluded sources."""
    parts = []
    for data in settings.data:
        try:
            parts.append(read(data, split))
        except MissingSplitError as error:
            print(error, file=sys.stderr)
    photos = concatenate_datasets(parts) if parts else Dataset.from_dict({"source": []})
    kept = [
        i for i, source in enumerate(photos["source"]) if source not in settings.exclude_sources
    ]
    if not kept:
        raise ValueError(f"None of the data has photos in a {split} split.")
    return photos.select(sorted(np.random.default_rng(0).permutation(kept)[:most]))


def new_optimizer(model: Any, settings: Settings) -> torch.optim.Optimizer:
    groups: dict[tuple[float, float], list[torch.Tensor]] = {}
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            rate = (
                settings.encoder_learning_rate if ".backbone." in name else settings.learning_rate
            )
            decay = settings.weight_decay if parameter.ndim > 1 else 0.0
            groups.setdefault((rate, decay), []).append(parameter)
    return torch.optim.AdamW(
        [
            {"params": group, "lr": rate, "weight_decay": decay}
            for (rate, decay), group in groups.items()
        ],
        betas=(0.9, 0.95),
        fused=True,
    )


def rate_factor(settings: Settings, step: int, share: float) -> float:
    """The learning rate over its peak, once `share` of the budget is spent."""
    warmup = min(1, (step + 1) / (settings.warmup_steps + 1))
    if settings.schedule == "step":
        return warmup * (1 if share < 0.5 else 1 / 3)
    return warmup * min(1, 1.5 * (1 - share))


def validate(
    accelerator: Accelerator, counter: Any, photos: Dataset
) -> tuple[float, dict[str, float]]:
    """A score to minimise, and the metrics. Each photo is counted by exactly one process.

    The score is the mean of the errors on present and absent prompts over the count plus 5, which,
    unlike the MAE, a few dense photos do not decide.
    """
    counter.model.eval()
    rows = range(accelerator.process_index, len(photos), accelerator.num_processes)
    with accelerator.autocast():
        cases = gather_object(list(count_cases(counter, photos, rows, VALIDATION_ABSENT_PROMPTS)))
    metrics = summarize(cases)
    errors = [(abs(c.count - c.truth) + (c.absent_count or 0)) / (c.truth + 5) for c in cases]
    score = float(np.mean(errors))
    return score, {"score": score, **metrics}


def copy_into(tensors: dict[str, torch.Tensor], values: dict[str, torch.Tensor]) -> None:
    for name, tensor in tensors.items():
        tensor.copy_(values[name])
