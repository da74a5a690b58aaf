"""What the package tells its user: warnings, progress, and what was found in place of diagrams."""

import inspect
import os
import re
import reprlib
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

# Seconds between lines where one cannot be rewritten in place.
_LINE_INTERVAL = 10.0
# The command line's switches. Any other option is the parameter of the same name.
_SWITCHES = {
    "decimal-comma": "decimal_comma=True",
    "decimal-point": "decimal_point=True",
    "ignore-covariates": "use_covariates=False",
    "ignore-origin": "ignore_origin=True",
    "ignore-splits": "ignore_splits=True",
    "no-node-labels": "node_labels=False",
}


class PPEWarning(UserWarning):
    """Something that may make a result mean less than it seems to."""


class Progress(NamedTuple):
    """What a function given as `verbose` is called with, up to 20 times a second."""

    fraction: float
    """The share of the work that is done, if no run stops early."""
    text: str
    """The epoch, the runs that are done and the time left, where they are known."""


Verbose = bool | int | Callable[[Progress], object]
Listener = Callable[[float, str], object]


def warn(text: str) -> None:
    """Warns at the first caller outside this package."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_code.co_filename.startswith(os.path.dirname(__file__) + os.sep):
        frame, level = frame.f_back, level + 1
    warnings.warn(text, PPEWarning, stacklevel=level)


def parameter(option: str, value: str | None) -> str:
    """How a message writes an option of the command line, with any value."""
    name = _SWITCHES.get(option, option.replace("-", "_"))
    if value is None:
        return f"`{name}`"
    if value in ("nan", "inf"):
        return f'`{name}=float("{value}")`'
    return f"`{name}={value}`" if re.fullmatch(r"N|-?[\d.]+", value) else f'`{name}="{value}"`'


@contextmanager
def listening(verbose: Verbose) -> Iterator[Listener | None]:
    """Gives the library's progress to a function, or shows it on standard error."""
    if callable(verbose):
        yield lambda fraction, text: verbose(Progress(fraction, text))
    elif verbose:
        meter = _Meter()
        try:
            yield meter.show
        finally:
            meter.clear()
    else:
        yield None


class _Meter:
    def __init__(self) -> None:
        self.rewrites = sys.stderr.isatty() or "ipykernel" in sys.modules
        self.width = 0
        self.next_line = 0.0

    def show(self, fraction: float, text: str) -> None:
        line = f"ppe: {fraction:.0%}{text and ', '}{text}"
        if self.rewrites:
            print(f"\r{line:<{self.width}}", end="", file=sys.stderr, flush=True)
            self.width = len(line)
        elif time.monotonic() >= self.next_line:
            print(line, file=sys.stderr, flush=True)
            self.next_line = time.monotonic() + _LINE_INTERVAL

    def clear(self) -> None:
        if self.width:
            print(f"\r{'':<{self.width}}\r", end="", file=sys.stderr, flush=True)


def describe(found: Any) -> str:
    """Names the type and shape of something that is not diagrams."""
    kind = type(found).__name__
    if hasattr(found, "shape"):
        dtype = f" and dtype {found.dtype}" if hasattr(found, "dtype") else ""
        return f"{'an array' if kind == 'ndarray' else f'a {kind}'} of shape {tuple(found.shape)}{dtype}"
    if isinstance(found, list | tuple):
        return f"a {kind} of shape {_shape(found, depth=4)}: {reprlib.repr(found)}"
    return f"the {kind} {reprlib.repr(found)}, of shape ()"


def _shape(items: object, depth: int) -> tuple[int, ...]:
    """As far as it is rectangular."""
    if not isinstance(items, list | tuple) or depth == 0:
        return tuple(getattr(items, "shape", ()))
    inner = {_shape(item, depth - 1) for item in items[:10]}
    return (len(items), *(inner.pop() if len(inner) == 1 else ()))
