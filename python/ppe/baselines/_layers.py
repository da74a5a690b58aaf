"""The published layers, each of which turns one part of a batch of diagrams into vectors.

A layer takes `points` (diagrams, n, 2), scaled to the unit square, and `counts` (diagrams, n): how
often each occurs, which is 0 for padding. It gives (diagrams, `layer.width`).
"""

import math

import torch
from torch import Tensor, nn

from ppe.baselines._learner import Settings

# PersLay's grids start just outside the unit square.
_LOW, _SPAN = -0.001, 1.002
_TOP = 5
_LINE_WIDTH = 25
_STRETCH_BELOW = 0.01
_MST_WIDTH = 64


class PersLay(nn.Module):
    """Carrière et al. (2020): an operation over the points of w(x) φ(x)."""

    def __init__(self, settings: Settings, features: int = 0) -> None:
        super().__init__()
        self.power = settings["power"] if settings["weight"] == "power" else None
        self.table = nn.Parameter(torch.ones((settings["grid"],) * 2 if self.power is None else ()))
        self.takes_top = settings.get("pooling") == "top"
        self.width = features * (_TOP if self.takes_top else 1)

    def weights(self, points: Tensor) -> Tensor:
        if self.power is not None:
            return self.table * (points[..., 1] - points[..., 0]) ** self.power
        size = len(self.table)
        cells = ((points - _LOW) * (size / _SPAN)).long().clamp(0, size - 1)
        return (
            self.table.flatten()
            .gather(0, (cells[..., 0] * size + cells[..., 1]).flatten())
            .view(cells.shape[:2])
        )

    def features(self, points: Tensor, counts: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, points: Tensor, counts: Tensor) -> Tensor:
        features, weights = self.features(points, counts), self.weights(points)
        if not self.takes_top:
            return ((weights * counts)[:, None] @ features)[:, 0]
        values = (weights[..., None] * features).masked_fill(counts[..., None] == 0, -math.inf)
        top, places = nn.functional.pad(values, (0, 0, 0, _TOP), value=-math.inf).topk(_TOP, dim=1)
        # A point fills as many of the top places as it occurs.
        repeats = nn.functional.pad(counts, (0, _TOP), value=_TOP)[..., None].expand(-1, -1, values.shape[2])
        ranks = torch.arange(_TOP, device=points.device)[:, None, None]
        holders = (repeats.gather(1, places).cumsum(1)[:, None] <= ranks).sum(2).clamp(max=_TOP - 1)
        return top.gather(1, holders).nan_to_num(neginf=0.0).flatten(1)


class PersLayImage(PersLay):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        size, side = settings["resolution"], settings["filter_size"]
        self.register_buffer("nodes", _LOW + torch.arange(size) * (_SPAN / size))
        self.log_bandwidth = nn.Parameter(torch.tensor(math.log(settings["bandwidth"])))
        self.convolution = nn.Conv2d(1, settings["filters"], side)
        self.width = settings["filters"] * (size - side + 1) ** 2

    def image(self, points: Tensor, counts: Tensor) -> Tensor:
        """(diagrams, births, lifetimes). The Gaussian is a product of one for each axis."""
        variance = (2 * self.log_bandwidth).exp()
        births, lifetimes = points[..., :1], points.diff()
        across, up = (_bell((own - self.nodes) ** 2 / (2 * variance)) for own in (births, lifetimes))
        return (across * (self.weights(points) * counts)[..., None]).mT @ up / (2 * math.pi * variance)

    def forward(self, points: Tensor, counts: Tensor) -> Tensor:
        return self.convolution(self.image(points, counts)[:, None]).flatten(1)


class PersLayLine(PersLay):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, _LINE_WIDTH)
        self.lines, self.own = nn.Linear(2, _LINE_WIDTH), nn.Linear(_LINE_WIDTH, _LINE_WIDTH)
        self.shared = nn.Linear(_LINE_WIDTH, _LINE_WIDTH, bias=False)

    def features(self, points: Tensor, counts: Tensor) -> Tensor:
        lines = self.lines(points)
        highest = lines.masked_fill(counts[..., None] == 0, -math.inf).max(1, keepdim=True).values
        return self.own(lines) - self.shared(highest.nan_to_num(neginf=0.0))


class PersLayLandscape(PersLay):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, settings["features"])
        self.samples = nn.Parameter(torch.rand(settings["features"]))

    def features(self, points: Tensor, counts: Tensor) -> Tensor:
        middles, heights = points.mean(-1, keepdim=True), points.diff() / 2
        return (heights - (self.samples - middles).abs()).relu()


class PersLayExponential(PersLay):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, settings["features"])
        self.centres = nn.Parameter(torch.rand(2, settings["features"]).sort(0).values)
        self.sharpness = nn.Parameter(torch.full((2, settings["features"]), 1 / settings["bandwidth"]))

    def features(self, points: Tensor, counts: Tensor) -> Tensor:
        across, up = ((points[..., k, None] - self.centres[k]) * self.sharpness[k] for k in range(2))
        return _bell(across**2 + up**2)


