"""`Diagrams`, files, and the diagram makers."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from support import command

import ppe


@pytest.fixture
def rich(data):
    X, y = data
    return ppe.Diagrams(
        [{"a": own, "b": own[: row % 3]} for row, own in enumerate(X)],
        labels=y,
        targets={"size": [len(own) for own in X]},
        covariates=pd.DataFrame({"age": np.arange(40), "dose": np.arange(40) / 7}),
        ids=[f"{row:03}" for row in range(40)],
        groups=np.arange(40) // 4,
        splits=["train"] * 30 + ["test"] * 10,
        origin="a toy",
    )


@pytest.mark.parametrize("name", ["set.npz", "set.csv"])
def test_a_written_set_reads_back_the_same(rich, tmp_path, name):
    ppe.write(tmp_path / name, rich)
    assert ppe.read(tmp_path / name) == rich
    assert (
        json.loads(command("inspect", tmp_path / name, "--json").stdout)["classes"]
        == rich.summary()["classes"]
    )


def test_a_compressed_file_is_smaller_and_numpy_reads_it(data, tmp_path):
    many, paths = ppe.Diagrams(data[0] * 50), [tmp_path / "plain.npz", tmp_path / "small.npz"]
    ppe.write(paths[0], many)
    ppe.write(paths[1], many, compress=True)
    assert ppe.read(paths[1]) == many and paths[1].stat().st_size < paths[0].stat().st_size / 10
    assert np.array_equal(np.load(paths[1])["points"], many.packed()[0])
    command("convert", paths[0], "-o", tmp_path / "same.npz", "--compress")
    assert (tmp_path / "same.npz").read_bytes() == paths[1].read_bytes()
    with pytest.raises(ValueError, match="only a .npz file can be compressed\n.*`compress"):
        ppe.write(tmp_path / "long.csv", many, compress=True)


def test_write_takes_any_x_and_y(data, tmp_path):
    X, y = data
    ppe.write(str(tmp_path / "a.npz"), X, y, groups=range(40))
    assert ppe.read(str(tmp_path / "a.npz")) == ppe.Diagrams(X, labels=y, groups=range(40))
    ppe.write(tmp_path / "b.npz", X, np.arange(40) / 3)
    assert np.array_equal(ppe.read(tmp_path / "b.npz").targets["0"], np.arange(40) / 3)
    with pytest.raises(ValueError, match="end the name in .npz or .csv"):
        ppe.write(tmp_path / "c.txt", X)


def test_read_has_the_command_lines_options(tmp_path):
    (tmp_path / "long.csv").write_text("a,0,0.5,-1\nb,1,0.25,2\n")
    (tmp_path / "labels.csv").write_text("id,label\nb,2\na,10\n")
    read = ppe.read(
        tmp_path / "long.csv", columns="id,dim,birth,death", essential=-1, labels=tmp_path / "labels.csv"
    )
    assert (read.ids, read.labels.tolist()) == (["a", "b"], [10, 2])
    assert [own.tolist() for own in read[0]] == [[[0.5, np.inf]], []]
    assert read.notes and not any("--" in note for note in read.notes)
    with pytest.raises(FileNotFoundError, match="missing.csv"):
        ppe.read([tmp_path / "missing.csv"])


def test_indexing(rich, data):
    assert rich.shape == (40,) and rich.n_channels == 2
    assert np.array_equal(rich[-1][0], data[0][-1]) and rich[0][1].shape == (0, 2)
    part = rich[np.array([5, 2])]
    assert part.ids == ["005", "002"] and part.covariates["age"].tolist() == [5, 2]
    assert rich[2:4] == rich[[2, 3]] == rich[np.isin(np.arange(40), [2, 3])] != part
    assert all(np.array_equal(own, given[1]) for own, given in zip(rich.channel("b"), rich, strict=True))
    with pytest.raises(IndexError):
        rich[40]
    assert ppe.Diagrams([]).channel(0) == []


def test_pickles_and_packed_arrays(rich):
    assert pickle.loads(pickle.dumps(rich)) == rich
    assert ppe.Diagrams.from_packed(*rich.packed()) == ppe.Diagrams(list(rich))
    with pytest.raises(ValueError, match="`channels` is not"):
        ppe.Diagrams.from_packed([[0, 1]], [-1], [0, 1])


def test_new_columns_replace_only_their_own(rich):
    changed = ppe.Diagrams(rich, labels=range(40))
    assert changed.labels.tolist() == list(range(40)) and rich.labels[0] == "short"
    assert ppe.Diagrams(changed, labels=rich.labels) == rich


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"labels": ["a"]}, "1 entries for 2 diagrams"),
        ({"labels": ["a", np.nan]}, r"`labels`\[1\] is nan"),
        ({"groups": pd.Series([1, None], dtype="Int64")}, r"`groups`\[1\] is"),
        ({"covariates": [1, np.nan]}, "diagram 1 .* is NaN"),
        ({"covariates": ["a", "b"]}, "not numbers"),
    ],
)
def test_bad_columns_are_refused(columns, message, data):
    with pytest.raises(ValueError, match=message):
        ppe.Diagrams(data[0][:2], **columns)


def test_orbits_and_graphs_are_the_command_lines(tmp_path):
    command("diagrams", "orbit", "--per-class", 2, "--points", 50, "--seed", 3, "-o", tmp_path / "orbits.npz")
    orbits = ppe.orbit_diagrams(2, 50, seed=3)
    assert orbits == ppe.read(tmp_path / "orbits.npz")
    orbits.plot(tmp_path / "orbits.svg")
    assert "<svg" in (tmp_path / "orbits.svg").read_text()

    graphs = tmp_path / "G"
    graphs.mkdir()
    (graphs / "G_A.txt").write_text("1, 2\n2, 3\n4, 5\n")
    (graphs / "G_graph_indicator.txt").write_text("1\n1\n1\n2\n2\n")
    (graphs / "G_graph_labels.txt").write_text("0\n1\n")
    (graphs / "G_node_labels.txt").write_text("0\n1\n0\n1\n1\n")
    command("diagrams", "graphs", graphs, "--times", "0.5", "-o", tmp_path / "graphs.npz")
    made = ppe.graph_diagrams(graphs, times=[0.5])
    assert made == ppe.read(tmp_path / "graphs.npz")
    assert ppe.graph_diagrams(graphs, times=[0.5], node_labels=False).n_channels < made.n_channels
