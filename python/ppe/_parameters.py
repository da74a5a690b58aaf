"""The parameters that all estimators share: the library's settings, and where the work runs."""

import numbers
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from ppe._messages import Verbose
from ppe._options import Device, config_of


@dataclass(kw_only=True, eq=False, repr=False)
class Settings:
    """One field for each key of a configuration file, bar `task`. None is the recipe's value."""

    recipe: str = "default"
    random_state: int | np.random.RandomState | None = 0
    method: str | None = None
    metric: str | None = None
    class_weights: str | None = None
    use_covariates: bool | None = None
    encoder: str | None = None
    body: str | None = None
    width: int | None = None
    heads: int | None = None
    layers: int | None = None
    feed_forward: int | None = None
    frequencies: int | None = None
    channel_embedding: bool | None = None
    summary: int | None = None
    attended_points: int | None = None
    coordinates: str | None = None
    essential_points: str | None = None
    max_points: int | None = None
    frequency_scale: float | None = None
    frequency_octaves: float | None = None
    frequency_rate: float | None = None
    dropout: float | None = None
    rate: float | None = None
    decay: float | None = None
    clip: float | None = None
    smoothing: float | None = None
    batch: int | None = None
    epochs: int | None = None
    warmup: float | None = None
    patience: int | None = None
    ties: str | None = None
    validation: float | None = None
    members: int | None = None
    calibrate: bool | None = None
    ridge: bool | None = None
    member_ratio: float | None = None
    member_dropout: float | None = None
    grid: int | None = None
    patch: int | None = None
    feed_forward_ratio: int | None = None
    orbit: bool | None = None
    attention_dropout: float | None = None
    drop_path: float | None = None
    head_dropout: float | None = None
    pooling: str | None = None
    second_skip: bool | None = None

    def _config(self) -> dict[str, Any]:
        params = {own.name: getattr(self, own.name) for own in fields(Settings)}
        if not isinstance(self.random_state, numbers.Integral):
            params["random_state"] = check_random_state(self.random_state).randint(2**31 - 1)
        return config_of(params)


@dataclass(kw_only=True, eq=False, repr=False)
class Parameters(Settings):
    device: Device = "auto"
    max_memory: int | str | None = None
    threads: int | None = None
    precision: str | None = None
    verbose: Verbose = False
    ignore_origin: bool = False
    columns: str | None = None
    parts: str | None = None


DOCUMENTATION = """
    recipe : {"default", "paper"}
        Gives every setting that is left at None.
    random_state : int, RandomState or None
        Decides the first weights, the batches and the dropout. It is the command line's `--seed`.
    method : {"ppe", "ridge", "xpert", "persformer"}
        "ridge" is PPE's ridge head without its network. docs/methods.md has the last two's defaults
        and their own keys.
    epochs, batch, rate, width, heads, layers, members, max_points, ...
        The keys of a configuration file: see docs/training.md. `use_covariates` is its `covariates`.
    device : str or list of str
        "auto", "cpu", "cuda" or "cuda:N". Several GPUs share the runs.
    max_memory : int or str
        The most memory to take on the device, such as "8GB".
    threads : int
        CPU threads; all cores by default. Their number changes no result.
    precision : {"f32", "bf16"}
        Of the fitted model's products. By default the CPU takes f32; it takes bf16 only if the processor has
        such products. A GPU has only bf16.
    verbose : bool or callable
        Shows progress on standard error, or calls a function with each `Progress`.
    ignore_origin : bool
        Accepts a `Diagrams` that is recorded as made in another way than the training data.
    columns, parts : str
        How to read an X that has two readings, as for `Diagrams`.

    X is a list of arrays of shape (n, 2), of ripser.py's lists or GUDHI's, or of dicts of named
    diagrams; giotto-tda's padded array; or a `Diagrams`.
"""
