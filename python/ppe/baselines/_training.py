"""The one loop that trains every PyTorch baseline, by the protocol of PPE's own runs."""

import copy
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ppe.baselines._learner import Learner, Lesson
from ppe.baselines._networks import network
from ppe.baselines._points import Floats, Points, Rows

_CLIP = 1.0
_PREDICTION_BATCH = 256


class Network(Learner):
    def check(self, diagrams: int) -> None:
        self._device()
        # The first optimiser imports for seconds, which a comparison would charge to one method.
        torch.optim.AdamW([torch.zeros(1)])

    def _device(self) -> torch.device:
        if self.device == "cpu" or self.device == "auto" and not torch.cuda.is_available():
            return torch.device("cpu")
        if not torch.cuda.is_available():
            raise RuntimeError(f'`device` is "{self.device}", but PyTorch finds no GPU\nhelp: use "cpu"')
        return torch.device("cuda" if self.device == "auto" else self.device)

    @contextmanager
    def _threads(self) -> Iterator[None]:
        before = torch.get_num_threads()
        torch.set_num_threads(self.threads or before)
        try:
            with super()._threads():
                yield
        finally:
            torch.set_num_threads(before)

    def _fit(self, lesson: Lesson) -> None:
        device = self._device()
        with torch.random.fork_rng(range(torch.cuda.device_count()) if device.type == "cuda" else []):
            (torch if device.type == "cuda" else torch.default_generator).manual_seed(lesson.seed)
            outputs = lesson.classes or lesson.answers.shape[1]
            self.network = network(self.kind, self.settings, lesson, outputs).to(device)
            with torch.enable_grad():
                self._train(lesson, device)
        # A fitted estimator then opens on any machine.
        self.network.cpu()

    def _train(self, lesson: Lesson, device: torch.device) -> None:
        settings, count, parameters = self.settings, len(lesson.rows), list(self.network.parameters())
        inputs, random = self.network.inputs(lesson.points), np.random.default_rng(lesson.seed)
        answers, covariates = torch.as_tensor(lesson.answers, device=device), self.covariates(lesson.points)
        weights = self._weights(lesson)
        shares = torch.as_tensor(np.ones(count) if weights is None else weights, device=device).float()
        optimiser = torch.optim.AdamW(parameters, weight_decay=settings["decay"], fused=True)
        # Batch normalisation needs two diagrams in each.
        batches = max(1, min(math.ceil(count / settings["batch"]), count // 2))
        epochs = settings["epochs"]
        warmup = epochs / 10 if settings["warmup"] is None else settings["warmup"]
        best, best_epoch, best_weights = -math.inf, 0, None
        for epoch in range(epochs):
            self.network.train()
            total = torch.zeros((), device=device)
            for step, batch in enumerate(np.array_split(random.permutation(count), batches)):
                share = rate_share(epoch * batches + step, warmup * batches, epochs * batches)
                optimiser.param_groups[0]["lr"] = settings["rate"] * share
                optimiser.zero_grad()
                outputs = self.network(inputs, lesson.rows[batch], covariates[lesson.rows[batch]])
                loss = (_losses(outputs, answers[batch]) * shares[batch]).mean()
                loss.backward()
                nn.utils.clip_grad_norm_(parameters, _CLIP, foreach=True)
                optimiser.step()
                total += loss.detach()
            if not total.isfinite():
                raise FloatingPointError(f"the loss is not finite in epoch {epoch + 1}\nhelp: lower `rate`")
            if lesson.validation is None:
                continue
            rows, merit = lesson.validation
            score = merit(rows, self._restored(self._outputs(inputs, covariates, rows)))
            if score is None:
                continue
            if score > best:
                best, best_epoch, best_weights = score, epoch + 1, copy.deepcopy(self.network.state_dict())
            if epoch + 1 >= max(best_epoch, warmup) + settings["patience"]:
                break
        if best_weights is not None:
            self.network.load_state_dict(best_weights)

    def _predict(self, points: Points, rows: Rows) -> Floats:
        device = self._device()
        placed = self.network if device.type == "cpu" else copy.deepcopy(self.network).to(device)
        return self._outputs(placed.inputs(points), self.covariates(points), rows, placed)

    def _outputs(
        self, inputs: Any, covariates: Floats, rows: Rows, placed: nn.Module | None = None
    ) -> Floats:
        batches = np.array_split(rows, math.ceil(len(rows) / _PREDICTION_BATCH))
        model = (self.network if placed is None else placed).eval()
        with torch.no_grad():
            outputs = torch.cat([model(inputs, batch, covariates[batch]) for batch in batches])
        if not outputs.isfinite().all():
            raise FloatingPointError("the network's outputs are not finite\nhelp: lower `rate`")
        return (outputs if self.classes is None else outputs.softmax(1)).cpu().numpy()


def rate_share(step: int, warmup: float, steps: int) -> float:
    """A linear rise, then half a cosine."""
    if step < warmup:
        return min(1, (step + 1) / warmup)
    return (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2


def _losses(outputs: Tensor, answers: Tensor) -> Tensor:
    if answers.is_floating_point():
        return (outputs - answers.float()).square().mean(1)
    return nn.functional.cross_entropy(outputs, answers, reduction="none")
