"""Whole networks: what each reads of the diagrams, its layers, and its head.

A network is called with its `inputs` for a whole data set, and the rows of one batch with their covariates.
"""

from functools import partial
from itertools import pairwise

import numpy as np
import torch
from sklearn.cluster import KMeans
from torch import Tensor, nn

from ppe.baselines import _layers
from ppe.baselines._centres import distinct
from ppe.baselines._learner import Lesson, Settings
from ppe.baselines._points import Floats, Frame, Points, Rows

# A part's distinct points, how often each occurs, and where each diagram's start. Padding is last.
Merged = tuple[Floats, Floats, Rows]

_LAYERS = {
    "mst": _layers.Mst,
    "perslay-image": _layers.PersLayImage,
    "perslay-line": _layers.PersLayLine,
    "perslay-landscape": _layers.PersLayLandscape,
    "perslay-exponential": _layers.PersLayExponential,
}
_GRAPH_WIDTHS = [300, 75, 18]
# A call to a layer costs about as much as this many padded points.
_CALL_COST = 2048


def network(kind: str, settings: Settings, lesson: Lesson, outputs: int) -> nn.Module:
    return (ImageNetwork if kind.startswith("image") else PointNetwork)(kind, settings, lesson, outputs)


class PointNetwork(nn.Module):
    """A layer for each part, and a head on all their vectors."""

    def __init__(self, kind: str, settings: Settings, lesson: Lesson, outputs: int) -> None:
        super().__init__()
        self.frames = lesson.points.frames(lesson.rows)
        self.layers = nn.ModuleList(
            _LAYERS[kind](settings) if kind in _LAYERS else _hat(settings, lesson, own) for own in self.frames
        )
        width = sum(own.width for own in self.layers) + lesson.points.covariates.shape[1]
        self.head = nn.Sequential(*_head(kind, settings, width, outputs))

    def inputs(self, points: Points) -> list[Merged]:
        return [points.remember(frame, partial(merged, points, frame)) for frame in self.frames]

    def forward(self, parts: list[Merged], rows: Rows, covariates: Floats) -> Tensor:
        device, vectors = self.head[-1].weight.device, []
        for layer, (pairs, counts, offsets) in zip(self.layers, parts, strict=True):
            starts, sizes = offsets[rows], offsets[rows + 1] - offsets[rows]
            order, found = np.argsort(-sizes, kind="stable"), []
            for bucket in np.split(order, cuts(sizes[order])):
                steps = np.arange(max(1, sizes[bucket[0]]))
                places = np.where(steps < sizes[bucket, None], starts[bucket, None] + steps, -1)
                found.append(layer(*(torch.as_tensor(own[places], device=device) for own in (pairs, counts))))
            vectors.append(torch.cat(found).index_select(0, torch.as_tensor(order.argsort(), device=device)))
        return self.head(torch.cat([*vectors, torch.as_tensor(covariates, device=device)], 1))


def merged(points: Points, frame: Frame) -> Merged:
    packed = points.scaled(frame)
    pairs, owners = packed.pairs.astype(np.float32), packed.owners()
    order = np.lexsort((pairs.view(np.int64)[:, 0], owners))
    pairs, is_new = pairs[order], np.ones(len(order), bool)
    is_new[1:] = (pairs[1:] != pairs[:-1]).any(axis=1) | (owners[1:] != owners[:-1])
    firsts = np.flatnonzero(is_new)
    counts = np.diff(firsts, append=[len(order)] * 2).astype(np.float32)
    pairs = np.concatenate([pairs[firsts], np.zeros((1, 2), np.float32)])
    return pairs, counts, np.searchsorted(firsts, packed.offsets)


def cuts(sizes: Rows) -> list[int]:
    """Where to part descending `sizes`, so that no bucket has padding that is worth another call."""
    savings = (sizes[0] - sizes) * np.arange(len(sizes), 0, -1)
    cut = int(savings.argmax())
    if savings[cut] <= _CALL_COST:
        return []
    return [*cuts(sizes[:cut]), cut, *(cut + own for own in cuts(sizes[cut:]))]


