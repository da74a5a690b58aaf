"""The PPE model twice: as most people write it, and stacked over runs as an expert would."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import nn

from .controls import Encoder, Pooled, Sets, fourier
from .data import FILLERS, Tokens, aligned

ENCODERS = ("fourier", "mlp", "raw")


@dataclass(frozen=True)
class Shape:
    width: int = 128
    heads: int = 4
    layers: int = 3
    frequencies: int = 128
    sigma: float = 10.0
    dropout: float = 0.1
    encoder: str = "fourier"
    body: str = "transformer"
    learned: bool = False

    @staticmethod
    def named(name: str) -> "Shape":
        """A shape as `ppe bench` spells it."""
        name, *options = name.split("+")
        spelled = {"small": "64x8x2", "base": "128x4x3", "large": "256x4x5"}.get(name, name)
        width, heads, layers = map(int, spelled.split("x"))
        encoder = next((option for option in options if option in ENCODERS), "fourier")
        body = next((option for option in options if option not in (*ENCODERS, "learned")), "transformer")
        return Shape(width, heads, layers, encoder=encoder, body=body, learned="learned" in options)

    def of_encoder(self, channel_count: int) -> tuple[str, int, int, int, bool]:
        return self.encoder, self.width, self.frequencies, channel_count, self.learned


def varlen_attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    queries: tuple[torch.Tensor, int],
    keys: tuple[torch.Tensor, int],
    dropout: float,
) -> torch.Tensor:
    """FlashAttention-2 on (rows, heads, size). Each side has its bounds and its longest length.

    torch.nn.attention.varlen makes the same call, but without dropout.
    """
    forward = torch.ops.aten._flash_attention_forward.default
    return forward(q, k, v, queries[0], keys[0], queries[1], keys[1], dropout, False, False)[0]


class Stock(Encoder):
    """nn.TransformerEncoder over one run's padded batch."""

    def __init__(self, shape: Shape, channel_count: int, class_count: int, masked: bool) -> None:
        super().__init__(*shape.of_encoder(channel_count))
        width, self.masked = shape.width, masked
        self.cls = nn.Parameter(0.02 * torch.randn(width))
        layer = nn.TransformerEncoderLayer(
            width, shape.heads, 2 * width, shape.dropout, "gelu", batch_first=True, norm_first=True
        )
        self.encoder = nn.TransformerEncoder(layer, shape.layers, nn.LayerNorm(width), False)
        self.head = nn.Linear(width, class_count)

    def forward(self, tokens: Tokens) -> torch.Tensor:
        """The encodings, (1, batch, width)."""
        assert tokens.real is not None
        points = tokens.points.view(-1, tokens.longest, 2)[:, 1:]
        channels = tokens.channels.view(-1, tokens.longest)[:, 1:]
        x = self.tokens(points, channels)
        x = torch.cat([self.cls.expand(len(x), 1, -1), x], 1)
        return self.encoder(x, src_key_padding_mask=~tokens.real if self.masked else None)[None, :, 0]


class StackedLinear(nn.Module):
    def __init__(self, runs: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(runs, inputs, outputs).uniform_(-1, 1) * inputs**-0.5)
        self.bias = nn.Parameter(torch.zeros(runs, 1, outputs))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = x @ (self.weight.squeeze(0) if len(x) == 1 else self.weight)
        return y + self.bias.to(y.dtype)


class StackedNorm(nn.Module):
    def __init__(self, runs: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(runs, 1, width))
        self.bias = nn.Parameter(torch.zeros(runs, 1, width))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.addcmul(self.bias, F.layer_norm(x, x.shape[-1:]), self.weight)


class StackedEmbedding(nn.Module):
    def __init__(self, shape: Shape, channel_count: int, runs: int) -> None:
        super().__init__()
        self.cls_channel, self.kind = channel_count, shape.encoder
        if self.kind == "fourier":
            frequencies = shape.sigma * torch.randn(runs, 2, shape.frequencies)
            self.frequencies = nn.Parameter(frequencies, requires_grad=shape.learned)
        if self.kind == "mlp":
            self.point = StackedLinear(runs, 2, shape.width)
        inputs = {"fourier": 2 * shape.frequencies, "mlp": shape.width, "raw": 2}[self.kind]
        self.project = StackedLinear(runs, inputs, shape.width)
        self.channel = nn.Parameter(0.02 * torch.randn(runs, aligned(channel_count + 1), shape.width))

    def forward(self, tokens: Tokens) -> torch.Tensor:
        channels = tokens.channels[..., None]
        # A product's gradient is much faster than a lookup's, whose few rows take all the atomics.
        one_hot = (channels == torch.arange(self.channel.shape[1], device=channels.device)).float()
        x = fourier(tokens.points, self.frequencies[:, None]) if self.kind == "fourier" else tokens.points
        features = self.project(F.gelu(self.point(x)) if self.kind == "mlp" else x)
        return (features * (channels != self.cls_channel) + one_hot @ self.channel).float()


def first_rows(x: torch.Tensor, tokens: Tokens) -> torch.Tensor:
    """Each sequence's first row, (runs, sequences, width). Fillers count as sequences."""
    if tokens.bounds is None:
        return x[:, :: tokens.longest]
    return x.flatten(0, 1).index_select(0, tokens.bounds[:-1]).view(len(x), -1, x.shape[-1])


