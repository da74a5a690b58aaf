"""Each baseline's features, against its published formula on cases that can be worked by hand."""

import importlib.util
import math

import numpy as np
import pytest
from gudhi import representations
from scipy.stats import entropy, iqr

import ppe
from ppe.baselines._kernels import gaussian_features, sliced_wasserstein
from ppe.baselines._methods import settings_of
from ppe.baselines._points import ABOVE, ESSENTIAL, UNDER, Points
from ppe.baselines._statistics import statistics
from ppe.baselines._summaries import Summary

needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="PyTorch is not installed")
# It spans [0, 1], so scaling leaves it alone.
PAIRS = np.array([[0.0, 1.0], [0.25, 0.75], [0.5, 0.625]])
EMPTY = np.empty((0, 2))


def points_of(diagrams, essential="keep", max_points=None):
    return Points(ppe.Diagrams(diagrams).packed(), essential, max_points)


def vector(kind, pairs=PAIRS, **given):
    """In other units than it is checked in, and beside an empty diagram."""
    points, rows = points_of([7 * pairs - 3, EMPTY]), np.arange(2)
    [found] = Summary(kind, settings_of(f"{kind}-forest", given), points, rows, 0).vectors(points, rows)
    assert not found[1].any()
    return found[0]


def normal(offset, deviation):
    return math.exp(-np.square(offset).sum() / (2 * deviation**2)) / (2 * math.pi * deviation**2)


def test_curves_at_a_quarter_a_half_and_three_quarters():
    assert vector("betti", resolution=3).tolist() == [2, 3, 1]
    landscapes = vector("landscape", resolution=3, landscapes=2) / math.sqrt(2)
    assert landscapes == pytest.approx([0.25, 0.5, 0.25, 0, 0.25, 0], abs=1e-6)
    assert vector("silhouette", resolution=3) / math.sqrt(2) == pytest.approx([0.25 / 3, 0.25, 0.25 / 3])
    weighted = vector("silhouette", resolution=3, weight="lifetime") / math.sqrt(2)
    assert weighted == pytest.approx(np.array([0.25, 0.625, 0.25]) / 1.625)


@pytest.mark.parametrize(
    ("weight", "weights"), [("one", [1, 1, 1]), ("lifetime", [1, 0.5, 0.125]), ("ramp", [1, 1, 0.25])]
)
def test_the_image_spans_the_births_and_lifetimes(weight, weights):
    points = [(0, 1), (0.25, 0.5), (0.5, 0.125)]
    nodes = np.array([(birth, lifetime) for lifetime in (0.125, 1) for birth in (0, 0.5)])
    expected = np.array([[normal(node - point, 0.3) for point in points] for node in nodes]) @ weights
    given = {"resolution": 2, "bandwidth": 0.3, "weight": weight, "ramp": 0.5}
    assert vector("image", **given) == pytest.approx(expected, rel=1e-5)
    assert vector("image", **given, normalise=True) == pytest.approx(expected / expected.sum(), rel=1e-5)


def test_atol_has_half_the_distance_between_centres_as_its_radius():
    pairs = np.array([[0, 0.5], [0, 0.5], [0.5, 1]])
    assert vector("atol", pairs, centres=2) == pytest.approx([2 + math.exp(-4), 1 + 2 * math.exp(-4)])


def test_each_kind_of_point_has_its_own_part():
    diagram = np.array([[0, 4], [1, 1], [1, 3], [6, 2], [3, np.inf], [5, np.inf]])
    points = points_of([diagram], max_points=2)
    above, under, essential = points.frames(np.arange(1))
    assert (above, under, essential) == ((ABOVE, 0, 4), (UNDER, 2, 6), (ESSENTIAL, 3, 5))
    assert points.scaled(above).pairs.tolist() == [[0, 1], [0.25, 0.75]]
    assert points.scaled(under).pairs.tolist() == [[0, 1]]
    assert points.scaled(essential).pairs.tolist() == [[0, 1], [0.5, 1]]
    assert points_of([diagram], "drop").frames(np.arange(1)) == [above, under]


def random_diagrams():
    random = np.random.default_rng(0)
    return [np.sort(random.random((size, 2))) for size in random.integers(1, 9, 6)] + [PAIRS, PAIRS[::-1]]


