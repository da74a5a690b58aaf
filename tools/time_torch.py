"""Times the three calls of `ppe.torch` against plain PyTorch, on small and large uneven sets.

    python tools/time_torch.py [--device cuda] [--threads N] [--cpu-time] [--compile] [--only CALL] ...

Needs the installed package and PyTorch. Every form of a case takes turns, and each one's least time counts.
PyTorch is tried padded as one batch, in four batches of like lengths, set by set, and on a GPU packed. Its
batches are made beforehand, while the Encoder's time includes reading and mapping the diagrams. `--compile`
adds its forms under torch.compile, bar those that are far behind; for the Encoder that takes minutes a row,
and standard error says how long. "In Python" is the part of our time outside the extension.
"""

import argparse
import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import product
from unittest.mock import patch

import numpy as np
import torch
import torch.nn.functional as F
from peer.data import Array, Tokens
from peer.models import Shape, Stacked, varlen_attention

import ppe.torch
from ppe._native import AttentionPlan, Backbone, BackboneRunner, EmbedPlan

SHAPE = Shape(dropout=0.0)
SIZE = SHAPE.width // SHAPE.heads
# The number of sets, and the least and the most points in one.
INPUTS = {"small": (8, 5, 40), "many": (256, 5, 60), "long": (8, 200, 1500)}
BATCHES = 4
SECONDS_OF_A_TURN = 0.02
# A form that takes this many times as long as PyTorch's fastest is neither compiled nor timed again.
HOPELESS = 2.5
EXTENSION = [
    (Backbone, "prepare"),
    *product([AttentionPlan, EmbedPlan, BackboneRunner], ["forward", "backward"]),
]


@dataclass
class Form:
    """One way to compute a case."""

    name: str
    forward: Callable[[], list[torch.Tensor]]
    leaves: list[torch.Tensor]

    def step(self, backward: bool) -> Callable[[], object]:
        if not backward:
            return torch.no_grad()(self.forward)
        upstream = [torch.randn_like(own) for own in self.forward()]
        return lambda: torch.autograd.grad(self.forward(), self.leaves, upstream)


def leaves(device: str, *shapes: tuple[int, ...], dtype: torch.dtype | None = None) -> list[torch.Tensor]:
    return [torch.randn(shape, device=device, dtype=dtype, requires_grad=True) for shape in shapes]


def groupings(lengths: Array) -> Iterator[tuple[str, list[Array]]]:
    yield "padded", [lengths]
    yield f"{BATCHES} batches", np.array_split(np.sort(lengths), BATCHES)
    yield "set by set", np.array_split(lengths, len(lengths))


def mask_of(lengths: Array, device: str) -> torch.Tensor:
    return torch.tensor(np.arange(lengths.max()) < lengths[:, None], device=device)


def attention(lengths: Array, device: str) -> tuple[list[Form], list[Form]]:
    make = partial(leaves, device, dtype=torch.bfloat16 if device == "cuda" else torch.float32)
    packed, offsets = make(*[(lengths.sum(), SHAPE.heads, SIZE)] * 3), torch.tensor([0, *lengths.cumsum()])
    padded, mask = make(*[(len(lengths), lengths.max(), SHAPE.heads, SIZE)] * 3), mask_of(lengths, device)
    ours = [
        Form("packed", lambda: [ppe.torch.set_attention(*packed[:3], offsets=offsets)], packed),
        Form("padded", lambda: [ppe.torch.set_attention(*padded[:3], mask=mask)], padded),
    ]

    def attend(batches: list[tuple[list[torch.Tensor], torch.Tensor | None]]) -> list[torch.Tensor]:
        return [F.scaled_dot_product_attention(*qkv, mask) for qkv, mask in batches]

    plain = []
    for name, groups in groupings(lengths):
        inputs = [make(*[(len(own), SHAPE.heads, own.max(), SIZE)] * 3) for own in groups]
        masks = [mask_of(own, device)[:, None, None] if np.ptp(own) else None for own in groups]
        plain.append(Form(name, partial(attend, list(zip(inputs, masks, strict=True))), sum(inputs, [])))
    if device == "cuda":
        side = offsets.to(device, torch.int32), int(lengths.max())
        plain.append(
            Form(
                "packed", lambda: [varlen_attention(packed[0], packed[1], packed[2], side, side, 0.0)], packed
            )
        )
    return ours, plain


def embedding(lengths: Array, device: str) -> tuple[list[Form], list[Form]]:
    count, width = SHAPE.frequencies, SHAPE.width
    inputs = leaves(device, (lengths.sum(), 2), (2, count), (width, 2 * count), (width,))
    points, frequencies, weight, bias = inputs

    def embed(joined: bool) -> list[torch.Tensor]:
        phases = points @ (2 * math.pi * frequencies)
        with torch.autocast("cuda", torch.bfloat16, enabled=device == "cuda"):
            if joined:
                return [F.linear(torch.cat([phases.cos(), phases.sin()], 1), weight, bias)]
            return [
                torch.addmm(
                    F.linear(phases.cos(), weight[:, :count], bias), phases.sin(), weight[:, count:].T
                )
            ]

    ours = Form("packed", lambda: [ppe.torch.fourier_embed(points, frequencies, weight, bias)], inputs)
    return [ours], [
        Form("one product", partial(embed, True), inputs),
        Form("two products", partial(embed, False), inputs),
    ]


