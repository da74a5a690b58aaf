"""The estimators, as scikit-learn and its users call them."""

import json
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from support import ROOT, TINY, command, lifetimes, toy

import ppe

KINDS = [ppe.PPEClassifier, ppe.PPERegressor, ppe.PPEEncoder]


def answers(kind, data):
    return lifetimes(data[0]) if kind is ppe.PPERegressor else data[1]


def test_the_classifier_learns_string_labels(classifier):
    X, y = toy(seed=1)
    assert classifier.classes_.tolist() == ["long", "short"]
    assert np.array_equal(classifier.predict(X), y)
    probabilities = classifier.predict_proba(X)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-6)
    assert np.array_equal(classifier.classes_[probabilities.argmax(axis=1)], y)


@pytest.mark.parametrize(
    "names", [("9", "10"), (-1, 7), (True, False), (2.0, 1.0), ("Ab", "ab"), ("", "nan")]
)
def test_labels_come_back_as_they_were_given(names, data):
    X, y = data[0], [names[row % 2] for row in range(40)]
    model = ppe.PPEClassifier(**TINY).fit(X, y)
    assert model.classes_.tolist() == sorted(names)
    predicted = model.predict(X).tolist()
    assert predicted == y and type(predicted[0]) is type(names[0])
    assert model.explain(X[:1], output=names[1])[0].value == pytest.approx(
        model.predict_proba(X[:1])[0, sorted(names).index(names[1])], abs=1e-5
    )


@pytest.mark.parametrize("names", [(-1, 7), (True, False), (2.0, 1.0), ("2.5", "4.0"), ("1", "1.0")])
def test_labels_keep_their_type_through_files(names, data, tmp_path):
    X, y = data[0], [names[row % 2] for row in range(40)]
    ppe.write(tmp_path / "data.npz", X, y)
    read = ppe.read(tmp_path / "data.npz")
    ppe.PPEClassifier(**TINY).fit(read).save(tmp_path / "model.safetensors")
    predicted = ppe.load(tmp_path / "model.safetensors", device="cpu").predict(X).tolist()
    assert predicted == read.labels.tolist() == y and type(predicted[0]) is type(names[0])


def test_loading_refuses_a_setting_that_it_would_ignore():
    for load in [ppe.load, ppe.PPEEncoder.load]:
        with pytest.raises(ValueError, match="`max_points` is set by the model file"):
            load(ROOT / "tests" / "fixtures" / "model.v1.safetensors", max_points=2)


def test_a_masked_value_is_missing(data):
    column = np.ma.masked_array(np.arange(40) % 2, np.arange(40) == 3)
    for kind in [ppe.PPEClassifier, ppe.PPEEncoder]:
        with pytest.raises(ValueError, match=r"`y`\[3\] is masked"):
            kind(**TINY).fit(data[0], column)
    with pytest.raises(ValueError, match='the covariates: diagram 3 .* "age" is NaN'):
        ppe.Diagrams(data[0], covariates={"age": column})


def test_many_whole_numbers_are_classes_to_a_classifier(data):
    model = ppe.PPEClassifier(**TINY | {"epochs": 1}).fit(data[0] * 2, list(range(40)) * 2)
    assert model.predict_proba(data[0]).shape == (40, 40)


def test_the_regressor_keeps_the_shape_of_y(data):
    (X, _), (new, _) = data, toy(seed=1)
    model = ppe.PPERegressor(**TINY | {"epochs": 40})
    assert model.fit(X, lifetimes(X)).score(new, lifetimes(new)) > 0.9
    assert model.predict(new).shape == (40,)
    assert model.fit(X, lifetimes(X)[:, None]).predict(new).shape == (40, 1)
    both = pd.DataFrame({"life": lifetimes(X), "negated": -1000 * lifetimes(X)})
    assert model.fit(X, both).score(X, both) > 0.9 and model.targets_ == ["life", "negated"]


def test_the_encoder_trains_only_with_labels(data, classifier, tmp_path):
    X, y = data
    assert np.array_equal(ppe.PPEEncoder(**TINY).fit_transform(X, y), classifier.transform(X))
    assert ppe.PPEEncoder(**TINY).fit(X, lifetimes(X)).settings_["task"] == "regression"

    with pytest.raises(ValueError, match="amounts or classes"):
        ppe.PPEEncoder(**TINY).fit(X, range(40))
    assert ppe.PPEEncoder(**TINY, task="regression").fit(X, range(40)).settings_["metric"] == "rmse"

    pooled = ppe.PPEEncoder(frequencies=8, pool="mean", random_state=3).fit_transform(X)
    ppe.write(tmp_path / "data.npz", X)
    options = ["--frequencies", 8, "--pooling", "mean", "--seed", 3]
    command("encode", tmp_path / "data.npz", "-o", tmp_path / "vectors.npy", *options)
    assert np.array_equal(pooled, np.load(tmp_path / "vectors.npy"))
    blind = ppe.PPEEncoder(frequencies=8, pool="mean", random_state=3, supervised=False).fit(X, y)
    assert np.array_equal(pickle.loads(pickle.dumps(blind)).transform(X), pooled)
    with pytest.raises(ValueError, match="no model file"):
        blind.save(tmp_path / "model.safetensors")
    with pytest.raises(ValueError, match="requires y"):
        ppe.PPEEncoder(supervised=True).fit(X)


