"""A bundle where it runs: its unpacked files, and what the machine has."""

import os
import platform
import shutil
import subprocess
import sys
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
ARCHIVE, IDENTITY = "programs.tar.gz", "identity.txt"
TEST_BINARIES = ("cuda", "ops", "product")
HELPER_SECONDS = 120
# Each process has a CUDA context, which takes some hundred MB of the card.
MOST_JOBS = 16


class SiteError(Exception):
    pass


def output_of(*command: str | Path) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=HELPER_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as cause:
        raise SiteError(f"cannot run {command[0]}: {cause}") from cause
    if done.returncode:
        raise SiteError(f"{command[0]} failed: {(done.stderr or done.stdout).strip()}")
    return done.stdout


def card_property(fields: str) -> str:
    """Each different answer of the machine's cards; empty if nvidia-smi cannot tell."""
    try:
        lines = output_of("nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader").splitlines()
    except SiteError:
        return ""
    return " or ".join(dict.fromkeys(lines))


def cores() -> int:
    return len(os.sched_getaffinity(0))


def default_jobs() -> int:
    return 1 if "Exclusive" in card_property("compute_mode") else min(cores(), MOST_JOBS)


@dataclass(frozen=True)
class Site:
    work: Path
    emulator: Path | None  # takes the card's place; stages that it is too slow for are then made small
    card: str

    @classmethod
    def open(cls, work: Path, emulator: Path | None) -> "Site":
        """Unpacks the programs, and sets this process's folder and variables, which every step inherits."""
        os.chdir(ROOT)
        work.mkdir(parents=True, exist_ok=True)
        if not (work / IDENTITY).exists() or (work / IDENTITY).read_text() != identity():
            output_of("tar", "--extract", "--gzip", "--no-same-owner", "--file", ARCHIVE, "--directory", work)
            (work / IDENTITY).write_text(identity())
        # The program looks in PYTHONPATH for the NVRTC that pip has installed beside PyTorch.
        with_nvrtc = [folder for folder in sys.path if (Path(folder) / "nvidia").is_dir()]
        os.environ.update(
            PPE_BIN=str(work / "bin" / "ppe"),
            PPE_TEST_DEVICE="cuda",
            PPE_TEST_EMULATOR=str(emulator or work / "emulator"),
            PPE_CHECKPOINT_DIR=str(work / "checkpoints"),
            PYTHONPATH=joined(work / "python", os.environ.get("PYTHONPATH"), *with_nvrtc),
            PYTHONUNBUFFERED="1",
        )
        os.environ.setdefault("PPE_CACHE_DIR", str(work / "kernel-cache"))
        if emulator:
            output_of("sh", "tools/emulator/build", emulator)
            os.environ.update(
                LD_LIBRARY_PATH=joined(emulator, os.environ.get("LD_LIBRARY_PATH")), PPE_NVRTC=""
            )
        site = cls(work, emulator, "emulator" if emulator else card_property("name") or "unknown card")
        # This fails if the folder forbids programs, or the system is older than the one that built them.
        output_of(site.program("ppe"), "--version")
        return site

    def program(self, name: str) -> str:
        return str(self.work / "bin" / name)

    def tests(self, binary: str) -> list[str]:
        """The ignored ones are for a card alone."""

        def listed(*options: str) -> list[str]:
            lines = output_of(self.program(binary), "--list", "--format=terse", *options).splitlines()
            return [line.removesuffix(": test") for line in lines if line.endswith(": test")]

        left_out = listed("--ignored") if self.emulator else []
        return [name for name in listed() if name not in left_out]

    def orbits(self, name: str, per_class: int, points: int) -> Path:
        """A data file of generated diagrams."""
        path = self.work / "data" / f"{name}.npz"
        if not path.exists():
            sizes = f"--per-class={per_class}", f"--points={points}"
            output_of(self.program("ppe"), "diagrams", "orbit", *sizes, "-o", path)
        return path

    def describe(self) -> dict[str, object]:
        """Nothing that names the machine or its user."""
        packages = {own.name: own.version for own in metadata.distributions()}
        return {
            "card": self.card,
            "driver, memory, power, clock": card_property(
                "driver_version,memory.total,power.limit,clocks.max.sm"
            ),
            "cores": cores(),
            "system": platform.platform(),
            "python": platform.python_version(),
            "packages": {name: packages.get(name) for name in ("torch", "triton", "numpy", "scikit-learn")},
        }


def identity() -> str:
    return (ROOT / IDENTITY).read_text().strip()


def joined(*folders: str | Path | None) -> str:
    return os.pathsep.join(str(folder) for folder in folders if folder)


def toolkit_program(name: str) -> str | None:
    """On the PATH, or where the CUDA toolkit puts it."""
    toolkits = [os.environ.get("CUDA_HOME"), "/usr/local/cuda", "/opt/cuda"]
    return shutil.which(name, path=joined(os.environ.get("PATH"), *(f"{own}/bin" for own in toolkits if own)))
