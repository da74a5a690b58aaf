"""A native .npz on the device, and its batches: padded, or packed end to end."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray

Array = NDArray[Any]

FILLERS = 16  # a run's spare rows are cut into this many sequences, since attention is quadratic
ALIGNMENT = 8  # of the sizes that PyTorch's fast kernels want
CLS_ROW, FILLER_ROW, FIRST_POINT_ROW = 0, 1, 2


@dataclass
class Tokens:
    """One batch for each run. Exactly one of `real` and `bounds` is present."""

    points: torch.Tensor  # (runs, rows, 2)
    channels: torch.Tensor  # (runs, rows); CLS has a channel of its own, after the data's
    longest: int  # no sequence is longer; a padded one has exactly this length
    real: torch.Tensor | None = None  # padded: (runs * batch, longest), false on padding
    bounds: torch.Tensor | None = None  # packed: where each sequence starts, fillers included


@dataclass(frozen=True)
class Packing:
    """Room for packed batches."""

    rows: int  # of each run
    longest: int


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


class Diagrams:
    def __init__(self, path: Path, device: str) -> None:
        with np.load(path) as data:
            points, channels, offsets = data["points"], data["channels"], data["offsets"]
            classes, self.classes = np.unique(data["labels"], return_inverse=True)
        self.channel_count, self.class_count = int(channels.max()) + 1, len(classes)
        self.sizes: Array = np.diff(offsets) + 1  # tokens, CLS included
        self.points = F.pad(torch.from_numpy(points).float(), (0, 0, FIRST_POINT_ROW, 0)).to(device)
        self.channels = torch.from_numpy(np.r_[self.channel_count, 0, channels.astype(np.int64)]).to(device)
        self.first = torch.tensor(offsets[:-1] + FIRST_POINT_ROW, device=device)
        self.lengths = torch.tensor(self.sizes, device=device)
        self.labels = torch.tensor(self.classes, device=device)

    def _gather(
        self, diagram: torch.Tensor, place: torch.Tensor, real: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        rows = torch.where(place == 0, CLS_ROW, self.first[diagram] + place - 1)
        rows = torch.where(real, rows, FILLER_ROW).flatten(1)
        return self.points[rows], self.channels[rows]

    def padded(self, picks: torch.Tensor, length: int) -> Tokens:
        """The diagrams `picks` (runs, batch), each padded to `length`."""
        place = torch.arange(length, device=picks.device)
        real = place < self.lengths[picks][..., None]
        return Tokens(*self._gather(picks[..., None], place, real), length, real=real.flatten(0, 1))

    def packing(self, batches: list[Array]) -> Packing:
        """The least room for each of these arrays of rows, whose last axis is a batch."""
        sizes = (self.sizes[picks] for picks in batches)
        least, most, longest = np.array([(s.sum(-1).min(), s.sum(-1).max(), s.max()) for s in sizes]).T
        rows = aligned(int(most.max()) + FILLERS)  # so no filler is empty
        return Packing(rows, int(max(longest.max(), (rows - least.min()) // FILLERS + 1)))

    def packed(self, picks: torch.Tensor, packing: Packing) -> Tokens:
        """The diagrams `picks` (runs, batch) end to end; filler sequences end each run."""
        (runs, batch), rows, device = picks.shape, packing.rows, picks.device
        ends = self.lengths[picks].cumsum(1)
        starts, total = F.pad(ends, (1, 0)), ends[:, -1:]
        slot = torch.arange(rows, device=device).repeat(runs, 1)
        owner = torch.searchsorted(ends, slot, right=True)
        diagram = picks.gather(1, owner.clamp(max=batch - 1))
        points, channels = self._gather(diagram, slot - starts.gather(1, owner), owner < batch)
        fillers = total + (rows - total) * torch.arange(FILLERS, device=device) // FILLERS
        bounds = torch.cat([starts[:, :-1], fillers], 1) + rows * torch.arange(runs, device=device)[:, None]
        bounds = F.pad(bounds.flatten(), (0, 1), value=runs * rows).int()
        return Tokens(points, channels, packing.longest, bounds=bounds)
