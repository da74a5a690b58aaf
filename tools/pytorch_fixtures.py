"""Writes what PyTorch computes for a PPE network, for tests/ops/pytorch.rs to compare with.

    python tools/pytorch_fixtures.py tests/fixtures/pytorch native padded mlp-transformer

Needs torch and safetensors. Each file holds weights and one batch of diagrams; the logits, every
gradient and the losses of ten clipped AdamW steps, computed in f64; and for each of those the
largest and the root mean square error of PyTorch's own bf16 autocast.
"""

import argparse
import copy
import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from peer.controls import Encoder, Pooled, Sets
from safetensors.torch import save_file
from torch import Tensor, nn

VERSION = 1
CHANNELS, CLASSES, STEPS = 3, 5, 10
RATE, DECAY, CLIP, SMOOTHING = 1e-3, 0.1, 0.25, 0.1
POINT_COUNTS = [16, 0, 1, 14, 15, 62, 63, 64, 3, 140, 7, 30]


@dataclass(frozen=True)
class Architecture:
    width: int
    heads: int
    layers: int
    feed_forward: int
    frequencies: int
    channel_embedding: bool
    encoder: str = "fourier"
    body: str = "transformer"
    frequency_rate: float = 0.0

    def of_encoder(self) -> tuple[str, int, int, int, bool]:
        channels = CHANNELS if self.channel_embedding else 0
        return self.encoder, self.width, self.frequencies, channels, self.frequency_rate > 0


ARCHITECTURES = {
    "native": Architecture(64, 4, 2, 96, 32, True),
    # The kernels pad its heads, its hidden width and its features.
    "padded": Architecture(32, 8, 3, 51, 13, False),
    "base": Architecture(128, 4, 3, 256, 128, True),
    "mlp-transformer": Architecture(32, 2, 1, 20, 1, True, "mlp"),
    "raw-transformer": Architecture(32, 1, 1, 20, 1, True, "raw"),
    "learned-query": Architecture(32, 8, 1, 20, 13, True, body="query", frequency_rate=10),
    "learned-mean-sum": Architecture(32, 1, 1, 20, 13, True, body="mean-sum", frequency_rate=3),
    "fourier-mean": Architecture(32, 1, 1, 20, 16, True, body="mean"),
    "fourier-sum": Architecture(32, 1, 1, 20, 13, False, body="sum"),
    "mlp-mean-sum": Architecture(32, 1, 1, 20, 1, True, "mlp", "mean-sum"),
    "raw-deepsets": Architecture(32, 1, 1, 20, 1, True, "raw", "deepsets"),
}


@dataclass(frozen=True)
class Batch:
    """Padded to the longest diagram."""

    points: Tensor
    channels: Tensor
    present: Tensor
    labels: Tensor


class Stock(Encoder):
    """PPE from PyTorch's own layers. Every layer works on every token, the last one too."""

    def __init__(self, shape: Architecture) -> None:
        super().__init__(*shape.of_encoder())
        self.cls = nn.Parameter(torch.randn(shape.width))
        layer = nn.TransformerEncoderLayer(
            shape.width, shape.heads, shape.feed_forward, 0.0, "gelu", batch_first=True, norm_first=True
        )
        self.encoder = nn.TransformerEncoder(layer, shape.layers, nn.LayerNorm(shape.width), False)
        self.head = nn.Linear(shape.width, CLASSES)

    def forward(self, batch: Batch) -> Tensor:
        x = self.tokens(batch.points.to(self.cls.dtype), batch.channels)
        x = torch.cat([self.cls.expand(len(x), 1, -1), x], 1)
        padding = nn.functional.pad(~batch.present, (1, 0))
        return self.head(self.encoder(x, src_key_padding_mask=padding)[:, 0])


class Control(Pooled):
    def __init__(self, shape: Architecture) -> None:
        super().__init__(shape.of_encoder(), shape.body, shape.heads, shape.feed_forward, CLASSES, 0.0)

    def forward(self, batch: Batch) -> Tensor:  # type: ignore[override]
        sets = Sets(batch.present.nonzero()[:, 0], len(batch.labels))
        points = batch.points[batch.present].to(self.head.bias.dtype)
        return self.head(super().forward(points, batch.channels[batch.present], sets))


def zero_key_biases(model: nn.Module, part: Callable[[Tensor], Tensor]) -> None:
    """ppe has no key bias."""
    for name, bias in model.named_parameters():
        if name.endswith("in_proj_bias"):
            part(bias).chunk(3)[1].zero_()
        elif name.endswith("projection.bias"):
            part(bias).split(model.head.in_features)[-2].zero_()


