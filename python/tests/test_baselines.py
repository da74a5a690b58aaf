"""The baselines as scikit-learn estimators."""

import importlib.util
import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from support import lifetimes, python, toy

import ppe
from ppe.baselines import METHODS, BaselineClassifier, BaselineRegressor
from ppe.baselines._learner import Lesson
from ppe.baselines._methods import learner_of, settings_of
from ppe.baselines._points import Points

pytestmark = pytest.mark.filterwarnings("error")
needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="PyTorch is not installed")
every_method = pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[needs_torch] * (own.learner == "Network"))
        for name, own in METHODS.items()
        # The other heads read each kind of vector already.
        if own.learner != "Boosting" or own.kind == "statistics"
    ],
)
SMALL = {"trees": 10, "epochs": 25, "batch": 20, "width": 16, "layers": 1, "features": 16, "radius": 1.0}
EMPTY = np.empty((0, 2))


def small(name, **changes):
    settings = {key: own for key, own in (SMALL | changes).items() if key in METHODS[name].defaults}
    rate = 0.3 if name.endswith("boosting") else 1e-2
    return settings | ({"rate": rate} if "rate" in METHODS[name].defaults else {})


def scores(model, X):
    return (model.predict_proba if hasattr(model, "predict_proba") else model.decision_function)(X)


def awkward(count=12):
    """Every kind of point, with parts that are empty, rare or all one point."""
    X = [{"a": own, "b": own[:, ::-1], "c": [[1, 1], [1, 1], [own[0, 0], np.inf]]} for own in toy(count)[0]]
    X[0] = {"a": EMPTY, "b": EMPTY, "c": EMPTY}
    X[1]["a"] = [[2, np.inf]]
    return X, np.arange(count) % 3


@every_method
def test_it_learns_classes_and_numbers(name, data, capfd):
    (X, y), (new, truth) = data, toy(seed=1)
    assert BaselineClassifier(name, threads=1, **small(name)).fit(X, y).score(new, truth) >= 0.9
    regressor = BaselineRegressor(name, threads=1, **small(name)).fit(X, 1000 + 50 * lifetimes(X))
    assert regressor.score(new, 1000 + 50 * lifetimes(new)) > 0.5
    assert capfd.readouterr() == ("", "")


@every_method
def test_any_diagram_gets_one_answer_alone_in_company_refitted_or_pickled(name, capfd):
    X, y = awkward()
    model = BaselineClassifier(name, threads=1, class_weights="balanced", **small(name, epochs=2)).fit(X, y)
    new = [*X[:3], {"a": [[-1e30, 1e30], [1, 0]], "b": [[0, np.inf]], "c": [[0.2, 0.7]] * 3}]
    found = scores(model, new)
    assert found.shape == (4, 3) and np.isfinite(found).all()
    assert np.vstack([scores(model, [own]) for own in new]) == pytest.approx(found, abs=1e-3)
    assert np.array_equal(scores(pickle.loads(pickle.dumps(model)), new), found)
    assert np.array_equal(scores(clone(model).fit(X, y), new), found)
    nothing = BaselineRegressor(name, threads=1, **small(name, epochs=2)).fit([EMPTY] * 3, np.eye(3)[:, :2])
    with pytest.warns(ppe.PPEWarning, match="never saw"):
        assert np.isfinite(nothing.predict(toy(2)[0])).all()
    assert nothing.predict([EMPTY]).shape == (1, 2)
    assert capfd.readouterr() == ("", "")


@every_method
def test_other_rows_change_nothing_that_is_fitted(name):
    X, y = toy(12)
    settings, rows = settings_of(name, small(name, epochs=2)), np.arange(10)

    def predictions(others):
        points, learner = (
            Points(ppe.Diagrams(X[:10] + others).packed(), "keep", None),
            learner_of(name, settings, "cpu", 1),
        )
        learner.fit(Lesson(points, rows, (y[:10] == "long").astype(int), 2, 0))
        return learner.predict(points, rows)

    assert predictions([np.array([[-50, 90], [3, 2], [1, np.inf]])] * 2) == pytest.approx(
        predictions(X[10:]), abs=1e-4
    )


@pytest.mark.parametrize(
    "name",
    ["statistics-boosting", "atol-forest", "statistics-mlp", "scale-space-svm"]
    + [pytest.param(name, marks=needs_torch) for name in ("perslay-line", "image-pooled")],
)
def test_covariates_are_read_by_name(name):
    X, random = [[[0, 1]]] * 60, np.random.default_rng(0)
    dose, noise = 1e6 + 100 * random.normal(size=(2, 60))
    model = BaselineRegressor(name, threads=1, **small(name, epochs=60))
    model.fit(X[:40], dose[:40], covariates={"dose": dose[:40], "noise": noise[:40], "site": np.ones(40)})
    predicted = model.predict(
        X[40:], covariates={"site": np.zeros(20), "noise": noise[40:], "dose": dose[40:]}
    )
    assert np.corrcoef(predicted, dose[40:])[0, 1] > 0.8
    with pytest.raises(ValueError, match=r"needs the covariates \['dose', 'noise', 'site'\]"):
        model.predict(X)
    model.set_params(use_covariates=False).fit(ppe.Diagrams(X, covariates=dose), dose)
    assert np.ptp(model.predict(X)) < 1


