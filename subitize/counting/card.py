"""Writes the model card of a saved package."""

from pathlib import Path

from huggingface_hub import ModelCardData
from transformers import PreTrainedConfig

DETAILS_MARK = "<!-- About these weights -->"
SUMMARIES = {
    "quanet": ("apples", "QUANet (arXiv 2507.06679). It counts whatever you name in a photo."),
    "declip": ("people", "DE-CLIP. It counts the people in a crowd, and trains without labels."),
}
NEEDS = (
    "transformers torch torchvision open_clip_torch pillow pillow-heif scipy tifffile imagecodecs"
)
NO_DETAILS = (
    "No record came with these weights of their training data, their terms or their errors."
)


def card_text(config: PreTrainedConfig, details: str | None, name: str) -> str:
    """Hub metadata, a usage snippet for the package at `name`, and what is known of the weights."""
    prompt, summary = SUMMARIES[config.model_type]
    backbones = [value for key, value in vars(config).items() if key.endswith("_backbone")]
    pinned = [each.partition("@")[0] for each in backbones if "@" in each]
    metadata = ModelCardData(
        library_name="transformers",
        license="other",
        license_name="see-data-and-terms",
        base_model=pinned[0] if pinned else None,  # the Hub takes several for a merge
        tags=["object-counting", "subitize", config.model_type],
        language="en",
    )
    return f"""---
{metadata.to_yaml()}
---

This is a subitize model: {summary}

It needs Python 3.14 or later.

```sh
pip install {NEEDS}
```

```python
from transformers import pipeline

counter = pipeline("object-counting", model="{name}", trust_remote_code=True)
result = counter("photo.jpg", prompt="{prompt}")
print(result.count)
result.overlay().save("counted.jpg")
```

`subitize.load("{name}")` gives the same counter and runs none of this package's code.

{DETAILS_MARK}
{(details or NO_DETAILS).strip()}
"""


def details_in(card: str | Path | None) -> str | None:
    """The part of a card's file that `card_text` does not write."""
    if card is None or not Path(card).is_file():
        return None
    return Path(card).read_text("utf-8").split(DETAILS_MARK, 1)[-1].strip()
