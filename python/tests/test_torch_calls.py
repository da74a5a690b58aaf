"""`set_attention` and `fourier_embed` against plain PyTorch."""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from support import python
from torch_place import (
    DEVICE,
    ON_GPU,
    assert_agree,
    assert_near,
    cpu_only,
    gpu_only,
    not_emulated,
    random,
    recording,
    torch,
)

from ppe import _native
from ppe.torch import _calls, fourier_embed, set_attention

LENGTHS = [5, 0, 70, 1, 33]
OFFSETS = np.cumsum([0, *LENGTHS])
TOKENS = sum(LENGTHS)
TYPES = [torch.float32, torch.bfloat16] if ON_GPU else [torch.float32]


def plain_set(q, k, v):
    scores = torch.einsum("ihd,jhd->hij", q, k) / math.sqrt(q.shape[-1])
    return torch.einsum("hij,jhd->ihd", scores.softmax(-1), v)


def plain_packed(q, k, v, lengths=LENGTHS):
    return torch.cat(
        [plain_set(*own) for own in zip(*(own.split(lengths) for own in (q, k, v)), strict=True)]
    )


def plain_padded(q, k, v, mask):
    return torch.zeros_like(q).index_put(
        (mask,), plain_packed(q[mask], k[mask], v[mask], mask.sum(1).tolist())
    )


def plain_embed(points, frequencies, weight, bias=None):
    phases = 2 * math.pi * points @ frequencies
    return torch.nn.functional.linear(torch.cat([phases.cos(), phases.sin()], 1), weight, bias)


def qkv(*shape, **options):
    return [random(*shape, seed=seed, **options) for seed in range(3)]


def embedding(n=131, m=5, width=32, **options):
    return [
        random(*shape, seed=seed, **options)
        for seed, shape in enumerate([(n, 2), (2, m), (width, 2 * m), (width,)])
    ]


packed = partial(set_attention, offsets=OFFSETS)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(
    "form", [list, np.asarray, torch.tensor, lambda own: torch.tensor(own, dtype=torch.int32, device=DEVICE)]
)
def test_packed_attention(form, dtype):
    inputs = qkv(TOKENS, 2, 16, dtype=dtype)
    assert_agree(partial(set_attention, offsets=form(OFFSETS.tolist())), plain_packed, inputs)
    assert packed(*inputs).dtype == dtype


@pytest.mark.parametrize(
    ("heads", "size"),
    [(3, 5), *(pytest.param(*own, marks=not_emulated) for own in [(1, 1), (5, 20), (1, 100), (2, 128)])],
)
def test_padded_attention_with_holes_an_empty_set_and_nan_in_the_padding(heads, size):
    mask = torch.rand(4, 70, generator=torch.Generator().manual_seed(0)).to(DEVICE) < 0.6
    mask[1], mask[2] = False, True
    inputs = [
        own.detach().masked_fill(~mask[..., None, None], math.nan).requires_grad_()
        for own in qkv(4, 70, heads, size)
    ]
    assert_agree(partial(set_attention, mask=mask), partial(plain_padded, mask=mask), inputs)
    y = set_attention(*inputs, mask.T.contiguous().T)
    gradients = torch.autograd.grad(
        y, inputs, torch.ones_like(y).masked_fill(~mask[..., None, None], math.nan)
    )
    assert all(own[mask].isfinite().all() and not own[~mask].any() for own in (y, *gradients))


@not_emulated
def test_padded_attention_without_a_mask_and_packed_attention_with_one():
    assert_agree(
        set_attention,
        partial(plain_padded, mask=torch.ones(3, 9, dtype=bool, device=DEVICE)),
        qkv(3, 9, 2, 16),
    )
    mask = torch.arange(18, device=DEVICE) % 4 > 0

    def plain(*inputs):
        return plain_padded(*(own.view(2, 9, 2, 16) for own in inputs), mask.view(2, 9)).flatten(0, 1)

    assert_agree(partial(set_attention, mask=mask, offsets=[0, 9, 18]), plain, qkv(18, 2, 16))


