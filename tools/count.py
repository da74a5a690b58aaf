"""Counts what each launch of a `ppe bench` case does on a GPU, and needs none.

    python3 tools/count.py train:base:16 [DATA] [--ppe PROGRAM]

The real NVRTC compiles the kernels, and the emulator runs their PTX. docs/performance.md has the method.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from dataclasses import astuple, dataclass
from pathlib import Path
from subprocess import PIPE, STDOUT, Popen
from typing import Any

from counting.cards import CARDS, bound
from counting.machine_code import Instructions, count_instructions

ROOT = Path(__file__).resolve().parents[1]
# The buffers that these touch hold weights, or their copies, gradients or moments.
PACK, OPTIMISER = "ppe_Pack", "ppe_AdamW"
PLAN_BUFFER = 0

Tally = dict[str, Any]


@dataclass(frozen=True)
class Counts:
    blocks: float
    idle: float
    read: float
    written: float
    weights_read: float
    weights_written: float
    tensor: float
    special: float
    other: float

    def bounds(self) -> list[tuple[float, str]]:
        moved = self.read + self.written + self.weights_read + self.weights_written
        return [bound(card, moved, Instructions(self.tensor, self.special, self.other)) for card in CARDS]


def write_diagrams(path: Path, sizes: list[int]) -> None:
    draw = random.Random(0)
    rows = ["id,dim,birth,death"]
    for diagram in range(max(16, 8192 // max(sizes))):
        for point in range(draw.randint(min(sizes), max(sizes))):
            birth = draw.random()
            rows.append(f"{diagram},{point % 2},{birth},{birth + draw.random()}")
    path.write_text("\n".join(rows))


def built_emulator() -> Path:
    folder = Path(os.environ.get("PPE_TEST_EMULATOR", ROOT / "target/emulator")).resolve()
    subprocess.run([ROOT / "tools/emulator/build", folder], check=True)
    return folder


def emulate(bench: list[str], folder: Path, nvrtc: Path, sample: int) -> tuple[list[Tally], list[Tally]]:
    """The launches that pack the case's first weights, and those of its first step."""
    emulator = built_emulator()
    settings = {
        "LD_LIBRARY_PATH": emulator,
        "PPE_NVRTC": emulator / "ptx",
        "PPE_CACHE_DIR": folder,
        "PPE_EMULATOR_PTX": nvrtc,
        "PPE_EMULATOR_COUNTS": folder,
        "PPE_EMULATOR_SAMPLE": sample,
        "PPE_EMULATOR_CAPABILITY": "8.9",
        "PPE_EMULATOR_MEMORY_MB": 24 << 10,
    }
    environment = os.environ | {name: str(value) for name, value in settings.items()}
    packing: Tally = {}
    command, others = [*bench, "--device", "cuda"], []
    with Popen(command, env=environment, stdout=PIPE, stderr=STDOUT, text=True) as process:
        try:
            for line in process.stdout or ():
                if not line.startswith('{"stream"'):
                    others.append(line)
                elif (work := json.loads(line))["launches"][0]["name"] == PACK:
                    packing = packing or work
                # The probes come before the weights, and the check on first use has a stream of its own.
                elif work["stream"] == packing.get("stream"):
                    return packing["launches"], work["launches"]
        finally:
            process.kill()
    sys.exit("".join(others) + "error: the case ended before its first step")


def counts_of(tally: Tally, weights: set[int], folder: Path, nvdisasm: Path) -> Counts:
    scale = tally["blocks"] / max(tally["run"], 1)
    moved = [
        sum(own[column] for own in tally["buffers"] if (own[0] in weights) == is_weights)
        for is_weights in (False, True)
        for column in (1, 2)
    ]
    instructions = count_instructions(folder / tally["code"], tally["stretches"], nvdisasm)
    return Counts(*(scale * count for count in (tally["run"], tally["idle"], *moved, *astuple(instructions))))


def total(launches: list[Counts]) -> Counts:
    return Counts(*map(sum, zip(*map(astuple, launches), strict=True)))


def seconds_of(launches: list[Counts]) -> dict[str, float]:
    return {card.name: sum(own.bounds()[place][0] for own in launches) for place, card in enumerate(CARDS)}