@pytest.mark.parametrize("kind", KINDS)
def test_a_second_fit_forgets_the_first(kind, data):
    other = ([{"a": own * 50} for own in data[0][:30]], np.arange(30) % 3)
    fresh = kind(**TINY).fit(data[0], answers(kind, data))
    again = kind(**TINY).fit(*other, covariates=np.arange(30)).fit(data[0], answers(kind, data))
    assert again.__getstate__()["_fitted"] == fresh.__getstate__()["_fitted"]
    assert np.array_equal(again.transform(data[0]), fresh.transform(data[0]))
    assert np.array_equal(getattr(again, "classes_", 0), getattr(fresh, "classes_", 0))
    with pytest.raises(ValueError, match="entries for 40 diagrams"):
        again.fit(data[0], answers(kind, data)[:5])
    with pytest.raises(NotFittedError):
        again.transform(data[0])


@pytest.mark.parametrize("kind", KINDS)
def test_clones_and_pickles(kind, data):
    model = kind(**TINY).fit(data[0], answers(kind, data))
    expected = model.transform(data[0])
    assert np.array_equal(pickle.loads(pickle.dumps(model)).transform(data[0]), expected)
    twin = clone(model)
    assert twin.get_params() == model.get_params()
    with pytest.raises(NotFittedError):
        twin.transform(data[0])
    assert np.array_equal(twin.fit_transform(data[0], answers(kind, data)), expected)
    other = twin.set_params(random_state=1).fit_transform(data[0], answers(kind, data))
    assert not np.array_equal(other, expected)


def test_pipelines_and_grid_search(data):
    X, y = data
    doubled = FunctionTransformer(lambda diagrams: [2 * own for own in diagrams])
    pipeline = make_pipeline(doubled, ppe.PPEEncoder(**TINY), StandardScaler(), LogisticRegression())
    assert cross_val_score(pipeline, X, y, cv=2).min() > 0.9

    grid = GridSearchCV(ppe.PPEClassifier(ridge=False, **TINY), {"rate": np.array([0, 3e-3])}, cv=2, n_jobs=2)
    assert grid.fit(X, y).best_params_ == {"rate": 3e-3} and grid.best_score_ > 0.9

    frame = ppe.PPEEncoder(frequencies=2).set_output(transform="pandas").fit_transform(X)
    assert list(frame.columns) == ["ppe0", "ppe1", "ppe2", "ppe3"]


def test_covariates_reach_the_model_and_follow_their_diagrams(data):
    X, y = [data[0][0]] * 40, data[1]
    covariates = pd.DataFrame({"noise": np.arange(40) % 5, "clue": y == "long"})
    model = ppe.PPEClassifier(**TINY | {"epochs": 60}).fit(X, y, covariates=covariates)
    for given in [covariates, covariates[["clue", "noise"]], covariates.to_numpy(float)]:
        assert np.array_equal(model.predict(X, covariates=given), y)
    with pytest.raises(ValueError, match="needs the covariates"):
        model.predict(X)
    carried = ppe.Diagrams(X, covariates=covariates)
    assert cross_val_score(model, carried, y, cv=2).min() == 1
    assert cross_val_score(model.set_params(use_covariates=False), carried, y, cv=2).max() == 0.5


def test_fit_uses_every_diagram_it_is_given(data, classifier):
    X = ppe.Diagrams(data[0], labels=data[1], splits=["train", "test"] * 20)
    assert np.array_equal(
        ppe.PPEClassifier(**TINY).fit(X, ignore_splits=True).predict_proba(X), classifier.predict_proba(X)
    )


