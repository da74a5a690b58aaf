"""The diagrams of the experiments, and the paper's protocol on each."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from . import tori
from .folds import FOLDS, NEVER_TESTED, Array, Diagrams, for_choosing, for_testing, shuffled
from .methods import PPE, Method, Settings
from .programs import Failure, output_of, script

TU8 = ("MUTAG", "PROTEINS", "COX2", "DHFR", "IMDB-BINARY", "IMDB-MULTI", "NCI1", "NCI109")
MOLHIV, ORBIT5K, SHAPES, SQUARED_SHAPES = "ogbg_molhiv", "ORBIT5K", "shapes20", "shapes20-squared"
MCB_C, TORI = "MCB-C", "tori"
GRAPH_OPTIONS = {"default": [], "structure": ["--no-node-labels"], "paper": ["--recipe", "paper"]}
MCB_C_POINTS = 20_000


@dataclass(frozen=True)
class Data:
    source: str
    settings: Settings = field(default_factory=dict)  # those that the recipe lacks
    variant: str = ""
    noise: float = 0
    folds: int = FOLDS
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
UNTUNED = (
    *(Data(name, seeds=1) for name in (*TU8, ORBIT5K)),
    Data(MOLHIV, {"metric": "roc_auc"}, folds=1, seeds=1),
    *(Data(name, seeds=1) for name in (SHAPES, SQUARED_SHAPES)),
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
    ppe: Path
    folder: Path
    scratch: Path
    size: Size
    mcb_c: Path | None = None

    def diagrams(self, data: Data, folds: int, method: Method = PPE) -> Diagrams:
        """As `method` reads them, with the first `folds` of the folds written into them."""
        made = self.made(data, method.graphs)
        if data.source == MCB_C:
            return made | {"splits": np.where(made["splits"] < folds, made["splits"], NEVER_TESTED)}
        with_folds = for_testing if method.config is None else for_choosing
        return with_folds(shuffled(made) if method.shuffles else made, folds)

    def made(self, data: Data, graphs: str) -> Diagrams:
        if data.source == SQUARED_SHAPES:
            radii = self.made(Data(SHAPES), graphs)
            return radii | {"points": radii["points"] ** 2}
        is_graphs = data.source in (*TU8, MOLHIV)
        file = self.scratch / f"{data.source}.{graphs if is_graphs else data.noise}.npz"
        if not file.exists():
            if is_graphs:
                archive = self.find(f"{data.source}.zip")
                output_of([self.ppe, "diagrams", "graphs", archive, *GRAPH_OPTIONS[graphs], "-o", file])
            elif data.source == ORBIT5K:
                sizes = [f"--{key.replace('_', '-')}={value}" for key, value in self.size.of(data).items()]
                output_of([self.ppe, "diagrams", "orbit", *sizes, "--noise", data.noise, "-o", file])
            else:
                np.savez(file, allow_pickle=False, **self.of_clouds(data))
        with np.load(file) as made:
            return {
                key: made[key] for key in ("points", "channels", "offsets", "labels", "splits") if key in made
            }

    def find(self, file: str) -> Path:
        for path in self.folder.rglob(file):
            return path
        raise Failure(f"there is no {file} under {self.folder}")

    def of_clouds(self, data: Data) -> Diagrams:
        if data.source == TORI:
            return without_voids(self.alpha(*tori.clouds(**self.size.of(data))))
        if data.source == SHAPES:
            with np.load(self.find(f"{SHAPES}.npz")) as given:
                return self.alpha(given["points"], given["labels"])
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
        given, made = self.scratch / "clouds.npz", self.scratch / "alpha.npz"
        np.savez(given, points=clouds, labels=labels)
        output_of([*script("gudhi_diagrams.py"), "clouds", given, "-o", made])
        with np.load(made) as diagrams:
            return dict(diagrams)
