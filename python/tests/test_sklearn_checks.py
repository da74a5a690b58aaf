"""scikit-learn's own estimator checks.

They feed matrices of features, so on estimators of diagrams nearly all would be skipped. Here each
row becomes a diagram on its way in.
"""

import numpy as np
import pytest
from sklearn.utils import estimator_checks
from sklearn.utils.validation import check_is_fitted, validate_data
from support import TINY

import ppe

pytestmark = pytest.mark.filterwarnings("ignore::ppe.PPEWarning")
SETTINGS = TINY | {"epochs": 30}


class OnMatrices:
    def _diagrams(self, X, reset):
        if isinstance(X, ppe.Diagrams):
            return X
        if not reset:
            check_is_fitted(self)
        X = validate_data(self, X, reset=reset)
        return ppe.Diagrams([[np.array([[value, value + 1.0]]) for value in row] for row in X])

    def fit(self, X, y=None, **options):
        diagrams = self._diagrams(X, reset=True)
        seen = {name: own for name, own in vars(self).items() if name.endswith("_in_")}
        vars(super().fit(diagrams, y, **options)).update(seen)
        return self

    def fit_transform(self, X, y=None):
        return super().fit_transform(self._diagrams(X, reset=True), y)

    def _input(self, X, covariates):
        return super()._input(self._diagrams(X, reset=False), covariates)

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array, tags.input_tags.dict = True, False, False
        return tags


class Classifier(OnMatrices, ppe.PPEClassifier):
    pass


class Regressor(OnMatrices, ppe.PPERegressor):
    pass


class Encoder(OnMatrices, ppe.PPEEncoder):
    pass


@estimator_checks.parametrize_with_checks(
    [Classifier(**SETTINGS), Regressor(**SETTINGS), Encoder(**SETTINGS), Encoder(supervised=False)]
)
def test_on_matrices(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", [ppe.PPEClassifier, ppe.PPERegressor, ppe.PPEEncoder])
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_estimator_cloneable,
        estimator_checks.check_estimator_repr,
        estimator_checks.check_estimators_unfitted,
        estimator_checks.check_get_params_invariance,
        estimator_checks.check_set_params,
        estimator_checks.check_mixin_order,
        estimator_checks.check_no_attributes_set_in_init,
        estimator_checks.check_do_not_raise_errors_in_init_or_set_params,
        estimator_checks.check_parameters_default_constructible,
        estimator_checks.check_valid_tag_types,
    ],
)
def test_as_they_are(kind, check):
    check(kind.__name__, kind())
