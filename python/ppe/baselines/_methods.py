"""Every baseline's name, settings and search space. Nothing here imports GUDHI or PyTorch."""

import math
import numbers
from importlib import import_module
from typing import Any, NamedTuple

from scipy.stats import loguniform, uniform

from ppe._options import Device, placement
from ppe.baselines._learner import Learner, Settings


class Method(NamedTuple):
    learner: str
    kind: str
    defaults: dict[str, Any]
    space: dict[str, Any]
    """For each setting a list or a distribution, as scikit-learn's `ParameterSampler` takes."""


def _piece(**settings: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Each setting is its default, or a pair of that and what a search draws from."""
    defaults = {key: own[0] if isinstance(own, tuple) else own for key, own in settings.items()}
    return defaults, {key: own[1] for key, own in settings.items() if isinstance(own, tuple)}


_POINTS = dict(essential_points="keep", max_points=None, class_weights="none", use_covariates=True)
_RESOLUTION, _BANDWIDTH = (20, [16, 20, 24, 32]), loguniform(0.02, 0.3)
_CURVE = (100, [50, 100, 200])
_IMAGE = dict(
    resolution=_RESOLUTION,
    bandwidth=(0.05, _BANDWIDTH),
    weight=("one", ["one", "lifetime", "ramp"]),
    ramp=(1.0, [0.5, 1.0, 2.0]),
    normalise=(False, [False, True]),
)
_SUMMARIES: dict[str, dict[str, Any]] = {
    "statistics": {},
    "image": _IMAGE,
    "landscape": dict(resolution=_CURVE, landscapes=(5, [3, 5, 10])),
    "silhouette": dict(resolution=_CURVE, weight=("one", ["one", "lifetime"])),
    "betti": dict(resolution=_CURVE),
    "atol": dict(centres=(100, [4, 8, 16, 32, 64, 100]), contrast=("gaussian", ["gaussian", "laplacian"])),
}
_HEADS: dict[str, dict[str, Any]] = {
    "Forest": dict(trees=100, leaf=(1, [1, 3])),
    "Boosting": dict(
        trees=300,
        rate=(0.05, loguniform(0.02, 0.2)),
        leaves=(15, [4, 8, 15, 31]),
        leaf=(10, [3, 10, 30]),
        share=(0.3, [0.1, 0.3, 1.0]),
        penalty=(1.0, loguniform(0.01, 30)),
    ),
    "Mlp": dict(
        hidden=(128, [0, 64, 128, 256, 384, 512]),
        rate=(1e-3, loguniform(1e-5, 3e-3)),
        penalty=(1e-2, loguniform(1e-4, 1)),
        epochs=100,
        batch=64,
    ),
}
_COST = (10.0, [0.1, 1.0, 10.0, 100.0])
_GAUSSIAN = dict(bandwidth=(0.04, [0.01, 0.02, 0.04, 0.08, 0.16]), cost=_COST)
_KERNELS: dict[str, dict[str, Any]] = {
    "sliced-wasserstein": dict(bandwidth=(1.0, [0.1, 0.3, 1.0, 3.0, 10.0]), cost=_COST, directions=10),
    "weighted-gaussian": _GAUSSIAN | dict(weight=("one", ["one", "lifetime"])),
    "scale-space": _GAUSSIAN,
}


def _training(rate: float, dropout: float) -> dict[str, Any]:
    """The paper's space, but that the rate reaches the 0.01 at which most of these methods start."""
    return dict(
        rate=(rate, loguniform(1e-5, max(rate, 3e-3))),
        decay=(1e-4, loguniform(1e-6, 1e-2)),
        dropout=(dropout, uniform(0, 0.5)),
        epochs=100,
        batch=64,
        warmup=None,
        patience=20,
    )


_PERSLAY = _training(1e-2, 0.0) | dict(max_points=500, weight="table", grid=(10, [10, 20, 30]), power=1.0)
_POOLED = _PERSLAY | dict(pooling=("sum", ["sum", "top"]))
_FEATURES = (64, [32, 64, 128])
_TOKENS = _training(5e-4, 0.1) | _IMAGE | dict(width=(128, [64, 128, 192, 256]))
_NETWORKS: dict[str, dict[str, Any]] = {
    "mst": _training(1e-3, 0.0)
    | dict(
        max_points=500,
        width=(64, [64, 96, 128]),
        heads=(2, [2, 4]),
        layers=(2, [1, 2, 3]),
        inducing=(1, [2, 8, 16]),
        queries=(4, [1, 4, 8]),
        head_dropout=(0.0, uniform(0, 0.5)),
        multiplicities=False,
    ),
    "perslay-image": _PERSLAY
    | dict(
        resolution=_RESOLUTION,
        bandwidth=(0.1, _BANDWIDTH),
        filters=(10, [8, 10, 16, 24, 32]),
        filter_size=(2, [2, 3, 5]),
    ),
    "perslay-line": _POOLED,
    "perslay-landscape": _POOLED | dict(features=_FEATURES),
    "perslay-exponential": _POOLED | dict(features=_FEATURES, bandwidth=(0.2, _BANDWIDTH)),
    "rational-hat": _training(1e-2, 0.1) | dict(features=_FEATURES, radius=1.0, hidden=(128, [64, 128, 256])),
    "rational-hat-graph": _training(1e-2, 0.2) | dict(features=150, radius=(1.0, [1.0, 10.0, 500.0])),
    "image-transformer": _TOKENS | dict(heads=(4, [2, 4, 8]), layers=(3, [2, 3, 4, 5])),
    "image-pooled": _TOKENS,
}

METHODS: dict[str, Method] = {
    name: Method(learner, kind, *_piece(**_POINTS | settings))
    for name, learner, kind, settings in [
        *(
            (f"{kind}-{head.lower()}", head, kind, own | of_head)
            for kind, own in _SUMMARIES.items()
            for head, of_head in _HEADS.items()
        ),
        *((f"{kind}-svm", "Svm", kind, own) for kind, own in _KERNELS.items()),
        *((kind, "Network", kind, own) for kind, own in _NETWORKS.items()),
    ]
}
"""Each baseline's `defaults` and search `space`, by its name."""

_MODULES = dict.fromkeys(_HEADS, "_summaries") | {"Svm": "_kernels", "Network": "_training"}
_WORDS = {
    "essential_points": ["keep", "drop"],
    "class_weights": ["none", "balanced"],
    "contrast": ["gaussian", "laplacian", "indicator"],
    "pooling": ["sum", "top"],
}
# The least and greatest values of numbers, where they are not 1 to 4096, or 0 to any.
_RANGES: dict[str, tuple[float, float]] = {
    "hidden": (0, 4096),
    "centres": (2, 4096),
    "leaves": (2, 4096),
    "share": (0.001, 1),
    "directions": (2, 4096),
    "resolution": (2, 1024),
    "bandwidth": (0.002, 1e3),
    "dropout": (0, 0.99),
    "head_dropout": (0, 0.99),
    **dict.fromkeys(["cost", "ramp", "rate"], (1e-12, math.inf)),
    **dict.fromkeys(["max_points", "epochs", "batch", "patience", "trees"], (1, math.inf)),
}


def settings_of(name: str, given: Settings) -> dict[str, Any]:
    """The method's defaults, with the `given` values in their place."""
    if not isinstance(name, str) or name not in METHODS:
        raise ValueError(f"there is no baseline {name!r}\nhelp: use one of {', '.join(METHODS)}")
    method = METHODS[name]
    for key, value in given.items():
        if key not in method.defaults:
            raise ValueError(f"{name} has no setting `{key}`\nhelp: it has {', '.join(method.defaults)}")
        if value is not None and (wanted := _wanted(method, key, value)):
            raise ValueError(f"{name}: `{key}` is {value!r}\nhelp: use {wanted}")
    settings = method.defaults | {key: value for key, value in given.items() if value is not None}
    if settings.get("width", 1) % settings.get("heads", 1):
        raise ValueError(f"{name}: `heads` is {settings['heads']}\nhelp: use a divisor of `width`")
    if (settings.get("warmup") or 0) > settings.get("epochs", 0):
        raise ValueError(f"{name}: `warmup` is {settings['warmup']}\nhelp: use at most `epochs`")
    if settings.get("filter_size", 0) > settings.get("resolution", 0):
        raise ValueError(
            f"{name}: `filter_size` is {settings['filter_size']}\nhelp: use at most `resolution`"
        )
    return settings


def _wanted(method: Method, key: str, value: Any) -> str | None:
    """What `value` should have been, if it will not do."""
    default = method.defaults[key]
    if isinstance(default, str | bool):
        choices = (
            _WORDS.get(key) or method.space.get(key) or ([False, True], ["table", "power"])[key == "weight"]
        )
        return None if value in choices else " or ".join(map(repr, choices))
    is_whole = isinstance(default, int) or key == "max_points"
    low, high = _RANGES.get(key, (1, 4096) if is_whole else (0, math.inf))
    is_number = isinstance(value, numbers.Integral if is_whole else numbers.Real)
    if is_number and low <= value <= high and value != math.inf:
        return None
    return f"a {'whole ' * is_whole}number from {low}{f' to {high}' * (high < math.inf)}"


def learner_of(name: str, settings: Settings, device: Device, threads: int | None) -> Learner:
    method, place = METHODS[name], placement(device, None, threads)
    if threads == 0:
        raise ValueError("`threads` is 0\nhelp: use at least 1, or None for all cores")
    try:
        module = import_module(f"ppe.baselines.{_MODULES[method.learner]}")
        if method.kind.startswith("image") or method.learner in _HEADS and method.kind != "statistics":
            import_module("gudhi")
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        if package not in ("gudhi", "torch"):
            raise
        raise ModuleNotFoundError(
            f"{name} needs {package}, which is not installed\n"
            f"help: pip install 'ppe-tda[baselines]', or for this method alone, pip install {package}",
            name=package,
        ) from None
    return getattr(module, method.learner)(method.kind, settings, place.devices[0], place.threads)
