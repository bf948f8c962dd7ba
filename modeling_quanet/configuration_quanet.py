"""Settings of QUANet (arXiv 2507.06679). The defaults are a small model's."""

from typing import TypedDict

from transformers import AutoConfig, PreTrainedConfig

from .migration_quanet import FORMAT_VERSION, migrated


class LessonConfig(TypedDict):
    names: list[str]
    prompt: str | None  # a name for all of them, if the image-text model knows one
    exemplars: int  # none if the prompt alone already counted them well
    samples: int


class QUANetConfig(PreTrainedConfig):
    """Sizes, ablation switches and loss weights of a `QUANetModel`.

    `vision_config` and `text_config` describe the backbones, so that a saved model is built with
    no download. With a `siglip_config` or a `clip_config`, that image-text model encodes the prompt
    and grounds it in the photo. With a `text_config`, BERT encodes it, as in the paper.
    """

    model_type = "quanet"
    sub_configs = {"vision_config": AutoConfig, "text_config": AutoConfig}  # noqa: RUF012
    has_no_defaults_at_init = True
    has_installed_pipeline = False  # if so, it replaces a package's own, which may be older

    format_version: int = FORMAT_VERSION

    # Where the pretrained backbones come from, as "repository@revision" or a folder.
    vision_backbone: str = "facebook/dinov2-small@ed25f3a31f01632728cabb09d1542f84ab7b0056"
    text_backbone: str = (
        "timm/vit_base_patch16_clip_224.openai@977e3dd0ec55ab8da155f2fbeb6b5f54948b6e3d"
    )
    vision_config: dict | PreTrainedConfig | None = None
    text_config: dict | PreTrainedConfig | None = None
    clip_config: dict | None = None
    siglip_config: dict | None = None
    tuned_blocks: int = 6
    feature_blocks: list[int] | tuple[int, ...] = (3, 6, 9, 12)  # counted from 1
    text_blocks: int = 9  # of BERT

    # Grounding, with an image-text model only.
    clip_tokens: int = 252  # it sees a photo of any shape as about this many patches
    reference_words: int = 0
    known_words: list[str] | tuple[str, ...] = ()  # trained labels, which it also knows by sight
    grounding_size: int = 32
    category_dropout: float = 0.5  # hides the text so that new words rest on grounding alone
    presence_threshold: float = 0.5  # a prompt with a lower probability counts 0
    photo_threshold: float | None = None  # but not if its cosine with the whole photo is above this

    # Parts that the paper does not have.
    object_head: bool = False
    takes_examples: bool = False
    lessons: list[dict] | tuple[dict, ...] = ()  # each is a `LessonConfig`

    # Interaction blocks and the DAC decoder.
    hidden_size: int = 128
    normalize_tokens: bool = False  # keeps the photo's tokens from drowning the guidance
    interaction_blocks: int = 4
    interaction_heads: int = 4
    mlp_ratio: int = 2
    cnn_channels: list[int] | tuple[int, ...] = (128, 64)
    decoder_heads: int = 4
    excitation_reduction: int = 16
    detail_channels: int = 16  # of the pixel path into the CNN stream; 0 leaves it out
    cells_per_token: int = 4  # side of the density map over side of the token grid
    density_scale: float = 60.0  # the streams give this multiple of the density
    positive_density: bool = True  # a softplus on each stream; the paper leaves them linear

    # The paper's ablations.
    use_cnn_stream: bool = True
    use_transformer_stream: bool = True
    use_t2c_attention: bool = True
    use_t2c_excitation: bool = True
    use_gate: bool = True

    # Losses. A weight of 0 turns one off.
    counting_weight: float = 1.0
    stream_weight: float = 0.1  # of each stream's own term in equation 1
    alignment_weight: float = 0.1
    ranking_weight: float = 0.1
    ranking_share: float = 0.2  # the fullest share of patches that equation 3 ranks
    ranking_interval: int = 5
    ranking_patch: int = 4  # side of a ranked patch, in cells
    relative_counting: bool = True  # divides equation 1 by the target's own energy
    regional_weight: float = 1.0
    poisson_weight: float = 0.0
    instance_weight: float = 0.0
    spacing_weight: float = 0.2
    grounding_weight: float = 1.0
    box_weight: float = 1.0
    matching_weight: float = 2.0

    def __post_init__(self, **kwargs: object) -> None:
        if self.has_installed_pipeline:
            kwargs.pop("custom_pipelines", None)
        vars(self).update(migrated(self.format_version, kwargs))
        if not (self.use_cnn_stream or self.use_transformer_stream):
            raise ValueError("The decoder needs its CNN stream, its Transformer stream or both.")
        if self.object_head and not self.use_cnn_stream:
            raise ValueError("The object head reads the CNN stream. Set object_head to false too.")
        if self.cells_per_token % 2:
            raise ValueError("cells_per_token must be even: the CNN stream upsamples twofold.")
        for name in self.sub_configs:
            if isinstance(settings := getattr(self, name), dict):
                setattr(self, name, AutoConfig.for_model(**settings))
        super().__post_init__(**kwargs)
