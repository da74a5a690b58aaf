"""The whole network as one module."""

import math
import os
from typing import Any

import torch
from torch import Tensor, nn

from ppe._columns import Numbers
from ppe._diagrams import Diagrams, data_of, has_several_channels, model_input
from ppe._native import Backbone, BackboneBatch, BackboneRunner, Queue
from ppe._options import config_of
from ppe.torch import _calls as calls

_TENSORS = ("weights", "frequencies", "fixed")


class Encoder(nn.Module):
    """Turns each persistence diagram into one vector, and trains under any PyTorch optimiser.

    `source` is the path of a model file, whose network it takes without the head. Or it is some training
    diagrams, to which a new network's coordinate maps and summary are fitted; `settings` and `covariates`
    are then as for `ppe.PPEClassifier`, with one member by default. `columns` and `parts` say how to read X,
    as they do there.

    Attributes
    ----------
    out_features : int
        The length of a vector: each member's, side by side.
    weights : Parameter
        All that is learned, with one row for each member. `tensors` gives its parts by name.
    frequencies : Parameter
        The embedding's. They require a gradient only if the setting `frequency_rate` is above 0.
    dropout : float
        The share that is dropped in training mode.
    ignore_origin : bool
        Accepts a `Diagrams` that is recorded as made in another way than the training data.
    """

    def __init__(
        self, source: Any, *, covariates: Numbers | None = None, ignore_origin: bool = False, **settings: Any
    ) -> None:
        super().__init__()
        self._reading = {name: own for name in ("columns", "parts") if (own := settings.pop(name, None))}
        if not isinstance(source, str | os.PathLike):
            data = Diagrams(
                data_of(source, self._reading) if self._reading else source, covariates=covariates
            )
            backbone = Backbone.fresh(data._data, config_of(settings))
        elif settings or covariates is not None:
            name = next(iter(settings), "covariates")
            raise ValueError(f"`{name}` is set by the model file\nhelp: leave it out, or start from diagrams")
        else:
            backbone = Backbone.load(source)
        self._adopt(backbone)
        recorded = self._about["training"].get("settings", {})
        weights, frequencies, fixed = (torch.tensor(values) for values in backbone.values())
        self.weights = nn.Parameter(weights)
        self.frequencies = nn.Parameter(
            frequencies, bool(recorded.get("frequency_rate") and frequencies.numel())
        )
        self.register_buffer("fixed", fixed)
        self.dropout: float = recorded.get("dropout", 0.0)
        self.ignore_origin, self._has_warned = ignore_origin, False

    @torch.compiler.disable
    def forward(self, X: Any, covariates: Numbers | None = None) -> Tensor:
        """(diagrams, `out_features`) in float32, on the module's device. X is as for the estimators."""
        tensors = {name: getattr(self, name) for name in _TENSORS}
        calls.check_floats(**tensors)
        calls.check_dropout(self.dropout)
        if calls.queue_of(self.weights).is_capturing():
            raise RuntimeError("an Encoder's diagrams come from the host, so a CUDA graph cannot record it")
        training = (self.dropout, calls.dropout_seed()) if self.training else None
        # Every batch of a training loop would repeat a warning, with other counts.
        warns = not (self.training and self._has_warned)
        batch, warned = self._runners.backbone.prepare(self._input(X, covariates), training, warns)
        if warned and self.training:
            self._has_warned = True
        if batch.sizes()[0] == 0:
            return self.weights.new_zeros((0, self.out_features), dtype=torch.float32)
        return _Encode.apply(*tensors.values(), (self._runners, batch, torch.is_grad_enabled()))

    def tensors(self) -> dict[str, Tensor]:
        """Views of the weights under the model file's names, each with the members first."""
        views: dict[str, Tensor] = {}
        for own, shapes in zip(_TENSORS, self._about["shapes"], strict=True):
            parts = (
                getattr(self, own).detach().split([math.prod(shape) for _, shape in shapes], 1)
                if shapes
                else []
            )
            views |= {
                name: part.unflatten(1, shape) for (name, shape), part in zip(shapes, parts, strict=True)
            }
        return views

    def extra_repr(self) -> str:
        return f"channels={self.channels}, members={self._about['members']}, out_features={self.out_features}"

    def get_extra_state(self) -> Tensor:
        """The architecture, the channels and the coordinate maps, so that a `state_dict` is whole."""
        return torch.frombuffer(bytearray(self._runners.backbone.to_bytes()), dtype=torch.uint8)

    def set_extra_state(self, state: Tensor) -> None:
        backbone = Backbone(bytes(state.tolist()))
        about = backbone.describe()
        if any(about[key] != self._about[key] for key in ("members", "shapes")):
            raise ValueError(
                "the state is of an Encoder of another shape\nhelp: make this one with the same settings, "
                "and from diagrams with the same channels"
            )
        self._adopt(backbone)

    def _adopt(self, backbone: Backbone) -> None:
        self._about, self._runners = backbone.describe(), _Runners(backbone)
        self.out_features: int = self._about["width"]
        self.channels: list[str] = self._about["channels"]

    def _input(self, X: Any, covariates: Numbers | None) -> Any:
        X = data_of(X, self._reading) if self._reading else X
        names, origin = self._about["covariates"], self._about["origin"]
        return model_input(
            X, has_several_channels(self.channels), covariates, names, origin, self.ignore_origin
        )


