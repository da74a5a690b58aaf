"""The cases of `ppe bench` in PyTorch, each on one batch that is already on the device.

A mode is one of these; `-cls` after a stacked one computes only CLS in the last layer, or takes
the shortcuts of a body without self-attention. Such a body works on packed points in any mode.

GPU: bf16, torch.compile, fused AdamW and one CUDA graph, with this attention:
    packed     variable-length FlashAttention-2
    cudnn      cuDNN, padded and masked
    efficient  the memory-efficient kernel, padded and masked
    flash      dense FlashAttention-2, for sets of one length
CPU: f32, padded:
    stock      nn.TransformerEncoder; `serial` is the same on one thread
    eager      the stacked model
    compiled   the stacked model under torch.compile, with fused AdamW
CPU: encoding diagrams of one length:
    openvino   OpenVINO in f32; then `-bf16` asks for that, and `-serial` for one thread

xPerT and Persformer have one run, and no `packed` or `stock`. With `-cls`, only their attention is padded.
"""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from .data import Array, Diagrams, Tokens, aligned
from .exported import in_openvino
from .models import (
    Packed,
    Shape,
    Stacked,
    StackedEmbedding,
    StackedLinear,
    Stock,
    clip_each_run,
    varlen_attention,
)
from .rivals import Persformer, PersformerShape, Xpert, XpertShape
from .running import Step, autocast

BACKENDS = {
    "cudnn": SDPBackend.CUDNN_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
    "flash": SDPBackend.FLASH_ATTENTION,
}
RIVALS = ("xpert", "persformer")
UNCOMPILED = ("stock", "serial", "eager")


@dataclass
class Case:
    data: Diagrams
    rows: Array  # (runs, batch)
    shape: Shape
    mode: str  # without -cls
    cls_only: bool
    device: str

    def backend(self) -> AbstractContextManager[object]:
        """Must be in force when a step first runs. There is no fallback: a refusal is an error."""
        return sdpa_kernel(BACKENDS[self.mode]) if self.mode in BACKENDS else nullcontext()

    def picks(self) -> torch.Tensor:
        return torch.tensor(self.rows, device=self.device)

    def padded_length(self) -> int:
        longest = int(self.data.sizes[self.rows].max())
        return aligned(longest) if self.device == "cuda" else longest

    def masked(self) -> bool:
        return bool(self.data.sizes[self.rows].min() < self.padded_length())

    def tokens(self) -> Tokens:
        if self.mode == "packed" and self.shape.body == "transformer":
            return self.data.packed(self.picks(), self.data.packing([self.rows]))
        return self.data.padded(self.picks(), self.padded_length())

    def model(self) -> torch.nn.Module:
        sizes = self.shape, self.data.channel_count, self.data.class_count
        if self.shape.body != "transformer":
            return Packed(*sizes, self.tokens(), self.cls_only).to(self.device)
        if self.mode in ("stock", "serial"):
            return Stock(*sizes, self.masked()).to(self.device)
        return Stacked(*sizes, len(self.rows), self.cls_only, self.masked()).to(self.device)

    def compiled(self, function: Step) -> Step:
        return function if self.mode in UNCOMPILED else torch.compile(function, dynamic=False, fullgraph=True)


def learned(model: torch.nn.Module) -> list[torch.Tensor]:
    return [parameter for parameter in model.parameters() if parameter.requires_grad]


def train(case: Case) -> Step:
    model, tokens = case.model(), case.tokens()
    return training(case, model, lambda: model.head(model(tokens)))


def train_rival(case: Case, method: str) -> Step:
    sizes, tokens = (case.data.channel_count, case.data.class_count), case.tokens()
    model = (
        Xpert(XpertShape(), *sizes, case.cls_only)
        if method == "xpert"
        else Persformer(PersformerShape(), *sizes)
    )
    assert tokens.real is not None
    points, channels = tokens.points.view(*tokens.real.shape, 2), tokens.channels.view_as(tokens.real)
    batch = model.to(case.device).prepare(points[:, 1:], channels[:, 1:], tokens.real[:, 1:], case.cls_only)
    return training(case, model, lambda: model(batch)[None])


def training(case: Case, model: torch.nn.Module, forward: Step) -> Step:
    """`forward` gives the logits, (runs, batch, classes)."""
    labels = case.data.labels[case.picks()]
    parameters, (runs, batch) = learned(model), case.rows.shape
    clip = clip_each_run if runs > 1 else partial(torch.nn.utils.clip_grad_norm_, max_norm=1.0)
    optimizer = torch.optim.AdamW(
        parameters, 1e-7, weight_decay=1e-4, fused=True, capturable=case.device == "cuda"
    )

    @case.compiled
    def total_loss() -> torch.Tensor:
        logits = forward().float()
        return F.cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="sum") / batch

    def step() -> torch.Tensor:
        optimizer.zero_grad()
        with autocast(case.device):
            loss = total_loss()
        loss.backward()
        clip(parameters)
        optimizer.step()
        return loss

    return step


def encode(case: Case) -> Step:
    if case.mode.startswith("openvino"):
        if case.masked():
            raise ValueError("OpenVINO is timed only on diagrams of one length")
        points = case.tokens().points.view(-1, case.padded_length(), 2)[:, 1:].contiguous()
        return in_openvino(case.shape, points, case.mode.split("-"), case.cls_only)
    model, tokens = case.model().eval().requires_grad_(False), case.tokens()
    for module in model.modules():
        if isinstance(module, StackedLinear) and case.device == "cuda":
            module.bfloat16()  # once, not in every pass
    forward = case.compiled(lambda: model(tokens))

    def step() -> torch.Tensor:
        with autocast(case.device), torch.no_grad():
            return forward()

    return step


def embed(case: Case) -> Step:
    """Forward and backward, with an f32 result and gradient."""
    embedding = StackedEmbedding(case.shape, case.data.channel_count, len(case.rows)).to(case.device)
    tokens, parameters = case.tokens(), learned(embedding)
    gradient = torch.randn(*tokens.channels.shape, case.shape.width, device=case.device)
    forward = case.compiled(lambda: embedding(tokens))

    def step() -> torch.Tensor:
        with autocast(case.device):
            y = forward()
        return torch.autograd.grad(y, parameters, gradient)[0]

    return step


def attention(case: Case) -> Step:
    """Forward and backward with dropout: the library's calls alone, on separate q, k and v."""
    sizes, heads, dropout = case.data.sizes[case.rows].ravel(), case.shape.heads, case.shape.dropout
    size, longest = case.shape.width // heads, int(sizes.max())
    noise = partial(torch.randn, device=case.device, dtype=torch.bfloat16)
    if case.mode == "packed":
        q, k, v, gradient = (noise(int(sizes.sum()), heads, size) for _ in range(4))
        side = torch.tensor([0, *sizes.cumsum().tolist()], dtype=torch.int32, device=case.device), longest
        forward = partial(varlen_attention, queries=side, keys=side, dropout=dropout)
    else:
        q, k, v, gradient = (noise(len(sizes), heads, case.padded_length(), size) for _ in range(4))
        real = case.tokens().real
        assert real is not None
        # A boolean mask would be turned into this on every call.
        bias = torch.where(real, 0.0, -torch.inf).bfloat16()[:, None, None] if case.masked() else None
        forward = partial(F.scaled_dot_product_attention, attn_mask=bias, dropout_p=dropout)
    inputs = [tensor.requires_grad_() for tensor in (q, k, v)]
    return lambda: torch.autograd.grad(forward(*inputs), inputs, gradient)[0]


WORK = {"train": train, "encode": encode, "model": encode, "embed": embed, "attention": attention}