class StackedBlock(nn.Module):
    """One layer. With `cls_only` its result has only each sequence's first row."""

    def __init__(self, shape: Shape, runs: int, cls_only: bool, masked: bool) -> None:
        super().__init__()
        width, self.shape, self.masked = shape.width, shape, masked
        self.norm1, self.norm2 = StackedNorm(runs, width), StackedNorm(runs, width)
        self.query = StackedLinear(runs, width, width) if cls_only else None
        self.projection = StackedLinear(runs, width, (2 if cls_only else 3) * width)
        self.out = StackedLinear(runs, width, width)
        self.up, self.down = StackedLinear(runs, width, 2 * width), StackedLinear(runs, 2 * width, width)

    def forward(self, x: torch.Tensor, tokens: Tokens) -> torch.Tensor:
        dropout = self.shape.dropout if self.training else 0.0
        projected = self.projection(self.norm1(x))
        if self.query is None:
            y = self.attend(projected, tokens, dropout)
        else:
            x = first_rows(x, tokens)
            y = self.read_out(self.query(self.norm1(x)), projected, tokens, dropout)
        x = x + F.dropout(self.out(y.reshape(x.shape)), dropout)
        return x + F.dropout(self.down(F.dropout(F.gelu(self.up(self.norm2(x))), dropout)), dropout)

    def attend(self, qkv: torch.Tensor, tokens: Tokens, dropout: float) -> torch.Tensor:
        heads, size, longest = self.shape.heads, self.shape.width // self.shape.heads, tokens.longest
        if tokens.bounds is not None:
            q, k, v = qkv.view(-1, 3, heads, size).unbind(1)
            return varlen_attention(q, k, v, (tokens.bounds, longest), (tokens.bounds, longest), dropout)
        assert tokens.real is not None
        q, k, v = qkv.view(-1, longest, 3, heads, size).permute(2, 0, 3, 1, 4).unbind(0)
        mask = tokens.real[:, None, None] if self.masked else None
        return F.scaled_dot_product_attention(q, k, v, mask, dropout).transpose(1, 2)

    def read_out(self, q: torch.Tensor, kv: torch.Tensor, tokens: Tokens, dropout: float) -> torch.Tensor:
        heads, size, longest = self.shape.heads, self.shape.width // self.shape.heads, tokens.longest
        q = q.view(-1, heads, size)
        if tokens.bounds is not None:
            # Fillers ask too, so that the backward pass writes every row of the keys' gradient.
            k, v = kv.view(-1, 2, heads, size).unbind(1)
            one_each = torch.arange(len(q) + 1, dtype=torch.int32, device=q.device)
            return varlen_attention(q, k, v, (one_each, 1), (tokens.bounds, longest), dropout)
        assert tokens.real is not None
        # torch.compile fuses this, and the tiles of a library's attention would be nearly empty.
        k, v = kv.view(-1, longest, 2, heads, size).unbind(2)
        scores = (q[:, None].float() * k).sum(-1) * size**-0.5
        chances = F.dropout(scores.masked_fill(~tokens.real[..., None], -math.inf).softmax(1), dropout)
        return (chances[..., None] * v).sum(1)


class Stacked(nn.Module):
    """`runs` independent models in batched matrix products, on padded or packed tokens."""

    def __init__(
        self,
        shape: Shape,
        channel_count: int,
        class_count: int,
        runs: int,
        cls_only: bool = False,
        masked: bool = True,
    ) -> None:
        super().__init__()
        self.cls_only = cls_only
        self.embedding = StackedEmbedding(shape, channel_count, runs)
        last = shape.layers - 1
        self.blocks = nn.ModuleList(
            StackedBlock(shape, runs, cls_only and layer == last, masked) for layer in range(shape.layers)
        )
        self.norm, self.head = StackedNorm(runs, shape.width), StackedLinear(runs, shape.width, class_count)

    def forward(self, tokens: Tokens) -> torch.Tensor:
        """The encodings, (runs, batch, width)."""
        x = self.embedding(tokens)
        for block in self.blocks:
            x = block(x, tokens)
        if not self.cls_only:
            x = first_rows(x, tokens)
        return self.norm(x if tokens.bounds is None else x[:, :-FILLERS])


class Packed(Pooled):
    """A body without self-attention on one run's points, taken once from its padded batch."""

    def __init__(
        self, shape: Shape, channel_count: int, class_count: int, tokens: Tokens, shortcuts: bool
    ) -> None:
        sizes = shape.heads, shape.width, class_count
        super().__init__(shape.of_encoder(channel_count), shape.body, *sizes, shape.dropout, shortcuts)
        assert tokens.real is not None and len(tokens.points) == 1, "it needs one run, padded"
        real = tokens.real & (torch.arange(tokens.longest, device=tokens.real.device) > 0)
        sets = Sets(real.nonzero()[:, 0], len(real))
        self.batch = tokens.points[0, real.flatten()], tokens.channels[0, real.flatten()], sets

    def forward(self, _: Tokens) -> torch.Tensor:  # type: ignore[override]
        """The encodings, (1, batch, width)."""
        return super().forward(*self.batch)[None]


def clip_each_run(parameters: Iterable[torch.Tensor]) -> None:
    """Scales each run's gradient to a norm of at most 1."""
    grads = [parameter.grad for parameter in parameters if parameter.requires_grad]
    norms = torch.cat([grad.flatten(1) for grad in grads], 1).norm(dim=1)
    factor = (1 / (norms + 1e-6)).clamp(max=1).view(-1, 1, 1)
    for grad in grads:
        grad.mul_(factor)
