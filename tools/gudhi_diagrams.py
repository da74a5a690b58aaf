"""The diagrams of `ppe diagrams`, computed with GUDHI and NumPy.

python tools/gudhi_diagrams.py orbit -o DATA.npz [--per-class N] [--points N] [--seed N] [--noise F]
python tools/gudhi_diagrams.py graphs NAME.zip -o DATA.npz [--recipe default|paper] [--times T ...]
python tools/gudhi_diagrams.py clouds CLOUDS.npz -o DATA.npz
"""

import argparse
import gzip
import multiprocessing
import zipfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import gudhi
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

ORBIT_RATES = (2.5, 3.5, 4.0, 4.1, 4.3)
ROUNDING = 1e-9  # shorter lifetimes are rounding, not topology


def read_tu(path: Path) -> tuple[list[Array], Array]:
    """The adjacency matrices and labels of a TUDataset archive."""
    with zipfile.ZipFile(path) as archive:

        def table(part: str) -> Array:
            member = next(name for name in archive.namelist() if name.endswith(f"_{part}.txt"))
            return np.loadtxt(archive.open(member), delimiter=",", dtype=int, ndmin=1)

        edges, owner, labels = table("A") - 1, table("graph_indicator") - 1, table("graph_labels")
    sizes = np.bincount(owner, minlength=len(labels))
    first = np.cumsum(sizes) - sizes
    graphs: list[Array] = [np.zeros((size, size)) for size in sizes]
    for u, v in edges:
        graph = owner[u]
        a, b = u - first[graph], v - first[graph]
        graphs[graph][a, b] = graphs[graph][b, a] = u != v
    return graphs, labels


def read_ogb(path: Path) -> tuple[list[Array], Array, Array]:
    """The adjacency matrices, labels and splits of an OGB archive with one task and one split."""
    with zipfile.ZipFile(path) as archive:

        def table(part: str) -> Array:
            member = next(name for name in archive.namelist() if name.endswith(f"/{part}.csv.gz"))
            return np.loadtxt(gzip.open(archive.open(member)), delimiter=",", dtype=int)

        sizes, labels = table("num-node-list"), table("graph-label")
        edge_lists = np.split(table("edge"), np.cumsum(table("num-edge-list"))[:-1])
        splits = np.full(len(sizes), "unused")
        for part in ("train", "valid", "test"):
            splits[table(part)] = part
    graphs: list[Array] = [np.zeros((size, size)) for size in sizes]
    for graph, edges in zip(graphs, edge_lists, strict=True):
        u, v = edges.T
        graph[u, v] = graph[v, u] = u != v
    return graphs, labels, splits


def read_node_labels(path: Path, graphs: Sequence[Array]) -> Sequence[Array | None]:
    """Those of each graph of a TUDataset archive."""
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            if name.endswith("_node_labels.txt"):
                labels = np.loadtxt(archive.open(name), delimiter=",", ndmin=2)[:, 0]
                return np.split(labels, np.cumsum([len(graph) for graph in graphs])[:-1])
    return [None] * len(graphs)


def is_ogb(path: Path) -> bool:
    with zipfile.ZipFile(path) as archive:
        return any(name.endswith("num-node-list.csv.gz") for name in archive.namelist())


def graph_diagram(
    adjacency: Array, recipe: str, times: Sequence[float] = (), labels: Array | None = None
) -> Array:
    """Rows of birth, death and channel. Per time, and for the labels: H0, or Ord0, Rel1, Ext0 and Ext1."""
    if not len(adjacency):
        return np.zeros((0, 3))
    degree = adjacency.sum(1)
    scale = np.where(degree > 0, degree, 1) ** -0.5
    values, vectors = np.linalg.eigh(np.diag(degree > 0) - scale[:, None] * adjacency * scale)
    heights = [
        vectors**2 @ np.exp(-time * values) for time in times or ([10] if recipe == "paper" else [1, 10])
    ]
    if labels is not None and recipe != "paper":
        heights.append(scale * (vectors @ (np.exp(-values) * (vectors.T @ (labels / scale)))))
    rows = []
    for index, height in enumerate(heights):
        tree = gudhi.SimplexTree()
        for node, value in enumerate(height):
            tree.insert([node], value)
        for u, v in zip(*np.nonzero(np.triu(adjacency)), strict=True):
            tree.insert([u, v], max(height[u], height[v]))
        pairs = tree.persistence(min_persistence=-1, persistence_dim_max=True)
        first = index if recipe == "paper" else 4 * index
        rows += [(b, d, first) for _, (b, d) in pairs if d < np.inf]
        if recipe == "paper":
            continue
        rounding = ROUNDING * max(1, np.abs(height).max())
        if np.ptp(height) > rounding:
            tree.extend_filtration()
            _, relative, *essential = tree.extended_persistence(min_persistence=-1)
            rows += [(b, d, first + 1) for _, (b, d) in relative if b - d > rounding]
            rows += [(b, d, first + 2 + dim) for part in essential for dim, (b, d) in part]
        else:  # GUDHI cannot extend a constant function
            rows += [(b, b, first + 2 + dim) for dim, (b, d) in pairs if d == np.inf]
    return np.array(rows).reshape(-1, 3)


