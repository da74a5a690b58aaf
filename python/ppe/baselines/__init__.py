"""Other ways to learn from diagrams, as scikit-learn estimators. `ppe.compare` takes them by name.

>>> from ppe.baselines import BaselineClassifier
>>> model = BaselineClassifier("atol-forest", centres=32).fit(X, y)

All but the statistics need the extra `ppe-tda[baselines]`. GUDHI and PyTorch are imported by the
first method that uses them.
"""

from ppe.baselines._estimators import BaselineClassifier, BaselineRegressor
from ppe.baselines._methods import METHODS

__all__ = ["METHODS", "BaselineClassifier", "BaselineRegressor"]
