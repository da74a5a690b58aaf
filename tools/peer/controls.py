"""The encoders, and the bodies without self-attention. Tensors have the model file's names."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def fourier(points: Tensor, frequencies: Tensor) -> Tensor:
    # Not a matrix product, which autocast would round to bf16.
    turns = points[..., :1] * frequencies[..., 0, :] + points[..., 1:] * frequencies[..., 1, :]
    angle = 2 * math.pi * turns
    return torch.cat([angle.cos(), angle.sin()], -1)


class Encoder(nn.Module):
    """From points to tokens. With no `channels` there is no channel embedding."""

    def __init__(self, kind: str, width: int, frequencies: int, channels: int, learned: bool) -> None:
        super().__init__()
        self.kind = kind
        if kind == "fourier":
            self.frequencies = nn.Parameter(10 * torch.randn(2, frequencies), requires_grad=learned)
        if kind == "mlp":
            self.point = nn.Linear(2, width)
        self.project = nn.Linear({"fourier": 2 * frequencies, "mlp": width, "raw": 2}[kind], width)
        self.channel = nn.Embedding(channels, width) if channels else None

    def features(self, points: Tensor) -> Tensor:
        if self.kind == "fourier":
            return fourier(points, self.frequencies)
        return F.gelu(self.point(points)) if self.kind == "mlp" else points

    def tokens(self, points: Tensor, channels: Tensor) -> Tensor:
        x = self.project(self.features(points))
        return x if self.channel is None else x + self.channel(channels)


class Mlp(nn.Module):
    def __init__(self, inputs: int, hidden: int, outputs: int, dropout: float) -> None:
        super().__init__()
        self.up, self.down = nn.Linear(inputs, hidden), nn.Linear(hidden, outputs)
        self.dropout = nn.Dropout(dropout)

    def hidden(self, x: Tensor) -> Tensor:
        return self.dropout(F.gelu(self.up(x)))

    def forward(self, x: Tensor) -> Tensor:
        return self.down(self.hidden(x))


class Sets:
    """Which of `count` sets each packed point is in."""

    def __init__(self, owners: Tensor, count: int) -> None:
        self.owners, self.count = owners, count
        self.sizes = torch.bincount(owners, minlength=count)[:, None]

    def sum(self, x: Tensor) -> Tensor:
        x = x.to(torch.promote_types(x.dtype, torch.float32))
        return x.new_zeros(self.count, *x.shape[1:]).index_add(0, self.owners, x)

    def sum_of(self, linear: nn.Linear, x: Tensor) -> Tensor:
        """`sum(linear(x))`, with one product for each set."""
        return F.linear(self.sum(x), linear.weight) + self.sizes * linear.bias

    def softmax(self, scores: Tensor) -> Tensor:
        places = self.owners[:, None].expand_as(scores)
        tops = scores.new_full((self.count, scores.shape[1]), -math.inf)
        chances = (scores - tops.scatter_reduce(0, places, scores.detach(), "amax")[self.owners]).exp()
        return chances / self.sum(chances)[self.owners]


class QueryPooling(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.seed = heads, nn.Parameter(torch.randn(width))
        self.query, self.key = nn.Linear(width, width), nn.Linear(width, width, bias=False)
        self.value, self.out = nn.Linear(width, width), nn.Linear(width, width)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, sets: Sets, folded: bool) -> Tensor:
        query = self.query(self.seed).view(self.heads, -1)
        query = query * query.shape[1] ** -0.5
        if folded:
            scores = x @ torch.einsum("hs,hsd->dh", query, self.key.weight.view(*query.shape, -1))
        else:
            scores = (self.key(x).view(-1, *query.shape) * query).sum(-1)
        values = self.value(x).view(-1, *query.shape)
        return self.out(sets.sum(self.dropout(sets.softmax(scores))[..., None] * values).flatten(1))


class Pooled(Encoder):
    """One run of a body without self-attention, on packed points.

    With `shortcuts`, a product that a sum follows comes after it, and the keys' matrix is folded
    into the query.
    """

    def __init__(
        self,
        encoder: tuple[str, int, int, int, bool],
        body: str,
        heads: int,
        hidden: int,
        classes: int,
        dropout: float,
        shortcuts: bool = False,
    ) -> None:
        super().__init__(*encoder)
        width, self.body, self.shortcuts = self.project.out_features, body, shortcuts
        if body == "deepsets":
            self.token = Mlp(width, hidden, width, dropout)
        if body == "query":
            self.pool = QueryPooling(width, heads, dropout)
        self.mlp = Mlp(2 * width if body == "mean-sum" else width, hidden, width, dropout)
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, classes)

    def forward(self, points: Tensor, channels: Tensor, sets: Sets) -> Tensor:
        """The encodings, (sets, width)."""
        return self.norm(self.mlp(self.pooled(points, channels, sets)))

    def pooled(self, points: Tensor, channels: Tensor, sets: Sets) -> Tensor:
        if self.body == "query":
            return self.pool(self.tokens(points, channels), sets, self.shortcuts)
        if self.body == "deepsets":
            x = self.tokens(points, channels)
            return (
                sets.sum_of(self.token.down, self.token.hidden(x))
                if self.shortcuts
                else sets.sum(self.token(x))
            )
        if self.shortcuts:
            sums = sets.sum_of(self.project, self.features(points))
            if self.channel is not None:
                kinds = channels[:, None] == torch.arange(len(self.channel.weight), device=channels.device)
                sums = sums + sets.sum(kinds) @ self.channel.weight
        else:
            sums = sets.sum(self.tokens(points, channels))
        means = sums / sets.sizes.clamp(min=1)
        return {"mean": means, "sum": sums, "mean-sum": torch.cat([means, sums], 1)}[self.body]