def cloud_diagram(cloud: Sequence[Sequence[float]]) -> Array:
    """Rows of birth, death and dimension of the finite alpha persistence, as radii."""
    pairs = gudhi.AlphaComplex(points=cloud).create_simplex_tree().persistence()
    return np.array([(b**0.5, d**0.5, dim) for dim, (b, d) in pairs if d < np.inf]).reshape(-1, 3)


def orbit(rate: float, points: int, rng: np.random.Generator) -> list[tuple[float, float]]:
    """One orbit of the linked twist map."""
    x, y = map(float, rng.random(2))
    cloud = []
    for _ in range(points):
        x = (x + rate * y * (1 - y)) % 1
        y = (y + rate * x * (1 - x)) % 1
        cloud.append((x, y))
    return cloud


def with_noise(rows: Array, share: float, rng: np.random.Generator) -> Array:
    """The diagram, with a share of its points drawn from its bounding box instead."""
    rows = rows[rows[:, 1] - rows[:, 0] >= ROUNDING]
    rows = rows[np.lexsort((rows[:, :2] @ [1, np.pi], rows[:, 2]))]
    low, high = rows[:, :2].min(0, initial=np.inf), rows[:, :2].max(0, initial=-np.inf)
    draws = rng.random((len(rows), 3))
    replaced = np.argsort(draws[:, 0])[: round(share * len(rows))]
    rows[replaced, :2] = low + draws[replaced, 1:] * (high - low)
    return rows


def orbit_diagram(row: int, per_class: int, points: int, seed: int, noise: float = 0) -> Array:
    rng = np.random.default_rng([row, seed])
    rows = cloud_diagram(orbit(ORBIT_RATES[row // per_class], points, rng))
    return with_noise(rows, noise, rng) if noise else rows


def save(path: Path, diagrams: Sequence[Array], labels: Array, splits: Array | None = None) -> None:
    rows = np.concatenate(diagrams)
    points, channels = rows[:, :2], rows[:, 2].astype(np.uint8)
    offsets = np.cumsum([0, *map(len, diagrams)])
    others: dict[str, Any] = {} if splits is None else {"splits": splits}
    np.savez(path, points=points, channels=channels, offsets=offsets, labels=labels, **others)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", choices=["orbit", "graphs", "clouds"])
    parser.add_argument("path", type=Path, nargs="?")
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--recipe", choices=["default", "paper"], default="default")
    parser.add_argument("--times", type=float, nargs="+", default=[])
    parser.add_argument("--per-class", type=int, default=1000)
    parser.add_argument("--points", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--noise", type=float, default=0)
    args = parser.parse_args()
    splits = None
    if args.source == "graphs":
        if is_ogb(args.path):
            graphs, labels, splits = read_ogb(args.path)
        else:
            graphs, labels = read_tu(args.path)
        labelled = zip(graphs, read_node_labels(args.path, graphs), strict=True)
        diagrams = [graph_diagram(graph, args.recipe, args.times, own) for graph, own in labelled]
    elif args.source == "clouds":
        with np.load(args.path) as data, multiprocessing.Pool() as pool:
            diagrams, labels = pool.map(cloud_diagram, data["points"].astype(float)), data["labels"]
    else:
        labels = np.repeat(np.arange(len(ORBIT_RATES)), args.per_class)
        job = partial(
            orbit_diagram, per_class=args.per_class, points=args.points, seed=args.seed, noise=args.noise
        )
        with multiprocessing.Pool() as pool:
            diagrams = pool.map(job, range(len(labels)))
    save(args.output, diagrams, labels, splits)


if __name__ == "__main__":
    main()
