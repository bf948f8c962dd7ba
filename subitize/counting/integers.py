"""Runs the image encoders' blocks on 8-bit integers, which an x86 CPU multiplies fastest."""

import copy
from functools import cache
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor, nn
from torch.overrides import wrap_torch_function
from transformers import PreTrainedModel

from .precision import attention_by_products

LEAST_STEP = 1e-12  # for a row of zeros


def has_integers(device: torch.device) -> bool:
    x86 = device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx2"))
    return x86 and torch.backends.mkldnn.is_available()


def products(rows: Tensor, packed: Tensor, steps: Tensor) -> Tensor:
    """Multiply uint8 (N, inputs) by packed int8 weights, and each output by its step."""
    zeros = torch.zeros(1, dtype=torch.long)
    return torch.ops.onednn.qlinear_pointwise.default(
        rows, 1.0, 0, packed, steps, zeros, None, 1.0, 0, torch.float32, "none", [], ""
    )


@cache
def weight_levels() -> int:
    """Without VNNI, two products are added in 16 bits, which 8-bit weights overflow."""
    weights = torch.ops.onednn.qlinear_prepack(torch.full((64, 64), 127, dtype=torch.int8), None)
    sums = products(torch.full((64, 64), 255, dtype=torch.uint8), weights, torch.ones(64))
    return 127 if (sums == 64 * 127 * 255).all() else 63


class IntegerLinear:
    """A linear layer whose result is multiplied by `gain`, with a step for each output's weights.

    Each token gets a range of its own, from its own values. So nothing is calibrated or clipped,
    and the few huge tokens of a vision Transformer do not flatten the others.
    """

    def __init__(self, weight: Tensor, bias: Tensor, gain: Tensor | float = 1.0) -> None:
        largest = torch.maximum(weight.amax(1), -weight.amin(1))
        steps = (largest / weight_levels()).clamp_(min=LEAST_STEP)
        whole = (weight / steps[:, None]).round_()
        self.packed = torch.ops.onednn.qlinear_prepack(whole.to(torch.int8), None)
        self.steps, self.bias = steps * gain, bias * gain
        self.totals = whole.sum(1) * self.steps

    def __call__(self, rows: Tensor) -> Tensor:
        """Map float32 (N, inputs), which are overwritten, to (N, outputs)."""
        low, high = rows.amin(1, keepdim=True), rows.amax(1, keepdim=True)
        steps = high.clamp_(min=0).sub_(low.clamp_(max=0)).div_(254).clamp_(min=LEAST_STEP)
        middle = low.div_(steps).round_().add_(127)  # a whole number, so that 0 stays exactly 0
        signed = rows.mul_(steps.reciprocal()).sub_(middle).round_().to(torch.int8)
        unsigned = signed.view(torch.uint8).add_(128)  # a direct cast is ten times slower
        sums = products(unsigned, self.packed, self.steps)
        sums.addcmul_(middle.sub_(128), self.totals)
        return torch.addcmul(self.bias, sums, steps, out=sums)


class IntegerBlock(nn.Module):
    """Stands in for an image block of CLIP, SigLIP or DINOv2. It cannot be trained."""

    source: list[nn.Parameter]

    def __init__(self, block: Any) -> None:
        super().__init__()
        gains: tuple[Tensor | float, Tensor | float] = 1.0, 1.0
        if hasattr(block, "ln_1"):  # CLIP's
            attention, (expand, self.activation, contract) = block.attn, block.mlp
            self.norms, self.heads = (block.ln_1, block.ln_2), attention.num_heads
            projection = attention.in_proj_weight, attention.in_proj_bias
            output = attention.out_proj
        else:
            expand, self.activation, contract = (
                block.mlp.fc1,
                block.mlp.activation_fn,
                block.mlp.fc2,
            )
            if hasattr(block, "self_attn"):  # SigLIP's
                attention, self.norms = block.self_attn, (block.layer_norm1, block.layer_norm2)
                output = attention.out_proj
            else:
                attention, self.norms = block.attention, (block.norm1, block.norm2)
                output = attention.o_proj
                gains = block.layer_scale1.lambda1, block.layer_scale2.lambda1
            self.heads = attention.config.num_attention_heads
            parts = attention.q_proj, attention.k_proj, attention.v_proj
            projection = torch.cat([p.weight for p in parts]), torch.cat([p.bias for p in parts])
        self.project = IntegerLinear(*projection)
        self.output = IntegerLinear(output.weight, output.bias, gains[0])
        self.expand = IntegerLinear(expand.weight, expand.bias)
        self.contract = IntegerLinear(contract.weight, contract.bias, gains[1])

    # So that `ProductAttention` sees one call, and not each of the operations inside.
    @wrap_torch_function(lambda self, hidden, attention_mask=None: (hidden,))
    def forward(self, hidden: Tensor, attention_mask: None = None) -> Tensor:
        """Map (B, L, C) to the same shape."""
        rows = hidden.flatten(0, 1).float()
        projected = self.project(self.norms[0](rows)).view(*hidden.shape[:2], 3, self.heads, -1)
        mixed = attention_by_products(*projected.permute(2, 0, 3, 1, 4)).transpose(1, 2)
        mixed = mixed.to(torch.float32, memory_format=torch.contiguous_format)
        rows = self.output(mixed.reshape_as(rows)).add_(rows)
        wide = self.activation(self.expand(self.norms[1](rows)))
        return self.contract(wide).add_(rows).view_as(hidden)


def integer_blocks_of(model: PreTrainedModel) -> list[nn.Module]:
    """The blocks that the model offers for integers, if its device is faster with them."""
    offered = getattr(model, "integer_blocks", list)
    return offered() if has_integers(model.device) and model.dtype == torch.float32 else []


STAND_INS = WeakValueDictionary[tuple[tuple[int, int], ...], IntegerBlock]()


def stand_in_for(block: nn.Module) -> IntegerBlock:
    """Models that share a block's weights, as a taught one does with its start, share this too."""
    tensors = list(block.parameters())
    key = tuple((each.data_ptr(), each.is_inference() or each._version) for each in tensors)
    if (stand_in := STAND_INS.get(key)) is None:
        stand_in = STAND_INS[key] = IntegerBlock(block)
        stand_in.source = tensors  # held, so that no other tensor takes one of their addresses
    return stand_in


@torch.no_grad()
def with_integers[M: PreTrainedModel](model: M, blocks: list[nn.Module]) -> M:
    """A copy of the model that shares its tensors, but has integers in place of these blocks."""
    shared = {id(each): each for each in (*model.parameters(), *model.buffers(), model.config)}
    stand_ins = {id(block): stand_in_for(block) for block in blocks}
    return copy.deepcopy(model, shared | stand_ins) if blocks else model


class IntegerTwin:
    """Keeps a copy of a model with integer blocks, and makes it again if the model changes.

    So the model itself can still be saved, exported and trained.
    """

    def __init__(self) -> None:
        self.state: list[tuple[int, int]] = []
        self.tensors: list[Tensor] = []  # held, so that no other tensor takes one of their ids

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()  # packed weights cannot be copied or pickled, so they are made again

    def of(self, model: PreTrainedModel) -> PreTrainedModel:
        tensors = [*model.parameters(), *model.buffers()]
        # A tensor that was made in inference mode keeps no version.
        state = [(id(t), t.is_inference() or t._version) for t in tensors]
        if self.state != state:
            self.twin = with_integers(model, integer_blocks_of(model)).eval()
            self.state, self.tensors = state, tensors
        return self.twin
