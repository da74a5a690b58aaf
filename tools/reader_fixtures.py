"""Writes tests/fixtures/readers: a few known diagrams, saved by NumPy, pandas and json in many ways.

    python tools/reader_fixtures.py        # needs numpy and pandas

expected.json holds what was put into each file, or the words that its refusal must have.
"""

import json
import math
import pickle
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

FOLDER = Path(__file__).parent.parent / "tests" / "fixtures" / "readers"
Point = tuple[int, float, float]
RING: list[Point] = [(0, 0.0, 0.25), (0, 0.0, 0.5), (0, 0.0, math.inf), (1, 0.75, 1.5), (1, 1.25, math.inf)]
LINE: list[Point] = [(0, 0.0, 0.125), (0, 0.0, math.inf)]
BATCH: list[list[Point]] = [RING, [], LINE]
IDS = ["007", "7", "b, left"]
LABELS = ["ring", "nothing", "line"]
COLUMNS = ["dim", "birth", "death"]

expected: dict[str, Any] = {}


def file(name: str, diagrams: list[list[Point]], **about: list[str]) -> Path:
    """Records that `name` holds `diagrams`, with their `id` and `label` if given."""
    entries = []
    for row, diagram in enumerate(diagrams):
        points = [
            [dim, birth, death if math.isfinite(death) else str(death)] for dim, birth, death in diagram
        ]
        entries.append({"points": points} | {key: values[row] for key, values in about.items()})
    expected[name] = {"diagrams": entries}
    return FOLDER / name


def refused(name: str, *words: str) -> Path:
    expected[name] = {"refuse": True, "must_name": [[word] for word in words]}
    return FOLDER / name


def by_dimension(diagram: list[Point]) -> list[Any]:
    """As ripser.py returns a diagram."""
    return [np.array([point[1:] for point in diagram if point[0] == dim]).reshape(-1, 2) for dim in range(3)]


def without_dimensions(diagram: list[Point]) -> list[Point]:
    return [(0, birth, death) for _, birth, death in diagram]


def padded(filler: list[float], order: list[int]) -> NDArray[np.float64]:
    batch = np.tile(np.array(filler, dtype=float), (len(BATCH), len(RING) + 1, 1))
    for row, diagram in enumerate(BATCH):
        batch[row, : len(diagram)] = np.array(diagram).reshape(-1, 3)[:, order]
    return batch


def dump(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, default=lambda array: array.tolist()))


def arrays() -> None:
    ring, dgms = np.array(RING), by_dimension(RING)
    np.save(file("dim_first_big_endian.npy", [RING]), ring.astype(">f4"))
    np.save(file("dim_last_fortran.npy", [RING]), np.asfortranarray(ring[:, [1, 2, 0]]))
    np.save(file("one_point.npy", [[(0, 0.5, 2.0)]]), np.array([0.5, 2.0]))
    np.save(file("float_max.npy", [RING]), np.nan_to_num(ring.astype("f4")))
    np.save(file("voxels.npy", [RING]), np.hstack([np.nan_to_num(ring), np.ones((len(RING), 6))]))
    np.save(file("padded_anywhere.npy", BATCH), padded([0.8, 0.8, 1], [1, 2, 0]))
    np.save(file("padded_minus_one.npy", BATCH), np.asfortranarray(padded([-1, -1, -1], [0, 1, 2])))
    np.save(file("padded_nan.npy", BATCH), padded([math.nan] * 3, [1, 2, 0]).astype("f2"))
    np.save(file("padded_inf.npy", list(map(without_dimensions, BATCH))), padded([math.inf] * 2, [1, 2]))
    np.save(
        file("four_axes.npy", [[(0, 0.0, 1.0), (1, 2.0, 3.0)]]),
        np.array([[[[0, 1], [0, 0]], [[2, 3], [0, 0]]]]),
    )
    np.savez(file("dimensions.npz", [RING]), *dgms)
    np.savez(
        file("twelve_diagrams.npz", [[(0, 0.0, k + 1.0)] for k in range(12)]),
        *([[0, k + 1]] for k in range(12)),
    )
    np.savez_compressed(file("keyed.npz", [RING]), dim_1=dgms[1], dim_0=dgms[0])
    batch = padded([0, 0, 0], [1, 2, 0])
    np.savez(file("x_y.npz", BATCH, label=LABELS, id=IDS), diagrams=batch, labels=LABELS, ids=IDS)
    np.savez(file("unnamed_x_y.npz", BATCH, label=["2", "0", "1"]), batch, [2.0, 0.0, 1.0])
    splits = ["train", "train", "test"]
    path = file("splits.npz", BATCH, label=LABELS, split=splits)
    np.savez(path, X_train=batch[:2], y_train=LABELS[:2], X_test=batch[2:], y_test=LABELS[2:])
    np.savez(file("by_id.npz", [RING, LINE], id=["a", "b"]), a=ring, b=np.array(LINE))
    np.savez(file("flat_columns.npz", [RING]), birth=ring[:, 1], death=ring[:, 2], dim=ring[:, 0])
    np.save(refused("objects.npy", "pickle", "json.dump", "savez"), np.array(dgms, dtype=object))
    np.savez(refused("objects.npz", "pickle", "json.dump"), dgms=np.array(dgms, dtype=object))
    refused("pickled.bin", "pickle", "json.dump").write_bytes(pickle.dumps(RING, protocol=4))
    np.save(refused("clouds.npy", "point cloud"), np.linspace(0.1, 0.9, 24).reshape(2, 4, 3))
    np.save(refused("nan_death.npy", "row 1", "--essential"), np.array([[0, 1], [0, math.nan]]))
    np.savez(refused("short_labels.npz", "`y`", "2", "3"), X=batch, y=LABELS[:2])


