"""Writes tests/fixtures/diagrams: small inputs, GUDHI's diagrams of them, and NumPy's own files.

python tools/diagram_fixtures.py

version_1.npz and version_2.npz are left alone: ppe wrote them, and must go on reading them.
"""

import gzip
import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from gudhi_diagrams import Array, cloud_diagram, graph_diagram, orbit_diagram, read_ogb, read_tu, save

FOLDER = Path(__file__).parent.parent / "tests/fixtures/diagrams"
SEED = 2**40 + 7  # fills both halves of a 64-bit seed
OGB_TIMES = (0.001, 3.0, 500.0)


def graphs() -> list[Array]:
    rng = np.random.default_rng(0)
    nothing = np.zeros((0, 0))
    ring, path, star = np.roll(np.eye(6), 1, axis=1), np.eye(7, k=1), np.zeros((6, 6))
    star[0] = 1
    two_rings = np.kron(np.eye(2), ring)
    special = [np.zeros((1, 1)), nothing, np.zeros((3, 3)), np.ones((2, 2)), np.ones((7, 7))]
    densities = [(12, 0.1), (12, 0.3), (20, 0.08), (20, 0.25), (30, 0.05), (40, 0.04), (14, 0.5)]
    drawn = [rng.random((nodes, nodes)) < density for nodes, density in densities]
    return [*special, ring, path, star, two_rings, *drawn, nothing]


def write_graphs() -> None:
    """An archive with the oddities of published ones: loops, repeats, CRLF, `//` and macOS files."""
    edges, owners = [], list[int]()
    matrices = graphs()
    for number, matrix in enumerate(matrices, 1):
        first = len(owners) + 1
        edges += [f"{u + first}, {v + first}" for u, v in np.argwhere(matrix + matrix.T)]
        owners += [number] * len(matrix)
    labels = [(-1, 1, 10, 2)[row % 4] for row in range(len(matrices))]
    tables: dict[str, list[Any]] = {
        "A": edges + edges[::5],
        "graph_indicator": owners,
        "graph_labels": labels,
    }
    with zipfile.ZipFile(FOLDER / "graphs.zip", "w") as archive:
        for part, lines in tables.items():
            text = "".join(f"{line}\r\n" for line in lines)
            archive.writestr(zipfile.ZipInfo(f"TOY//TOY_{part}.txt"), text, zipfile.ZIP_DEFLATED)
        archive.writestr(zipfile.ZipInfo("__MACOSX/TOY/._TOY_A.txt"), b"\0\5\26\7")
    adjacencies, classes = read_tu(FOLDER / "graphs.zip")
    for recipe in ("default", "paper"):
        save(
            FOLDER / f"graphs_{recipe}.npz", [graph_diagram(graph, recipe) for graph in adjacencies], classes
        )


def write_labelled_graphs() -> None:
    """The diagrams of the same graphs, if node `i` of each has the label `i * i % 7`."""
    graphs, classes = read_tu(FOLDER / "graphs.zip")
    diagrams = [graph_diagram(graph, "default", labels=np.arange(len(graph)) ** 2 % 7) for graph in graphs]
    save(FOLDER / "graphs_labelled.npz", diagrams, classes)


def write_ogb() -> None:
    """An archive laid out as the published ones are. Its graphs span several blocks of nodes."""
    rng = np.random.default_rng(2)
    sizes, counts = [1, 15, 16, 17, 33, 70, 5], [0, 16, 30, 14, 40, 72, 0]
    edges = np.concatenate([rng.integers(n, size=(m, 2)) for n, m in zip(sizes, counts, strict=True)])
    tables: dict[str, Any] = {
        "raw/edge": [f"{u},{v}" for u, v in edges],
        "raw/edge-feat": ["0,0,1"] * len(edges),
        "raw/num-node-list": sizes,
        "raw/num-edge-list": counts,
        "raw/graph-label": [0, 1, 0, 0, 1, 1, 0],
        "mapping/mol": ["smiles,mol_id"],
        "split/scaffold/train": [4, 0, 3],
        "split/scaffold/valid": [1, 6],
        "split/scaffold/test": [2, 5],
    }
    with zipfile.ZipFile(FOLDER / "ogb.zip", "w") as archive:
        for name, lines in tables.items():
            text = "".join(f"{line}\n" for line in lines)
            archive.writestr(zipfile.ZipInfo(f"toy/{name}.csv.gz"), gzip.compress(text.encode(), mtime=0))
        archive.writestr(zipfile.ZipInfo("toy/RELEASE_v1.txt"), "")
    adjacencies, labels, splits = read_ogb(FOLDER / "ogb.zip")
    diagrams = [graph_diagram(graph, "default", OGB_TIMES) for graph in adjacencies]
    save(FOLDER / "ogb_times.npz", diagrams, labels, splits=splits)


