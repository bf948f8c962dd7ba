"""Reads and writes models: complete ones, and compact ones that hold only what was trained."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from transformers import AutoModel, PreTrainedConfig, PreTrainedModel, ProcessorMixin
from transformers.pipelines import PIPELINE_REGISTRY
from transformers.utils import cached_file, logging

from subitize.counting.card import details_in
from subitize.counting.pipeline import TASK, ObjectCountingPipeline
from subitize.data.folders import is_hub_id
from subitize.data.rows import Json

from .families import FAMILIES, Model, Processor

SHIPPED = Path(__file__).parent.parent / "weights"
TRAINED_FILE = "trained.safetensors"
CONFIG_FILE = "config.json"
PROCESSOR_FILE = "processor_config.json"
type Device = str | torch.device | None
CODE_SETTINGS = {"auto_map", "custom_pipelines", "processor_class"}  # a compact model has no code

# The Auto classes prefer the installed models to a package's code, so the pipeline must match them.
PIPELINE_REGISTRY.register_pipeline(TASK, ObjectCountingPipeline, AutoModel)
for each in FAMILIES.values():
    each.config_class.has_installed_pipeline = True


def load_counter(
    name: str, device: Device = None, exact: bool = False, ready: bool = False
) -> ObjectCountingPipeline:
    """With `ready`, do now what the first count would."""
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
    try:
        if compact:
            model = assemble(config, load_file(folder / TRAINED_FILE), name)
        else:
            model = load_whole(name, source, config=config, use_safetensors=True)
    except SafetensorError as error:
        raise ValueError(f"The weights of {name} are damaged: {error}") from error
    if compact:
        options = json.loads((folder / PROCESSOR_FILE).read_bytes())
        processor = family.new_processor(config, **options)
    else:
        processor = family.processor_class.from_pretrained(source, trust_remote_code=False)
    counter = counter_for(model, processor, device)
    counter.exact = exact
    if ready:
        counter.counting_model()
    card = cached_file(source, "README.md", _raise_exceptions_for_missing_entries=False)
    counter.card = details_in(card)
    return counter


def counter_for(
    model: Model, processor: Processor, device: Device = None
) -> ObjectCountingPipeline:
    found = torch.accelerator.current_accelerator(check_available=True)
    device = device or (found.type if found and found.type in ("cuda", "mps") else "cpu")
    torch.nn.Module.to(model, device)  # among several processes, a pipeline leaves it where it is
    return ObjectCountingPipeline(
        model, processor=processor, task=TASK, device=torch.device(device)
    )


def assemble(config: PreTrainedConfig, trained: dict[str, torch.Tensor], name: str) -> Model:
    """Put trained tensors on the pretrained backbones."""
    model = load_whole(name, None, config=config, state_dict={**pretrained(config), **trained})
    # A tuned block that the file lacks would otherwise pass as the backbone's own.
    if missing := trained_tensors(model).keys() - trained.keys():
        raise ValueError(
            f"{name} does not fit its config. Missing: {', '.join(sorted(missing)[:5])}"
        )
    return model


def untrained(config: PreTrainedConfig) -> Model:
    """A model with its pretrained backbones and a random start for the rest."""
    model = FAMILIES[config.model_type].model_class(config)
    state, backbones = model.state_dict(), pretrained(config)
    fresh = {
        name: state[name] for name in state.keys() - backbones.keys() if model.is_trained(name)
    }
    model.load_state_dict(fresh | backbones)
    return model


def rebuilt(old: PreTrainedModel, config: PreTrainedConfig) -> Model:
    """A model for another config, with those of `old`'s tensors that fit."""
    tensors = old.state_dict()
    if any(v != getattr(old.config, k) for k, v in vars(config).items() if k.endswith("_backbone")):
        tensors = pretrained(config) | trained_tensors(old)
    return fitted(config, tensors)


def fitted(config: PreTrainedConfig, tensors: dict[str, torch.Tensor]) -> Model:
    """A model with those of the tensors that fit it. The rest of it starts anew."""
    with quiet():
        return FAMILIES[config.model_type].model_class.from_pretrained(
            None, config=config, state_dict=tensors, ignore_mismatched_sizes=True
        )


def pretrained(config: PreTrainedConfig) -> dict[str, torch.Tensor]:
    family = FAMILIES[config.model_type]
    family.folders(config)  # downloads while progress bars still show
    with quiet():
        return family.backbone_tensors(config)


def load_whole(
    name: str, source: str | None, config: PreTrainedConfig, **arguments: object
) -> Model:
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


def trained_tensors(model: PreTrainedModel) -> dict[str, torch.Tensor]:
    return {name: tensor for name, tensor in model.state_dict().items() if model.is_trained(name)}  # type: ignore[operator]


def settings_of(part: PreTrainedConfig | ProcessorMixin) -> Json:
    """What a config or a processor is built from, less the names of any code."""
    settings = part.to_diff_dict() if isinstance(part, PreTrainedConfig) else part.to_dict()
    return {key: value for key, value in settings.items() if key not in CODE_SETTINGS}


def save_compact(counter: ObjectCountingPipeline, folder: Path) -> None:
    """Write only the trained tensors, in float16: the form in which weights ship."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, part in ((CONFIG_FILE, counter.model.config), (PROCESSOR_FILE, counter.processor)):
        (folder / name).write_text(json.dumps(settings_of(part), indent=2) + "\n")
    tensors = {
        name: t.half().cpu().contiguous() for name, t in trained_tensors(counter.model).items()
    }
    save_file(tensors, folder / TRAINED_FILE)
    shutil.copymode(folder / CONFIG_FILE, folder / TRAINED_FILE)  # it is written as a private file
    if details := counter.details():
        (folder / "README.md").write_text(details + "\n", "utf-8")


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
