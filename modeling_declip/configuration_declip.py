"""Settings of DE-CLIP. The defaults are the paper's, but for `residual`."""

from transformers import PreTrainedConfig

FORMAT_VERSION = 1
PROMPT_KINDS = ("fused", "separate", "text", "image", "none")


class DECLIPConfig(PreTrainedConfig):
    """Prompts, readout and loss weights of a `DECLIPModel`.

    `clip_config` describes the backbone to open_clip, so that a saved model is built with no
    download.
    """

    model_type = "declip"
    has_no_defaults_at_init = True
    has_installed_pipeline = False  # if so, it replaces a package's own, which may be older

    format_version: int = FORMAT_VERSION
    clip_backbone: str = (
        "timm/vit_base_patch16_clip_224.openai@977e3dd0ec55ab8da155f2fbeb6b5f54948b6e3d"
    )
    clip_config: dict | None = None

    # Equations 1 and 2: crop i is matched to the number `first_number + i * number_step`.
    crops: int = 6
    first_number: int = 20
    number_step: int = 35
    own_numbers: list[int] | None = None  # replaces equation 2; a crop then takes the nearest

    # Equations 4 to 7.
    prompts: str = "fused"  # or both sides but "separate", one side only, or "none"
    prompt_depth: int = 9
    prompt_length: int = 4
    fusion_size: int = 160
    fusion_heads: int = 4
    # What is added to a fused prompt: its "own" side's raw one, T' + T, or the "other" side's,
    # T' + V, as sections 3.3 and 3.4 have it.
    residual: str = "own"

    # "best": a tile that passes plain CLIP's filters takes the number of its best prompt.
    # "expected": each patch takes its share of the expected number.
    readout: str = "best"

    # Losses. A weight of 0 turns one off; all but the first need the expected readout.
    margin: float = 1.0  # of equation 3, on similarities multiplied by 100
    ranking_weight: float = 1.0
    scale_weight: float = 0.0
    nesting_weight: float = 0.0

    def __post_init__(self, **kwargs: object) -> None:
        if self.has_installed_pipeline:
            kwargs.pop("custom_pipelines", None)
        if self.format_version > FORMAT_VERSION:
            raise ValueError(
                f"This model has format version {self.format_version}, and this release reads "
                f"up to {FORMAT_VERSION}. Upgrade subitize."
            )
        if self.prompts not in PROMPT_KINDS:
            raise ValueError(f'prompts is one of {", ".join(PROMPT_KINDS)}, not "{self.prompts}".')
        if self.residual not in ("own", "other"):
            raise ValueError(f'residual is "own" or "other", not "{self.residual}".')
        if self.readout not in ("best", "expected"):
            raise ValueError(f'readout is "best" or "expected", not "{self.readout}".')
        if self.readout == "best" and (self.scale_weight or self.nesting_weight):
            raise ValueError('scale_weight and nesting_weight need readout="expected".')
        if min(self.crops, len(self.numbers)) < 2 or self.numbers != sorted(set(self.numbers)):
            raise ValueError("DE-CLIP needs at least two crops, and two or more rising numbers.")
        if min(self.prompt_depth, self.prompt_length) < 1:
            raise ValueError('prompt_depth and prompt_length are at least 1; or prompts="none".')
        super().__post_init__(**kwargs)

    @property
    def numbers(self) -> list[int]:
        """The number in each text prompt (equation 2)."""
        spaced = [self.first_number + i * self.number_step for i in range(self.crops)]
        return list(self.own_numbers or spaced)