def write_clouds() -> None:
    rng = np.random.default_rng(1)
    scattered = rng.random((30, 2))
    grid = np.argwhere(np.ones((5, 4))).astype(float)
    angles = np.arange(12) * np.pi / 6
    along = rng.random((15, 1))
    clouds = {
        "one point": scattered[:1],
        "scattered": scattered,
        "duplicates": np.tile(scattered[:8], (3, 1)),
        "near duplicates": np.r_[scattered[:12], np.nextafter(scattered[:12], 2), scattered[:6] + 1e-12],
        "specks at the origin": np.r_[scattered[:10], scattered[10:20] * 1e-30, [[1e-300, 0], [0, 0]]],
        "on a line": np.c_[along, along],
        "nearly on a line": along * [0.3, 0.7] + 0.1,
        "grid": grid,
        "turned grid": grid @ [[0.6, 0.8], [-0.8, 0.6]],
        "circle": np.c_[np.cos(angles), np.sin(angles)],
        "collapsed orbit, r = 2.5": collapsed_orbit(2.5, 0)[::4],
        "collapsed orbit, r = 4.1": collapsed_orbit(4.1, 27)[540:640],
    }
    lines = [json.dumps([name, cloud.tolist()]) for name, cloud in clouds.items()]
    (FOLDER / "clouds.json").write_text("[\n" + ",\n".join(lines) + "\n]\n")
    diagrams = [cloud_diagram(cloud.tolist()) for cloud in clouds.values()]
    save(FOLDER / "clouds.npz", diagrams, np.array(list(clouds)))
    for name, noise in {"orbits": 0, "orbits_noisy": 0.25}.items():
        diagrams = [orbit_diagram(row, 2, 60, SEED, noise) for row in range(10)]
        save(FOLDER / f"{name}.npz", diagrams, np.arange(10) // 2)


def write_planar_files() -> None:
    """Three labelled clouds, one of them shorter, in each layout that NumPy users save."""
    batch = np.random.default_rng(3).normal(size=(3, 12, 2)).astype("f4")
    batch[0, 4] = 0.5  # x = y marks padding in a batch of diagrams, but not here
    batch[1, 7:] = np.nan
    clouds = [cloud[~np.isnan(cloud[:, 0])] for cloud in batch]
    labels, sizes, points = np.array(["ring", "blob", "ring"]), list(map(len, clouds)), np.concatenate(clouds)
    layouts: dict[str, dict[str, Any]] = {
        "named": {"points": batch, "labels": [1, 0, 1], "class_names": ["blob", "ring"]},
        "xy": {"X": batch, "y": labels},
        "packed": {"points": points, "offsets": np.cumsum([0, *sizes]), "labels": labels},
        "flat": {
            "x": points[:, 0],
            "y": points[:, 1],
            "id": np.repeat([0, 1, 2], sizes),
            "label": np.repeat(labels, sizes),
        },
    }
    for name, arrays in layouts.items():
        np.savez_compressed(FOLDER / f"planar_{name}.npz", **arrays)
    np.save(FOLDER / "planar.npy", batch)
    save(FOLDER / "planar_diagrams.npz", [cloud_diagram(cloud.tolist()) for cloud in clouds], labels)


def collapsed_orbit(rate: float, seed: int) -> Array:
    """The twist map as some programs write it, with both updates at once. This one has attractors."""
    x, y = np.random.default_rng(seed).random(2)
    cloud = []
    for _ in range(1000):
        x, y = (x + rate * y * (1 - y)) % 1, (y + rate * x * (1 - x)) % 1
        cloud.append((x, y))
    return np.array(cloud)


def write_numpy_files() -> None:
    """One small data set in several of NumPy's types and layouts, then files that are refused."""
    points = np.array([[0, 1.5], [0, np.inf], [2, 2], [4, 0.25]])
    plain: dict[str, Any] = {
        "points": points,
        "channels": [0, 0, 1, 1],
        "offsets": [0, 3, 3, 4],
        "labels": [10, -1, 2],
        "ids": ["007", "bé", "=1+1"],
    }

    def retyped(**types: str) -> dict[str, Any]:
        return plain | {name: np.array(plain[name], dtype=dtype) for name, dtype in types.items()}

    variants = {
        "plain": plain,
        "big_endian": retyped(points=">f4", channels=">u2", offsets=">i4", labels=">i2", ids=">U9"),
        "floats": retyped(points="f2", channels="f8", offsets="f4", labels="f8"),
        "narrow": retyped(channels="?", offsets="u1", labels="i1") | {"ids": np.char.encode(plain["ids"])},
        "fortran": retyped(offsets="u8") | {"points": np.asfortranarray(points), "labels": [[10], [-1], [2]]},
    }
    for name, arrays in variants.items():
        (np.savez if name == "plain" else np.savez_compressed)(FOLDER / f"numpy_{name}.npz", **arrays)
    np.savez_compressed(FOLDER / "numpy_pickled.npz", **retyped(labels="O"))
    np.save(FOLDER / "matrix.npy", np.arange(6, dtype=np.float32).reshape(2, 3) / 2)


def write_variables() -> None:
    np.savez(
        FOLDER / "numpy_variables.npz",
        points=np.zeros((0, 2)),
        channels=np.zeros(0, int),
        offsets=np.zeros(4, int),
        targets=np.array([0.5, 1.5, 2.5], np.float32),
        covariates=np.asfortranarray([[1, 2], [3, 4], [5, 6]]),
        covariate_names=["age", "dose"],
    )


if __name__ == "__main__":
    write_graphs()
    write_labelled_graphs()
    write_variables()
    write_ogb()
    write_clouds()
    write_planar_files()
    write_numpy_files()
