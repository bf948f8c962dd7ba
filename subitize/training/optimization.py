"""The accelerator, the optimiser and its schedule."""

from importlib.util import find_spec

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs

from subitize.counting.precision import has_bfloat16

from .settings import Settings


def new_accelerator(settings: Settings) -> Accelerator:
    precision: str = settings.mixed_precision
    on_gpu = torch.cuda.is_available()
    if precision == "auto":
        otherwise = "fp16" if on_gpu else "no"
        precision = "bf16" if has_bfloat16(torch.device("cuda" if on_gpu else "cpu")) else otherwise
    return Accelerator(
        cpu=not on_gpu,  # unless told so, CPU processes would each train alone
        mixed_precision=precision,
        gradient_accumulation_steps=settings.accumulation,
        log_with="tensorboard" if find_spec("tensorboard") else None,
        project_dir=settings.output,
        # A loss that is turned off leaves its layers without gradients.
        kwargs_handlers=[DistributedDataParallelKwargs(find_unused_parameters=True)],
    )


def new_optimizer(model: torch.nn.Module, settings: Settings) -> torch.optim.Optimizer:
    groups: dict[tuple[float, float], list[torch.Tensor]] = {}
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            rate = (
                settings.encoder_learning_rate if ".backbone." in name else settings.learning_rate
            )
            decay = settings.weight_decay if parameter.ndim > 1 else 0.0
            groups.setdefault((rate, decay), []).append(parameter)
    if not groups:
        raise ValueError("With these settings the model has nothing to train.")
    options = [
        {"params": g, "lr": rate, "weight_decay": decay} for (rate, decay), g in groups.items()
    ]
    if settings.optimizer == "radam":
        return torch.optim.RAdam(options, decoupled_weight_decay=True)
    return torch.optim.AdamW(options, betas=(0.9, 0.95), fused=True)


def rate_factor(settings: Settings, step: int, share: float) -> float:
    """The learning rate over its peak, once `share` of the budget is spent."""
    warmup = min(1, (step + 1) / (settings.warmup_steps + 1))
    if settings.schedule == "constant":
        return warmup
    if settings.schedule == "step":
        return warmup * (1 if share < 0.5 else 1 / 3)
    return warmup * min(1, 1.5 * (1 - share))
