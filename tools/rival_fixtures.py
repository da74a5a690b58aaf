"""As pytorch_fixtures.py, for xPerT and Persformer.

python tools/rival_fixtures.py tests/fixtures/pytorch
"""

import argparse
from dataclasses import asdict, replace
from pathlib import Path

import torch
from peer.rivals import Persformer, PersformerShape, Xpert, XpertShape
from pytorch_fixtures import CHANNELS, CLASSES, Batch, random_batch, store, zero_key_biases
from torch import Tensor, nn

XPERT = XpertShape(32, 2, 2, 1, 24, 2, dropout=0, attention_dropout=0, drop_path=0, head_dropout=0)
PERSFORMER = PersformerShape(dropout=0, head_dropout=0)
SHAPES: dict[str, XpertShape | PersformerShape] = {
    "xpert": XPERT,
    # The kernels pad these two's heads.
    "xpert-orbit": replace(XPERT, heads=8, grid=20, patch=4, orbit=True),
    "persformer-sum": replace(
        PERSFORMER, heads=8, feed_forward=51, pooling="attention_sum", second_skip=True
    ),
    "persformer": PERSFORMER,
}


class Plain(nn.Module):
    """A rival on padded diagrams. Every layer works on every token."""

    def __init__(self, shape: XpertShape | PersformerShape) -> None:
        super().__init__()
        if isinstance(shape, XpertShape):
            self.network: nn.Module = Xpert(shape, CHANNELS, CLASSES, cls_only=False)
        else:
            self.network = Persformer(shape, CHANNELS, CLASSES)

    @property
    def head(self) -> nn.Module:
        return self.network.head

    def forward(self, batch: Batch) -> Tensor:
        points = batch.points.to(self.head.weight)
        return self.network(self.network.prepare(points, batch.channels, batch.present, packed=False))

    def renamed(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """Cuts each joint matrix into ppe's tensors."""
        result: dict[str, Tensor] = {}
        width = self.network.shape.width
        for name, tensor in tensors.items():
            name = name.removeprefix("network.")
            if ".projection." in name:
                parts = zip(["value", "key", "query"], tensor.split(width)[::-1], strict=False)
                result |= {name.replace("projection", part): rows for part, rows in parts}
            elif name == "point.weight":
                result |= {name: tensor[:, :2], "channel.weight": tensor[:, 2:].T}
            elif name == "hidden.weight":
                result |= dict(zip([name, "sum.weight"], tensor.split(width, 1), strict=False))
            else:
                result[name] = tensor
        return {name: tensor.detach().clone() for name, tensor in result.items() if "key.bias" not in name}


def architecture(shape: XpertShape | PersformerShape) -> dict[str, object]:
    """As in a model file."""
    own = asdict(shape) | {"method": "xpert" if isinstance(shape, XpertShape) else "persformer"}
    del own["dropout"]
    sizes = {key: own.pop(key, None) for key in ("width", "heads", "layers", "feed_forward")}
    return sizes | {"frequencies": 1, "channel_embedding": True, "rival": own}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    for name, shape in SHAPES.items():
        torch.manual_seed(0)
        model = Plain(shape)
        for weight in model.parameters():
            weight.data += torch.randn_like(weight) * 0.2 * (weight.dim() == 1)
        zero_key_biases(model, lambda bias: bias.data)
        batch = random_batch()
        # Negative births, births that are all zero, and equal points.
        batch.points[3] -= 0.4
        batch.points[4, :, 0] = 0
        batch.points[5, :9] = batch.points[5, 0]
        store(model, model.renamed, batch, architecture(shape), folder / f"{name}.safetensors", draws=3)


if __name__ == "__main__":
    main()
