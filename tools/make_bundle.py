"""Makes a folder that checks and times a GPU on a machine with no Rust and no network.

python3 tools/make_bundle.py FOLDER [--data TU_FOLDER]
python3 FOLDER/tools/run_bundle.py          # on that machine
"""

import argparse
import hashlib
import json
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

from bundle.site import ARCHIVE, IDENTITY, ROOT, TEST_BINARIES
from comparison.rows import TU_SETS

MOST_BYTES = 45_000_000
# These keep their places, since the tests and the tools find each other by them.
SOURCES = ("LICENSE", "docs/formats.md", "pyproject.toml", "python/tests", "tests/fixtures", "tools")


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True).stdout


def add_programs(folder: Path) -> None:
    build = ["cargo", "test", "--workspace", "--release", "--locked", "--no-run"]
    build += ["--message-format=json-render-diagnostics", *(f"--test={name}" for name in TEST_BINARIES)]
    messages = map(json.loads, output_of(*build).splitlines())
    programs = {own["target"]["name"]: own["executable"] for own in messages if own.get("executable")}
    folder.mkdir()
    for name in ("ppe", *TEST_BINARIES):
        shutil.copy(programs[name], folder / name)


def add_package(folder: Path, wheel: Path | None) -> None:
    with tempfile.TemporaryDirectory() as wheels:
        if wheel is None:
            output_of(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", wheels, ".")
        with zipfile.ZipFile(wheel or next(Path(wheels).glob("*.whl"))) as files:
            files.extractall(folder)


def add_diagrams(folder: Path, archives: list[Path], ppe: Path) -> None:
    folder.mkdir()
    for archive in archives:
        output_of(
            ppe, "diagrams", "graphs", archive, "--recipe", "paper", "-o", folder / f"{archive.stem}.npz"
        )


def commit() -> str:
    try:
        return output_of("git", "describe", "--always", "--dirty").strip()
    except (OSError, subprocess.CalledProcessError):
        return "unknown"


def make(folder: Path, archives: list[Path], wheel: Path | None, with_package: bool) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        packed = Path(scratch)
        add_programs(packed / "bin")
        if with_package:
            add_package(packed / "python", wheel)
        add_diagrams(packed / "data", archives, packed / "bin" / "ppe")
        # An archive also keeps the programs' permissions, whatever carries the folder.
        with tarfile.open(folder / ARCHIVE, "w:gz", compresslevel=3) as archive:
            for part in packed.iterdir():
                archive.add(part, part.name)
    for name in SOURCES:
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    digest = hashlib.sha256((folder / ARCHIVE).read_bytes()).hexdigest()[:12]
    (folder / IDENTITY).write_text(f"{commit()} {digest}\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help="a folder that does not exist yet")
    parser.add_argument("--data", type=Path, help=f"a folder with NAME.zip for any of {', '.join(TU_SETS)}")
    package = parser.add_mutually_exclusive_group()
    package.add_argument("--wheel", type=Path, help="the Python package [default: pip builds it]")
    package.add_argument("--no-wheel", action="store_true", help="leave it out")
    args = parser.parse_args()
    folder = args.folder.resolve()
    archives = [path for name in TU_SETS if args.data for path in args.data.resolve().glob(f"{name}.zip")]
    if args.data and not archives:
        sys.exit(f"error: {args.data} has no TU set\nhelp: give the folder that holds MUTAG.zip and NCI1.zip")
    if folder.exists():
        sys.exit(f"error: {folder} exists\nhelp: name a new folder")
    if any(folder.is_relative_to(ROOT / name) for name in SOURCES):
        sys.exit(f"error: {folder} is among the files that a bundle holds\nhelp: name a folder under target/")

    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            made = Path(scratch) / "bundle"
            made.mkdir()
            make(made, archives, args.wheel, not args.no_wheel)
            size = sum(path.stat().st_size for path in made.rglob("*") if path.is_file())
            if size >= MOST_BYTES:
                sys.exit(f"error: the bundle takes {size / 1e6:.1f} MB, which is over {MOST_BYTES / 1e6:g}")
            made.rename(folder)
    except (OSError, subprocess.CalledProcessError, zipfile.BadZipFile) as cause:
        sys.exit(f"error: {cause}")
    print(
        f"{folder}: {size / 1e6:.1f} MB; on the GPU's machine, run python3 {folder.name}/tools/run_bundle.py"
    )
    if not {"MUTAG", "NCI1"} <= {archive.stem for archive in archives}:
        print(
            "without MUTAG and NCI1 (--data), the protocol takes generated diagrams, and the table has gaps"
        )


if __name__ == "__main__":
    main()