def renamed(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """From PyTorch's names to ppe's."""
    result = {}
    for name, tensor in tensors.items():
        name = name.removeprefix("encoder.").replace("self_attn.out_proj", "out")
        name = name.replace("linear1", "up").replace("linear2", "down")
        if "in_proj" in name:
            for part, rows in zip(["query", "key", "value"], tensor.chunk(3), strict=True):
                result[name.replace("self_attn.in_proj_", f"{part}.")] = rows
        else:
            result[name] = tensor
    return {name: tensor.detach().clone() for name, tensor in result.items() if "key.bias" not in name}


Renaming = Callable[[dict[str, Tensor]], dict[str, Tensor]]


def train(model: nn.Module, rename: Renaming, batch: Batch, pace: float, autocast: bool) -> dict[str, Tensor]:
    """The first step's logits and gradients, and every step's loss."""
    learned = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    paces = {name: pace if name == "frequencies" else 1 for name in learned}
    groups = [{"params": [learned[k]], "lr": RATE * c, "weight_decay": DECAY / c} for k, c in paces.items()]
    optimiser = torch.optim.AdamW(groups)
    results, losses = {}, []
    for step in range(STEPS):
        optimiser.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            logits = model(batch)
            loss = nn.functional.cross_entropy(logits, batch.labels, label_smoothing=SMOOTHING)
        loss.backward()
        zero_key_biases(model, lambda bias: bias.grad)
        if step == 0:
            gradients = rename({name: weight.grad for name, weight in learned.items()})
            results = {"logits": logits.detach()} | {f"gradient/{k}": v for k, v in gradients.items()}
        norm = nn.utils.clip_grad_norm_(learned.values(), CLIP)
        assert norm > CLIP, "the fixture must exercise the clip"
        optimiser.step()
        losses.append(loss.detach())
    return results | {"losses": torch.stack(losses)}


def write_fixture(shape: Architecture, path: Path) -> None:
    torch.manual_seed(0)
    model = Stock(shape) if shape.body == "transformer" else Control(shape)
    # Fresh layers are copies of one another, with gains of 1 and biases of 0, which would hide mix-ups.
    for weight in model.parameters():
        weight.data += torch.randn_like(weight) * (0.2 if weight.dim() == 1 else 0.5 / weight.shape[1] ** 0.5)
    zero_key_biases(model, lambda bias: bias.data)
    architecture = asdict(shape)
    store(model, renamed, random_batch(), architecture, path, architecture.pop("frequency_rate"))


def random_batch() -> Batch:
    counts = torch.tensor(POINT_COUNTS)
    size = (len(POINT_COUNTS), max(POINT_COUNTS))
    return Batch(
        points=torch.rand(*size, 2),
        channels=torch.randint(CHANNELS, size),
        present=torch.arange(size[1]) < counts[:, None],
        labels=torch.randint(CLASSES, size[:1]),
    )


def store(
    model: nn.Module,
    rename: Renaming,
    batch: Batch,
    shape: dict[str, object],
    path: Path,
    pace: float = 0,
    draws: int = 1,
) -> None:
    """The autocast error is the worst of `draws`, since one is no measure for a tensor of a few values."""
    tensors = {f"weight/{name}": weight for name, weight in rename(model.state_dict()).items()}
    tensors["points"] = batch.points[batch.present]
    tensors["channels"] = batch.channels[batch.present]
    tensors |= {"point_counts": batch.present.sum(1), "labels": batch.labels}
    for draw in range(draws):
        # Weights that are moved by about bf16's precision make other roundings.
        moved = copy.deepcopy(model)
        for weight in moved.parameters() if draw else []:
            weight.data *= 1 + torch.randn_like(weight) / 256
        rounded = train(copy.deepcopy(moved), rename, batch, pace, autocast=True)
        for name, exact in train(moved.double(), rename, batch, pace, autocast=False).items():
            error, key = (rounded[name].double() - exact).abs(), f"autocast_error/{name}"
            errors = torch.stack([error.max(), error.square().mean().sqrt()])
            tensors.setdefault(name, exact)
            tensors[key] = errors.maximum(tensors.get(key, errors))

    settings = {"version": VERSION, "torch": str(torch.__version__), "architecture": shape}
    settings |= {"channels": CHANNELS, "classes": CLASSES, "frequency_rate": pace}
    settings |= {"rate": RATE, "decay": DECAY, "clip": CLIP, "smoothing": SMOOTHING}
    # One type keeps the files small and their reader short; its rounding is far below any tolerance.
    stored = {name: tensor.float().contiguous() for name, tensor in tensors.items()}
    save_file(stored, path, {"settings": json.dumps(settings)})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("shapes", nargs="+", choices=ARCHITECTURES)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.shapes:
        write_fixture(ARCHITECTURES[name], arguments.folder / f"{name}.safetensors")


if __name__ == "__main__":
    main()
