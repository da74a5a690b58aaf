"""`Encoder` against plain PyTorch and the estimators, and as a module among others."""

import copy
import io
import pickle

import numpy as np
import pytest
from support import ROOT, toy
from torch_place import DEVICE, ON_GPU, assert_near, cpu_only, not_emulated, random, torch

import ppe
from ppe.torch import Encoder

FIXTURES = ROOT / "tests" / "fixtures"
SMALL = {"width": 32, "heads": 2, "layers": 2, "frequencies": 5, "frequency_scale": 1.0, "summary": 16}
# Of each channel. The long diagram loses some points, and is still long for attention.
ATTENDED = SMALL["attended_points"] = 34

pytestmark = pytest.mark.filterwarnings("ignore::ppe.PPEWarning")


def two_channels(count=9, seed=0):
    """With an empty diagram and a long one."""
    generator = np.random.default_rng(seed)
    sizes = [(0, 0), (40, 35), *generator.integers(0, 6, (count - 2, 2))]
    return [[np.sort(generator.uniform(0, 1, (size, 2))) for size in own] for own in sizes]


def fresh(X=None, **settings):
    return Encoder(X or two_channels(), **SMALL | settings).to(DEVICE)


def plain_encodings(tensors, X):
    """By the function that the manual gives for the model file."""
    names, code = {"torch": torch, "F": torch.nn.functional}, (ROOT / "docs" / "formats.md").read_text()
    exec(code.split("```python")[1].split("```")[0].replace(".float()", ".double()"), names)

    def encode(row, member):
        points = torch.tensor(np.concatenate(X[row])).float().double()
        channels = torch.arange(2).repeat_interleave(torch.tensor([len(own) for own in X[row]]))
        own = {name: tensor[member] for name, tensor in tensors.items()} | {
            "head.weight": torch.zeros(1, 32).double()
        }
        order = points.diff().flatten().argsort(descending=True)
        attended = torch.cat([order[channels[order] == channel][:ATTENDED] for channel in range(2)])
        return names["member"](own, 2, 2, points, channels, attended=attended)[0]

    members = len(tensors["cls"])
    return torch.stack(
        [torch.cat([encode(row, member) for member in range(members)]) for row in range(len(X))]
    )


def gradients_by_name(encoder):
    holder = copy.deepcopy(encoder)
    holder.weights.data, holder.frequencies.data = encoder.weights.grad, encoder.frequencies.grad
    return holder.tensors()


def test_outputs_and_gradients_agree_with_plain_pytorch():
    X = two_channels()
    encoder = fresh(coordinates="raw", members=2, frequency_rate=1.0).eval()
    with torch.no_grad():
        encoder.weights += random(*encoder.weights.shape, scale=0.05)
    tensors = {name: own.cpu().double().requires_grad_() for name, own in encoder.tensors().items()}
    expected = plain_encodings(tensors, X)
    found, upstream = encoder(X), random(len(X), 64).detach()
    found.backward(upstream)
    expected.backward(upstream.cpu().double())
    assert_near(found.cpu(), expected)
    assert encoder.fixed.shape[1] > 0
    for name, gradient in gradients_by_name(encoder).items():
        if name not in ("summary.frequencies", "summary.scale", "summary.shift"):
            assert_near(gradient.cpu(), tensors[name].grad, name)


@not_emulated
@pytest.mark.parametrize(
    "name", ["model.v1", "model.v2", "regression.v1", "mean-sum.v1", "xpert.v1", "persformer.v1"]
)
def test_a_model_file_gives_the_estimators_vectors_and_can_learn(name):
    path, X = FIXTURES / f"{name}.safetensors", two_channels()
    estimator, encoder = ppe.load(path, device="cpu"), Encoder(path).to(DEVICE).eval()
    covariates = np.arange(2.0 * len(X)).reshape(-1, 2) if estimator.covariates_ else None
    expected = torch.tensor(estimator.transform(X, covariates=covariates))
    with torch.no_grad():
        assert_near(encoder(X, covariates).cpu(), expected)
    assert_near(encoder(X, covariates).cpu(), expected)
    encoder.train()(X, covariates).pow(3).sum().backward()
    assert (
        encoder.weights.grad.isfinite().all()
        and encoder.weights.grad.any()
        and encoder.frequencies.grad is None
    )


