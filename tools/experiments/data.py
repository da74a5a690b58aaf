"""The diagrams of the experiments, and the paper's protocol on each."""

import sys
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from scoring import sets
from scoring.sets import MOLHIV, ORBIT5K, SHAPES, TU8, Array, Diagrams, Failure, Source, output_of

from . import tori
from .methods import Settings

MCB_C, TORI = "MCB-C", "tori"
MCB_C_POINTS = 20_000


@dataclass(frozen=True)
class Data:
    source: str
    settings: Settings = field(default_factory=dict)  # those that the paper's recipe lacks
    variant: str = ""
    noise: float = 0
    folds: int = sets.FOLDS
    seeds: int = 5
    trials: int = 30

    @property
    def name(self) -> str:
        return f"{self.source} {self.variant}".strip()


@dataclass(frozen=True)
class Size:
    """Of the generated data, where it is not the paper's."""

    per_class: int | None = None
    points: int | None = None

    def of(self, data: Data) -> dict[str, int]:
        is_generated = data.source in (ORBIT5K, TORI)
        return {key: value for key, value in vars(self).items() if value and is_generated}


FROZEN: Settings = {"seed": 101, "epochs": 100, "patience": 30, "rate": 1e-3, "decay": 0}
FROZEN_SHAPES = FROZEN | {"batch": 16, "metric": "balanced_accuracy"}

GRAPHS = tuple(Data(name) for name in TU8)
ORBITS = Data(ORBIT5K, {"batch": 16})
LARGE = (
    Data(MOLHIV, FROZEN | {"batch": 32, "metric": "roc_auc"}, folds=1, trials=0),
    Data(MCB_C, FROZEN_SHAPES | {"max_points": 1024}, trials=0),
)
DONUTS = Data(TORI, {"batch": 32, "warmup": 5, "epochs": 400, "patience": 60})


def noisy(share: float) -> Data:
    settings = ORBITS.settings | {"channel_embedding": False}
    return Data(ORBIT5K, settings, f"noise {share:g}", share, folds=1, seeds=3, trials=0)


def capped(source: str, cap: int) -> Data:
    return Data(source, FROZEN_SHAPES | {"max_points": cap}, f"cap {cap}", trials=0)


def sampled(clouds: Array, points: int) -> Array:
    rng = np.random.default_rng(0)
    return np.stack([cloud[rng.permutation(len(cloud))[:points]] for cloud in clouds])


def without_voids(diagrams: Diagrams) -> Diagrams:
    kept = diagrams["channels"] < 2
    offsets = np.r_[0, np.cumsum(kept)][diagrams["offsets"]]
    return diagrams | {key: diagrams[key][kept] for key in ("points", "channels")} | {"offsets": offsets}


@dataclass(frozen=True)
class Maker:
    source: Source
    size: Size
    mcb_c: Path | None

    def diagrams(self, data: Data, folds: int) -> Diagrams:
        """With the first `folds` of its folds written into it."""
        made = self.made(data)
        if data.source == MCB_C:
            return made | {"splits": np.where(made["splits"] < folds, made["splits"], sets.NEVER_TESTED)}
        return sets.for_testing(made, folds)

    def made(self, data: Data) -> Diagrams:
        if data.source in (*TU8, MOLHIV, SHAPES):
            return self.source.diagrams(data.source, "paper")
        file = self.source.scratch / f"{data.source}.{data.noise}.npz"
        if not file.exists():
            if data.source == ORBIT5K:
                sizes = [f"--{key.replace('_', '-')}={value}" for key, value in self.size.of(data).items()]
                command = [self.source.ppe, "diagrams", "orbit", *sizes, "--noise", data.noise, "-o", file]
                output_of(list(map(str, command)))
            elif data.source == TORI:
                diagrams = self.alpha(*tori.clouds(**self.size.of(data)))
                np.savez(file, allow_pickle=False, **without_voids(diagrams))
            else:
                np.savez(file, allow_pickle=False, **self.of_mcb_c())
        with np.load(file) as made:
            return dict(made)

    def of_mcb_c(self) -> Diagrams:
        if self.mcb_c is None:
            raise Failure("its clouds are needed: give --mcb-c CLOUDS.npz, or leave it out with --sets")
        with np.load(self.mcb_c) as given:
            if missing := {"points", "labels", "splits"} - set(given):
                raise Failure(f"{self.mcb_c} lacks {', '.join(sorted(missing))}; see docs/accuracy.md")
            splits = given["splits"]
            if splits.dtype.kind not in "iu":
                raise Failure(f"{self.mcb_c}: splits holds {splits.dtype}, not each cloud's fold from 0")
            diagrams = self.alpha(sampled(given["points"], MCB_C_POINTS), given["labels"])
            return diagrams | {"splits": splits.astype(int)}

    def alpha(self, clouds: Array, labels: Array) -> Diagrams:
        given, made = self.source.scratch / "clouds.npz", self.source.scratch / "alpha.npz"
        np.savez(given, points=clouds, labels=labels)
        script = Path(__file__).parents[1] / "gudhi_diagrams.py"
        output_of(list(map(str, [sys.executable, script, "clouds", given, "-o", made])))
        with np.load(made) as diagrams:
            return dict(diagrams)