class _Runners:
    """A network's programs on each queue. A copy or a pickle starts without any."""

    # The last few, which is enough for one on each of a machine's GPUs.
    MOST = 8

    def __init__(self, backbone: Backbone | bytes) -> None:
        self.backbone = Backbone(backbone) if isinstance(backbone, bytes) else backbone
        about = self.backbone.describe()
        self.members, self.width = about["members"], about["width"] // about["members"]
        self._made: dict[Queue, BackboneRunner] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _Runners, (self.backbone.to_bytes(),)

    def on(self, like: Tensor) -> BackboneRunner:
        queue = calls.queue_of(like)
        if (runner := self._made.get(queue)) is None:
            runner = BackboneRunner(self.backbone, queue)
            self._made = dict([*self._made.items(), (queue, runner)][-self.MOST :])
        return runner

    def rows(self, like: Tensor, batch: BackboneBatch) -> tuple[Tensor, Tensor]:
        """Room for a result as the kernels lay it out, and a view of it as (diagrams, members, width)."""
        diagrams, apart = batch.sizes()
        room = like.new_empty(((self.members - 1) * apart + diagrams, self.width))
        return room, room.as_strided(
            (diagrams, self.members, self.width), (self.width, apart * self.width, 1)
        )


class _Encode(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weights: Tensor, frequencies: Tensor, fixed: Tensor, call: Any) -> Tensor:
        runners, batch, enabled = call
        tensors = [calls.dense(own, torch.float32) for own in (weights, frequencies, fixed)]
        learns = [enabled and needed for needed in ctx.needs_input_grad[:2]]
        room, y = runners.rows(tensors[0], batch)
        runners.on(room).forward(batch, learns, [*map(calls.capsule, tensors)], calls.capsule(room))
        ctx.save_for_backward(room, *tensors)
        ctx.call = runners, batch
        result = room.new_empty((y.shape[0], runners.members * runners.width))
        result.view(y.shape).copy_(y)
        return result

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        calls.refuse_second_derivatives("Encoder")
        (runners, batch), (y, *tensors) = ctx.call, ctx.saved_tensors
        room, view = runners.rows(y, batch)
        view.copy_(dy.unflatten(1, view.shape[1:]))
        needs = ctx.needs_input_grad[:2]
        gradients = [
            torch.empty_like(own) if needed else None for own, needed in zip(tensors, needs, strict=False)
        ]
        if any(needs):
            capsules = ([*map(calls.capsule, own)] for own in (tensors, (y, room), gradients))
            runners.on(y).backward(batch, *capsules)
        return *gradients, None, None