@not_emulated
def test_it_trains_beside_a_cnn():
    # The class is whether the diagram and the image agree, so neither alone does better than chance.
    torch.manual_seed(0)
    X, labels = toy(64)
    bright = torch.randint(2, (64,))
    images, y = (
        (torch.randn(64, 1, 6, 6) / 4 + bright.view(-1, 1, 1, 1)).to(DEVICE),
        (torch.tensor(labels == "long") == bright).long().to(DEVICE),
    )
    nn, encoder = torch.nn, fresh(X, layers=1)
    cnn = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.Flatten())
    head = nn.Sequential(nn.Linear(encoder.out_features + 64, 32), nn.ReLU(), nn.Linear(32, 2))
    model = nn.ModuleList([encoder, cnn, head]).to(DEVICE)
    first, optimiser = copy.deepcopy(encoder), torch.optim.AdamW(model.parameters(), 1e-2)
    for _ in range(80):
        optimiser.zero_grad()
        nn.functional.cross_entropy(head(torch.cat([encoder(X), cnn(images)], 1)), y).backward()
        optimiser.step()
    model.eval()
    assert head(torch.cat([encoder(X), cnn(images)], 1)).argmax(1).equal(y)
    assert encoder.fixed.equal(first.fixed) and encoder.frequencies.equal(first.frequencies)
    assert (encoder.weights != first.weights).float().mean() > 0.9


@not_emulated
def test_dropout_follows_the_mode_and_the_seed():
    encoder, X = fresh(dropout=0.3), two_channels()
    found = [(torch.manual_seed(seed), encoder(X))[1] for seed in (1, 1, 2)]
    assert found[0].equal(found[1]) and not found[0].equal(found[2])
    encoder.dropout = 0.0
    assert_near(encoder(X), encoder.eval()(X))
    rival = Encoder(X, method="xpert", width=32, heads=2, layers=2, drop_path=0.5, attention_dropout=0.5).to(
        DEVICE
    )
    assert not rival(X).equal(rival(X))
    with torch.no_grad():
        expected = rival.eval()(X)
    assert_near(rival(X), expected)


@pytest.mark.parametrize("training", [False, pytest.param(True, marks=not_emulated)])
def test_two_forward_passes_before_a_backward_pass_and_that_one_twice(training):
    encoder, batches = (
        fresh(members=2, frequency_rate=1.0).train(training),
        [two_channels(), two_channels(5, 1)],
    )
    loss = lambda X: encoder(X).pow(3).sum()  # noqa: E731
    torch.manual_seed(0)
    expected = sum(torch.autograd.grad(loss(X), encoder.weights)[0] for X in batches)
    torch.manual_seed(0)
    total = loss(batches[0]) + loss(batches[1])
    for _ in range(2):
        assert torch.autograd.grad(total, encoder.weights, retain_graph=True)[0].equal(expected)


@not_emulated
def test_copies_and_states_are_whole_and_apart():
    X, encoder = two_channels(), fresh().eval()
    expected = encoder(X)
    other = fresh([[3 * own for own in diagram] for diagram in two_channels(seed=5)], random_state=1).eval()
    assert not other(X).allclose(expected)
    torch.save(encoder.state_dict(), stored := io.BytesIO())
    other.load_state_dict(torch.load(io.BytesIO(stored.getvalue()), weights_only=True))
    copies = [
        other,
        copy.deepcopy(encoder),
        pickle.loads(pickle.dumps(encoder)),
        copy.deepcopy(encoder).cpu().to(DEVICE),
    ]
    encoder.tensors()["norm.bias"].add_(1)
    assert all(own(X).equal(expected) for own in copies)
    assert_near(encoder(X), expected + 1)
    if ON_GPU:
        assert_near(other.cpu()(X), expected.cpu())
    with pytest.raises(ValueError, match="another shape"):
        fresh(layers=1).load_state_dict(encoder.state_dict())


