"""Each point's contribution to a prediction."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Explanation:
    """How one diagram's points move one output from `baseline` to `value`. The scores add up to that."""

    output: Any
    """The class whose probability is explained, or the target's name."""
    value: float
    """That output for the diagram."""
    baseline: float
    """That output for the diagram without its points."""
    points: NDArray[np.float64] = field(repr=False)
    """Each point's birth and death, in the order given, without padding."""
    channels: NDArray[np.intp] = field(repr=False)
    """Each point's channel."""
    scores: NDArray[np.float64] = field(repr=False)
    """What each point adds, as a probability or in the target's units."""
    ranks: NDArray[np.intp] = field(repr=False)
    """Each point's place from 1, or 0 if the model does not see it."""
    shared: NDArray[np.intp] = field(repr=False)
    """How many points were scored as one with it, and divide that score evenly."""
    dropped: list[str | None] = field(repr=False)
    """Why the model does not see a point, if so: `essential`, `diagonal` or `capped`."""
