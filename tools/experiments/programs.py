"""Running ppe and the other scripts."""

import subprocess
import sys
from pathlib import Path


class Failure(Exception):
    """One result could not be had; the others go on."""


def script(name: str) -> list[object]:
    return [sys.executable, Path(__file__).parents[1] / name]


def output_of(command: list[object], seconds: float | None = None) -> str:
    try:
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=seconds)
    except subprocess.TimeoutExpired as cause:
        raise Failure("the deadline passed") from cause
    except OSError as cause:
        raise Failure(str(cause)) from cause
    if done.returncode:
        raise Failure(done.stderr.strip())
    return done.stdout