def encoder(lengths: Array, device: str) -> tuple[list[Form], list[Form]]:
    X = [np.sort(np.random.default_rng(own).random((own, 2))) for own in lengths]
    sizes = {key: getattr(SHAPE, key) for key in ("width", "heads", "layers", "frequencies", "dropout")}
    module = ppe.torch.Encoder(X, recipe="paper", **sizes).to(device)

    def encode(model: Stacked, batches: list[Tokens]) -> list[torch.Tensor]:
        with torch.autocast("cuda", torch.bfloat16, enabled=device == "cuda"):
            return [model(tokens) for tokens in batches]

    def tokens(lengths: Array) -> Tokens:
        real = mask_of(lengths + 1, device)
        is_cls = (torch.arange(real.numel(), device=device) % real.shape[1] == 0).long()
        return Tokens(torch.rand(1, real.numel(), 2, device=device), is_cls[None], real.shape[1], real)

    plain = []
    for name, groups in groupings(lengths):
        model = Stacked(SHAPE, 1, 2, 1, cls_only=True, masked=any(map(np.ptp, groups))).to(device)
        learned = [own for key, own in model.named_parameters() if own.requires_grad and "head" not in key]
        plain.append(Form(name, partial(encode, model, [tokens(own) for own in groups]), learned))
    return [Form("packed", lambda: [module(X)], [module.weights])], plain


def seconds_in_python(step: Callable[[], object], clock: Callable[[], float], calls: int) -> float:
    """The host's least time for `step`, less that inside the extension."""
    inside: list[float] = []

    def timed(method: Callable[..., object]) -> Callable[..., object]:
        def call(*arguments: object) -> object:
            start = clock()
            result = method(*arguments)
            inside.append(clock() - start)
            return result

        return call

    def outside() -> float:
        inside.clear()
        start = clock()
        step()
        return clock() - start - sum(inside)

    with ExitStack() as patches:
        for kind, name in EXTENSION:
            patches.enter_context(patch.object(kind, name, timed(getattr(kind, name))))
        return min(outside() for _ in range(calls))


def least_seconds(
    steps: list[Callable[[], object]], clock: Callable[[], float], device: str, turns: int
) -> list[float]:
    def seconds(step: Callable[[], object], calls: int) -> float:
        start = clock()
        for _ in range(calls):
            step()
        if device == "cuda":
            torch.cuda.synchronize()
        return (clock() - start) / calls

    warm = [min(seconds(step, 1), seconds(step, 1)) for step in steps]
    calls = [math.ceil(SECONDS_OF_A_TURN / max(own, 1e-6)) for own in warm]
    return list(np.min([list(map(seconds, steps, calls)) for _ in range(turns)] or [warm], axis=0))


def contenders(
    forms: list[Form], backward: bool, clock: Callable[[], float], options: argparse.Namespace
) -> dict[str, Callable[[], object]]:
    """The steps of PyTorch's forms that may be the fastest, by name."""
    steps = [own.step(backward) for own in forms]
    times, found = least_seconds(steps, clock, options.device, 0), {}
    for form, step, own in zip(forms, steps, times, strict=True):
        if own > HOPELESS * min(times):
            continue
        found[form.name] = step
        # A loop over sets would be unrolled, and take far longer to compile.
        if options.compile and form.name != "set by set":
            name, start = f"{form.name}, compiled", time.perf_counter()
            found[name] = Form(name, torch.compile(form.forward), form.leaves).step(backward)
            found[name]()
            print(f"{name} in {time.perf_counter() - start:.0f} s", file=sys.stderr, flush=True)
    return found


CALLS = {"set_attention": attention, "fourier_embed": embedding, "Encoder": encoder}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine; use it with --threads 1")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--only", choices=CALLS)
    parser.add_argument("--inputs", choices=INPUTS, nargs="+", default=INPUTS)
    parser.add_argument("--turns", type=int, default=5)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    clock = time.process_time if options.cpu_time else time.perf_counter
    print("|Call|Sets × points|Pass|ppe, ms|In Python|Fastest PyTorch, ms|Its form|Ratio|\n" + "|-" * 8 + "|")
    for call in [options.only] if options.only else CALLS:
        for sets, least, most in map(INPUTS.__getitem__, options.inputs):
            ours, plain = CALLS[call](
                np.random.default_rng(0).integers(least, most + 1, sets), options.device
            )
            torch.compiler.reset()
            for backward in (False, True):
                rivals = contenders(plain, backward, clock, options)
                steps = [own.step(backward) for own in ours] + list(rivals.values())
                times = least_seconds(steps, clock, options.device, options.turns)
                best, name = min(zip(times[len(ours) :], rivals, strict=True))
                for form, step, own in zip(ours, steps, times, strict=False):
                    share = seconds_in_python(step, clock, 2 + int(SECONDS_OF_A_TURN / own)) / own
                    cells = [f"`{call}`" + f", {form.name}" * (len(ours) > 1), f"{sets} × {least}–{most}"]
                    cells += ["both" if backward else "forward", f"{1e3 * own:.3g}", f"{share:.0%}"]
                    print(
                        "|" + "|".join([*cells, f"{1e3 * best:.3g}", name, f"{best / own:.1f}"]) + "|",
                        flush=True,
                    )


if __name__ == "__main__":
    main()