def test_model_files_are_the_command_lines(data, classifier, tmp_path):
    X, y = data
    ppe.write(tmp_path / "data.npz", X, y)
    settings = [f"{key} = {value}" for key, value in TINY.items() if key != "device"]
    (tmp_path / "tiny.toml").write_text("\n".join(settings))
    theirs, ours = tmp_path / "theirs.safetensors", tmp_path / "ours.safetensors"
    command(
        "train", tmp_path / "data.npz", "-o", theirs, "--config", tmp_path / "tiny.toml", "--device", "cpu"
    )
    classifier.save(ours)
    assert ours.read_bytes() == theirs.read_bytes()

    loaded = ppe.load(theirs, device="cpu")
    assert np.array_equal(loaded.predict(X), y)
    assert np.array_equal(clone(loaded).fit(X, y).predict_proba(X), classifier.predict_proba(X))
    assert np.array_equal(ppe.PPEEncoder.load(theirs, device="cpu").transform(X), classifier.transform(X))
    with pytest.raises(ValueError, match="has classes"):
        ppe.PPERegressor.load(theirs)
    with pytest.raises(ValueError, match="not a ppe model"):
        ppe.load(tmp_path / "data.npz")
    assert ppe.load(ROOT / "tests" / "fixtures" / "model.v1.safetensors").transform([[]]).shape[0] == 1


@pytest.mark.filterwarnings("error::ppe.PPEWarning")
@pytest.mark.parametrize(
    "own",
    [TINY | {"epochs": 2, "summary": 0}, TINY | {"epochs": 2, "attended_points": 0}, {"method": "ridge"}],
)
def test_a_clone_of_a_loaded_model_gains_nothing_that_it_lacked(own, data, tmp_path):
    model = ppe.PPEClassifier(**own | {"device": "cpu"}).fit(*data)
    model.save(tmp_path / "model.safetensors")
    again = clone(ppe.load(tmp_path / "model.safetensors", device="cpu")).fit(*data)
    assert np.array_equal(again.predict_proba(data[0]), model.predict_proba(data[0]))
    assert again.settings_ == model.settings_


def test_a_clone_of_a_model_of_format_1_gains_no_head(data):
    loaded = ppe.load(ROOT / "tests" / "fixtures" / "model.v1.safetensors", device="cpu")
    settings = clone(loaded).set_params(epochs=1, warmup=0).fit(*data).settings_
    assert not any(settings.get(key) for key in ("ridge", "calibrate", "attended_points"))


def test_an_encoder_refuses_a_head_alone(data):
    with pytest.raises(ValueError, match="no network to encode with"):
        ppe.PPEEncoder(method="ridge").fit(*data)


@pytest.mark.parametrize(
    "own",
    [{"method": "xpert", "feed_forward": 32}, {"method": "xpert", "orbit": True}, {"method": "persformer"}],
)
def test_a_clone_of_a_loaded_rival_trains_the_same_model(own, data, tmp_path):
    data = [{"a": points, "b": 2 * points} for points in data[0]], data[1]
    model = ppe.PPEClassifier(width=32, layers=1, epochs=2, device="cpu", **own).fit(*data)
    model.save(tmp_path / "model.safetensors")
    again = clone(ppe.load(tmp_path / "model.safetensors", device="cpu")).fit(*data)
    assert again.method == own["method"]
    assert np.array_equal(again.predict_proba(data[0]), model.predict_proba(data[0]))


def test_a_regression_survives_its_file(data, tmp_path):
    model = ppe.PPERegressor(**TINY).fit(data[0], lifetimes(data[0]))
    model.save(tmp_path / "model.safetensors")
    loaded = ppe.load(tmp_path / "model.safetensors", device="cpu")
    assert np.array_equal(loaded.predict(data[0]), model.predict(data[0]))


def test_every_setting_is_a_parameter_that_defaults_to_the_recipes(data):
    with pytest.raises(ValueError, match="expected one of") as refusal:
        ppe.cross_validate(*data, no_such_setting=1)
    keys = set(re.findall(r"`(\w+)`", str(refusal.value).split("expected one of")[1]))
    assert {"recipe", "epochs", "seed"} < keys
    renamed = {"seed": "random_state", "covariates": "use_covariates"}
    for kind in KINDS:
        defaults = kind().get_params()
        # The estimator's class is its task.
        for key in keys - {"task"}:
            assert defaults[renamed.get(key, key)] == {"recipe": "default", "seed": 0}.get(key)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"width": 33}, "width"),
        ({"epochs": -1}, "`epochs` is -1"),
        ({"epochs": "many"}, "`epochs`"),
        ({"rate": object()}, "`rate`"),
        ({"recipe": "best"}, "`recipe`.*`default`"),
        ({"device": "tpu"}, "use auto, cpu"),
        ({"threads": 0}, "`threads` is 0"),
        ({"max_memory": "lots"}, "`max_memory`"),
    ],
)
def test_a_bad_parameter_is_refused_by_name_at_fit(params, message, data):
    model = ppe.PPEClassifier(**TINY | params)
    with pytest.raises(ValueError, match=message):
        model.fit(*data)


def test_limits_on_memory_and_threads(data, classifier):
    with pytest.raises(MemoryError):
        ppe.PPEClassifier(**TINY, max_memory=1000).fit(*data)
    model = ppe.PPEClassifier(**TINY, threads=3, clip=np.float32(1)).fit(*data)
    assert model.device_ == "cpu (3 threads)"
    assert np.array_equal(model.predict_proba(data[0]), classifier.predict_proba(data[0]))
    assert model.set_params(threads=1).device_ == "cpu (1 thread)"