@cpu_only
def test_a_stored_state_still_loads():
    encoder = fresh(layers=1, frequencies=2, summary=0, feed_forward=32)
    stored = torch.load(FIXTURES / "encoder.v1.pt", weights_only=True)
    encoder.load_state_dict(stored["state"])
    assert_near(encoder.eval()([[np.array([[0.1, 0.5]]), np.array([[0.2, 0.9]])]]), stored["vector"])


@cpu_only
def test_it_starts_as_training_does_and_fits_nothing_to_test_rows():
    X, labels = toy()
    start = ppe.PPEClassifier(
        **SMALL, members=3, rate=1e-12, decay=0, epochs=1, validation=0, device="cpu"
    ).fit(X, labels)
    assert_near(fresh(X, members=3).eval()(X), torch.tensor(start.transform(X)))
    splits = ["train"] * len(X) + ["test"] * len(X)
    with_tests = Encoder(ppe.Diagrams(X + [9 * own for own in X], splits=splits), **SMALL)
    assert with_tests.eval()(X).equal(fresh(X).eval()(X))


@cpu_only
def test_it_takes_diagrams_as_the_estimators_do():
    X, encoder = two_channels(), fresh().eval()
    expected = encoder(X)
    gudhi = [[(dim, tuple(point)) for dim, own in enumerate(diagram) for point in own] for diagram in X]
    tensors = [[torch.tensor(own) for own in diagram] for diagram in X]
    assert all(encoder(own).equal(expected) for own in (gudhi, tensors, ppe.Diagrams(X)))
    assert_near(encoder(X[3:4]), expected[3:4])
    assert encoder([]).shape == (0, 32)
    with pytest.warns(ppe.PPEWarning, match="infinite death") as caught:
        for is_training in (True, True, False, False):
            encoder.train(is_training)([[np.array([[0, np.inf]]), np.zeros((0, 2))]])
    assert sum("infinite death" in str(own.message) for own in caught) == 3
    swapped = [
        np.concatenate([np.c_[own[:, ::-1], [dim] * len(own)] for dim, own in enumerate(pair)]) for pair in X
    ]
    assert fresh(swapped, columns="death,birth,dim").eval()(swapped).equal(expected)
    encoder(X).relu_().sum().backward()
    assert not encoder.requires_grad_(False)(X).requires_grad

    steered = fresh(covariates=np.arange(9.0)).eval()
    assert not steered(X, np.zeros(9)).allclose(steered(X, torch.ones(9)))


@cpu_only
def test_bad_input_is_refused():
    X, encoder = two_channels(), fresh()
    made = lambda origin: ppe.Diagrams(X, origin=origin)  # noqa: E731
    for call, words in [
        (lambda: Encoder(X[:1]), "1 diagram"),
        (lambda: Encoder(X, widht=32), "widht"),
        (lambda: Encoder(X, width=33), "width"),
        (lambda: Encoder(FIXTURES / "model.v1.safetensors", width=64), "set by the model file"),
        (lambda: Encoder("absent.safetensors"), "absent"),
        (lambda: encoder(X[2]), "several channels"),
        (lambda: fresh([{"alpha": own} for own in X])([{"rips": X[1]}]), "channel"),
        (lambda: encoder([[np.array([[np.nan, 1.0]]), X[1][0]]]), "NaN"),
        (lambda: encoder([[torch.tensor(own, requires_grad=True) for own in X[1]]]), "detach"),
        (lambda: copy.deepcopy(encoder).double()(X), "float64"),
        (lambda: fresh(covariates=np.arange(9.0))(X), "needs the covariates"),
        (lambda: Encoder(made("alpha"), **SMALL)(made("rips")), "ignore_origin"),
        (
            lambda: torch.autograd.grad(encoder(X).sum(), encoder.weights, create_graph=True),
            "second derivative",
        ),
    ]:
        with pytest.raises((OSError, RuntimeError, TypeError, ValueError), match=words):
            call()
    assert Encoder(made("alpha"), ignore_origin=True, **SMALL)(made("rips")).isfinite().all()
