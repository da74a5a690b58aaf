"""The options of a call, in the form that the extension reads."""

import numbers
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ppe._messages import Listener

if TYPE_CHECKING:
    from ppe._native import Model
    from ppe._parcels import Parcels

Path = str | os.PathLike[str]
Device = str | Sequence[str]

# `covariates` is the data's, in every call that takes data.
_CONFIG_KEYS = {"random_state": "seed", "use_covariates": "covariates"}
# The recorded settings of another method have these too, but its configuration may not.
_PPE_KEYS = (
    "encoder",
    "body",
    "channel_embedding",
    "summary",
    "attended_points",
    "member_ratio",
    "frequencies",
    "frequency_scale",
    "frequency_octaves",
    "frequency_rate",
)


class Placement(NamedTuple):
    devices: list[str]
    max_memory: str | None
    threads: int | None
    precision: str | None


class Job(NamedTuple):
    placement: Placement
    progress: Listener | None
    checkpoint: Path | None
    report: Path | None
    executor: "Parcels | None" = None
    start: "Model | None" = None


def placement(
    device: Device, max_memory: int | str | None, threads: int | None, precision: str | None = None
) -> Placement:
    devices = [str(name) for name in device] if isinstance(device, list | tuple) else [str(device)]
    if len(set(devices)) < len(devices):
        raise ValueError(f"`device` is {device!r}\nhelp: name each device once")
    memory = None if max_memory is None else str(max_memory)
    if precision not in (None, "f32", "bf16"):
        raise ValueError(f"`precision` is {precision!r}\nhelp: use f32, bf16 or None")
    return Placement(devices, memory, None if threads is None else whole("threads", threads), precision)


def whole(name: str, value: object) -> int:
    """Refuses by name what the extension would refuse as a bare TypeError or OverflowError."""
    if isinstance(value, numbers.Integral) and 0 <= int(value) < 2**63:
        return int(value)
    raise ValueError(f"`{name}` is {value!r}\nhelp: use a whole number that is not negative")


def fold_choice(folds: int | None, scheme: str | None) -> tuple[int | None, str | None]:
    return None if folds is None else whole("folds", folds), scheme


def config_of(params: Mapping[str, Any]) -> dict[str, Any]:
    """The same settings under the keys of a configuration file."""
    return {_CONFIG_KEYS.get(name, name): value for name, value in params.items() if value is not None}


def params_of(config: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of `config_of`."""
    names = {key: name for name, key in _CONFIG_KEYS.items()}
    return {names.get(key, key): value for key, value in config.items() if value is not None}


def config_for(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The configuration that gives these recorded settings."""
    # What a model lacks is not recorded, but the recipe would add it.
    settings = {"calibrate": False, **settings}
    if "rival" not in settings and settings.get("members") != 0:
        return {"summary": 0, "attended_points": 0, **settings}
    config = {key: value for key, value in settings.items() if key not in (*_PPE_KEYS, "rival")}
    config |= settings.get("rival", {"method": "ridge"})
    if config["feed_forward"] is not None:
        config.pop("feed_forward_ratio", None)
    if config.get("orbit"):
        del config["head_dropout"]
    return config
