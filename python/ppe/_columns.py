"""Labels, groups, targets and covariates, between Python's forms and the library's."""

from collections.abc import Mapping
from contextlib import suppress
from numbers import Number
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Numbers = ArrayLike | Mapping[str, ArrayLike]
Table = tuple[list[str], NDArray[np.float64]]


def texts(name: str, values: ArrayLike) -> list[str]:
    """One text for each diagram. A missing value is refused, since it would become the class "nan"."""
    _refuse_masked(name, values)
    # As objects, so that a NaN among strings stays one.
    column = np.asarray(values, dtype=None if hasattr(values, "dtype") else object)
    if column.ndim != 1 and column.shape[1:] != (1,):
        raise ValueError(f"`{name}` has shape {column.shape}\nhelp: give one value for each diagram")
    items = column.ravel().tolist()
    words = [item.decode() if isinstance(item, bytes) else str(item) for item in items]
    for missing in {"None", "nan", "<NA>", "NaT"}.intersection(words):
        for row, (item, word) in enumerate(zip(items, words, strict=True)):
            if word == missing and not isinstance(item, str | bytes):
                gaps = '; a label of 0 and 1 may have gaps as y={"NAME": values}' if name == "y" else ""
                raise ValueError(
                    f"`{name}`[{row}] is {word}\nhelp: fill it in, or leave the diagram out{gaps}"
                )
    if column.dtype.kind not in "Of":
        return words
    # Equal values are one class or group, although 1 and 1.0, or 0.0 and -0.0, print differently.
    first: dict[object, str] = {}
    return [
        first.setdefault(item, word) if isinstance(item, Number) else word
        for item, word in zip(items, words, strict=True)
    ]


def _refuse_masked(name: str, values: object) -> None:
    """NumPy's conversions would uncover what lies under the mask."""
    if isinstance(values, np.ma.MaskedArray) and np.any(values.mask):
        row = np.argwhere(np.atleast_1d(values.mask))[0, 0]
        raise ValueError(f"`{name}`[{row}] is masked\nhelp: fill it in, or leave the diagram out")


def values_of(words: list[str]) -> NDArray[Any]:
    """Integers, whole floats or bools if that is what all of them were, and otherwise strings."""
    column = np.array(words, dtype=str)
    with suppress(ValueError, OverflowError):
        # A class such as 2.5 stays text, since scikit-learn takes fractions for amounts.
        whole = np.array([word.removesuffix(".0") for word in words], dtype=str).astype(np.int64)
        for numbers in (whole, whole.astype(np.float64)):
            if np.array_equal(numbers.astype(str), column):
                return numbers
    return np.asarray(column == "True") if set(words) <= {"False", "True"} else column


def table(name: str, values: Numbers, unnamed: list[str] | None = None) -> Table:
    """Named columns of numbers. Those with no names of their own take `unnamed`, or are numbered.

    A missing or masked value becomes NaN, which the library takes only as a target's gap.
    """
    labels = list(values) if isinstance(values, Mapping) else getattr(values, "columns", None)
    try:
        rows = (
            np.column_stack([_floats(own) for own in values.values()])
            if isinstance(values, Mapping)
            else _floats(values)
        )
        matrix = np.require(rows, np.float64, ["C", "A"])
    except (TypeError, ValueError) as error:
        raise ValueError(f"`{name}` are not numbers: {error}\nhelp: write categories as 0 and 1") from None
    if matrix.ndim not in (1, 2):
        raise ValueError(f"`{name}` has shape {matrix.shape}\nhelp: give (diagrams,) or (diagrams, columns)")
    matrix = matrix[:, None] if matrix.ndim == 1 else matrix
    if labels is None:
        labels = unnamed or range(matrix.shape[1])
    if len(labels) != matrix.shape[1]:
        raise ValueError(
            f"`{name}` has shape {matrix.shape}\nhelp: give one column for each of {list(labels)}"
        )
    return [str(label) for label in labels], matrix


def _floats(values: Any) -> NDArray[np.float64]:
    plain = np.asarray(values.toarray() if hasattr(values, "toarray") else values)
    if np.iscomplexobj(plain):
        raise TypeError("they are complex")
    # NumPy's conversions would uncover what lies under a mask, and refuse pandas' NA.
    gaps = values.isna() if hasattr(values, "isna") else getattr(values, "mask", False)
    return np.asarray(np.where(gaps, np.nan, plain.astype(object)) if np.any(gaps) else plain, np.float64)


def weights(values: ArrayLike) -> NDArray[np.float64]:
    """One number for each diagram."""
    matrix = table("sample_weight", values)[1]
    if matrix.shape[1] != 1:
        raise ValueError(f"`sample_weight` has shape {matrix.shape}\nhelp: give one weight for each diagram")
    return matrix.ravel()


def is_table(values: object) -> bool:
    """Whether they have several columns, or named ones."""
    shape = values.shape if hasattr(values, "shape") else np.asarray(values, object).shape
    return isinstance(values, Mapping) or len(shape) > 1 and shape[1] > 1


def indices(name: str, values: ArrayLike, dtype: type[np.unsignedinteger[Any]]) -> NDArray[Any]:
    """A flat array of whole numbers, none of which changes in the conversion."""
    given = np.asarray(values)
    with np.errstate(invalid="ignore"):
        converted = np.require(given, dtype, ["C", "A"])
    if given.ndim != 1 or not np.array_equal(given, converted):
        raise ValueError(f"`{name}` is not a flat array of whole numbers from 0 to {np.iinfo(dtype).max}")
    return converted
