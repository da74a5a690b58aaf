"""The encoder in OpenVINO, the fastest CPU runtime that we have found, for diagrams of one length.

It is exported through ONNX with fixed shapes, and has no padding, no mask and no channel vectors.
"""

import os
import tempfile
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn

from .models import Shape
from .running import Step


class Layer(nn.Module):
    def __init__(self, shape: Shape, cls_only: bool) -> None:
        super().__init__()
        width, self.heads, self.cls_only = shape.width, shape.heads, cls_only
        self.size = width // shape.heads
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        qkv = self.qkv(self.norm1(x)).view(x.shape[0], -1, 3, self.heads, self.size)
        q, k, v = qkv.permute(2, 0, 3, 1, 4).unbind(0)
        if self.cls_only:
            q, x = q[:, :, :1], x[:, :1]
        attended = ((q * self.size**-0.5) @ k.transpose(2, 3)).softmax(-1) @ v
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.norm2(x))))


class Exported(nn.Module):
    def __init__(self, shape: Shape, cls_only: bool) -> None:
        super().__init__()
        self.frequencies = nn.Parameter(torch.randn(2, shape.frequencies))
        self.cls = nn.Parameter(torch.randn(1, 1, shape.width))
        self.project, self.norm = nn.Linear(2 * shape.frequencies, shape.width), nn.LayerNorm(shape.width)
        last = shape.layers - 1
        self.layers = nn.Sequential(*(Layer(shape, cls_only and own == last) for own in range(shape.layers)))

    def forward(self, points: torch.Tensor) -> torch.Tensor:
        phases = points @ self.frequencies
        x = self.project(torch.cat([phases.cos(), phases.sin()], -1))
        return self.norm(self.layers(torch.cat([self.cls.expand(points.shape[0], 1, -1), x], 1))[:, 0])


def in_openvino(shape: Shape, points: torch.Tensor, options: list[str], cls_only: bool) -> Step:
    """Encodes `points`, (diagrams, points, 2). The `options` may be `bf16` and `serial`."""
    import openvino  # No other mode needs it.

    settings = {
        "INFERENCE_PRECISION_HINT": "bf16" if "bf16" in options else "f32",
        "INFERENCE_NUM_THREADS": 1 if "serial" in options else len(os.sched_getaffinity(0)),
        "PERFORMANCE_HINT": "LATENCY",
    }
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder) / "encoder.onnx")
        torch.onnx.export(Exported(shape, cls_only).eval(), (points,), path, dynamo=False, opset_version=20)
        request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    request.set_input_tensor(openvino.Tensor(points.numpy()))
    request.infer(share_outputs=True)
    result = torch.from_numpy(request.get_output_tensor().data)

    def step() -> torch.Tensor:
        request.infer(share_outputs=True)
        return result

    return step