@pytest.mark.parametrize("bandwidth", [0.01, 0.16])
@pytest.mark.parametrize(
    ("kernel", "options", "weight", "is_odd"),
    [
        ("PersistenceWeightedGaussianKernel", {}, "one", False),
        ("PersistenceWeightedGaussianKernel", {"weight": lambda x: x[1] - x[0]}, "lifetime", False),
        ("PersistenceScaleSpaceKernel", {}, "one", True),
    ],
)
def test_the_gaussian_kernels_are_gudhis(kernel, options, weight, is_odd, bandwidth):
    known = random_diagrams()
    new = [*known, np.array([[0.9, 1.02], [0.5, 30.0]])]
    expected = getattr(representations, kernel)(bandwidth=bandwidth, **options).fit(known).transform(new)
    features = gaussian_features(points_of([*new, EMPTY]).raw(ABOVE), bandwidth, weight, is_odd)
    assert features[:-1] @ features[:-2].T == pytest.approx(expected, abs=2e-5 * expected.max())
    assert not features[-1].any()


def test_sliced_wasserstein_is_gudhis_though_equal_diagrams_are_merged(monkeypatch):
    monkeypatch.setattr("ppe.baselines._kernels._BLOCK", 3)
    diagrams = [*random_diagrams(), np.array([[0.5, 0.5]]), EMPTY, np.array([[0.0, 1.0]])]
    expected = representations.SlicedWassersteinDistance(10).fit_transform(diagrams)
    # Against nothing, (0, 1) moves by (1/2, -1/2). Nine of the ten angles count.
    angles = -math.pi / 2 + np.arange(9) * math.pi / 10
    assert expected[-1, -2] == pytest.approx(np.abs(np.cos(angles) - np.sin(angles)).mean() / 2)
    packed = points_of(diagrams).raw(ABOVE)
    for known in (None, packed):
        distances, across, down = sliced_wasserstein(packed, known, 10)
        assert len(distances) == len(diagrams) - 2
        assert distances[np.ix_(across, down)] == pytest.approx(expected, abs=1e-12)


# The layers are given each point once with its count, and the formulas each as often as it occurs.
COUNTS = np.array([1, 3, 2])
REPEATED = np.repeat(PAIRS, COUNTS, axis=0)


def applied(layer, pairs=PAIRS):
    """With random weights: its output for a padded diagram and an empty one, and the weights."""
    import torch

    torch.manual_seed(0)
    for parameter in layer.double().parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    points, counts = np.zeros((2, 5, 2)), np.zeros((2, 5))
    points[0, :3], counts[0, :3] = pairs, COUNTS
    found = layer.eval()(torch.tensor(points), torch.tensor(counts)).detach().numpy()
    assert found.shape == (2, layer.width) and np.isfinite(found).all()
    return *found, {name: own.numpy() for name, own in layer.state_dict().items()}


@needs_torch
@pytest.mark.parametrize("pooling", ["sum", "top"])
@pytest.mark.parametrize("kind", ["line", "landscape", "exponential"])
def test_perslay_pools_weighted_features(kind, pooling):
    from ppe.baselines._networks import _LAYERS

    name = f"perslay-{kind}"
    found, empty, own = applied(_LAYERS[name](settings_of(name, {"pooling": pooling, "grid": 3})))
    births, deaths = REPEATED.T[:, :, None]
    if kind == "line":
        lines = REPEATED @ own["lines.weight"].T + own["lines.bias"]
        features = lines @ own["own.weight"].T - lines.max(0) @ own["shared.weight"].T + own["own.bias"]
    elif kind == "landscape":
        features = np.minimum(own["samples"] - births, deaths - own["samples"]).clip(0)
    else:
        features = np.exp(-np.square((REPEATED[:, :, None] - own["centres"]) * own["sharpness"]).sum(1))
    values = np.repeat(own["table"][[0, 0, 1], [2, 2, 1]], COUNTS)[:, None] * features
    expected = values.sum(0) if pooling == "sum" else np.sort(values, axis=0)[:-6:-1].ravel()
    assert found == pytest.approx(expected, abs=1e-7)
    assert not empty.any()


@needs_torch
def test_perslay_convolves_an_image():
    from ppe.baselines._layers import PersLayImage

    given = {"resolution": 2, "bandwidth": 0.3, "weight": "power", "power": 2.0, "filters": 3}
    found, empty, own = applied(PersLayImage(settings_of("perslay-image", given)))
    deviation, nodes = math.exp(own["log_bandwidth"]), [-0.001, 0.5]
    image = [
        sum(own["table"] * (d - b) ** 2 * normal([b - x, d - b - y], deviation) for b, d in REPEATED)
        for x in nodes
        for y in nodes
    ]
    assert found == pytest.approx(own["convolution.weight"].reshape(3, 4) @ image + own["convolution.bias"])
    assert empty == pytest.approx(own["convolution.bias"])