LAYOUTS = {
    "one projection": ((TOKENS, 3, 2, 16), lambda x: x.unbind(1)),
    "in another order": ((TOKENS, 3, 2, 16), lambda x: (x[:, 1], x[:, 0], x[:, 2])),
    "of four parts": ((TOKENS, 4, 2, 16), lambda x: x.unbind(1)[1:]),
    "heads first": ((3, 2, TOKENS, 16), lambda x: x.transpose(1, 2)),
    "one tensor thrice": ((TOKENS, 2, 16), lambda x: (x, x, x)),
    "expanded": ((3, TOKENS, 1, 16), lambda x: x.expand(-1, -1, 2, -1)),
    "at an odd address": ((TOKENS * 96 + 1,), lambda x: x[1:].view(3, TOKENS, 2, 16)),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_attention_on_views(layout):
    shape, parts = LAYOUTS[layout]
    assert_agree(
        lambda x: packed(*parts(x)), lambda x: plain_packed(*parts(x)), [random(*shape, dtype=TYPES[-1])]
    )


@not_emulated
def test_the_parts_of_a_padded_projection_are_read_in_place(monkeypatch):
    lent, capsule, x = [], _calls.capsule, random(3, 9, 3, 2, 16, dtype=TYPES[-1])
    monkeypatch.setattr(_calls, "capsule", lambda own: lent.append(own) or capsule(own))
    plain = partial(plain_padded, mask=torch.ones(3, 9, dtype=bool, device=DEVICE))
    assert_agree(lambda x: set_attention(*x.unbind(2)), lambda x: plain(*x.unbind(2)), [x])
    assert lent[0].data_ptr() == x.data_ptr() and lent[0].shape == x.shape


@not_emulated
@pytest.mark.parametrize(
    ("shape", "offsets"),
    [((0, 7, 2, 16), None), ((3, 0, 2, 16), None), ((0, 2, 16), [0]), ((0, 2, 16), [0, 0])],
)
def test_attention_without_tokens(shape, offsets):
    assert_agree(partial(set_attention, offsets=offsets), lambda q, k, v: q + k + v, qkv(*shape))


@not_emulated
def test_dropout_follows_the_seed_and_its_gradient_follows_its_mask():
    # With the identity for values, the result is the dropped probabilities.
    q, k, v = qkv(6, 32, 1, 32)
    identity = torch.eye(32, device=DEVICE).expand(6, -1, -1)[:, :, None]

    def dropping(*inputs, seed=1):
        torch.manual_seed(seed)
        return set_attention(*inputs, dropout=0.25)

    with torch.no_grad():
        kept = dropping(q, k, identity) > 0
        assert 0.72 < kept.float().mean() < 0.78 and not kept.equal(dropping(q, k, identity, seed=2) > 0)

    def plain(q, k, v):
        chances = (torch.einsum("sihd,sjhd->sihj", q, k) / math.sqrt(32)).softmax(-1)
        return torch.einsum("sihj,sjhd->sihd", chances * kept / 0.75, v)

    assert_agree(lambda *inputs: (dropping(*inputs), dropping(*inputs, seed=2))[0], plain, [q, k, v])


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(
    "shape",
    [
        (131, 5, 32),
        (0, 5, 32),
        (3, 5, 7),
        *(pytest.param(own, marks=not_emulated) for own in [(1, 1, 1), (3000, 70, 200)]),
    ],
)
def test_the_embedding(shape, dtype):
    inputs = embedding(*shape, dtype=dtype)
    assert_agree(fourier_embed, plain_embed, inputs)
    assert fourier_embed(*inputs).dtype == dtype


@pytest.mark.parametrize(
    "learned",
    [{0}, {1}, pytest.param({2, 3}, marks=not_emulated), pytest.param({3}, marks=not_emulated), set()],
)
def test_the_embedding_with_some_gradients(learned):
    assert_agree(
        fourier_embed,
        plain_embed,
        [own.requires_grad_(place in learned) for place, own in enumerate(embedding())],
    )


def test_the_embedding_of_views_and_without_a_bias():
    fourier_embed(*embedding())
    inputs = [random(*shape) for shape in [(131, 3), (5, 2), (10, 32)]]
    of_views = lambda call: lambda x, f, w: call(x[:, 1:], f.T, w.T)  # noqa: E731
    assert_agree(of_views(fourier_embed), of_views(plain_embed), inputs)


def test_two_forward_passes_before_a_backward_pass_and_that_one_twice():
    def both(embed, attend):
        def run(points, frequencies, weight, bias):
            first, second = (
                embed(points, frequencies, weight, bias),
                embed(points[:80], frequencies, 2 * weight),
            )
            first, second = 0.25 * first.view(-1, 2, 16), 0.25 * second.view(-1, 2, 16)
            return torch.cat([attend(first, LENGTHS), attend(second, [66, 14])])

        return run

    ours = both(fourier_embed, lambda x, lengths: set_attention(x, x, x, offsets=np.cumsum([0, *lengths])))
    inputs = embedding(TOKENS)
    assert_agree(ours, both(plain_embed, lambda x, lengths: plain_packed(x, x, x, lengths)), inputs)
    total = ours(*inputs).sum()
    once, twice = (torch.autograd.grad(total, inputs, retain_graph=True) for _ in range(2))
    assert all(map(torch.equal, once, twice))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_without_gradients(mode):
    for call, inputs in [(packed, qkv(TOKENS, 2, 16)), (fourier_embed, embedding())]:
        with mode():
            found = call(*inputs)
        assert not found.requires_grad and found.equal(call(*inputs))


@cpu_only
def test_what_autograd_cannot_do_is_refused():
    for call, inputs in [(packed, qkv(TOKENS, 2, 16)), (fourier_embed, embedding())]:
        with pytest.raises(RuntimeError, match="no second derivative"):
            torch.autograd.grad(call(*inputs).sum(), inputs, create_graph=True)
        changed = inputs[0].clone()
        total = call(changed, *inputs[1:]).sum()
        changed += 1
        with pytest.raises(RuntimeError, match="inplace"):
            total.backward()


X, MASK = torch.zeros(2, 3, 2, 8), torch.ones(2, 3, dtype=bool)


@cpu_only
@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: set_attention(X, X[:, :2], X), "have the shapes"),
        (lambda: set_attention(*[X[0]] * 3), "with `offsets`"),
        (lambda: set_attention(X, X, X, offsets=[0, 6]), "have the shapes"),
        (lambda: set_attention(*[X[..., :0]] * 3), "have the shapes"),
        (lambda: set_attention(*[torch.zeros(1, 1, 1, 129)] * 3), "head size is 129"),
        (lambda: set_attention(X, X, X.double()), "`v` is torch.float64"),
        (lambda: set_attention(*[X.bfloat16()] * 3), "`q` is torch.bfloat16 on cpu"),
        (lambda: set_attention(X, X.numpy(), X), "`k` is a ndarray"),
        (lambda: set_attention(*[X.to("meta")] * 3), "is on meta"),
        (lambda: set_attention(X, X, X, MASK.float()), "`mask` is torch.float32"),
        (lambda: set_attention(X, X, X, MASK.T), r"must be \(2, 3\)"),
        (lambda: set_attention(X, X, X, dropout=1), "`dropout` is 1"),
        (lambda: set_attention(X, X, X, dropout=math.nan), "`dropout` is nan"),
        (lambda: set_attention(*[X[0]] * 3, offsets=[0, 4]), "runs from 0 to 4"),
        (lambda: set_attention(*[X[0]] * 3, offsets=[1, 3]), "runs from 1 to 3"),
        (lambda: set_attention(*[X[0]] * 3, offsets=[0, 9, 3]), "falls from 9 to 3 at entry 2"),
        (lambda: set_attention(*[X[0]] * 3, offsets=[]), "is empty"),
        (lambda: set_attention(*[X[0]] * 3, offsets=torch.tensor([0.0, 3.0])), "whole numbers"),
        (lambda: fourier_embed(X[0, 0].T, X[0, 0], X[0, 0]), r"`weight` is \(2, 8\)"),
        (lambda: fourier_embed(X[0, 0], X[0, 0], torch.zeros(4, 16)), r"`points` is \(2, 8\)"),
        (lambda: fourier_embed(*embedding()[:3], torch.zeros(31)), r"`bias` is \(31,\)"),
        (lambda: fourier_embed(*embedding(m=0)), r"`frequencies` is \(2, 0\)"),
        (lambda: fourier_embed(*embedding(dtype=torch.float64)), "`points` is torch.float64"),
    ],
)
def test_bad_input_is_refused(call, words):
    with pytest.raises((TypeError, ValueError), match=words):
        call()


