"""`cross_validate`, `search` and their folds."""

import json
import pickle

import numpy as np
import pytest
from sklearn import metrics
from sklearn.model_selection import cross_val_score
from support import TINY, command, lifetimes

import ppe

SMALL = TINY | {"folds": 3, "seeds": 2}
OPTIONS = ["--folds", 3, "--seeds", 2, "--device", "cpu", "--json"]


@pytest.fixture
def files(data, tmp_path):
    ppe.write(tmp_path / "data.npz", *data)
    (tmp_path / "tiny.toml").write_text("\n".join(f"{k} = {v}" for k, v in TINY.items() if k != "device"))
    return [tmp_path / "data.npz", "--config", tmp_path / "tiny.toml"]


def assert_same_json(result, printed):
    theirs = json.loads(printed)
    shared = theirs.keys() - {"device", "peak_memory", "seconds", "output", "config"}
    assert {key: getattr(result, key) for key in shared} == {key: theirs[key] for key in shared}


def test_cross_validate_is_the_command_lines(data, files, tmp_path):
    scores = ppe.cross_validate(*data, **SMALL, seed=4, report=tmp_path / "report")
    assert_same_json(scores, command("cv", *files, *OPTIONS, "--seed", 4).stdout)
    assert scores.mean > 0.9 and f"test accuracy: {scores.mean:.1%}" in str(scores)
    assert np.mean(np.array(scores.outputs)[scores.predictions.argmax(axis=1)] == data[1][scores.rows]) > 0.9
    assert json.loads((tmp_path / "report" / "report.json").read_text())["scores"]["mean"] == scores.mean
    assert pickle.loads(pickle.dumps(scores)) == scores != ppe.cross_validate(*data, **SMALL)


def test_runs_train_together(data):
    heard = []
    ppe.cross_validate(*data, **SMALL, verbose=heard.append)
    assert "/6 runs done" in heard[0].text


def test_search_is_the_command_lines(data, files, tmp_path):
    (tmp_path / "space.toml").write_text("rate = [1e-9, 3e-3]\ndropout = { low = 0, high = 0.2 }")
    space = {"rate": np.array([1e-9, 3e-3]), "dropout": {"low": 0, "high": 0.2}}
    found = ppe.search(*data, **SMALL, trials=6, space=space, report=tmp_path / "report")
    more = ["--trials", 6, "--space", tmp_path / "space.toml", "-o", tmp_path / "chosen.toml"]
    assert_same_json(found, command("search", *files, *OPTIONS, *more).stdout)
    assert found.best_params["rate"] == 3e-3 and (tmp_path / "report" / "report.html").exists()
    assert ppe.PPEClassifier(**found.best_params, device="cpu").fit(*data).score(*data) == 1


def test_the_kind_of_y_gives_the_task(data):
    X, amounts = data[0], lifetimes(data[0])
    assert ppe.cross_validate(X, amounts, **SMALL).metrics["r2"]["mean"] > 0.8
    assert ppe.make_folds(X, np.column_stack([amounts, -amounts])).metric == "r2"
    assert ppe.make_folds(X, amounts.round()).task == "classes"
    assert ppe.make_folds(X, amounts.round(), task="regression").task == "regression"
    assert ppe.make_folds(ppe.Diagrams(X, labels=data[1]), amounts).task == "regression"
    with pytest.raises(ValueError, match="no labels"):
        ppe.cross_validate(X)


def test_the_folds_and_metrics_are_those_of_a_study(data):
    options = {"folds": 4, "groups": np.arange(40) // 4, "validation": 0.2, "seed": 2}
    folds = ppe.make_folds(*data, **options)
    scores = ppe.cross_validate(*data, **TINY | {"epochs": 1}, **options, seeds=1)
    assert (folds.scheme, folds.outputs) == ("grouped", scores.outputs)
    assert np.array_equal(np.array(folds.outputs)[folds.truth], data[1])
    for place, fold in enumerate(folds):
        assert np.array_equal(np.sort(fold.test), scores.rows[scores.row_folds == place])
        parts = [set(rows // 4) for rows in (fold.train, fold.validation, fold.test)]
        assert all(parts) and sum(map(len, parts)) == len(set.union(*parts)) == 10
        own = folds.score(fold.test, scores.predictions[fold.test])
        assert own == scores.folds[place]["metrics"]
        expected = metrics.roc_auc_score(folds.truth[fold.test], scores.predictions[fold.test, 1])
        assert own["roc_auc"] == pytest.approx(expected)
    assert cross_val_score(ppe.PPEClassifier(**TINY), *data, cv=folds).tolist() == [1] * 4
    with pytest.raises(ValueError, match="one column for each"):
        folds.score([0], [[1.0]])


def test_a_leak_is_a_warning(data):
    with pytest.warns(ppe.PPEWarning, match="share one of the data's `groups`"):
        scores = ppe.cross_validate(*data, **SMALL, groups=np.arange(40) // 4, scheme="stratified")
    assert '`scheme="grouped"`' in scores.warnings[0]


def test_a_report_that_cannot_be_written_is_refused_before_the_work(data, tmp_path):
    (tmp_path / "file").touch()
    heard = []
    with pytest.raises(OSError, match="not a folder"):
        ppe.cross_validate(*data, **SMALL, report=tmp_path / "file", verbose=heard.append)
    assert not heard


def test_a_stopped_study_resumes_from_its_checkpoint(data, tmp_path):
    def stop(progress):
        if progress.fraction > 0.2:
            raise KeyboardInterrupt

    options, heard = SMALL | {"epochs": 1500}, []
    with pytest.raises(KeyboardInterrupt):
        ppe.cross_validate(*data, **options, checkpoint=tmp_path, verbose=stop)
    resumed = ppe.cross_validate(*data, **options, checkpoint=tmp_path, verbose=heard.append)
    assert resumed == ppe.cross_validate(*data, **options)
    assert "0/6 runs done, epoch 1," not in heard[0].text + ","


def test_y_is_judged_by_its_values_and_not_by_how_they_print(data):
    X = data[0]
    assert ppe.make_folds(X, [1, 2.0, 1.0, 2] * 10, folds=2).truth.tolist() == [0, 1] * 20
    assert ppe.make_folds(X, np.array([0.0, 1.0, -0.0, 1.0] * 10), folds=2).outputs == ["0.0", "1.0"]
    amounts = np.array([0.5, 1.5] * 20)
    for y in [amounts.astype(object), {"size": amounts}]:
        assert ppe.make_folds(X, y, folds=2).task == "regression"


def test_folds_refuse_to_split_other_diagrams(data):
    folds = ppe.make_folds(data[0][:20], data[1][:20], folds=2)
    with pytest.raises(ValueError, match="X has 40 rows, but the folds are of 20"):
        folds.split(*data)