def _hat(settings: Settings, lesson: Lesson, frame: Frame) -> nn.Module:
    scaled = torch.as_tensor(lesson.points.scaled(frame).within(lesson.rows))
    pairs, counts = distinct(_layers.RationalHat.stretched(scaled).numpy(), lesson.seed)
    if len(pairs) > settings["features"]:
        quantiser = KMeans(settings["features"], n_init=1, random_state=lesson.seed)
        pairs = quantiser.fit(pairs, sample_weight=counts).cluster_centers_
    centres = torch.as_tensor(pairs if len(pairs) else np.zeros((1, 2)), dtype=torch.float32)
    return _layers.RationalHat(centres, settings["radius"])


def _head(kind: str, settings: Settings, width: int, outputs: int) -> list[nn.Module]:
    dropout = nn.Dropout(settings["head_dropout" if kind == "mst" else "dropout"])
    if kind == "rational-hat":
        hidden = settings["hidden"]
        layers = [nn.Linear(width, hidden), nn.ReLU()] if hidden else []
        return [nn.BatchNorm1d(width), *layers, dropout, nn.Linear(hidden or width, outputs)]
    if kind == "rational-hat-graph":
        layers = [nn.Tanh()]
        for place, (before, after) in enumerate(pairwise([width, *_GRAPH_WIDTHS])):
            layers += [dropout] * (place < 2) + [nn.Linear(before, after), nn.BatchNorm1d(after), nn.ReLU()]
        return [*layers, nn.Linear(_GRAPH_WIDTHS[-1], outputs)]
    return [dropout, nn.Linear(width, outputs)]


class ImageNetwork(nn.Module):
    """Each part's persistence image is one token, for PPE's Transformer or its pooled MLP."""

    def __init__(self, kind: str, settings: Settings, lesson: Lesson, outputs: int) -> None:
        # Only these networks need GUDHI.
        from ppe.baselines._summaries import Standardiser, Summary

        super().__init__()
        self.summary = Summary("image", settings, lesson.points, lesson.rows, lesson.seed)
        images = self.summary.vectors(lesson.points, lesson.rows)
        self.standardisers = [Standardiser(own) for own in images]
        width, dropout = settings["width"], settings["dropout"]
        self.embedding = nn.Linear(images[0].shape[1], width)
        self.channels = nn.Parameter(0.02 * torch.randn(len(images), width))
        self.is_pooled = kind == "image-pooled"
        if self.is_pooled:
            hidden = nn.Linear(2 * width, width), nn.GELU(), nn.Dropout(dropout)
            self.body = nn.Sequential(*hidden, nn.Linear(width, width))
        else:
            shape = width, settings["heads"], 2 * width, dropout, "gelu"
            block = partial(nn.TransformerEncoderLayer, *shape, batch_first=True, norm_first=True)
            self.body = nn.Sequential(*(block() for _ in range(settings["layers"])))
            self.cls = nn.Parameter(0.02 * torch.randn(1, 1, width))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, outputs))
        count = lesson.points.covariates.shape[1]
        self.covariates = nn.Linear(count, width) if count else None

    def inputs(self, points: Points) -> Floats:
        images = self.summary.vectors(points, np.arange(points.count))
        return np.stack([scale(own) for scale, own in zip(self.standardisers, images, strict=True)], axis=1)

    def forward(self, images: Floats, rows: Rows, covariates: Floats) -> Tensor:
        tokens = self.embedding(torch.as_tensor(images[rows], device=self.channels.device)) + self.channels
        if self.covariates is not None:
            token = self.covariates(torch.as_tensor(covariates, device=tokens.device))
            tokens = torch.cat([tokens, token[:, None]], 1)
        if self.is_pooled:
            return self.head(self.body(torch.cat([tokens.mean(1), tokens.sum(1)], 1)))
        return self.head(self.body(torch.cat([self.cls.expand(len(rows), -1, -1), tokens], 1))[:, 0])
