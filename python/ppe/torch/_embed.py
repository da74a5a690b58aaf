"""The fused Fourier embedding."""

from typing import Any

import torch
from torch import Tensor

from ppe._native import COLUMN_MULTIPLE, EmbedPlan
from ppe.torch import _calls as calls


@torch.compiler.disable
def fourier_embed(points: Tensor, frequencies: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`linear(cat([cos(phases), sin(phases)], 1), weight, bias)`, where `phases = 2π points @ frequencies`.

    `points` is (n, 2), `frequencies` (2, m), `weight` (width, 2m) and `bias` (width,). The result is
    (n, width), in the type of `weight`. All four get gradients, and the features never reach memory.
    """
    given = {"points": points, "frequencies": frequencies, "weight": weight}
    if bias is not None:
        given["bias"] = bias
    calls.check_floats(**given)
    width, features = weight.shape if weight.ndim == 2 else (0, 0)
    if (
        points.shape[1:] != (2,)
        or frequencies.shape != (2, features / 2)
        or not (width and features)
        or (bias is not None and bias.shape != (width,))
    ):
        shapes = ", ".join(f"`{name}` is {tuple(own.shape)}" for name, own in given.items())
        raise ValueError(f"{shapes}\nhelp: give them as (n, 2), (2, m), (width, 2m) and (width,)")
    enabled, spare = torch.is_grad_enabled(), -width % COLUMN_MULTIPLE
    if not spare:
        return _Embed.apply(points, frequencies, weight, bias, enabled)
    weight = torch.nn.functional.pad(weight, (0, 0, 0, spare))
    bias = None if bias is None else torch.nn.functional.pad(bias, (0, spare))
    return _Embed.apply(points, frequencies, weight, bias, enabled)[:, :width].contiguous()


class _Embed(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, points: Tensor, frequencies: Tensor, weight: Tensor, bias: Tensor | None, enabled: bool
    ) -> Tensor:
        given, needs = (points, frequencies, weight, bias), ctx.needs_input_grad
        operands = [None if own is None else calls.dense(own, torch.float32) for own in given]
        count, width, learns = points.shape[0], weight.shape[0], enabled and any(needs)
        y = points.new_empty((count, width), dtype=torch.float32)
        ctx.planned = count, (frequencies.shape[1], width), (learns, not (needs[0] or needs[1])), count
        plan = calls.plan_for(EmbedPlan, y, *ctx.planned)
        plan.forward(count, (*map(calls.capsule, operands),), calls.capsule(y))
        if learns:
            ctx.save_for_backward(*operands)
        return y if weight.dtype == torch.float32 else y.to(weight.dtype)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        calls.refuse_second_derivatives("fourier_embed")
        operands, dy, needs = ctx.saved_tensors, calls.dense(dy, torch.float32), ctx.needs_input_grad
        # The frequencies' gradient comes only with that of the points.
        wanted = needs[0] or needs[1], *needs[1:4]
        gradients = [
            torch.empty_like(own) if made else None for own, made in zip(operands, wanted, strict=True)
        ]
        calls.plan_for(EmbedPlan, dy, *ctx.planned).backward(
            dy.shape[0], (*map(calls.capsule, operands),), calls.capsule(dy), [*map(calls.capsule, gradients)]
        )
        return *gradients, None
