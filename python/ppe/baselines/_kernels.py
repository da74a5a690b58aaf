"""Three kernels between diagrams, under an SVM of scikit-learn."""

import math
import warnings
from functools import partial

import numpy as np
from gudhi.representations import SlicedWassersteinDistance
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC, SVR

from ppe.baselines._learner import Learner, Lesson
from ppe.baselines._points import ESSENTIAL, Floats, Frame, Packed, Points, Rows

MAX_DIAGRAMS = 20_000
# Python hears no Ctrl-C inside libsvm, and a large `cost` on a kernel of low rank may never converge.
_MAX_ITERATIONS = 1_000_000
_BLOCK = 32
# In bandwidths: the spacing of nodes and their reach past the points. The relative error is about 1e-5.
_SPACING, _MARGIN = 0.6, 3.0


class Svm(Learner):
    def check(self, diagrams: int) -> None:
        if diagrams > MAX_DIAGRAMS:
            raise ValueError(
                f"a kernel takes at most {MAX_DIAGRAMS} diagrams, and there are {diagrams}\n"
                "help: use a subset, or a summary such as atol-forest"
            )

    def _fit(self, lesson: Lesson) -> None:
        self.points, self.rows = lesson.points, lesson.rows
        self.frames = [_coarse(frame) for frame in self.points.frames(self.rows)]
        if self.kind == "sliced-wasserstein":
            self.spreads = [self._distances(own, self.points, self.rows).mean() or 1 for own in self.frames]
        gram = self._kernel(self.points, self.rows)
        self.scale = _variance(gram)
        gram /= self.scale
        if self.covariates.width:
            likeness = self._likeness(self.points, self.rows)
            self.covariate_scale = _variance(likeness)
            gram += likeness / self.covariate_scale
        options = {"kernel": "precomputed", "C": self.settings["cost"], "max_iter": _MAX_ITERATIONS}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            if lesson.classes:
                self.machines = [SVC(**options).fit(gram, lesson.answers, self._weights(lesson))]
            else:
                self.machines = [
                    SVR(**options).fit(gram, target, self._weights(lesson)) for target in lesson.answers.T
                ]

    def _predict(self, points: Points, rows: Rows) -> Floats:
        gram = self._kernel(points, rows) / self.scale
        if self.covariates.width:
            gram += self._likeness(points, rows) / self.covariate_scale
        if self.classes is None:
            return np.column_stack([machine.predict(gram) for machine in self.machines])
        margins = self.machines[0].decision_function(gram)
        return np.column_stack([-margins, margins]) if margins.ndim == 1 else margins

    def _likeness(self, points: Points, rows: Rows) -> Floats:
        """A Gaussian kernel between the covariates of those diagrams and of the training ones."""
        return np.asarray(rbf_kernel(self.covariates(points, rows), self.covariates(self.points, self.rows)))

    def _kernel(self, points: Points, rows: Rows) -> Floats:
        """Between those diagrams and the training ones, added over the parts."""
        bandwidth = self.settings["bandwidth"]
        if self.kind == "sliced-wasserstein":
            total = np.zeros((len(rows), len(self.rows)))
            for frame, spread in zip(self.frames, self.spreads, strict=True):
                total += np.exp(self._distances(frame, points, rows) / -(bandwidth * spread))
            return total
        key = self.kind, bandwidth, self.settings.get("weight"), *self.frames
        whole = points.remember(key, partial(self._gaussian, points))
        return whole[np.ix_(rows, self.rows)].astype(np.float64)

    def _gaussian(self, points: Points) -> Floats:
        total = np.zeros((points.count, self.points.count), np.float32)
        weight, is_scale_space = self.settings.get("weight", "one"), self.kind == "scale-space"
        features = partial(
            gaussian_features, bandwidth=self.settings["bandwidth"], weight=weight, is_odd=is_scale_space
        )
        for frame in self.frames:
            known = features(self.points.scaled(frame))
            total += (known if points is self.points else features(points.scaled(frame))) @ known.T
        return total

    def _distances(self, frame: Frame, points: Points, rows: Rows) -> Floats:
        # Distances are only used over their mean, so one matrix serves every frame of finite points.
        is_scaled = frame.kind == ESSENTIAL
        directions = self.settings["directions"]

        def compute() -> tuple[Floats, Rows, Rows]:
            new, known = (
                own.scaled(frame) if is_scaled else own.raw(frame.part) for own in (points, self.points)
            )
            return sliced_wasserstein(new, None if points is self.points else known, directions)

        distances, across, down = points.remember((frame if is_scaled else frame.part, directions), compute)
        return distances[np.ix_(across[rows], down[self.rows])]


