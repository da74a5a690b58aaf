"""Learn from persistence diagrams with Persistence Positional Encoding, on a GPU or the CPU.

>>> import ppe
>>> data = ppe.orbit_diagrams(per_class=20, points=300)
>>> model = ppe.PPEClassifier().fit(data, data.labels)
>>> scores = ppe.cross_validate(data, folds=5, seeds=1)
"""

from importlib import import_module
from typing import TYPE_CHECKING

from ppe._messages import PPEWarning, Progress
from ppe._native import __version__, doctor

if TYPE_CHECKING:
    from ppe._compare import Comparison, compare
    from ppe._diagrams import Diagrams, graph_diagrams, orbit_diagrams, read, write
    from ppe._estimators import PPEClassifier, PPEEncoder, PPERegressor, load
    from ppe._explanation import Explanation
    from ppe._folds import Fold, Folds, make_folds
    from ppe._study import Findings, Scores, cross_validate, search

__all__ = [
    "Comparison",
    "Diagrams",
    "Explanation",
    "Findings",
    "Fold",
    "Folds",
    "PPEClassifier",
    "PPEEncoder",
    "PPERegressor",
    "PPEWarning",
    "Progress",
    "Scores",
    "__version__",
    "compare",
    "cross_validate",
    "doctor",
    "graph_diagrams",
    "load",
    "make_folds",
    "orbit_diagrams",
    "read",
    "search",
    "write",
]

# Importing scikit-learn takes a second, which the command and an executor's workers need not wait.
_MODULES = {
    "_compare": ["Comparison", "compare"],
    "_diagrams": ["Diagrams", "graph_diagrams", "orbit_diagrams", "read", "write"],
    "_estimators": ["PPEClassifier", "PPEEncoder", "PPERegressor", "load"],
    "_explanation": ["Explanation"],
    "_folds": ["Fold", "Folds", "make_folds"],
    "_study": ["Findings", "Scores", "cross_validate", "search"],
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in ("baselines", "torch"):
            return import_module(f"ppe.{name}")
        for module, names in _MODULES.items():
            if name in names:
                globals()[name] = getattr(import_module(f"ppe.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module 'ppe' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