def tables() -> None:
    ring = pd.DataFrame(RING, columns=COLUMNS)
    ring.to_csv(file("index.csv", [RING]))
    ring.to_csv(file("packed.csv.gz", [RING]), compression={"method": "gzip", "mtime": 0})
    ring.to_csv(file("index_no_header.csv", [RING]), header=False)
    ring.to_csv(file("utf_16.tsv", [RING]), sep="\t", decimal=",", encoding="utf-16", index=False)
    ring.to_csv(file("quoted_commas.csv", [RING]), decimal=",", index=False)
    ring.to_csv(file("spaces.txt", [RING]), sep=" ")
    file("to_string.txt", [RING]).write_text(ring.to_string())
    pd.DataFrame(np.array(RING)).to_csv(file("numbered_columns.csv", [RING]), index=False)
    pd.DataFrame(np.array(RING)).to_csv(file("numbered_columns_index.csv", [RING]))
    np.savetxt(file("savetxt_header.txt", [RING]), np.array(RING)[:, ::-1], header="death,birth,dim")
    for orient in ["records", "columns", "index", "split", "table", "values"]:
        ring.to_json(file(f"pandas_{orient}.json", [RING]), orient=orient)
    both = pd.concat({"a": ring, "b": pd.DataFrame(LINE, columns=COLUMNS)})
    both.to_csv(refused("concat_keys.csv", "--columns id="))

    no_point: Any = (None, None, None)
    rows = [
        (IDS[row], LABELS[row], *point)
        for row, diagram in enumerate(BATCH)
        for point in diagram or [no_point]
    ]
    long = pd.DataFrame(rows, columns=["Sample ID", "Class", *COLUMNS]).iloc[[0, 5, 6, 1, 2, 7, 3, 4]]
    about = {"id": IDS, "label": LABELS}
    long.to_csv(file("long.csv", BATCH, **about), na_rep="NA")
    long.to_json(file("long.jsonl", BATCH, **about), orient="records", lines=True)


def documents() -> None:
    gudhi = [[(dim, (birth, death)) for dim, birth, death in diagram] for diagram in BATCH]
    ripser = [by_dimension(diagram) for diagram in BATCH]
    dump(file("gudhi_list.json", BATCH), gudhi)
    dump(file("gudhi_by_id.json", BATCH, id=IDS), dict(zip(IDS, gudhi, strict=True)))
    dump(file("ripser_list.json", BATCH, label=LABELS), {"diagrams": ripser, "labels": LABELS})
    dump(file("ripser_one.json", [RING]), ripser[0])
    whole = {
        "dgms": ripser[0],
        "cocycles": [[], []],
        "num_edges": 3,
        "dperm2all": np.eye(3),
        "idx_perm": [0, 1, 2],
    }
    dump(file("ripser_result.json", [RING]), whole)
    samples = [{"id": IDS[row], "label": LABELS[row], "dgms": ripser[row]} for row in range(len(BATCH))]
    dump(file("samples.json", BATCH, id=IDS, label=LABELS), samples)
    dump(file("dimension_keys.json", [RING]), {"1": ripser[0][1], "0": ripser[0][0]})
    dump(
        file("dimension_objects.json", [RING]), [{"dim": dim, "intervals": ripser[0][dim]} for dim in (1, 0)]
    )
    dump(file("padded.json", BATCH, label=LABELS), {"X": padded([0.5, 0.5, 1], [1, 2, 0]), "y": LABELS})
    extended: list[Point] = [(0, 0.25, 0.5), (1, 0.75, 0.5), (0, 0.0, 1.0), (1, 1.0, 0.25)]
    dump(file("extended.json", [extended]), [[(dim, (birth, death))] for dim, birth, death in extended])


def main() -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir(parents=True)
    arrays()
    tables()
    documents()
    entries = ",\n".join(f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in expected.items())
    (FOLDER / "expected.json").write_text(f'{{"files": {{\n{entries}\n}}}}\n')


if __name__ == "__main__":
    main()