def _bell(square: Tensor) -> Tensor:
    """exp(-square), but never so small that a product is subnormal, and slow."""
    return (-square.clamp(max=20)).exp()


class RationalHat(nn.Module):
    """Hofer et al. (2019). `centres` are (features, 2), in the coordinates of `stretched`."""

    def __init__(self, centres: Tensor, radius: float) -> None:
        super().__init__()
        self.centres, self.width = nn.Parameter(centres.T.contiguous()), len(centres)
        self.radii = nn.Parameter(torch.full((self.width,), float(radius)))

    @staticmethod
    def stretched(points: Tensor) -> Tensor:
        """(birth, lifetime), with short lifetimes pushed far away."""
        lifetimes = points.diff()
        is_short = (lifetimes > 0) & (lifetimes <= _STRETCH_BELOW)
        far = 2 * _STRETCH_BELOW - _STRETCH_BELOW**2 / lifetimes.clamp(min=1e-12)
        return torch.cat([points[..., :1], far.where(is_short, lifetimes)], -1)

    def forward(self, points: Tensor, counts: Tensor) -> Tensor:
        points = self.stretched(points)
        distances = (points[..., :1] - self.centres[0]).abs() + (points[..., 1:] - self.centres[1]).abs()
        hats = (1 + distances).reciprocal() - (1 + (self.radii.abs() - distances).abs()).reciprocal()
        return (counts[:, None] @ hats)[:, 0]


class MultisetBlock(nn.Module):
    """Attention, to whose probabilities the keys' multiplicities are added."""

    def __init__(self, query_width: int, key_width: int, settings: Settings) -> None:
        super().__init__()
        width, self.heads = settings["width"], settings["heads"]
        self.query = nn.Linear(query_width, width, bias=False)
        self.key_value = nn.Linear(key_width, 2 * width, bias=False)
        self.out, self.up, self.down = (nn.Linear(width, width, bias=False) for _ in range(3))
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.dropout = nn.Dropout(settings["dropout"])

    def forward(
        self, queries: Tensor, keys: Tensor, is_live: Tensor | None, bias: tuple[Tensor, Tensor] | None
    ) -> Tensor:
        """`bias` is a for each query and μ for each key. `queries` and a may be shared by all diagrams."""
        queries = self.query(queries).expand(len(keys), -1, -1)
        keys, values = self.key_value(keys).chunk(2, -1)
        q, k, v = (own.unflatten(-1, (self.heads, -1)).transpose(1, 2) for own in (queries, keys, values))
        scores = q @ k.mT / math.sqrt(q.shape[-1])
        if is_live is None:
            shares = scores.softmax(-1)
        else:
            is_live = is_live[:, None, None]
            shares = scores.masked_fill(~is_live, -1e30).softmax(-1) * is_live
        if bias is not None:
            outer = bias[0][:, None, :, None] * bias[1][:, None, None]
            shares = shares + outer / (torch.linalg.vector_norm(outer, dim=(2, 3), keepdim=True) + 1e-5)
        hidden = self.first_norm(queries + self.dropout(self.out((shares @ v).transpose(1, 2).flatten(2))))
        return self.second_norm(hidden + self.dropout(self.down(self.up(hidden).relu())))


class LearnedQueries(nn.Module):
    """M(Y, X) for learned Y."""

    def __init__(self, count: int, key_width: int, settings: Settings) -> None:
        super().__init__()
        self.queries = nn.Parameter(nn.init.xavier_uniform_(torch.empty(count, settings["width"]))[None])
        self.shares = nn.Parameter(torch.ones(1, count))
        self.block = MultisetBlock(settings["width"], key_width, settings)

    def forward(self, keys: Tensor, is_live: Tensor, extra: Tensor | None) -> Tensor:
        return self.block(self.queries, keys, is_live, None if extra is None else (self.shares, extra))


class Mst(nn.Module):
    """The Multiset Transformer of Wang et al. (2024)."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        width, self.has_multiplicities = settings["width"], settings["multiplicities"]
        inputs = [2] + [width] * (settings["layers"] - 1)
        self.gathers = nn.ModuleList(LearnedQueries(settings["inducing"], own, settings) for own in inputs)
        self.spreads = nn.ModuleList(MultisetBlock(own, width, settings) for own in inputs)
        self.alphas = nn.Parameter(torch.ones(len(inputs)))
        self.readout = LearnedQueries(settings["queries"], width, settings)
        self.out, self.width = nn.Linear(width, _MST_WIDTH), settings["queries"] * _MST_WIDTH

    def forward(self, points: Tensor, counts: Tensor) -> Tensor:
        tokens, is_live, extra = points, counts > 0, (counts - 1).relu()
        for gather, spread, alpha in zip(self.gathers, self.spreads, self.alphas, strict=True):
            induced = gather(tokens, is_live, extra if self.has_multiplicities else None)
            bias = (alpha * extra, induced.new_ones(1, induced.shape[1])) if self.has_multiplicities else None
            tokens = spread(tokens, induced, None, bias)
        return self.out(self.readout(tokens, is_live, extra)).flatten(1)