def test_channels_are_matched_by_name(data):
    X, y = data
    model = BaselineClassifier(trees=10).fit([{"a": EMPTY, "b": own} for own in X], y)
    assert model.score([{"b": own} for own in X], y) == 1
    with pytest.raises(ValueError, match=r"channels \['z'\]"):
        model.predict([{"z": X[0]}])
    with pytest.raises(ValueError, match="made as 'rips'"):
        model.fit(ppe.Diagrams(X, origin="alpha"), y).predict(ppe.Diagrams(X, origin="rips"))


def test_settings_are_parameters(data):
    search = GridSearchCV(BaselineClassifier("atol-forest", trees=5), {"centres": [2, 3]}, cv=2).fit(*data)
    assert search.best_estimator_.settings_.items() >= {"trees": 5, **search.best_params_}.items()
    assert "trees=5" in repr(search.best_estimator_)
    with pytest.raises(NotFittedError):
        BaselineClassifier().predict(data[0])


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("atol", {}, "no baseline 'atol'.*\n.*atol-forest"),
        ("atol-forest", {"centers": 3}, "no setting `centers`\n.*centres"),
        ("atol-forest", {"centres": 2.5}, "whole number from 2 to 4096"),
        ("image-mlp", {"weight": "table"}, "'one' or 'lifetime' or 'ramp'"),
        ("scale-space-svm", {"bandwidth": float("nan")}, "`bandwidth` is nan"),
        ("mst", {"heads": 3}, "divisor of `width`"),
        ("mst", {"epochs": 5, "warmup": 6}, "`warmup` is 6\n.*at most `epochs`"),
    ],
)
def test_a_bad_setting_is_named(name, settings, message, data):
    with pytest.raises(ValueError, match=message):
        BaselineClassifier(name, **settings).fit(*data)


def test_bad_data_is_refused(data):
    X, y = data
    with pytest.raises(ValueError, match="40 sample.*39"):
        BaselineClassifier().fit(X, y[1:])
    with pytest.raises(ValueError, match="NaN"):
        BaselineRegressor().fit(X, np.full(40, np.nan))
    with pytest.raises(ValueError, match="one class for each diagram"):
        BaselineClassifier().fit(X, np.eye(40)[:, :3])
    with pytest.raises(ValueError, match="at most 20000 diagrams"):
        BaselineClassifier("scale-space-svm").fit(np.ones((20_002, 1, 2)), np.arange(20_002) % 2)


def test_ctrl_c_in_an_mlp_is_not_swallowed(data, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("sklearn.neural_network.MLPClassifier._backprop", interrupt)
    with pytest.raises(KeyboardInterrupt):
        BaselineClassifier("betti-mlp").fit(*data)


@needs_torch
def test_a_network_keeps_its_best_epoch_and_stops(data):
    import torch

    (X, y), seen, state = data, [], torch.get_rng_state()
    points = Points(ppe.Diagrams(X).packed(), "keep", None)
    learner = learner_of(
        "perslay-line", settings_of("perslay-line", {"warmup": 0.0, "patience": 3}), "cpu", 1
    )

    def merit(rows, predictions):
        seen.append(predictions)
        return float(len(seen) in (2, 4))

    validation = np.arange(30, 40)
    learner.fit(Lesson(points, np.arange(30), (y[:30] == "long").astype(int), 2, 0, (validation, merit)))
    assert len(seen) == 5 and np.array_equal(learner.predict(points, validation), seen[1])
    assert torch.equal(torch.get_rng_state(), state)


@needs_torch
def test_pooled_images_have_the_layers_of_ppes_pooled_body(data):
    network = BaselineClassifier("image-pooled", width=8, epochs=1, threads=1).fit(*data)._learner.network
    weights = [own for name, own in network.named_parameters() if name.endswith("weight")]
    assert [tuple(own.shape) for own in weights] == [(8, 400), (8, 16), (8, 8), (8,), (2, 8)]


@needs_torch
def test_the_first_network_is_not_charged_for_pytorchs_late_imports():
    script = """
        import sys, ppe
        from support import toy
        loaded = []
        note = lambda progress: loaded.append(len(sys.modules))
        ppe.compare(*toy(), methods=[], reference="mst+epochs=1", folds=2, seeds=1, threads=1, verbose=note)
        print(len(sys.modules) - loaded[0])
    """
    assert int(python(script)) < 50


def test_the_extra_is_imported_only_when_used_and_named_when_missing():
    script = """
        import sys, ppe
        assert not {"ppe.baselines", "gudhi", "torch"} & set(sys.modules)
        assert len(ppe.baselines.METHODS) == 30
        from support import toy
        methods = ["statistics-boosting+trees=2"]
        ppe.compare(*toy(), methods=methods, folds=2, seeds=1, epochs=1, members=1, device="cpu")
        assert not {"gudhi", "torch"} & set(sys.modules)

        class Missing:
            def find_spec(self, name, *_):
                if name in ("gudhi", "torch"):
                    raise ModuleNotFoundError(name=name)

        sys.meta_path.insert(0, Missing())
        for name in ["atol-forest", "mst"]:
            try:
                ppe.compare(*toy(), methods=[name], verbose=print)
            except ImportError as error:
                print(error)
    """
    lines = python(script).splitlines()
    assert lines[::2] == [
        "atol-forest needs gudhi, which is not installed",
        "mst needs torch, which is not installed",
    ]
    assert "pip install 'ppe-tda[baselines]'" in lines[1]
