"""`ppe.compare`."""

import json
import os
import signal

import numpy as np
import pytest
from gudhi.representations import BettiCurve
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from support import TINY, command, lifetimes, toy

import ppe
from ppe.baselines import METHODS, BaselineClassifier, BaselineRegressor, _kernels

QUICK = {"folds": 3, "seeds": 2, **TINY}


class Threshold(ClassifierMixin, BaseEstimator):
    """Notes the diagrams that it is fitted to."""

    fits = []

    def __init__(self, at=0.0, random_state=None):
        self.at, self.random_state = at, random_state

    def fit(self, X, y):
        assert set(y) == {"long", "short"}
        self.fits.append((self.at, self.random_state, sorted(lifetimes(X))))
        return self

    def predict(self, X):
        return np.where(lifetimes(X) > self.at, "long", "short")


@pytest.fixture
def fits():
    Threshold.fits.clear()
    return Threshold.fits


def test_the_librarys_methods_score_as_on_the_command_line(data, tmp_path):
    ppe.write(tmp_path / "toy.npz", *data)
    options = ["--folds", 3, "--seeds", 2, "--epochs", 3, "--device", "cpu", "--no-checkpoint", "--json"]
    expected = json.loads(command("compare", tmp_path / "toy.npz", "--methods", "raw+sum:2", *options).stdout)
    found = ppe.compare(*data, methods=["raw+sum:2"], folds=3, seeds=2, epochs=3, device="cpu")
    assert [own | {"seconds": 0} for own in found.methods] == [
        own | {"seconds": 0} for own in expected["methods"]
    ]


def test_all_kinds_of_method_share_one_table_and_report(data, tmp_path):
    pipeline, heard = make_pipeline(BettiCurve(), LinearSVC()), []
    methods = ["atol-forest+trees=5", "sum", "ppe", ("<b>", pipeline), Threshold(), "scale-space-svm:3"]
    found = ppe.compare(
        *data, methods=methods, report=tmp_path / "report", verbose=heard.append, ridge=False, **QUICK
    )
    names = ["ppe", "atol-forest+trees=5", "sum", "<b>", "Threshold", "scale-space-svm"]
    assert (
        [own["name"] for own in found.methods]
        == names
        == [line.split()[0] for line in str(found).split("\n")[1:7]]
    )
    assert all(found[name]["mean"] > 0.9 and found[name]["seconds"] > 0 for name in names[1::2])
    gaps = np.subtract(found["Threshold"]["folds"], found["ppe"]["folds"])
    low, high = found["Threshold"]["difference"]["interval"]
    assert (low + high) / 2 == pytest.approx(gaps.mean()) and high < 0
    assert [own["trials"] for own in found.methods] == [1, 1, 1, 1, 1, 3]
    page = (tmp_path / "report" / "report.html").read_text()
    assert "scale-space-svm" in page and "&lt;b&gt;" in page
    assert heard[-1].text.startswith("scale-space-svm") and 5 / 6 < heard[-1].fraction < 1


@pytest.mark.parametrize("validation", [0, 0.2])
def test_the_tested_models_train_on_the_rows_that_ppe_does(validation, data, fits):
    (X, y), spaces = data, {"mine": {"at": [0.0, 0.6, 2.0]}}
    options = {"folds": 3, "validation": validation}
    found = ppe.compare(
        X, y, methods={"mine": Threshold()}, reference="mine", trials=9, spaces=spaces, seeds=2, **options
    )
    assert (found["mine"]["trials"], found["mine"]["mean"]) == (3, 1)
    assert found["mine"]["choices"] == [{"at": 0.6}] * 3
    # One seed judges each candidate. With validation rows that model is also tested.
    assert len(fits) == 3 * (3 + (1 if validation else 2))
    for fold in ppe.make_folds(X, y, **options):
        own = [(at, seed) for at, seed, seen in fits if seen == sorted(lifetimes(X)[fold.train])]
        assert len({seed for at, seed in own if at == 0.6}) == 2


