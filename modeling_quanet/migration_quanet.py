"""Brings what earlier releases saved up to the current format, as it is loaded."""

FORMAT_VERSION = 3
# Formats 1 and 2 kept CLIP's image tower inside its text encoder.
RENAMED_TENSORS = {r"^text\.backbone\.visual\.": "clip_image.backbone."}


def migrated(version: int, settings: dict[str, object]) -> dict[str, object]:
    """The settings to change. One that a format lacks defaults to what that format did."""
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This model has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade subitize."
        )
    changes: dict[str, object] = {"format_version": FORMAT_VERSION}
    match settings.pop("presence_range", None):  # formats 1 and 2 faded a count in over this
        case [int() | float() as low, int() | float() as high]:
            changes["presence_threshold"] = (low + high) / 2
    return changes
