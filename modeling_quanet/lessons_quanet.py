"""What a model was taught from a few marked photos, apart from all that it knew before."""

from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .configuration_quanet import LessonConfig, QUANetConfig
from .exemplars_quanet import Exemplars, Looks, looks_in
from .layers_quanet import CountingLayers, Decoded, Prompt

if TYPE_CHECKING:
    from .modeling_quanet import EncodedImage

COLOURS = 3
COLOUR_REACH = 1.2  # of normalised pixels: about 70 levels of 255
RIDGE = 0.1


def traits_of(looks: Looks) -> Tensor:
    """What tells one name's objects from another's: (..., C + 3) of appearance and colour."""
    return torch.cat([F.normalize(looks.appearance, dim=-1), looks.colour], dim=-1).float()


def likeness(traits: Tensor, others: Tensor) -> Tensor:
    """A kernel (..., N, M) in which either appearance or colour can decide."""
    colours = (traits[..., None, -COLOURS:] - others[:, -COLOURS:]).square().sum(-1)
    with torch.autocast(traits.device.type, enabled=False):
        appearance = traits[..., :-COLOURS] @ others[:, :-COLOURS].T
    return appearance + (-colours / COLOUR_REACH**2).exp()


class Lesson(CountingLayers):
    """Finds the objects of all its names at once, by exemplars or a prompt, and names each."""

    samples: Tensor  # (S, C + 3) the traits of some marked objects
    sample_labels: Tensor  # (S, names) one-hot
    sample_weights: Tensor  # (S, names) of a kernel ridge regression

    def __init__(self, config: QUANetConfig, lesson: LessonConfig, vision_width: int) -> None:
        super().__init__()
        self.add_counting_layers(config)
        self.looks = nn.ParameterList(
            torch.zeros(1, lesson["exemplars"], width)
            for width in (vision_width, config.hidden_size, COLOURS)
        )
        self.register_buffer("samples", torch.zeros(lesson["samples"], vision_width + COLOURS))
        for name in ("sample_labels", "sample_weights"):
            self.register_buffer(name, torch.zeros(lesson["samples"], len(lesson["names"])))

    def learn_names(self, traits: Tensor, labels: Tensor) -> None:
        """Each name weighs the same, however few of the samples have it."""
        shares = labels @ (labels.sum(0) / labels.sum(0).max())
        kernel = likeness(traits, traits) + torch.diag(RIDGE * shares)
        self.samples, self.sample_labels = traits, labels
        self.sample_weights = torch.linalg.solve(kernel, labels).contiguous()

    def counted(
        self,
        image: EncodedImage,
        tokens: Tensor,
        contexts: list[Prompt],
        exemplars: Exemplars | None,
        candidates: int | None,
    ) -> Decoded:
        # Their size is not given, since it changes from photo to photo.
        if exemplars is None and self.looks[0].numel():
            looks = Looks(*(each.expand(len(tokens), -1, -1) for each in self.looks))
            sizes = torch.zeros_like(looks.colour[..., :2])
            exemplars = Exemplars(looks, sizes, sizes[..., 0] == 0)
        decoded = super().counted(image, tokens, contexts, exemplars, candidates)
        if self.training or decoded.objects is None:
            return decoded
        traits = traits_of(looks_in(image.looks, decoded.objects.boxes, image.grid))
        with torch.autocast(traits.device.type, enabled=False):
            fits = likeness(traits, self.samples.float()) @ self.sample_weights.float()
        return decoded._replace(labels=fits.argmax(2))