@needs_torch
def test_the_rational_hat_stretches_short_lifetimes():
    import torch

    from ppe.baselines._layers import RationalHat

    pairs = np.array([[0.25, 0.75], [0.5, 0.505], [0.5, 0.5]])
    found, empty, own = applied(RationalHat(torch.tensor([[0.0, 0.5], [1.0, 0.0]]), -1), pairs)
    distances = np.abs(np.array([[0.25, 0.5], [0.5, 0], [0.5, 0]])[:, :, None] - own["centres"]).sum(1)
    assert found == pytest.approx(
        COUNTS @ (1 / (1 + distances) - 1 / (1 + abs(abs(own["radii"]) - distances)))
    )
    assert not empty.any()


@needs_torch
@pytest.mark.parametrize("multiplicities", [False, True])
def test_the_multiset_transformer_adds_multiplicities_after_the_softmax(multiplicities):
    from ppe.baselines._layers import Mst

    given = {"width": 4, "inducing": 2, "queries": 3, "multiplicities": multiplicities}
    found, _, own = applied(Mst(settings_of("mst", given)))

    def norm(name, x):
        x = x - x.mean(1, keepdims=True)
        return x / np.sqrt(x.var(1, keepdims=True) + 1e-5) * own[f"{name}.weight"] + own[f"{name}.bias"]

    def block(name, y, x, bias):
        q, kv = y @ own[f"{name}.query.weight"].T, x @ own[f"{name}.key_value.weight"].T
        heads = []
        for start in (0, 2):
            shares = np.exp(q[:, start : start + 2] @ kv[:, start : start + 2].T / math.sqrt(2))
            shares = shares / shares.sum(1, keepdims=True) + bias / (np.linalg.norm(bias) + 1e-5)
            heads.append(shares @ kv[:, start + 4 : start + 6])
        h = norm(f"{name}.first_norm", q + np.hstack(heads) @ own[f"{name}.out.weight"].T)
        widened = (h @ own[f"{name}.up.weight"].T).clip(0)
        return norm(f"{name}.second_norm", h + widened @ own[f"{name}.down.weight"].T)

    def gathered(name, x, extra):
        return block(f"{name}.block", own[f"{name}.queries"][0], x, np.outer(own[f"{name}.shares"], extra))

    x, extra = PAIRS, (COUNTS - 1) * multiplicities
    for layer in range(2):
        induced = gathered(f"gathers.{layer}", x, extra)
        x = block(f"spreads.{layer}", x, induced, np.outer(own["alphas"][layer] * extra, [1, 1]))
    expected = gathered("readout", x, COUNTS - 1) @ own["out.weight"].T + own["out.bias"]
    assert found == pytest.approx(expected.ravel())


@needs_torch
def test_equal_points_merge_within_a_diagram_and_large_diagrams_are_padded_apart():
    from ppe.baselines._networks import cuts, merged

    points = points_of([REPEATED, EMPTY, PAIRS[:1], PAIRS[:1]])
    pairs, counts, offsets = merged(points, *points.frames(np.arange(4)))
    assert offsets.tolist() == [0, 3, 3, 4, 5] and counts[3:].tolist() == [1, 1, 0]
    assert sorted(zip(pairs[:3, 0], counts[:3], strict=True)) == [(0, 1), (0.25, 3), (0.5, 2)]
    assert cuts(np.array([5000, 4900] + [500] * 20 + [10] * 20)) == [2, 22]
    assert cuts(np.array([30, 20, 0])) == []


@needs_torch
def test_the_rate_rises_and_then_falls_along_a_cosine():
    from ppe.baselines._training import rate_share

    assert [rate_share(step, 2, 6) for step in (0, 1, 2, 4)] == pytest.approx([0.5, 1, 1, 0.5])


def test_the_statistics_are_numpys():
    random = np.random.default_rng(0)
    diagrams = [np.sort(random.normal(size=(count, 2))) for count in (7, 0, 1, 30, 0)]
    found = statistics(Points(ppe.Diagrams(diagrams).packed(), "keep", None).raw(0))
    for row, own in zip(found, diagrams, strict=True):
        wanted = [len(own), entropy(np.diff(own)[:, 0])] if len(own) else [0] * 50
        for values in [*own.T, own.mean(axis=1), np.diff(own)] if len(own) else []:
            quantiles = np.percentile(values, [0, 10, 25, 50, 75, 90, 100])
            wanted += [values.sum(), values.mean(), values.std(), *quantiles, iqr(values), np.ptp(values)]
        assert row == pytest.approx(wanted, abs=1e-5)