def test_test_rows_choose_nothing():
    X, y = toy(60)
    splits = np.repeat(["train", "valid", "test"], 20)
    # Among the test rows, which only the larger threshold would get right, both classes live longer.
    X = X[:40] + [own + [0, 1] for own in X[40:]]
    methods, spaces = {"mine:3": Threshold()}, {"mine": {"at": [1.6, 0.6]}}
    found = ppe.compare(X, y, methods=methods, reference="mine", spaces=spaces, splits=splits)
    assert (found["mine"]["choices"], found["mine"]["validation"], found["mine"]["mean"]) == (
        [{"at": 0.6}],
        1,
        0.5,
    )


@pytest.mark.parametrize("name", ["sliced-wasserstein-svm", "weighted-gaussian-svm"])
def test_shared_work_changes_no_score(name):
    X, y = toy()[0], np.random.default_rng(0).permutation(np.arange(40) % 3)
    found = ppe.compare(X, y, methods=[BaselineClassifier(name)], reference=name, folds=4, seeds=1)
    assert found[name]["folds"] == found["BaselineClassifier"]["folds"]


def test_one_matrix_serves_every_fold_and_candidate(data, monkeypatch):
    calls, compute = [], _kernels.sliced_wasserstein
    monkeypatch.setattr(_kernels, "sliced_wasserstein", lambda *own: calls.append(own) or compute(*own))
    found = ppe.compare(*data, methods=[], reference="sliced-wasserstein-svm", trials=50, folds=3)
    assert (len(calls), found.methods[0]["trials"]) == (1, 20)


def test_a_regression(data):
    X = data[0]
    y = np.column_stack([lifetimes(X), -lifetimes(X)])
    methods = ["betti-forest+trees=5", make_pipeline(BettiCurve(), Ridge())]
    found = ppe.compare(X, y, methods=methods, reference="scale-space-svm:4", folds=3, seeds=1)
    assert found.task == "regression" and all(own["metrics"]["r2"]["mean"] > 0.5 for own in found.methods)


@pytest.mark.parametrize("task", ["multilabel", "regression"])
def test_each_output_with_gaps_is_learnt_from_its_measured_rows(task):
    X = toy(60)[0]
    y = np.column_stack([lifetimes(X) > 0.5, lifetimes(X) < 0.5]).astype(float)
    y[::5, 0] = y[1::3, 1] = np.nan
    mine = make_pipeline(BettiCurve(), LinearSVC() if task == "multilabel" else Ridge())
    options = {"task": task, "folds": 2, "seeds": 1}
    found = ppe.compare(
        X, y, methods=[mine, "scale-space-svm"], reference="statistics-forest+trees=5", **options
    )
    assert all(own["metrics"]["f1" if task == "multilabel" else "r2"]["mean"] > 0.7 for own in found.methods)


def test_weights_reach_baselines_and_estimators_or_are_refused(data):
    # Equal diagrams leave only the weighted mean to learn.
    X, y = [np.array([[0.0, 1.0]])] * 40, np.arange(40.0) % 2
    options = {"task": "regression", "metric": "mae", "folds": 2, "seeds": 1, "sample_weight": 1e-6 + y}
    methods = [
        make_pipeline(BettiCurve(), Ridge()),
        BaselineRegressor("betti-forest", trees=5),
        "scale-space-svm",
    ]
    found = ppe.compare(X, y, methods=methods, reference="statistics-boosting+trees=2", **options)
    assert all(own["metrics"]["rmse"]["mean"] > 0.6 for own in found.methods)
    with pytest.raises(ValueError, match="Threshold takes no `sample_weight`"):
        ppe.compare(*data, methods=[Threshold()], sample_weight=np.arange(40))


def test_a_network_follows_the_comparisons_schedule_and_may_diverge(data):
    pytest.importorskip("torch", reason="PyTorch is not installed")
    methods, options = ["perslay-line+rate=1e30"], {"folds": 2, "seeds": 1, "recipe": "paper", "epochs": 12}
    with pytest.warns(ppe.PPEWarning, match="2 of 2 runs diverged"):
        found = ppe.compare(*data, methods=methods, reference="perslay-image", threads=1, **options)
    assert found.methods[0]["validation"] > 0.9 and found.methods[1]["mean"] is None