def test_the_librarys_warnings_are_pythons(data, classifier):
    with pytest.warns(ppe.PPEWarning) as caught:
        classifier.predict([1000 * data[0][0]])
    assert "far outside the training range" in str(caught[0].message)
    assert caught[0].filename == __file__
    with pytest.warns(ppe.PPEWarning, match="left out by `max_points`"):
        ppe.PPEClassifier(**TINY, max_points=2).fit(*data)


def test_another_origin_is_refused_unless_it_is_meant(data):
    model = ppe.PPEClassifier(**TINY).fit(ppe.Diagrams(data[0], origin="rips"), data[1])
    other = ppe.Diagrams(data[0], origin="alpha")
    with pytest.raises(ValueError, match="`ignore_origin=True`"):
        model.predict(other)
    assert np.array_equal(model.set_params(ignore_origin=True).predict(other), data[1])


def test_explanations_add_up_and_find_the_long_lived_point(data, classifier, tmp_path):
    diagram = np.vstack([data[0][0][:2], data[0][1][:1]])
    [one] = classifier.explain([diagram], output="long", csv=tmp_path / "a.csv", plot=tmp_path / "a.svg")
    assert one.output == "long" and np.array_equal(one.points, diagram) and one.ranks[2] == 1
    assert one.baseline + one.scores.sum() == pytest.approx(
        classifier.predict_proba([diagram])[0, 0], abs=1e-5
    )
    np.testing.assert_allclose(pd.read_csv(tmp_path / "a.csv")["score"], one.scores, atol=1e-6)
    assert "<svg" in (tmp_path / "a.svg").read_text()


def test_fit_writes_a_report_and_keeps_its_curves(data, tmp_path):
    model = ppe.PPEClassifier(**TINY, validation=0.25).fit(*data, groups=np.arange(40) // 2, report=tmp_path)
    assert json.loads((tmp_path / "report.json").read_text())["kind"] == "train"
    assert model.validation_score_ == 1 and model.history_[0][-1]["loss"] < model.history_[0][0]["loss"]


@pytest.mark.filterwarnings("ignore:every member of the starting model has learnt")
def test_a_fit_starts_from_an_estimator_or_its_file(classifier, data, tmp_path):
    X, y = data[0], lifetimes(data[0])
    classifier.save(tmp_path / "start")
    for start in (classifier, tmp_path / "start"):
        model = ppe.PPERegressor(rate=0, epochs=1, device="cpu").fit(X, y, from_model=start)
        np.testing.assert_allclose(model.transform(X), classifier.transform(X), atol=1e-5)
    assert model.set_params(rate=None, epochs=20).fit(X, y, from_model=model).score(X, y) > 0.9

    with pytest.raises(ValueError, match="which the starting model lacks"):
        model.fit([[own, own] for own in X], y, from_model=model)
    assert model.score(X, y) > 0.9
    with pytest.raises(TypeError, match="`from_model` is a list"):
        model.fit(X, y, from_model=[])
    with pytest.raises(ValueError, match="needs labels"):
        ppe.PPEEncoder().fit(X, from_model=classifier)


def test_the_precision_is_that_of_the_fitted_model_alone(data, classifier):
    (X, y), wanted = data, classifier.predict_proba(data[0])
    rounded = ppe.PPEClassifier(**TINY, precision="bf16").fit(X, y)
    found = rounded.predict_proba(X)
    np.testing.assert_allclose(found, wanted, atol=0.03)
    assert np.array_equal(found, wanted) == ("bf16" not in rounded.device_)
    assert np.array_equal(rounded.set_params(precision="f32").predict_proba(X), wanted)
    with pytest.raises(ValueError, match="a GPU's products take bf16"):
        rounded.set_params(device="cuda").predict(X)
    with pytest.raises(ValueError, match="a GPU's products take bf16"):
        ppe.PPEClassifier(**TINY | {"device": "cuda"}, precision="f32").fit(X, y)
    with pytest.raises(ValueError, match="`precision` is 'half'"):
        ppe.PPEClassifier(**TINY, precision="half").fit(X, y)


def test_ranks_ignore_y_and_have_no_bf16():
    X, y = toy(20)
    ranks = ppe.PPEEncoder(pool="ranks")
    assert np.array_equal(clone(ranks).fit_transform(X, y), clone(ranks).fit_transform(X))
    for params, words in [({"supervised": True}, "without labels"), ({"precision": "bf16"}, "no products")]:
        with pytest.raises(ValueError, match=words):
            clone(ranks).set_params(**params).fit(X, y)