def table(names: list[str], launches: list[Counts], tokens: int) -> str:
    def cells(counts: Counts, bounds: list[tuple[float, str]]) -> list[str]:
        figures = [f"{count:,.0f}" for count in astuple(counts)]
        figures[1] = f"{counts.idle / counts.blocks:.0%}"
        figures.insert(4, f"{(counts.read + counts.written) / tokens:,.0f}")
        return figures + [f"{1e6 * seconds:,.2f} {cause}" for seconds, cause in bounds]

    head = ["blocks", "idle", "read", "written", "B/token", "w. read", "w. written", "HMMA", "MUFU", "other"]
    rows = [["", *head, *(card.name for card in CARDS), "launch"]]
    rows += [[str(i), *cells(own, own.bounds()), names[i]] for i, own in enumerate(launches)]
    rows.append(["", *cells(total(launches), [(own, " ") for own in seconds_of(launches).values()]), "all"])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join([*map(str.rjust, row[:-1], widths), row[-1]]) for row in rows)


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("case", help="as in ppe bench: train, encode, an op, or an op's .forward")
    add("data", nargs="?", help="the diagrams to draw the batch from [default: random ones]")
    add("--points", type=int, nargs="+", default=[20, 40], help="the least and most in a random diagram")
    add("--dropout", default="0.1")
    add("--ppe", default=str(ROOT / "target/release/ppe"), help="the program to count")
    add("--nvrtc", type=Path, default=ROOT / "target/tools/nvrtc-13", help="a folder with NVRTC and nvdisasm")
    add("--sample", type=int, default=0, metavar="N", help="run about N blocks of each launch, and scale up")
    add("--json", action="store_true", help="print the counts as JSON")
    args = parser.parse_args()
    work = args.case.split(":")[0]
    if work in ("model", "optimiser") or work.endswith(".backward"):
        parser.error(f"{work} has no launches of its own; count train, encode, or both passes of the op")
    if min(args.points) < 1 or (args.sample and args.sample < 500):
        parser.error("--points must be at least 1, and --sample at least 500")
    return args


def main() -> None:
    args = arguments()
    nvrtc, nvdisasm = (next(args.nvrtc.rglob(name), None) for name in ("libnvrtc.so.*", "nvdisasm"))
    if not nvrtc or not nvdisasm:
        sys.exit(f"error: {args.nvrtc} lacks NVRTC or nvdisasm\nhelp: run tools/test, or give --nvrtc")
    folder = ROOT / "target/counts" / nvrtc.name
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(args.data or f"{scratch}/random.csv")
        if not args.data:
            write_diagrams(data, args.points)
        bench = [
            args.ppe,
            "bench",
            str(data),
            "--case",
            args.case,
            "--dropout",
            args.dropout,
            "--seconds",
            "0",
        ]
        on_cpu = subprocess.run([*bench, "--device", "cpu", "--json"], capture_output=True, text=True)
        if on_cpu.returncode:
            sys.exit(on_cpu.stderr)
        tokens = json.loads(on_cpu.stdout)["cases"][0]["tokens"]
        packing, step = emulate(bench, folder, nvrtc.resolve(), args.sample)

    of_weights = packing + [tally for tally in step if tally["name"].startswith(OPTIMISER)]
    weights = {buffer for tally in of_weights for buffer, _, _ in tally["buffers"]} - {PLAN_BUFFER}
    names = [tally["name"].removeprefix("ppe_") for tally in step]
    launches = [counts_of(tally, weights, folder, nvdisasm) for tally in step]
    if args.json:
        listed = [{"name": name, **vars(own)} for name, own in zip(names, launches, strict=True)]
        print(
            json.dumps(
                {"case": args.case, "tokens": tokens, "seconds": seconds_of(launches), "launches": listed},
                indent=1,
            )
        )
        return
    whole = total(launches)
    print(f"{args.case}, {tokens:,} tokens\n{table(names, launches, tokens)}")
    print(
        f"\nFor each token: {(whole.read + whole.written) / tokens:,.0f} bytes without the weights (w.), "
        f"{whole.tensor / tokens:,.1f} HMMA, {whole.special / tokens:,.1f} MUFU, "
        f"{whole.other / tokens:,.1f} other."
        "\nThe cards' columns are estimates: the least microseconds that bytes (b), tensor cores (t),"
        "\nspecial functions (s) or issue slots (i) allow."
    )
    if args.sample:
        print("Sampled launches count a byte again for each block that shares it, so bytes are too high.")


if __name__ == "__main__":
    main()
