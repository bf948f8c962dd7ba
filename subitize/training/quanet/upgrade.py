"""Gives a trained QUANet the token norm and recogniser that it lacks, so that it can go on."""

import torch
from torch import Tensor

from modeling_quanet import QUANetModel
from modeling_quanet.configuration_quanet import FORMAT_VERSION


@torch.no_grad()
def upgraded(old: QUANetModel, known_words: list[str], pixels: Tensor) -> QUANetModel:
    """A model that counts about as `old` does. `pixels` (B, 3, H, W) are typical photos.

    With no norm, the photo's tokens grow to many times the size of all that is added to them.
    The norm shrinks them, so the layers that add to them are shrunk to match.
    """
    config = old.config
    config.format_version, config.known_words = FORMAT_VERSION, config.known_words or known_words
    size = old.encode_image(pixels).tokens.std(-1).mean()
    model = QUANetModel(config)
    if model.recogniser is not None:
        model.recognition_projection.weight.zero_()
    model.load_state_dict(old.state_dict(), strict=False)
    for name, parameter in model.named_parameters():
        adds = name.startswith("interaction.") and (".output." in name or ".mlp.3." in name)
        if adds or name.startswith(("guidance_projection.2.", "recognition_projection.")):
            parameter.div_(size)
    return model
