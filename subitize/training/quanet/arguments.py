"""What a training step passes to QUANet."""

from typing import TypedDict

import numpy as np
from torch import Tensor

from modeling_quanet.modeling_quanet import Features
from modeling_quanet.processing_quanet import GUESSED
from subitize.data.schema import Floats, floats

from .scenes import Marks


class Batch(TypedDict, total=False):
    """The arguments of `QUANetModel.forward`."""

    pixel_values: Tensor
    input_ids: Tensor
    attention_mask: Tensor
    clip_tokens: int
    labels: dict[str, Tensor]
    features: Features
    lesson: int


def labelled_boxes(marks: Marks, patch: int) -> Floats:
    trust = np.where(marks.boxed, 1, GUESSED)
    return floats(np.column_stack([marks.points / patch, marks.extents / patch, trust]))
