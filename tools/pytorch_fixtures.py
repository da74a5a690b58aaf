"""Writes what PyTorch computes for a PPE network, for tests/ops/pytorch.rs to compare with.

    python tools/pytorch_fixtures.py tests/fixtures/pytorch native padded

Needs torch and safetensors. Each file holds weights and one batch of diagrams; the logits, every
gradient and the losses of ten clipped AdamW steps, computed in f64; and for each of those the
largest and the root mean square error of PyTorch's own bf16 autocast.
"""

import argparse
import copy
import json
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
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


ARCHITECTURES = {
    "native": Architecture(64, 4, 2, 96, 32, True),
    # The kernels pad its heads, its hidden width and its features.
    "padded": Architecture(32, 8, 3, 51, 13, False),
    "base": Architecture(128, 4, 3, 256, 128, True),
}


@dataclass(frozen=True)
class Batch:
    """Padded to the longest diagram."""

    points: Tensor
    channels: Tensor
    present: Tensor
    labels: Tensor


class Stock(nn.Module):
    """PPE from PyTorch's own layers. Every layer works on every token, the last one too."""

    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.frequencies = nn.Parameter(10 * torch.randn(2, shape.frequencies), requires_grad=False)
        self.project = nn.Linear(2 * shape.frequencies, shape.width)
        self.channel = nn.Embedding(CHANNELS, shape.width) if shape.channel_embedding else None
        self.cls = nn.Parameter(torch.randn(shape.width))
        layer = nn.TransformerEncoderLayer(
            shape.width, shape.heads, shape.feed_forward, 0.0, "gelu", batch_first=True, norm_first=True
        )
        self.encoder = nn.TransformerEncoder(layer, shape.layers, nn.LayerNorm(shape.width), False)
        self.head = nn.Linear(shape.width, CLASSES)

    def forward(self, batch: Batch) -> Tensor:
        points = batch.points.to(self.cls.dtype)
        # Not a matrix product, which autocast would round to bf16.
        angle = 2 * math.pi * (points[..., None] * self.frequencies).sum(-2)
        x = self.project(torch.cat([angle.cos(), angle.sin()], -1))
        if self.channel is not None:
            x = x + self.channel(batch.channels)
        x = torch.cat([self.cls.expand(len(x), 1, -1), x], 1)
        padding = nn.functional.pad(~batch.present, (1, 0))
        return self.head(self.encoder(x, src_key_padding_mask=padding)[:, 0])

    def zero_key_biases(self, part: Callable[[Tensor], Tensor]) -> None:
        """ppe has no key bias."""
        for layer in self.encoder.layers:
            part(layer.self_attn.in_proj_bias).chunk(3)[1].zero_()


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


def train(model: Stock, batch: Batch, autocast: bool) -> dict[str, Tensor]:
    """The first step's logits and gradients, and every step's loss."""
    learned = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    optimiser = torch.optim.AdamW(learned.values(), lr=RATE, weight_decay=DECAY)
    results, losses = {}, []
    for step in range(STEPS):
        optimiser.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            logits = model(batch)
            loss = nn.functional.cross_entropy(logits, batch.labels, label_smoothing=SMOOTHING)
        loss.backward()
        model.zero_key_biases(lambda bias: bias.grad)
        if step == 0:
            gradients = renamed({name: weight.grad for name, weight in learned.items()})
            results = {"logits": logits.detach()} | {f"gradient/{k}": v for k, v in gradients.items()}
        norm = nn.utils.clip_grad_norm_(learned.values(), CLIP)
        assert norm > CLIP, "the fixture must exercise the clip"
        optimiser.step()
        losses.append(loss.detach())
    return results | {"losses": torch.stack(losses)}


def write_fixture(shape: Architecture, path: Path) -> None:
    torch.manual_seed(0)
    model = Stock(shape)
    # Fresh layers are copies of one another, with gains of 1 and biases of 0, which would hide mix-ups.
    for weight in model.parameters():
        weight.data += torch.randn_like(weight) * (0.2 if weight.dim() == 1 else 0.5 / weight.shape[1] ** 0.5)
    model.zero_key_biases(lambda bias: bias.data)
    counts = torch.tensor(POINT_COUNTS)
    size = (len(POINT_COUNTS), max(POINT_COUNTS))
    batch = Batch(
        points=torch.rand(*size, 2),
        channels=torch.randint(CHANNELS, size),
        present=torch.arange(size[1]) < counts[:, None],
        labels=torch.randint(CLASSES, size[:1]),
    )

    tensors = {f"weight/{name}": weight for name, weight in renamed(model.state_dict()).items()}
    tensors["points"] = batch.points[batch.present]
    tensors["channels"] = batch.channels[batch.present]
    tensors |= {"point_counts": counts, "labels": batch.labels}
    rounded = train(copy.deepcopy(model), batch, autocast=True)
    for name, exact in train(copy.deepcopy(model).double(), batch, autocast=False).items():
        error = (rounded[name].double() - exact).abs()
        tensors[name] = exact
        tensors[f"autocast_error/{name}"] = torch.stack([error.max(), error.square().mean().sqrt()])

    settings = {"version": VERSION, "torch": str(torch.__version__), "architecture": asdict(shape)}
    settings |= {"channels": CHANNELS, "classes": CLASSES}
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