def _variance(gram: Floats) -> float:
    """That of a kernel's features. Divided by it, `cost` means the same for every kernel and bandwidth."""
    variance, square = gram.diagonal().mean() - gram.mean(), gram.diagonal().mean()
    return float(variance if variance > 1e-5 * square else square or 1)


def gaussian_features(diagrams: Packed, bandwidth: float, weight: str, is_odd: bool) -> Floats:
    """Vectors whose products are GUDHI's weighted Gaussian kernel, or if `is_odd` its scale-space kernel.

    One of the two diagrams must lie in the unit square. A Gaussian is the integral of the product of two
    narrower ones, so the kernel is a product of fine images. That is linear in the points, where GUDHI
    visits each pair of points of each pair of diagrams.
    """
    spacing, margin = _SPACING * bandwidth, _MARGIN * bandwidth
    nodes = np.arange(-margin, 1 + margin + spacing, spacing)
    factor = _SPACING * math.sqrt(2 / math.pi / (bandwidth * math.sqrt(2 * math.pi)))
    upper = np.triu_indices(len(nodes), 1)
    features = np.zeros((len(diagrams.offsets) - 1, len(upper[0]) if is_odd else len(nodes) ** 2), np.float32)
    for row, pairs in enumerate(diagrams.diagrams()):
        squares = ((pairs.T[:, :, None] - nodes) / bandwidth).astype(np.float32) ** 2
        # Cutting the tails keeps subnormal numbers out of the products.
        births, deaths = np.exp(-squares.clip(max=18)) * (squares < 18)
        if weight == "lifetime":
            births *= np.diff(pairs).astype(np.float32)
        image = factor * (births.T @ deaths)
        features[row] = (image - image.T)[upper] if is_odd else image.ravel()
    return features


def sliced_wasserstein(new: Packed, known: Packed | None, directions: int) -> tuple[Floats, Rows, Rows]:
    """GUDHI's distances between distinct diagrams, and where each of `new` and `known` is among those."""
    left, across = _distinct(new)
    right, down = (left, across) if known is None else _distinct(known)
    distances = np.zeros((len(left), len(right)))
    for start in range(0, len(left), _BLOCK):
        end = start + _BLOCK
        needed = right[:end] if known is None else right
        block = SlicedWassersteinDistance(directions).fit(needed).transform(left[start:end])
        distances[start:end, : len(needed)] = block
    return np.maximum(distances, distances.T) if known is None else distances, across, down


def _distinct(packed: Packed) -> tuple[list[Floats], Rows]:
    places: dict[bytes, int] = {}
    # A point on the diagonal is its own projection, and so changes no distance.
    living = (own[own[:, 0] != own[:, 1]] for own in packed.diagrams())
    found = [places.setdefault(own[np.lexsort(own.T)].tobytes(), len(places)) for own in living]
    return [np.frombuffer(own).reshape(-1, 2) for own in places], np.array(found, np.intp)


def _coarse(frame: Frame) -> Frame:
    """Widened to round numbers, so that nearly all folds have the same frame and share one matrix."""
    if frame.low == frame.high:
        return frame
    step = 2.0 ** math.floor(math.log2(frame.high - frame.low)) / 4
    return Frame(frame.part, math.floor(frame.low / step) * step, math.ceil(frame.high / step) * step)
