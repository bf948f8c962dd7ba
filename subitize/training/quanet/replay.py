"""Uses each batch several times. With frozen encoders, a second use costs a fifth of the first."""

from functools import cached_property

import numpy as np
import torch
from torch.utils._pytree import tree_map

from modeling_quanet import QUANetModel
from modeling_quanet.encoders_quanet import normalized
from subitize.counting.integers import integer_blocks_of, with_integers
from subitize.counting.precision import fast_precision

from .arguments import Batch

KEPT_BATCHES = 400  # of about 2 MB a view


class Replayed(torch.utils.data.Dataset[Batch]):
    """One batch in `uses` is new. The others are drawn from the latest, which stay encoded."""

    def __init__(
        self, batches: torch.utils.data.Dataset[Batch], model: QUANetModel, uses: int, seed: int
    ) -> None:
        self.batches, self.model, self.uses, self.seed = batches, model, uses, seed
        self.kept: dict[int, Batch] = {}

    @cached_property
    def encoders(self) -> QUANetModel:
        return with_integers(self.model, integer_blocks_of(self.model))

    def __getitem__(self, index: int) -> Batch:
        number, replay = divmod(index, self.uses)
        if replay:
            rng = np.random.default_rng([self.seed, index, self.uses])
            number -= int(rng.integers(min(number // 2 + 1, KEPT_BATCHES)))
        if number not in self.kept:
            self.kept[number] = self._encoded(self.batches[number])
            if len(self.kept) > KEPT_BATCHES:
                del self.kept[min(self.kept)]
        # A copy, since a worker moves what it returns into shared memory, of which there is little.
        return tree_map(lambda v: v.clone() if torch.is_tensor(v) else v, self.kept[number])

    @torch.no_grad()
    def _encoded(self, batch: Batch) -> Batch:
        model, tokens = self.encoders, None
        if "input_ids" in batch:
            tokens = batch.get("clip_tokens", model.config.clip_tokens)
        with fast_precision(model.device):
            features = model.features(normalized(batch["pixel_values"].to(model.device)), tokens)
        return batch | {"features": tree_map(lambda tensor: tensor.half().cpu(), features)}
