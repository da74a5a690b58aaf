"""Writes tests/fixtures/regression.v1.safetensors, and prints PyTorch's predictions with it.

python tools/regression_fixture.py

It is the first member of the stored classifier, with two targets and two covariates. The forward
pass is the one that docs/formats.md shows, so this checks that page too.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

ROOT = Path(__file__).parent.parent
CLASSIFIER = ROOT / "tests/fixtures/model.v1.safetensors"
PREFIX = "members.0."
SCALING = {
    "covariates": [{"origin": 150.0, "unit": 25.0}, {"origin": 7.0, "unit": 0.0}],
    "targets": [{"origin": 2.0, "unit": 0.25}, {"origin": 5000.0, "unit": 900.0}],
}
# Each diagram's points as (model channel, birth, death), and its scaled covariates.
INPUTS = [([(0, 0.0, 0.3), (2, 0.1, 0.5)], [-1.2, 0.0]), ([], [1.2, 0.0])]


def documented_member() -> Callable[..., Any]:
    code = (ROOT / "docs/formats.md").read_text().split("```python")[1].split("```")[0]
    names: dict[str, Any] = {"torch": torch, "F": torch.nn.functional}
    exec(code, names)
    return names["member"]


def main() -> None:
    with safe_open(CLASSIFIER, "pt") as file:
        description = json.loads(file.metadata()["ppe"])
    member, architecture = description["members"][0] | {"scaling": SCALING}, description["architecture"]
    description |= {"classes": [], "targets": ["life", "effect"], "covariates": ["dose", "site"]}
    description |= {"members": [member], "training": None}

    torch.manual_seed(0)
    stored = load_file(CLASSIFIER).items()
    weights = {name.removeprefix(PREFIX): tensor for name, tensor in stored if name.startswith(PREFIX)}
    weights |= {name: weights[name][:2].clone() for name in ("head.weight", "head.bias")}
    weights["covariates.weight"] = torch.randn(architecture["width"], 2)
    weights["covariates.bias"] = torch.randn(architecture["width"]) / 10
    save_file(
        {PREFIX + name: tensor for name, tensor in weights.items()},
        ROOT / "tests/fixtures/regression.v1.safetensors",
        {"ppe": json.dumps(description, separators=(",", ":"))},
    )

    maps, forward = member["preparation"]["maps"], documented_member()
    for points, covariates in INPUTS:
        mapped = [
            [(x - maps[channel]["origin"]) / maps[channel]["unit"] for x in xs] for channel, *xs in points
        ]
        channels = torch.tensor([point[0] for point in points], dtype=torch.long)
        sizes = architecture["heads"], architecture["layers"]
        _, outputs = forward(
            weights, *sizes, torch.tensor(mapped).view(-1, 2), channels, torch.tensor(covariates)
        )
        print(
            [
                scale["origin"] + scale["unit"] * float(y)
                for scale, y in zip(SCALING["targets"], outputs, strict=True)
            ]
        )


if __name__ == "__main__":
    main()
