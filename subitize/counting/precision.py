"""Computes in bfloat16 where the hardware has it, with the attention that is fastest there."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

# Not cuDNN's, which compiles again for each new shape of photo.
GPU_ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
MOST_SCORES = 2**22  # held at once, or those of one head if they are more


def has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8  # older cards only emulate it
    wide = device.type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX512"
    return wide and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def attention_by_products(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    **options: bool,
) -> Tensor:
    """Scaled dot-product attention. A CPU's fused kernel gains nothing from bfloat16; this does."""
    plain = attn_mask is None and not (dropout_p or is_causal or any(options.values()))
    by_heads = query.ndim == 4 and query.shape[:2] == key.shape[:2]
    if plain and by_heads and torch.is_autocast_enabled("cpu"):
        query = query * (scale or query.shape[-1] ** -0.5)
        heads = max(1, MOST_SCORES // (len(query) * query.shape[2] * key.shape[2]))
        groups = (part.bfloat16().split(heads, dim=1) for part in (query, key, value))
        return torch.cat([(q @ k.mT).softmax(-1) @ v for q, k, v in zip(*groups, strict=True)], 1)
    return F.scaled_dot_product_attention(
        query, key, value, attn_mask, dropout_p, is_causal, scale=scale, **options
    )


class ProductAttention(TorchFunctionMode):
    def __torch_function__(
        self,
        func: Callable[..., object],
        types: object,
        args: tuple[object, ...] = (),
        kwargs: dict[str, object] | None = None,
    ) -> object:
        if func is F.scaled_dot_product_attention:
            func = attention_by_products
        return func(*args, **(kwargs or {}))


def fast_attention(device: torch.device) -> AbstractContextManager[object]:
    """A context in which every library's attention takes the device's fastest way."""
    if device.type == "cuda":
        return sdpa_kernel(GPU_ATTENTION)
    return ProductAttention() if has_bfloat16(device) else nullcontext()


@contextmanager
def fast_precision(device: torch.device) -> Iterator[None]:
    with torch.autocast(device.type, torch.bfloat16, has_bfloat16(device)), fast_attention(device):
        yield


@contextmanager
def own_precision(device: torch.device) -> Iterator[None]:
    """Without TF32, in which a GPU would keep only 10 bits of a float32's 23."""
    kinds = torch.backends.cuda.matmul, torch.backends.cudnn.conv  # type: ignore[attr-defined]
    before = [kind.fp32_precision for kind in kinds]
    try:
        for kind in kinds:
            kind.fp32_precision = "ieee"
        with fast_attention(device):
            yield
    finally:
        for kind, precision in zip(kinds, before, strict=True):
            kind.fp32_precision = precision
