"""Several labels for each diagram, gaps in the answers, and sample weights."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import average_precision_score, r2_score
from support import lifetimes, toy

import ppe
from ppe.baselines._learner import Learner, Lesson

RIDGE = {"method": "ridge", "device": "cpu"}
X = toy(60)[0]
WHOLE = np.column_stack([lifetimes(X) > 0.5, [len(own) > 5 for own in X]]).astype(int)
GAPS = np.arange(120).reshape(60, 2) % 7 == 0
Y = np.where(GAPS, np.nan, WHOLE)


def test_a_matrix_of_labels_gives_a_column_for_each(tmp_path):
    model = ppe.PPEClassifier(**RIDGE).fit(X, pd.DataFrame(Y, columns=["long", "many"]))
    model.save(tmp_path / "model.safetensors")
    for own in (model, ppe.load(tmp_path / "model.safetensors"), pickle.loads(pickle.dumps(model))):
        assert (own.targets_, own.classes_.tolist()) == (["long", "many"], [0, 1])
        assert np.array_equal(own.predict(X), own.predict_proba(X) > 0.5)
        assert own.score(X, Y) == pytest.approx(np.ma.array(own.predict(X) == Y, mask=GAPS).mean(0).mean())
        assert own.score(X, WHOLE) > 0.9
    assert model.explain(X[:1], output="many")[0].value == pytest.approx(model.predict_proba(X[:1])[0, 1])
    with pytest.raises(ValueError, match="the model has classes"):
        ppe.PPERegressor.load(tmp_path / "model.safetensors")


def test_a_score_takes_a_frames_columns_by_name():
    frame = pd.DataFrame(Y, columns=["long", "many"])
    model = ppe.PPEClassifier(**RIDGE).fit(X, frame)
    assert model.score(X, frame[["many", "long"]]) == model.score(X, Y) > model.score(X, Y[:, ::-1])
    with pytest.raises(ValueError, match="give one for each of"):
        model.score(X, frame.set_axis(["many", "other"], axis=1))


def test_one_label_with_gaps_needs_a_name():
    with pytest.raises(ValueError, match=r'y=\{"NAME": values\}'):
        ppe.PPEClassifier(**RIDGE).fit(X, Y[:, 0])
    assert ppe.PPEClassifier(**RIDGE).fit(X, {"long": Y[:, 0]}).score(X, WHOLE[:, 0]) > 0.9


def test_every_way_to_write_a_gap_is_one(tmp_path):
    wanted = ppe.Diagrams(X, targets=Y)
    frame = pd.DataFrame(Y).astype("boolean")
    for y in (frame, dict(frame), np.ma.array(WHOLE, mask=GAPS), np.where(GAPS, None, WHOLE).tolist()):
        assert ppe.make_folds(X, y, folds=2).data == wanted
    assert ppe.make_folds(X, sparse.csr_array(WHOLE), folds=2).task == "multilabel"
    weighted = ppe.Diagrams(wanted, sample_weight=np.arange(60), ids=range(60))
    for name in ("a.npz", "a.csv"):
        ppe.write(tmp_path / name, weighted)
        assert ppe.read(tmp_path / name) == weighted == pickle.loads(pickle.dumps(weighted))
    assert weighted[3:5].sample_weight.tolist() == [3, 4]


def test_a_study_scores_each_output_on_its_measured_rows():
    scores = ppe.cross_validate(
        X, Y, splits=[0] * 30 + [-1] * 30, seeds=1, metric="average_precision", **RIDGE
    )
    each = []
    for truth, found, own in zip(Y[scores.rows].T, scores.predictions.T, scores.per_output, strict=True):
        known = ~np.isnan(truth)
        assert own["measured"] == known.sum()
        each.append(average_precision_score(truth[known], found[known]))
    assert scores.task == "multilabel" and scores.mean == pytest.approx(np.mean(each))


def test_a_regression_takes_gaps():
    y = np.where(GAPS[:, 0], np.nan, lifetimes(X))
    model, known = ppe.PPERegressor(**RIDGE).fit(X, y), ~GAPS[:, 0]
    assert 0.95 < model.score(X, y) == pytest.approx(r2_score(y[known], model.predict(X)[known]))


def test_a_target_that_defines_no_score_is_left_out():
    y = np.column_stack([lifetimes(X), np.arange(60.0)])
    model = ppe.PPERegressor(**RIDGE).fit(X, y)
    first = model.predict(X)[:, 0]
    y[1:, 1] = np.nan
    assert model.score(X, y) == pytest.approx(r2_score(y[:, 0], first))
    y[1, 1] = 1
    assert model.score(X, y, np.arange(60) > 1) == pytest.approx(r2_score(y[2:, 0], first[2:]))


def test_baselines_balance_classes_by_their_weighted_sizes():
    lesson = Lesson(None, np.arange(4), np.array([0, 0, 1, 2]), 3, 0, weights=np.array([1.0, 3, 10, 0]))
    learner = Learner("", {"class_weights": "balanced"}, "cpu", None)
    assert learner._weights(lesson) == pytest.approx([0.5, 1.5, 2, 0])


def test_sample_weights_reach_the_model():
    twins, y, groups = X * 2, [0] * 60 + [1] * 60, list(range(60)) * 2
    model = ppe.PPEClassifier(**RIDGE).fit(twins, y, groups=groups, sample_weight=[1] * 60 + [4] * 60)
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(0.8, abs=0.03)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"y": Y * [1, np.nan]}, '"1" is missing for every training diagram'),
        ({"y": Y * 2}, 'diagram 0: the label "1" is 2'),
        ({"y": Y, "sample_weight": -np.ones(60)}, "the sample weight is -1"),
        ({"y": Y, "sample_weight": np.ones(59)}, "59 entries for 60"),
        ({"y": Y, "covariates": np.ma.array(WHOLE, mask=GAPS)}, "the covariates: .* is NaN"),
    ],
)
def test_what_cannot_be_learnt_is_refused(options, words):
    with pytest.raises(ValueError, match=words):
        ppe.PPEClassifier(**RIDGE).fit(X, **options)
