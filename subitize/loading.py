"""Reads and writes models: complete ones, and compact ones that hold only what was trained."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from transformers.utils import logging

from modeling_quanet import QUANetConfig, QUANetModel, QUANetProcessor
from modeling_quanet.backbones_quanet import backbone_tensors, download, new_processor

from .counting.pipeline_counting import TASK, ObjectCountingPipeline

SHIPPED = Path(__file__).parent / "weights"
TRAINED_FILE = "trained.safetensors"
CONFIG_FILE = "config.json"
PROCESSOR_FILE = "processor_config.json"
CODE_SETTINGS = {"auto_map", "custom_pipelines", "processor_class"}  # a compact model has no code


def load_counter(name: str, device: str | None = None) -> ObjectCountingPipeline:
    shipped = {path.parent.name: path.parent for path in SHIPPED.glob(f"*/{TRAINED_FILE}")}
    folder = shipped.get(name, Path(name))
    is_hub_id = not folder.exists() and name.count("/") == 1 and not name.startswith((".", "/"))
    if not is_hub_id and not (folder / CONFIG_FILE).is_file():
        raise FileNotFoundError(
            f"{name} is not a shipped model ({', '.join(shipped)}), a folder with a config.json "
            "or a Hub id like owner/name."
        )
    source = name if is_hub_id else str(folder)
    settings, _ = QUANetConfig.get_config_dict(source)
    if settings.get("model_type") != QUANetConfig.model_type:
        raise ValueError(
            f"{name} is not a counting model: its type is {settings.get('model_type')}."
        )
    config = QUANetConfig.from_dict(settings)
    try:
        if (folder / TRAINED_FILE).exists():
            model = assemble(config, load_file(folder / TRAINED_FILE), name)
            processor = new_processor(config, **json.loads((folder / PROCESSOR_FILE).read_bytes()))
        else:
            model = load_whole(name, source, config=config, use_safetensors=True)
            processor = QUANetProcessor.from_pretrained(source, trust_remote_code=False)
    except SafetensorError as error:
        raise ValueError(f"The weights of {name} are damaged: {error}") from error
    return counter_for(model, processor, device)


def counter_for(model: Any, processor: Any, device: Any = None) -> ObjectCountingPipeline:
    # transformers would also pick Apple's GPU, on which these models are untested.
    device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    return ObjectCountingPipeline(model, processor=processor, task=TASK, device=device)


def assemble(config: QUANetConfig, trained: dict[str, torch.Tensor], name: str) -> QUANetModel:
    """Put trained tensors on the pretrained backbones."""
    model = load_whole(name, None, config=config, state_dict={**pretrained(config), **trained})
    # A tuned block that the file lacks would otherwise pass as the backbone's own.
    if missing := trained_tensors(model).keys() - trained.keys():
        raise ValueError(
            f"{name} does not fit its config. Missing: {', '.join(sorted(missing)[:5])}"
        )
    return model


def pretrained(config: QUANetConfig) -> dict[str, torch.Tensor]:
    download(config, with_clip=bool(config.clip_config))  # while progress bars still show
    with quiet():
        return backbone_tensors(config)


def load_whole(name: str, source: str | None, **arguments: Any) -> QUANetModel:
    """`from_pretrained`, but a tensor that does not fit is an error, not a random start."""
    with quiet(keep_bars=source is not None and not Path(source).exists()):
        loaded: Any = QUANetModel.from_pretrained(
            source,
            output_loading_info=True,
            ignore_mismatched_sizes=True,
            dtype=torch.float32,
            **arguments,
        )
    model, report = loaded
    for fault in ("missing", "mismatched", "unexpected"):
        if keys := sorted(map(str, report[f"{fault}_keys"])):
            raise ValueError(
                f"{name} does not fit its config. {fault.title()}: {', '.join(keys[:5])}"
            )
    return model


def trained_tensors(model: Any) -> dict[str, torch.Tensor]:
    return {name: tensor for name, tensor in model.state_dict().items() if model.is_trained(name)}


def save_compact(counter: Any, folder: Path) -> None:
    """Write only the trained tensors, in float16: the form in which weights ship."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, settings in (
        (CONFIG_FILE, counter.model.config.to_diff_dict()),
        (PROCESSOR_FILE, counter.processor.to_dict()),
    ):
        kept = {key: value for key, value in settings.items() if key not in CODE_SETTINGS}
        (folder / name).write_text(json.dumps(kept, indent=2) + "\n")
    tensors = {
        name: t.half().cpu().contiguous() for name, t in trained_tensors(counter.model).items()
    }
    save_file(tensors, folder / TRAINED_FILE)


@contextmanager
def quiet(keep_bars: bool = False) -> Iterator[None]:
    """Hide transformers' load reports, and its bars for work that takes under a second."""
    verbosity, hide = logging.get_verbosity(), logging.is_progress_bar_enabled() and not keep_bars
    logging.set_verbosity_error()
    if hide:
        logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if hide:
            logging.enable_progress_bar()
