"""Conformal intervals and sets, and novelty."""

import numpy as np
import pytest
from support import TINY, lifetimes, toy

import ppe

RIDGE = {"method": "ridge", "device": "cpu"}
X = toy(1200)[0]
Y = lifetimes(X) + np.random.default_rng(1).normal(0, 0.4, 1200)


@pytest.mark.parametrize("targets", [(), (8,)])
def test_intervals_have_the_shape_of_y_and_cover_it(targets):
    y = (lifetimes(X) + np.random.default_rng(0).normal(0, 0.4, (*targets, 1200))).T
    ends = ppe.PPERegressor(**RIDGE).fit(X[:400], y[:400]).predict_interval(X[400:], 0.8)
    assert ends.shape == (800, *targets, 2)
    # Three standard deviations of the coverage, which each target draws anew.
    slack = 3 * np.sqrt(0.8 * 0.2 * (1 / 400 + 1 / 800) / np.prod(targets))
    assert np.mean((ends[..., 0] <= y[400:]) & (y[400:] <= ends[..., 1])) == pytest.approx(0.8, abs=slack)


def test_sets_are_in_the_order_of_the_classes():
    # The promise is for the mean over training sets, and one draw's coverage varies by about 0.025.
    covered = []
    for seed in range(6):
        noisy = lifetimes(X) + np.random.default_rng(seed).normal(0, 0.4, 1200)
        y = np.array(["9", "10", "11"])[np.digitize(noisy, [0.2, 1])]
        model = ppe.PPEClassifier(**RIDGE).fit(X[:400], y[:400])
        covered.append(model.predict_set(X[400:])[y[400:, None] == model.classes_].mean())
    assert np.mean(covered) == pytest.approx(0.9, abs=0.03)
    with pytest.raises(ValueError, match="the level is 1.5"):
        model.predict_set(X, level=1.5)


def test_each_label_has_its_own_set():
    y = np.column_stack([Y > 0.3, Y > 0.9]).astype(int)
    sets = ppe.PPEClassifier(**RIDGE).fit(X[:400], y[:400]).predict_set(X[400:])
    assert np.take_along_axis(sets, y[400:, :, None], 2).mean() == pytest.approx(0.9, abs=0.05)


def test_a_strange_diagram_has_a_novelty_above_one_and_a_warning():
    model, new = ppe.PPERegressor(**RIDGE).fit(X[:200], Y[:200]), [X[300], np.concatenate(X[300:360])]
    assert (model.novelty(new) > 1).tolist() == [False, True]
    with pytest.warns(ppe.PPEWarning, match="1 of 2 diagrams are unlike all of the training data"):
        model.predict(new)
    plain = ppe.PPERegressor(**TINY | {"epochs": 1}, calibrate=False).fit(X[:20], Y[:20])
    for call in (plain.novelty, plain.predict_interval):
        with pytest.raises(ValueError, match="`calibrate`"):
            call(new)
