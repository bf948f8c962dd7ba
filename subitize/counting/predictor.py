"""What the pipeline needs of a model. `model.predictor(processor)` gives it."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image

type Floats = NDArray[np.float32]
# The low and high ends of a count's range, any doubt, and the signals that gave them.
type Assessment = tuple[float, float, str | None, dict[str, float]]
# The density (H, W) of what cannot be told apart, which spans the photo. Then the boxes (N, 4) of
# the rest, as x1, y1, x2, y2 in pixels, and their scores (N,).
type Found = tuple[Floats, Floats, Floats, Assessment]


class Predictor[Encoding](Protocol):
    default_prompt: str
    locates: bool  # whether it tells individuals apart

    def check(self, prompts: Sequence[str], exclude: Sequence[str], examples: bool) -> None:
        """Raise ValueError, naming the cause, if the model cannot be asked this."""

    def encode(self, photo: Image.Image) -> Encoding:
        """What keeps the work done on an RGB photo from one `find` to the next."""

    def find(
        self,
        photos: Sequence[Encoding],
        prompts: Sequence[str],
        exclude: Sequence[str],
        examples: tuple[Encoding, Floats] | None,
    ) -> list[list[Found]]:
        """For each photo, what each prompt finds.

        `examples` are a photo and boxes (E, 4) in it, as centre and size in shares of its sides.
        """