@pytest.mark.parametrize(
    ("name", "shared", "warmup"),
    [
        ("mst", {}, 50),
        ("mst+epochs=12", {}, 2),
        ("mst+epochs=12+warmup=1", {}, 1),
        ("mst+epochs=12", {"warmup": 3}, 3),
    ],
)
def test_the_recipes_warm_up_follows_a_networks_own_epochs(name, shared, warmup, data, monkeypatch):
    pytest.importorskip("torch", reason="PyTorch is not installed")

    def stop(learner, lesson):
        raise InterruptedError(learner.settings["warmup"])

    monkeypatch.setattr("ppe.baselines._training.Network._fit", stop)
    with pytest.raises(InterruptedError) as stopped:
        ppe.compare(*data, methods=[], reference=name, recipe="paper", folds=2, **shared)
    assert stopped.value.args == (warmup,)


def test_a_switch_is_written_as_in_python_or_in_toml(data):
    names = [f"image-forest+trees=3+normalise={word}" for word in ("True", "true")]
    found = ppe.compare(*data, methods=names, reference=names[0], folds=2, seeds=1, threads=1)
    assert found.methods[0]["metrics"] == found.methods[1]["metrics"]


def test_baselines_read_covariates_and_an_estimator_that_cannot_is_mentioned(data):
    X, y, name = data[0], np.arange(40) // 20, "statistics-forest+trees=20"
    methods = [name + "+use_covariates=false", BaselineClassifier("scale-space-svm")]
    options = {"reference": name, "folds": 2, "seeds": 1, "covariates": 3.0 * y}
    with pytest.warns(ppe.PPEWarning, match="^BaselineClassifier: the covariates are not read"):
        found = ppe.compare(X, y, methods=methods, **options)
    hidden = ppe.compare(X, y, methods=[], use_covariates=False, **options)
    assert found[name]["mean"] > 0.9 and found[methods[0]]["mean"] == hidden[name]["mean"] < 0.75


def test_every_setting_of_a_method_in_python_is_recorded(data, tmp_path):
    mine = make_pipeline(BettiCurve(), SimpleImputer(), LinearSVC(C=3))
    name, options = "statistics-boosting+trees=5", {"folds": 2, "seeds": 1, "report": tmp_path}
    ppe.compare(*data, methods={"mine": mine}, reference=name + ":2", max_points=7, **options)
    baseline, own = json.loads((tmp_path / "report.json").read_text())["comparison"]["methods"]
    changes = {"baseline": "statistics-boosting", "trees": 5, "max_points": 7}
    assert baseline["parameters"] == METHODS["statistics-boosting"].defaults | changes
    wanted = {"linearsvc": "LinearSVC", "linearsvc__C": 3, "simpleimputer__missing_values": "nan"}
    assert own["parameters"].items() >= wanted.items()
    page = (tmp_path / "report.html").read_text()
    assert all(words in page for words in ("leaves = 15", "linearsvc__C = 3", "chosen: "))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": ["atol"]}, "(?s)deepsets.*atol-forest"),
        ({"methods": ["atol-forest+width=3"]}, "no setting `width`"),
        ({"methods": ["atol-forest+raw"]}, "not a setting"),
        ({"methods": ["betti-mlp", "betti-mlp:3"]}, "two methods are named"),
        ({"methods": [Ridge()]}, "Ridge is a regressor"),
        ({"methods": [Threshold]}, "give a name, or an estimator"),
        ({"methods": ["betti-mlp:0"]}, "has 0 trials"),
        ({"methods": ["betti-mlp"], "spaces": {"betti-mlp": {"hidden": [1]}}}, "nothing searches"),
        ({"methods": ["betti-mlp:2"], "spaces": {"betti-mlp": {"hidden": [-1]}}}, "`hidden` is -1"),
        ({"trials": 2, "spaces": {"statistics-boosting": {"leaves": [1]}}}, "`leaves` is 1"),
        ({"seeds": 0}, "`seeds` is 0"),
    ],
)
def test_a_mistake_is_found_before_any_training(options, message, data):
    with pytest.raises(ValueError, match=message):
        ppe.compare(*data, verbose=pytest.fail, **options)


@pytest.mark.parametrize("name", ["ppe", "betti-mlp"])
def test_ctrl_c_stops_it(name, data, request):
    # A job in the background of a shell starts with the signal ignored.
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, earlier))
    heard = []

    def interrupt(progress):
        heard.append(progress)
        if len(heard) == 1:
            os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        ppe.compare(*data, methods=["sum"], reference=name, epochs=10_000, device="cpu", verbose=interrupt)
    assert all(own.text.startswith(name) for own in heard)