@cpu_only
def test_the_extension_checks_what_dlpack_says():
    sets, capsule = (_native.SetLengths.padded(2, 3), 0, 0), _calls.capsule
    plan = _native.AttentionPlan(_calls.queue_of(X), (2, 8, 1.0), [False] * 4, sets)
    (freed := X.clone()).untyped_storage().resize_(0)
    for tensor, words in [
        (X[:1], "has 48 f32"),
        (X.transpose(0, 1), "contiguous"),
        (X.bfloat16(), "96 bf16"),
        (X.int(), "type"),
        (freed, "no memory"),
    ]:
        with pytest.raises(ValueError, match=words):
            plan.forward(sets, [capsule(X), capsule(X), capsule(tensor)], None, capsule(X.clone()), None)


@cpu_only
def test_threads_change_no_bit():
    inputs, before = qkv(8, 200, 4, 16), torch.get_num_threads()

    def step(threads):
        torch.set_num_threads(threads)
        y = set_attention(*inputs)
        return torch.stack([y, *torch.autograd.grad(y, inputs, y)])

    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(step, [1, 2, 3, 2]))
    torch.set_num_threads(before)
    assert all(own.equal(found[0]) for own in found)


@cpu_only
def test_a_forked_child_and_a_compiled_function():
    script = """
        import os, sys, warnings, ppe
        assert "torch" not in sys.modules
        import torch
        torch.set_num_threads(2)
        x, attend = torch.randn(2, 400, 4, 8), ppe.torch.set_attention
        y = attend(x, x, x)
        # The parent embeds on PyTorch's own threads, which the child does not have.
        operands = torch.rand(500, 2), torch.randn(2, 64), torch.randn(64, 128)
        embedded = ppe.torch.fourier_embed(*operands).numpy()
        if not (child := os.fork()):
            differs = (ppe.torch.fourier_embed(*operands).numpy() != embedded).any()
            os._exit(int(differs or (attend(x, x, x).numpy() != y.numpy()).any()))
        assert os.waitpid(child, 0)[1] == 0
        warnings.filterwarnings("error", "Dynamo")
        twice = torch.compile(lambda x: 2 * attend(x, x, x), backend="aot_eager")(x.requires_grad_())
        assert twice.equal(2 * y) and torch.autograd.grad(twice.sum(), x)[0].any()
    """
    python(script)


@gpu_only
def test_a_graph_records_both_and_outlives_other_calls():
    inputs, embedded = (
        [own.detach() for own in qkv(TOKENS, 2, 16, dtype=torch.bfloat16)],
        [own.detach() for own in embedding()],
    )
    expected = packed(*inputs), fourier_embed(*embedded)
    with recording() as replay:
        found = packed(*inputs), fourier_embed(*embedded)
        with pytest.raises(RuntimeError, match="the same values at every replay"):
            packed(*inputs, dropout=0.5)
    set_attention(*inputs, offsets=[0, 3, TOKENS])
    fourier_embed(embedded[0][:130], *embedded[1:])
    replay()
    assert all(map(torch.equal, found, expected))


@gpu_only
@not_emulated
def test_the_work_is_on_the_current_stream():
    inputs, stream = qkv(TOKENS, 2, 16), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        packed(*inputs)
        torch.cuda._sleep(10**8)
        found = packed(*(2 * own for own in inputs))
    stream.synchronize()
    assert_near(found, plain_packed(*(2 * own.double() for own in inputs)))
