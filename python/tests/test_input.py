"""X as each library gives it."""

import copy
import pickle
import re
from types import SimpleNamespace

import gudhi
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from ripser import ripser
from support import TINY

import ppe
from ppe import _native

INF = np.inf


def points(X):
    """Each diagram's sorted (channel, birth, death)."""
    return [
        sorted((channel, *pair) for channel, pairs in enumerate(own) for pair in pairs.tolist())
        for own in ppe.Diagrams(X)
    ]


@pytest.fixture(scope="module")
def clouds():
    random = np.random.default_rng(0)

    def cloud(is_ring):
        angles = random.uniform(0, 2 * np.pi, 30)
        radii = 1 if is_ring else np.sqrt(random.uniform(0, 1, 30))
        return np.column_stack([radii * np.cos(angles), radii * np.sin(angles)])

    return [cloud(row % 2) for row in range(24)], ["disc", "ring"] * 12


def rips_by_gudhi(cloud):
    return gudhi.RipsComplex(points=cloud).create_simplex_tree(max_dimension=2)


def test_gudhi_and_ripser_give_the_same_diagrams_and_predictions(clouds):
    clouds, labels = clouds
    by_ripser = [ripser(cloud)["dgms"] for cloud in clouds]
    by_gudhi = [rips_by_gudhi(cloud).persistence() for cloud in clouds]
    for ours, theirs, given in zip(points(by_ripser), points(by_gudhi), by_gudhi, strict=True):
        assert theirs == sorted((dim, *pair) for dim, pair in given)
        np.testing.assert_allclose(ours, theirs, atol=1e-6)
    model = ppe.PPEClassifier(**TINY | {"epochs": 40}).fit(by_ripser, labels)
    assert model.score(by_gudhi, labels) > 0.9
    np.testing.assert_allclose(model.predict_proba(by_gudhi), model.predict_proba(by_ripser), atol=1e-3)


def test_ripsers_whole_result_is_its_diagrams(clouds):
    results = [ripser(cloud, do_cocycles=True) for cloud in clouds[0][:3]]
    assert ppe.Diagrams(results) == ppe.Diagrams([own["dgms"] for own in results])


def test_gudhis_intervals_and_extended_persistence(clouds):
    tree = rips_by_gudhi(clouds[0][1])
    whole = tree.persistence()
    assert points([[tree.persistence_intervals_in_dimension(dim) for dim in range(3)]]) == points([whole])

    path = gudhi.SimplexTree()
    for edge in [[0, 1], [1, 2], [2, 3], [3, 0]]:
        path.insert(edge)
    for vertex, value in enumerate([0.0, 2.0, 1.0, 3.0]):
        path.assign_filtration([vertex], value)
    path.extend_filtration()
    parts = path.extended_persistence()
    assert points([parts]) == [sorted((dim, *pair) for part in parts for dim, pair in part)] != [[]]


# Two diagrams as giotto-tda pads them: each dimension with points on the diagonal.
GIOTTO = np.array(
    [
        [[0, 1, 0], [0, 2, 0], [1, 3, 1], [1, 1, 1]],
        [[0, 3, 0], [0, 0, 0], [1, 1, 1], [1, 1, 1]],
    ],
    dtype=float,
)
EXPECTED = [[(0, 0, 1), (0, 0, 2), (1, 1, 3)], [(0, 0, 3)]]
BY_DIMENSION = [
    [np.array([[0.0, 1], [0, 2]]), np.array([[1.0, 3]])],
    [np.array([[0.0, 3]]), np.empty((0, 2))],
]


def objects(items):
    array = np.empty(len(items), dtype=object)
    for place, item in enumerate(items):
        array[place] = item
    return array


