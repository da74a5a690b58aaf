"""Attention within each set."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ppe._native import HEAD_SIZES, AttentionPlan, SetLengths
from ppe.torch import _calls as calls


@torch.compiler.disable
def set_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    offsets: Tensor | Sequence[int] | None = None,
    dropout: float = 0.0,
) -> Tensor:
    """`softmax(q kᵀ / √size) v` for each head of each set, in the shape and type of `q`.

    Padded, `q`, `k` and `v` are (sets, length, heads, size), and the boolean `mask` (sets, length) is True
    for the tokens that count. The others are never read, and their results and gradients are zeros.

    Packed, they are (tokens, heads, size), and set i is the rows `offsets[i]:offsets[i + 1]`. Keep `offsets`
    on the CPU: fetching them from a GPU waits for it.

    `dropout` is the share of the probabilities to drop. It applies whenever it is above 0.
    """
    calls.check_floats(q=q, k=k, v=v)
    shape = q.shape
    if len(shape) != (4 if offsets is None else 3) or k.shape != shape or v.shape != shape or 0 in shape[-2:]:
        raise ValueError(
            f"`q`, `k` and `v` have the shapes {tuple(shape)}, {tuple(k.shape)} and {tuple(v.shape)}\n"
            "help: give each as (sets, length, heads, size), or with `offsets` as (tokens, heads, size)"
        )
    if not q.dtype == k.dtype == v.dtype:
        raise TypeError(f"`q`, `k` and `v` are {q.dtype}, {k.dtype} and {v.dtype}, and must be of one type")
    if mask is not None:
        _check_mask(mask, q)
    calls.check_dropout(dropout)
    if dropout and calls.queue_of(q).is_capturing():
        raise RuntimeError("a CUDA graph would drop the same values at every replay\nhelp: use `dropout=0`")
    lengths = SetLengths.padded(shape[0], shape[1]) if offsets is None else _between(offsets, shape[0])
    sets, size = (lengths, dropout, calls.dropout_seed() if dropout else 0), shape[-1]
    learns = torch.is_grad_enabled() and (q.requires_grad or k.requires_grad or v.requires_grad)
    if size in HEAD_SIZES:
        return _Attention.apply(q, k, v, mask, (sets, size, learns))
    if size > HEAD_SIZES[-1]:
        raise ValueError(f"the head size is {size}\nhelp: use more heads, of up to {HEAD_SIZES[-1]} values")
    spare = min(own for own in HEAD_SIZES if own > size) - size
    padded = [torch.nn.functional.pad(own, (0, spare)) for own in (q, k, v)]
    return _Attention.apply(*padded, mask, (sets, size, learns))[..., :size].contiguous()


def _check_mask(mask: object, q: Tensor) -> None:
    if not isinstance(mask, Tensor) or mask.dtype != torch.bool:
        kind = mask.dtype if isinstance(mask, Tensor) else f"a {type(mask).__name__}"
        raise TypeError(
            f"`mask` is {kind}\nhelp: give a boolean tensor that is True for the tokens that count"
        )
    if mask.shape != q.shape[:-2] or mask.device != q.device:
        found, wanted = f"{tuple(mask.shape)} on {mask.device}", f"{tuple(q.shape[:-2])} on {q.device}"
        raise ValueError(f"`mask` is {found}, and must be {wanted}")


def _between(offsets: Any, tokens: int) -> SetLengths:
    try:
        return SetLengths.between(offsets.tolist() if hasattr(offsets, "tolist") else offsets, tokens)
    except (TypeError, OverflowError) as error:
        raise TypeError(f"`offsets` must be one row of whole numbers: {error}") from None


def _operands(q: Tensor, k: Tensor, v: Tensor, dtype: torch.dtype) -> list[Tensor]:
    """One tensor if the three are the parts of one projection, which saves copying them apart."""
    if not q.is_contiguous() and q.dtype == dtype and q.stride() == k.stride() == v.stride():
        *rows, heads, size = q.shape
        step, first = heads * size, q.storage_offset()
        strides = (rows[-1] * 3 * step, 3 * step, size, 1)[-q.ndim :]
        storages = {own.untyped_storage().data_ptr() for own in (q, k, v)}
        if (q.stride(), k.storage_offset(), v.storage_offset(), len(storages)) == (
            strides,
            first + step,
            first + 2 * step,
            1,
        ):
            return [calls.dense(q.as_strided((*rows, 3, heads, size), (*strides[:-2], step, size, 1)), dtype)]
    return [calls.dense(q, dtype), calls.dense(k, dtype), calls.dense(v, dtype)]


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, call: Any) -> Tensor:
        sets, size, learns = call
        dtype = torch.bfloat16 if calls.is_cuda(q) else torch.float32
        qkv, weights = _operands(q, k, v, dtype), None if mask is None else calls.dense(mask, torch.float32)
        y = torch.empty_like(q, dtype=dtype, memory_format=torch.contiguous_format)
        log_sums = q.new_empty(q.shape[:-1], dtype=torch.float32) if learns else None
        shape, options = (*q.shape[-2:], size**-0.5), (len(qkv) == 1, mask is not None, sets[1] > 0, learns)
        ctx.planned = y.numel(), shape, options, sets
        plan = calls.plan_for(AttentionPlan, y, *ctx.planned)
        plan.forward(
            sets,
            [*map(calls.capsule, qkv)],
            calls.capsule(weights),
            calls.capsule(y),
            calls.capsule(log_sums),
        )
        if learns:
            ctx.save_for_backward(weights, y, log_sums, *qkv)
        return y if q.dtype == dtype else y.to(q.dtype)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        calls.refuse_second_derivatives("set_attention")
        weights, y, log_sums, *qkv = ctx.saved_tensors
        results = y, log_sums, calls.dense(dy, y.dtype)
        gradients = [torch.empty_like(own) for own in qkv]
        calls.plan_for(AttentionPlan, y, *ctx.planned).backward(
            ctx.planned[-1],
            [*map(calls.capsule, qkv)],
            calls.capsule(weights),
            [*map(calls.capsule, results)],
            [*map(calls.capsule, gradients)],
        )
        return *(gradients[0].unbind(-3) if len(qkv) == 1 else gradients), None, None
