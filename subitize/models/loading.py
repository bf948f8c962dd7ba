"""Reads and writes models: complete ones, and compact ones that hold only what was trained."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from transformers import PreTrainedConfig
from transformers.utils import cached_file, logging

from subitize.counting.card import details_in
from subitize.counting.pipeline import TASK, ObjectCountingPipeline
from subitize.data.folders import is_hub_id

from .families import FAMILIES

SHIPPED = Path(__file__).parent.parent / "weights"
TRAINED_FILE = "trained.safetensors"
CONFIG_FILE = "config.json"
PROCESSOR_FILE = "processor_config.json"
CODE_SETTINGS = {"auto_map", "custom_pipelines", "processor_class"}  # a compact model has no code


def load_counter(
    name: str, device: Any = None, exact: bool = False, ready: bool = False
) -> ObjectCountingPipeline:
    """With `ready`, do now what the first count would, and free the memory that this took."""
    shipped = {path.parent.name: path.parent for path in SHIPPED.glob(f"*/{TRAINED_FILE}")}
    folder = shipped.get(name, Path(name))
    if not is_hub_id(name) and not (folder / CONFIG_FILE).is_file():
        raise FileNotFoundError(
            f"{name} is not a shipped model ({', '.join(shipped)}), a folder with a config.json "
            "or a Hub id like owner/name."
        )
    source = name if is_hub_id(name) else str(folder)
    settings, _ = PreTrainedConfig.get_config_dict(source)
    if (family := FAMILIES.get(settings.get("model_type", ""))) is None:
        raise ValueError(
            f"{name} is not a counting model: its type is {settings.get('model_type')}."
        )
    config = family.config_class.from_dict(settings)
    compact = (folder / TRAINED_FILE).exists()

    def read_model() -> Any:
        try:
            if compact:
                return assemble(config, load_file(folder / TRAINED_FILE), name)
            return load_whole(name, source, config=config, use_safetensors=True)
        except SafetensorError as error:
            raise ValueError(f"The weights of {name} are damaged: {error}") from error

    model = read_model()
    if compact:
        options = json.loads((folder / PROCESSOR_FILE).read_bytes())
        processor = family.new_processor(config, **options)
    else:
        processor = family.processor_class.from_pretrained(source, trust_remote_code=False)
    counter = counter_for(model, processor, device)
    counter.exact = exact
    if ready and counter.counting_model() is not model and not is_hub_id(name):
        # Making integers read 350 MB of floats from mapped files. A new mapping holds none of them.
        for used, fresh in zip(model.parameters(), read_model().parameters(), strict=True):
            used.data = fresh.data
    card = cached_file(source, "README.md", _raise_exceptions_for_missing_entries=False)
    counter.card = details_in(card)
    return counter


def counter_for(model: Any, processor: Any, device: Any = None) -> ObjectCountingPipeline:
    # transformers would also pick Apple's GPU, on which these models are untested.
    device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    return ObjectCountingPipeline(model, processor=processor, task=TASK, device=device)


def assemble(config: Any, trained: dict[str, torch.Tensor], name: str) -> Any:
    """Put trained tensors on the pretrained backbones."""
    model = load_whole(name, None, config=config, state_dict={**pretrained(config), **trained})
    # A tuned block that the file lacks would otherwise pass as the backbone's own.
    if missing := trained_tensors(model).keys() - trained.keys():
        raise ValueError(
            f"{name} does not fit its config. Missing: {', '.join(sorted(missing)[:5])}"
        )
    return model


def untrained(config: Any) -> Any:
    """A model with its pretrained backbones and a random start for the rest."""
    model = FAMILIES[config.model_type].model_class(config)
    state, backbones = model.state_dict(), pretrained(config)
    fresh = {
        name: state[name] for name in state.keys() - backbones.keys() if model.is_trained(name)
    }
    model.load_state_dict(fresh | backbones)
    return model


def pretrained(config: Any) -> dict[str, torch.Tensor]:
    family = FAMILIES[config.model_type]
    family.folders(config)  # downloads while progress bars still show
    with quiet():
        return family.backbone_tensors(config)


def load_whole(name: str, source: str | None, config: Any, **arguments: Any) -> Any:
    """`from_pretrained`, but a tensor that does not fit is an error, not a random start."""
    with quiet(keep_bars=source is not None and not Path(source).exists()):
        model, report = FAMILIES[config.model_type].model_class.from_pretrained(
            source,
            config=config,
            output_loading_info=True,
            ignore_mismatched_sizes=True,
            dtype=torch.float32,
            **arguments,
        )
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
