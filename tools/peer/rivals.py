"""xPerT and Persformer, as docs/methods.md defines them and with the names of ppe's tensors."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn


@dataclass(frozen=True)
class XpertShape:
    width: int = 192
    heads: int = 8
    layers: int = 5
    feed_forward_ratio: int = 4
    grid: int = 50
    patch: int = 5
    orbit: bool = False
    dropout: float = 0.5
    attention_dropout: float = 0.2
    drop_path: float = 0.2
    head_dropout: float = 0.2


@dataclass(frozen=True)
class PersformerShape:
    width: int = 32
    heads: int = 4
    layers: int = 2
    feed_forward: int = 32
    pooling: str = "attention"
    second_skip: bool = False
    dropout: float = 0.1
    head_dropout: float = 0.1


class Sets:
    """Token rows as one matrix. If `packed` it has no padding, which then only attention sees."""

    def __init__(self, real: Tensor, packed: bool) -> None:
        count, longest = real.shape
        self.real, self.mask = real, None if real.all() else real[:, None, None]
        self.rows = real.flatten().nonzero()[:, 0] if packed else None
        self.owners = self.flat(torch.arange(count, device=real.device)[:, None].expand(-1, longest))
        self.firsts = torch.searchsorted(self.owners.contiguous(), torch.arange(count, device=real.device))

    def flat(self, x: Tensor) -> Tensor:
        return x.flatten(0, 1) if self.rows is None else x.flatten(0, 1).index_select(0, self.rows)

    def padded(self, x: Tensor) -> Tensor:
        if self.rows is not None:
            x = x.new_zeros(self.real.numel(), x.shape[1]).index_copy(0, self.rows, x)
        return x.view(*self.real.shape, -1)


@dataclass
class Input:
    """What a batch becomes before training, once for all epochs."""

    sets: Sets
    features: Tensor
    positions: Tensor | None = None
    kinds: Tensor | None = None  # 0 for CLS, 1 for a strip and 2 for a patch


class Attending(nn.Module):
    """`projection` gives queries, keys and values; with `readout`, one query for each set is apart."""

    def __init__(self, width: int, heads: int, bias: bool, dropout: float, readout: bool) -> None:
        super().__init__()
        self.heads, self.attention_dropout = heads, dropout
        self.query = nn.Linear(width, width, bias) if readout else None
        self.projection = nn.Linear(width, (2 if readout else 3) * width, bias)
        self.out = nn.Linear(width, width)

    def attend(self, x: Tensor, sets: Sets, asking: Tensor | None = None) -> Tensor:
        parts = list(sets.padded(self.projection(x)).split(x.shape[1], -1))
        if self.query is not None:
            parts.insert(0, self.query(asking)[:, None])
        q, k, v = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        y = F.scaled_dot_product_attention(q, k, v, sets.mask, self.attention_dropout * self.training)
        y = y.transpose(1, 2).flatten(2)
        return self.out(sets.flat(y) if self.query is None else y[:, 0])


class XpertLayer(Attending):
    def __init__(self, shape: XpertShape, drop_path: float, readout: bool) -> None:
        super().__init__(shape.width, shape.heads, False, shape.attention_dropout, readout)
        width, hidden = shape.width, shape.feed_forward_ratio * shape.width
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.up, self.down = nn.Linear(width, hidden), nn.Linear(hidden, width)
        self.drop, self.drop_path = nn.Dropout(shape.dropout), drop_path

    def forward(self, u: Tensor, sets: Sets) -> Tensor:
        normed, owners = self.norm1(u), sets.owners if self.query is None else slice(None)
        if self.query is not None:
            u = u[sets.firsts]

        def branch(y: Tensor) -> Tensor:
            if not (self.training and self.drop_path):
                return self.drop(y)
            return self.drop(y) * F.dropout(u.new_ones(len(sets.real), 1), self.drop_path)[owners]

        x = u + branch(self.attend(normed, sets, None if self.query is None else normed[sets.firsts]))
        return u + x + branch(self.down(self.drop(F.gelu(self.up(self.norm2(x))))))


class Xpert(nn.Module):
    """With `cls_only`, the last layer computes only CLS."""

    def __init__(self, shape: XpertShape, channels: int, classes: int, cls_only: bool) -> None:
        super().__init__()
        width, last = shape.width, shape.layers - 1
        self.shape, self.channels, self.cls_only = shape, channels, cls_only
        self.cls = nn.Parameter(0.02 * torch.randn(width))
        self.patch = nn.Linear((channels - shape.orbit) * shape.patch**2, width)
        self.strip = nn.Linear(shape.patch, width) if shape.orbit else None
        self.layers = nn.ModuleList(
            XpertLayer(shape, shape.drop_path * index / max(last, 1), cls_only and index == last)
            for index in range(shape.layers)
        )
        self.norm = nn.LayerNorm(width)
        self.hidden = None if shape.orbit else nn.Linear(width, width)
        self.head = nn.Linear(width, classes)

    def counts(self, points: Tensor, channels: Tensor) -> Tensor:
        """One diagram on the grid: (channel, lifetime, birth)."""
        grid = self.shape.grid
        counts = torch.zeros(self.channels, grid, grid, device=points.device)
        for own in [channels == k for k in range(self.channels)] if self.shape.orbit else [channels >= 0]:
            if own.any():
                birth, death = points[own].double().T
                values = torch.stack([(death - birth).abs(), birth - birth.min().clamp(max=0)])
                most = values.amax(1, keepdim=True)
                rows, columns = (grid * values / (1.1 * most.where(most > 0, 1))).long()
                counts.index_put_((channels[own], rows, columns), counts.new_ones(()), accumulate=True)
        return counts

    def prepare(self, points: Tensor, channels: Tensor, present: Tensor, packed: bool) -> Input:
        """From a padded batch of diagrams."""
        patch, side, strips = self.shape.patch, self.shape.grid // self.shape.patch, int(self.shape.orbit)
        diagrams = zip(points, channels, present, strict=True)
        counts = torch.stack([self.counts(x[own], k[own]) for x, k, own in diagrams])
        squares = F.unfold(counts[:, strips:], patch, stride=patch).mT
        strip = F.pad(counts[:, 0].sum(-1).view(-1, side, patch), (0, squares.shape[2] - patch))
        features = F.pad(torch.cat([strip[:, : strips * side], squares], 1), (0, 0, 1, 0))

        place = torch.arange(-1, features.shape[1] - 1, device=points.device)
        kinds = (place >= 0).long() + (place >= strips * side)
        rates = 1e4 ** (-4 * torch.arange(self.shape.width // 4).to(points) / self.shape.width)
        columns, rows = (place % side)[:, None] * rates, (place // side)[:, None] * rates
        positions = (
            torch.cat([columns.sin(), columns.cos(), rows.sin(), rows.cos()], 1) * (place >= 0)[:, None]
        )

        kept = (kinds < 2) | (features.sum(-1) > 0)
        order = (~kept).argsort(dim=1, stable=True)[:, : int(kept.sum(1).max())]
        sets, features = Sets(kept.gather(1, order), packed), features.take_along_dim(order[..., None], 1)
        return Input(
            sets, sets.flat(features).to(points), sets.flat(positions[order]), sets.flat(kinds[order])
        )

    def forward(self, batch: Input) -> Tensor:
        assert batch.positions is not None and batch.kinds is not None
        z, kinds = self.patch(batch.features), batch.kinds[:, None]
        if self.strip is not None:
            z = z.where(kinds == 2, self.strip(batch.features[:, : self.shape.patch]))
        z = torch.where(kinds == 0, self.cls, z)
        for layer in self.layers:
            z = layer(z + batch.positions, batch.sets)
        z = self.norm(z if self.cls_only else z[batch.sets.firsts])
        if self.hidden is not None:
            z = F.dropout(F.gelu(self.hidden(z)), self.shape.head_dropout, self.training)
        return self.head(z)


class PersformerLayer(Attending):
    def __init__(self, shape: PersformerShape) -> None:
        super().__init__(shape.width, shape.heads, True, shape.dropout, readout=False)
        self.up, self.down = (
            nn.Linear(shape.width, shape.feed_forward),
            nn.Linear(shape.feed_forward, shape.width),
        )
        self.drop = nn.Dropout(shape.dropout)

    def forward(self, z: Tensor, sets: Sets) -> Tensor:
        z = z + self.drop(self.attend(z, sets))
        return z + self.drop(self.down(self.drop(F.gelu(self.up(z)))))


class Pool(Attending):
    def __init__(self, shape: PersformerShape) -> None:
        super().__init__(shape.width, shape.heads, True, shape.dropout, readout=True)
        self.seed = nn.Parameter(torch.randn(shape.width) / math.sqrt(shape.width))

    def forward(self, z: Tensor, sets: Sets) -> Tensor:
        return self.attend(z, sets, self.seed.expand(len(sets.real), -1))


class Persformer(nn.Module):
    def __init__(self, shape: PersformerShape, channels: int, classes: int) -> None:
        super().__init__()
        self.shape, self.channels, width = shape, channels, shape.width
        self.point = nn.Linear(2 + channels, width)
        self.layers = nn.ModuleList(PersformerLayer(shape) for _ in range(shape.layers))
        self.pool = Pool(shape)
        self.hidden = nn.Linear(2 * width if shape.pooling == "attention_sum" else width, width)
        self.head = nn.Linear(width, classes)

    def prepare(self, points: Tensor, channels: Tensor, present: Tensor, packed: bool) -> Input:
        """From a padded batch of diagrams."""
        sets, one_hot = Sets(present, packed), F.one_hot(channels * present, self.channels)
        return Input(sets, sets.flat(torch.cat([points, one_hot.to(points)], -1)))

    def forward(self, batch: Input) -> Tensor:
        z, sets = F.gelu(self.point(batch.features)).to(batch.features), batch.sets
        for layer in self.layers:
            z = z + layer(z, sets) if self.shape.second_skip else layer(z, sets)
        pooled = self.pool(z, sets)
        if self.shape.pooling == "attention_sum":
            pooled = torch.cat([pooled, (sets.padded(z) * sets.real[..., None]).sum(1)], -1)
        return self.head(F.dropout(F.gelu(self.hidden(pooled)), self.shape.head_dropout, self.training))
