"""The protocol of `ppe cv --recipe paper` on a GPU, with all runs stacked. From tools/:

python -m peer.cross_validate DATA.npz [--compile] [--cls-only]

Prints one line of JSON: the mean test accuracy at the epochs that validation chose.
"""

import argparse
import json
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.model_selection import StratifiedKFold, train_test_split

from .data import Array, Diagrams
from .models import Shape, Stacked, clip_each_run
from .running import Step, autocast, graphed

RATE, DECAY, BATCH = 5e-4, 1e-4, 64
WARMUP, EPOCHS, PATIENCE = 50, 300, 20
FOLDS, SEEDS = 10, 5


def splits(labels: Array) -> Iterator[tuple[Array, Array, Array]]:
    """The training, validation and test rows of each seed of each fold."""
    for rest, test in StratifiedKFold(FOLDS, shuffle=True, random_state=0).split(labels, labels):
        train, validation = train_test_split(rest, test_size=0.1, stratify=labels[rest], random_state=0)
        yield from [(train, validation, test)] * SEEDS


@dataclass
class Batches:
    """Each run's rows, cycled to one length. Both arrays are (steps, runs, BATCH)."""

    rows: Array
    first: Array  # false on the repeats

    @staticmethod
    def of(lists: Sequence[Array]) -> "Batches":
        length = math.ceil(max(map(len, lists)) / BATCH) * BATCH
        rows = np.stack([np.resize(own, length) for own in lists])
        first = np.arange(length) < np.array([[len(own)] for own in lists])
        return Batches(*(array.reshape(len(lists), -1, BATCH).swapaxes(0, 1) for array in (rows, first)))


class Group:
    """Every run's model, with its training step and its prediction as graphs over one batch."""

    def __init__(
        self,
        data: Diagrams,
        plans: list[Batches],
        compiled: bool,
        cls_only: bool,
        capture: Callable[[Step], Step] = graphed,
    ) -> None:
        runs, device = plans[0].rows.shape[1], data.labels.device
        model = Stacked(Shape(), data.channel_count, data.class_count, runs, cls_only).to(device)
        packing = data.packing([plan.rows for plan in plans])
        self.classes, self.rate = data.classes, torch.zeros((), device=device)
        self.picks = picks = torch.tensor(plans[0].rows[0], device=device).contiguous()
        self.weights = weights = torch.ones(runs, BATCH, device=device)
        optimizer = torch.optim.AdamW(
            model.parameters(), self.rate, weight_decay=DECAY, fused=True, capturable=device.type == "cuda"
        )
        encode = torch.compile(model, dynamic=False) if compiled else model

        def logits() -> torch.Tensor:
            with autocast(device.type):
                return model.head(encode(data.packed(picks, packing))).float()

        def step() -> torch.Tensor:
            optimizer.zero_grad()
            losses = F.cross_entropy(logits().transpose(1, 2), data.labels[picks], reduction="none")
            loss = ((losses * weights).sum(1) / weights.sum(1).clamp(min=1)).sum()
            loss.backward()
            clip_each_run(model.parameters())
            optimizer.step()
            return loss

        @torch.no_grad()
        def predict() -> torch.Tensor:
            model.eval()
            classes = logits().argmax(2)
            model.train()
            return classes

        self.step, self.predict = capture(step), capture(predict)
        for state in optimizer.state.values():  # the warm-up steps had a rate of zero, but left moments
            for tensor in state.values():
                tensor.zero_()

    def load_each(self, plan: Batches) -> Iterator[None]:
        rows, first = (torch.tensor(array, device=self.picks.device) for array in (plan.rows, plan.first))
        for picks, weights in zip(rows, first, strict=True):
            self.picks.copy_(picks)
            self.weights.copy_(weights)
            yield

    def train(self, plan: Batches, rate: float) -> None:
        self.rate.fill_(rate)
        for _ in self.load_each(plan):
            self.step()

    def accuracy(self, plan: Batches) -> Array:
        predicted = torch.stack([self.predict().clone() for _ in self.load_each(plan)]).cpu().numpy()
        return ((predicted == self.classes[plan.rows]) & plan.first).sum((0, 2)) / plan.first.sum((0, 2))


def rate_at(epoch: int) -> float:
    cosine = (1 + math.cos(math.pi * max(0, epoch - WARMUP) / (EPOCHS - WARMUP))) / 2
    return RATE * min((epoch + 1) / WARMUP, cosine)


def run(group: Group, epochs: list[Batches], validation: Batches, test: Batches) -> dict[str, float]:
    runs = validation.rows.shape[1]
    best, best_epoch, score = np.full(runs, -1.0), np.zeros(runs), np.zeros(runs)
    live = np.ones(runs, bool)
    for epoch, plan in enumerate(epochs):
        group.train(plan, rate_at(epoch))
        seen = group.accuracy(validation)
        better = live & (seen > best)
        best[better], best_epoch[better] = seen[better], epoch
        if better.any():
            score[better] = group.accuracy(test)[better]
        live &= epoch - np.maximum(best_epoch, WARMUP - 1) < PATIENCE
        if not live.any():
            break
    return {"mean": score.mean(), "validation": best.mean(), "epochs": epoch + 1}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--compile", action="store_true", help="use torch.compile")
    parser.add_argument("--cls-only", action="store_true", help="compute only CLS in the last layer")
    parser.add_argument("--warm-up", action="store_true", help="fill the compiler's cache, and stop")
    args = parser.parse_args()
    torch.manual_seed(0)
    random, data = np.random.default_rng(0), Diagrams(args.data, "cuda")
    train, validation, test = zip(*splits(data.classes), strict=True)
    # A graph's capacity must cover every batch, so all are drawn first.
    epochs = [Batches.of([random.permutation(rows) for rows in train]) for _ in range(EPOCHS)]
    held = [Batches.of(validation), Batches.of(test)]
    group = Group(data, epochs + held, args.compile, args.cls_only)
    if not args.warm_up:
        print(json.dumps(run(group, epochs, *held)))


if __name__ == "__main__":
    main()
