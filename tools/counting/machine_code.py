"""From how often each stretch of PTX ran to the machine instructions that warps would issue."""

import re
import subprocess
from bisect import bisect
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import median_low

# PTX that becomes one instruction. If it has more, ptxas has unrolled its loop.
SINGLE = re.compile(r"\b(mma|ldmatrix|fma\.rn\.f32|add(\.rn)?\.f32|mul(\.rn)?\.f32|ld\.global|st\.global)\b")
INSTRUCTION = re.compile(r"\s*/\*[0-9a-f]+\*/\s+(?:@!?\w+\s+)?([\w.]+)")


@dataclass(frozen=True)
class Instructions:
    tensor: float  # HMMA; one of half the depth counts half
    special: float  # MUFU
    other: float


def count_instructions(code: Path, stretches: list[list[int]], nvdisasm: Path) -> Instructions:
    """`code` names a kernel's two files. A stretch is its first line, and how often warps ran it."""
    command = [str(nvdisasm), "--print-code", "--print-line-info-ptx", f"{code}.cubin"]
    listing = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return weigh(basic_blocks(listing), code.with_suffix(".ptx").read_text().split("\n"), stretches)


def basic_blocks(listing: str) -> list[list[tuple[str, int]]]:
    """Each instruction with its line of PTX. ptxas's own routines for rare values are left out."""
    blocks: list[list[tuple[str, int]]] = [[]]
    line, is_own = 0, True
    for text in listing.splitlines():
        if place := re.search(r"//## .*line (\d+)", text):
            line = int(place[1])
        elif text.endswith(":"):
            is_own = is_own if text.startswith(".L") else "__cuda_sm" not in text
            blocks.append([])
        elif (found := INSTRUCTION.match(text)) and is_own and found[1] != "NOP":
            blocks[-1].append((found[1], line))
            if found[1].startswith(("BRA", "EXIT")):
                blocks.append([])
    return [block for block in blocks if block]


def weigh(blocks: list[list[tuple[str, int]]], ptx: list[str], stretches: list[list[int]]) -> Instructions:
    starts = [line for line, _ in stretches]

    def stretch(line: int) -> int:
        return max(bisect(starts, line) - 1, 0)

    copies = defaultdict(list)
    for line, count in Counter(line for block in blocks for _, line in block).items():
        if SINGLE.search(ptx[line - 1]):
            copies[stretch(line)].append(count)
    runs = [visits / min(copies[place] or [1]) for place, (_, visits) in enumerate(stretches)]

    tensor = special = other = 0.0
    for block in blocks:
        # ptxas moves instructions between blocks, so each runs as often as most of its neighbours.
        usual = median_low(runs[stretch(line)] for _, line in block)
        for name, line in block:
            if name.startswith("HMMA"):
                tensor += runs[stretch(line)] * (0.5 if ".1688" in name else 1)
            elif name.startswith("MUFU"):
                special += runs[stretch(line)]
            else:
                other += usual
    return Instructions(tensor, special, other)