FORMS = {
    "giotto": GIOTTO,
    "giotto as a list": list(GIOTTO),
    "giotto as nested lists": GIOTTO.tolist(),
    "giotto in Fortran order": np.asfortranarray(GIOTTO, dtype=np.int16),
    "giotto padded with NaN": np.where(GIOTTO[..., :1] == GIOTTO[..., 1:2], np.nan, GIOTTO),
    "masked": np.ma.masked_equal(np.where(GIOTTO[..., :1] == GIOTTO[..., 1:2], 7, GIOTTO + 0), 7),
    "four axes": np.array([[[[0, 1], [0, 2]], [[1, 3], [0, 0]]], [[[0, 3], [0, 0]], [[0, 0], [0, 0]]]]),
    "ripser": BY_DIMENSION,
    "tuples": tuple(tuple(own) for own in BY_DIMENSION),
    "nested lists": [[pairs.tolist() for pairs in own] for own in BY_DIMENSION],
    "lists of rows": [[list(pairs) for pairs in own] for own in BY_DIMENSION],
    "object array": objects([objects(own) for own in BY_DIMENSION]),
    "series": pd.Series(BY_DIMENSION, index=[7, 3]),
    "gudhi": [[(1, (1.0, 3.0)), (0, (0.0, 1.0)), (0, (0.0, 2.0))], [(np.int64(0), (np.float32(0), 3))]],
    "keyed by number": [dict(enumerate(own)) for own in BY_DIMENSION],
    "keyed by name": [{"H1": own[1], "dim_0": own[0]} for own in BY_DIMENSION],
    "dict of batches": {f"H{dim}": [own[dim] for own in BY_DIMENSION] for dim in range(2)},
    "data frame": pd.DataFrame(BY_DIMENSION, columns=["H0", "H1"]),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_points_and_is_not_changed(form):
    before = pickle.dumps(FORMS[form])
    assert points(FORMS[form]) == EXPECTED
    assert pickle.dumps(FORMS[form]) == before


@pytest.mark.parametrize("order", [[0, 1, 2], [2, 0, 1], [1, 0, 2]])
def test_a_data_frames_columns_are_taken_by_name(order):
    frames = [pd.DataFrame(own, columns=["Birth", "Death", "dim"]).iloc[:, order] for own in GIOTTO]
    assert points(frames) == EXPECTED
    assert points([frames[0].drop(columns="dim")[:2]]) == [EXPECTED[0][:2]]
    with pytest.raises(ValueError, match=r'diagram 1 .*"lifetime"'):
        ppe.Diagrams([frames[0], frames[1].rename(columns={"Death": "lifetime"})])


@pytest.mark.filterwarnings("ignore:1 of 1 diagrams are unlike all of the training data")
def test_one_diagrams_dimensions_are_not_taken_for_several_diagrams(data):
    X = [[own / 2, own] for own in data[0]]
    model = ppe.PPEClassifier(**TINY | {"epochs": 1}).fit(X, data[1])
    baseline = ppe.baselines.BaselineClassifier("betti-forest", threads=1).fit(X, data[1])
    pooled = ppe.PPEEncoder().fit(X)
    for call in [model.predict, model.transform, model.explain, pooled.transform, baseline.predict]:
        for bare in [[X[0][0], np.empty(0)], *(wrap(X[0]) for wrap in CONTAINERS.values())]:
            with pytest.raises(ValueError, match=r"2 array\(s\) of shape \(n, 2\).*\n.*give \[X\]"):
                call(bare)
        assert len(call([X[0]])) == len(call([X[0][:1]])) == len(call([np.empty((0, 2))])) == 1


def test_a_generator_is_read_once(data):
    model = ppe.PPEEncoder()
    assert np.array_equal(model.fit_transform(own for own in data[0]), model.transform(data[0]))


PAIRS = np.array([[0, 1], [2, 5], [3, 4]])


def unaligned(array):
    return np.frombuffer(b"\0" + array.astype(float).tobytes(), offset=1).reshape(array.shape)


@pytest.mark.parametrize(
    "array",
    [
        *(PAIRS.astype(kind) for kind in ["f2", "f4", "f8", ">f8", ">f4", "g", "i1", "u2", "i8", "u8", "O"]),
        np.asfortranarray(PAIRS, dtype=float),
        np.asfortranarray(PAIRS, dtype=np.float32),
        np.repeat(PAIRS, 2, axis=0).astype(float)[::2],
        PAIRS[::-1, ::-1].astype(float)[::-1, ::-1],
        unaligned(PAIRS),
        pd.DataFrame(PAIRS, columns=["birth", "death"]),
    ],
)
def test_any_dtype_and_order(array):
    expected = [[(0, *pair) for pair in PAIRS.tolist()]]
    assert points([array]) == points(np.asarray(array)[None]) == expected


def test_read_only_and_memory_mapped_arrays(tmp_path, data, classifier):
    batch = np.stack([own[:3] for own in data[0]])
    np.save(tmp_path / "X.npy", batch)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    frozen = [own.copy() for own in batch]
    for own in frozen:
        own.flags.writeable = False
    expected = classifier.predict_proba(batch)
    for X in [mapped, list(mapped), frozen]:
        assert np.array_equal(classifier.predict_proba(X), expected)


def test_no_call_changes_its_input(data):
    X, y = data
    before = copy.deepcopy(data)
    model = ppe.PPEClassifier(**TINY | {"epochs": 1}).fit(X, y)
    model.predict(X), model.transform(X), model.explain(X[:1]), ppe.PPEEncoder().fit_transform(X)
    assert all(map(np.array_equal, X, before[0])) and np.array_equal(y, before[1])


@pytest.mark.parametrize(
    "empty", [np.empty(0), np.empty((0, 2)), np.empty((0, 3), int), [], (), {}, [[], []]]
)
def test_empty_diagrams(empty, data, classifier):
    assert points([empty, PAIRS[:1], [empty, PAIRS[:1]]]) == [[], [(0, 0, 1)], [(1, 0, 1)]]
    with pytest.warns(ppe.PPEWarning, match="diagram 0 has a novelty"):
        alone = classifier.predict_proba([empty])
    with pytest.warns(ppe.PPEWarning, match="diagram 1 has a novelty"):
        together = classifier.predict_proba([data[0][0], empty])
    assert np.isfinite(alone).all()
    np.testing.assert_allclose(together[1:], alone, atol=1e-6)


def test_an_empty_batch_has_no_rows(classifier):
    assert classifier.predict([]).shape == classifier.predict({"H0": [], "H1": []}).shape == (0,)
    assert classifier.predict_proba(np.empty((0, 5, 3))).shape == (0, 2)


CONTAINERS = {
    "list": list,
    "series": lambda X: pd.Series(objects(X)),
    "nested lists": lambda X: [own.tolist() for own in X],
    "frames": lambda X: [pd.DataFrame(own, columns=["birth", "death"]) for own in X],
    "stacked": np.stack,
    "stacked float32": lambda X: np.stack(X).astype(np.float32),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_the_container_does_not_decide_what_is_padding(container):
    wrap = CONTAINERS[container]
    assert points(wrap([np.array([[1.0, 1.0], [0, 2]])] * 2)) == [[(0, 0, 2), (0, 1, 1)]] * 2
    on_diagonal = np.array([[[0, 2], [1, 1], [3, 3]], [[0, 2], [4, 4], [5, 5]]], float)
    assert [len(own) for own in points(wrap(list(on_diagonal)))] == [3, 3]
    for filler in [0, -1, 7, np.nan]:
        padded = np.array([[[0, 2], [1, 3], [1, 4]], [[0, 2], [filler] * 2, [filler] * 2]], float)
        assert [len(own) for own in points(wrap(list(padded)))] == [3, 1]
        assert len(points(wrap([padded[1]]))[0]) == 1


def test_several_fillers_are_refused_until_the_user_says():
    X = np.array([[[[0, 1], [0, 2]], [[1, 3], [0, 0]]], [[[0, 3], [0, 0]], [[5, 5], [5, 5]]]])
    with pytest.raises(ValueError, match='`diagonal="drop"`.*\n.*ppe.Diagrams'):
        ppe.Diagrams(X)
    assert points(ppe.Diagrams(X, diagonal="drop")) == EXPECTED


ROWS = np.array([[0, 0, 0.25], [0, 0, 0.5], [1, 0.125, 0.25]])


@pytest.mark.parametrize(
    "diagram",
    [
        ROWS,
        ROWS[:, [1, 2, 0]],
        np.c_[ROWS, np.ones((3, 6))],
        np.c_[np.full(3, 11), ROWS],
        np.array([[-1, 0.5, 9], [1, 0.75, 1.5], [0, 0.5, 2]]),
        np.array([[0, 0, 2], [0, 0, 3], [1, 1, 2]]),
        np.array([[0, 0.125, 0.25], [1, 0.5, 0.75]]),
        np.array([[0, 1], [0, -1]]),
        np.linspace(0.1, 0.9, 12).reshape(4, 3),
    ],
)
def test_python_and_files_have_one_reading(diagram, tmp_path):
    def outcome(read):
        try:
            return points(read())
        except ValueError as error:
            return re.search(r"help: .*", str(error))[0]

    np.save(tmp_path / "X.npy", np.stack([diagram] * 2))
    assert outcome(lambda: ppe.Diagrams([diagram] * 2)) == outcome(lambda: ppe.read(tmp_path / "X.npy"))


def test_columns_and_parts_settle_what_has_two_readings():
    X, y = [np.array([[0, 0, 2 + row], [0, 0, 5], [1, 1, 2]]) for row in range(8)], [0, 1] * 4
    with pytest.raises(ValueError, match='`columns="dim,birth,death"`'):
        ppe.Diagrams(X)
    data = ppe.Diagrams(X, columns="dim,birth,death")
    assert points(data)[0] == [(0, 0, 2), (0, 0, 5), (1, 1, 2)]
    model = ppe.PPEClassifier(**TINY | {"epochs": 1}, columns="dim,birth,death").fit(X, y)
    assert np.array_equal(model.predict_proba(X), model.predict_proba(data))
    scores = ppe.cross_validate(X, y, folds=2, seeds=1, columns="dim,birth,death", **TINY | {"epochs": 1})
    assert 0 <= scores.mean <= 1
    assert points(ppe.Diagrams(BY_DIMENSION[0], parts="channels")) == EXPECTED[:1]
    assert points(ppe.Diagrams(BY_DIMENSION, channels=1)) == [EXPECTED[0][2:], []]
    by_id = {"left": [PAIRS[:1], PAIRS[1:]], "right": [PAIRS[:1], PAIRS[2:]]}
    with pytest.raises(ValueError, match='`parts="diagrams"`'):
        ppe.Diagrams(by_id)
    assert ppe.Diagrams(by_id, parts="diagrams").ids == ["left", "right"]
    with pytest.raises(ValueError, match="read already"):
        ppe.Diagrams(data, channels=1)


def test_a_long_frame_reads_as_its_file(tmp_path):
    rows = [(2**60 + row // 2, "ab"[row // 6 % 2], f"m{row // 6}", 0, 1.0 + row) for row in range(48)]
    frame = pd.DataFrame(rows, columns=["id", "label", "mouse", "birth", "death"])
    frame.to_csv(tmp_path / "long.csv", index=False)
    data = ppe.Diagrams(frame)
    assert data == ppe.read(tmp_path / "long.csv")
    assert (len(data), len(set(data.groups))) == (24, 8)


def test_point_clouds_get_the_same_warning_from_a_file(tmp_path):
    clouds = np.random.default_rng(0).normal(size=(4, 20, 2))
    np.save(tmp_path / "X.npy", clouds)
    for read in [lambda: ppe.Diagrams(list(clouds)), lambda: ppe.read(tmp_path / "X.npy")]:
        with pytest.warns(ppe.PPEWarning, match="may be point clouds"):
            read()


def test_the_objects_of_dionysus():
    class Diagram:
        def __init__(self, pairs):
            self.points = [SimpleNamespace(birth=birth, death=death, data=7) for birth, death in pairs]

        def __len__(self):
            return len(self.points)

        def __iter__(self):
            return iter(self.points)

    assert points([[Diagram(pairs) for pairs in own] for own in BY_DIMENSION]) == EXPECTED


def test_a_generator_may_reuse_its_array():
    def diagrams():
        buffer = np.zeros((1, 2))
        for buffer[0, 1] in [1, 2]:
            yield buffer

    assert points(diagrams()) == [[(0, 0, 1)], [(0, 0, 2)]]


def test_the_largest_float_is_infinite():
    X = [np.array([[0, np.finfo(np.float32).max], [1, INF]], dtype=np.float32)]
    assert points(X) == [[(0, 0, INF), (0, 1, INF)]]


def test_named_diagrams_are_matched_by_name(data):
    X, y = data
    # Any key is a name, even one that means something else in a file.
    named = [{"x": own, "y": own[:2] / 2, "rips": [own[:1], own[1:2]]} for own in X]
    assert ppe.Diagrams(named).channel_names == ["rips H0", "rips H1", "x", "y"]
    model = ppe.PPEClassifier(**TINY).fit(named, y)
    backward = [dict(reversed(own.items())) for own in named]
    np.testing.assert_allclose(model.predict_proba(backward), model.predict_proba(named), atol=1e-5)
    emptied = model.predict_proba([named[0] | {"y": np.empty(0)}])
    with pytest.warns(ppe.PPEWarning, match='no channel "y"'):
        assert np.array_equal(model.predict_proba([{"x": X[0], "rips": named[0]["rips"]}]), emptied)
    with pytest.raises(ValueError, match='never saw channel "z"'):
        model.predict([named[0] | {"z": X[0]}])


def holding_itself():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("X", "found"),
    [
        (np.zeros((5, 2)), "X is an array of shape (5, 2)"),
        (np.zeros(5), "the value 0"),
        (np.zeros((2, 5, 4)), "shape (5, 4)"),
        (np.zeros((1, 2, 3, 4, 2)), "shape (1, 2, 3, 4, 2)"),
        (np.zeros((2, 5, 2), complex), "shape (2, 5, 2) and dtype complex128"),
        ([PAIRS, np.zeros((4, 6))], "diagram 1 (counting from 0): the unnamed columns of an array"),
        ([np.zeros(2)], "shape (1, 2)"),
        ([np.full((4, 3), 0.5)], "shape (4, 3)"),
        ([np.array([[0.1, 1, 0.5]])], "shape (1, 3)"),
        ([PAIRS.astype(str)], "shape (3, 2) and dtype <U"),
        ([[0.0, 1.0], [0.5, 2.0]], "shape (2, 2)"),
        ([[[0, 1, 2, 3]]], "shape (1, 4)"),
        ([[(0, 1), (0, (1, 2))]], "list of shape (2,"),
        ([[(0, 1), PAIRS]], "list of shape (2,)"),
        ([[(0, None)]], "X[0] is or holds the NoneType"),
        ([np.zeros(3, [("death", "f8"), ("birth", "f8")])], "shape (3,) and dtype"),
        ([None], "NoneType"),
        ([{"label": "ring"}], 'holds points; it has ["label"]'),
        ("data.npz", "the str 'data.npz'"),
        (None, "X is the NoneType"),
        (3, "X is the int 3"),
        (holding_itself(), "a list of shape (1,"),
        ({"a": [PAIRS], "b": [PAIRS] * 2}, "`a` holds 1 diagrams, but `b` holds 2"),
        (scipy.sparse.csr_matrix(np.eye(3)), "csr_matrix of shape"),
    ],
)
def test_anything_else_is_refused_with_its_shape_and_those_accepted(X, found, classifier):
    for call in [classifier.predict, ppe.PPEEncoder().fit, ppe.cross_validate]:
        with pytest.raises(ValueError) as refusal:
            call(X)
        assert found in str(refusal.value)
        assert "shape (n, 2)" in str(refusal.value) and "(diagrams, n, 3)" in str(refusal.value)


@pytest.mark.parametrize(
    ("diagram", "message"),
    [
        (np.array([[0, 1], [np.nan, 1]]), "diagram 1, row 1 .*birth is missing"),
        ([PAIRS, np.array([[0, np.nan]])], "diagram 1, dimension 1, row 0 .*death is missing"),
        (np.array([[-INF, 1]]), "birth is -inf"),
        ([(-1, (0, 1))], "dimension -1"),
        ({"a": {"b": PAIRS}}, "`a` holds another, `b`"),
    ],
)
def test_a_bad_point_is_refused_with_its_place(diagram, message):
    with pytest.raises(ValueError, match=message):
        ppe.Diagrams([PAIRS, diagram])


@pytest.mark.parametrize("threads", [None, 1, 3])
def test_a_large_batch_is_copied_on_threads_in_its_order(threads):
    points = np.sort(np.random.default_rng(0).random((540_000, 2)))
    arrays = np.split(points, np.arange(1, 1000) ** 2 // 2 + 1)
    X = [{"rips": first, "alpha": second} for first, second in zip(arrays[::2], arrays[1::2], strict=True)]
    found, channels, offsets = _native.Data(X, None, {"threads": threads}).packed()
    assert np.array_equal(found, points)
    assert np.array_equal(channels, np.repeat(np.tile([1, 0], 500), [*map(len, arrays)]))
    assert np.array_equal(np.diff(offsets), [len(own["rips"]) + len(own["alpha"]) for own in X])


def test_a_diagram_may_have_other_keys_than_the_one_before():
    a, b = np.array([[0.0, 1.0]]), np.array([[2.0, 3.0]])
    X = [{"H0": a, "H1": b}, {"H0": b, "H1": a}, {"H1": b, "H0": a}, {"H0": a, "H2": b}, {"H0": a, "H2": []}]
    points, channels, _ = _native.Data(X).packed()
    assert channels.tolist() == [0, 1, 0, 1, 1, 0, 0, 2, 0]
    assert points[:, 0].tolist() == [0, 2, 2, 0, 2, 0, 0, 2, 0]
