"""Results that must be right by default, and hints that can be followed."""

import inspect
import re
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import cross_val_score
from support import ROOT, TINY, toy

import ppe
from ppe import _messages
from ppe.baselines import BaselineClassifier

QUICK = TINY | {"epochs": 1}
STUDY = QUICK | {"folds": 2, "seeds": 1}


def library_code():
    """Each line of Rust whose messages can reach Python, without comments and unit tests."""
    for folder in ("src", "kernels/src", "python/src"):
        for path in (ROOT / folder).rglob("*.rs"):
            if not {"cli", "bench"} & set(path.relative_to(ROOT).parts):
                code = path.read_text().partition("#[cfg(test)]")[0]
                yield from ((path, line) for line in code.splitlines() if not line.strip().startswith("//"))


def test_every_option_in_a_message_is_a_parameter():
    calls = [ppe.read, ppe.graph_diagrams, ppe.Diagrams, ppe.search, ppe.PPEEncoder, ppe.PPEEncoder.fit]
    calls.append(ppe.write)
    known = {name for call in calls for name in inspect.signature(call).parameters} | {"seed"}
    options = {name for _, line in library_code() for name in re.findall(r'\bflag\("([^"]+)"\)', line)}
    assert {"no-node-labels", "task", "max-memory"} <= options
    names = {re.match(r"`(\w+)", _messages.parameter(option, None))[1] for option in options}
    assert names - known == set()


def test_no_message_spells_an_option_itself():
    # The compiler's options are no user's, and `ppe doctor` and a report speak of the command line.
    exempt = {"nvrtc.rs", "diagnosis.rs", "page"}
    found = [
        f"{path.name}: {line.strip()}"
        for path, line in library_code()
        if re.search(r"(?<![\w-])--[a-z]{2}", line) and not exempt & set(path.parts)
    ]
    assert found == []


def test_a_hint_names_the_real_parameter_and_leaves_the_users_text_alone(tmp_path):
    for name, text in {"A": "1, 2", "graph_indicator": "1\n1", "node_labels": "C --task\nN"}.items():
        (tmp_path / f"T_{name}.txt").write_text(text)
    with pytest.raises(ValueError, match="pass `node_labels=False`"):
        ppe.graph_diagrams(tmp_path)
    assert len(ppe.graph_diagrams(tmp_path, node_labels=False)) == 1
    with pytest.raises(ValueError, match='every diagram has the class "a --task"'):
        ppe.cross_validate(toy(4)[0], ["a --task"] * 4)
    with pytest.raises(ValueError, match="give y"):
        ppe.cross_validate(toy(4)[0])


@pytest.mark.parametrize(
    "estimator",
    [
        ppe.PPEClassifier(**QUICK),
        ppe.PPERegressor(**QUICK),
        ppe.PPEEncoder(supervised=False),
        BaselineClassifier("atol-forest", centres=2),
    ],
)
def test_fit_refuses_a_mix_of_training_and_test_rows(estimator):
    data = ppe.Diagrams(toy(12)[0], labels=[0, 1] * 6, splits=["train"] * 6 + ["valid"] * 2 + ["Test"] * 4)
    with pytest.raises(ValueError, match="4 of its 12 diagrams as test rows\n.*`ignore_splits=True`"):
        estimator.fit(data)
    estimator.fit(data, ignore_splits=True).fit(data[:8]).fit(data[8:])
    estimator.fit(ppe.Diagrams(data, splits=[0, 1, 2] * 4))


def test_a_comparison_on_random_folds_fits_estimators_to_any_rows():
    data = ppe.Diagrams(toy(12)[0], labels=[0, 1] * 6, splits=["train"] * 8 + ["test"] * 4)
    methods = {"mine": ppe.PPEClassifier(**QUICK), "big": "clip=1e+3", "svm": "atol-forest+centres=2"}
    with pytest.warns(ppe.PPEWarning, match="`splits` are not used") as heard:
        found = ppe.compare(data, methods=methods, **STUDY)
    assert len(heard) == 1 and found["big"]["settings"]["clip"] == 1000 and found["mine"]["mean"] is not None


def test_many_whole_floats_need_a_task(tmp_path):
    X, amounts = toy(66)[0], np.arange(66) % 11
    ppe.write(tmp_path / "a.npz", X, amounts.astype(float))
    for call in [
        lambda: ppe.cross_validate(X, amounts.astype(float), **STUDY),
        lambda: ppe.make_folds(X, pd.Series(amounts, dtype="float32")),
        lambda: ppe.make_folds(ppe.read(tmp_path / "a.npz")),
        lambda: ppe.PPEEncoder(**QUICK).fit(X, [float(own) for own in amounts]),
    ]:
        with pytest.raises(ValueError, match='`task="regression"` or `task="classes"`'):
            call()
    for task in ("classes", "regression"):
        assert ppe.make_folds(X, amounts.astype(float), task=task).task == task
    for y in (amounts, amounts.astype(object), amounts % 10 * 1.0):
        assert ppe.make_folds(X, y).task == "classes"
    assert len(ppe.PPEClassifier(**QUICK).fit(X, amounts.astype(float)).classes_) == 11


def test_a_classifier_of_two_numbers_never_becomes_a_regression():
    with pytest.raises(ValueError, match="rmse cannot score the task classes"):
        ppe.PPEClassifier(metric="rmse").fit(toy(4)[0], [0, 1] * 2)


@pytest.mark.parametrize("estimator", [ppe.PPEClassifier(**QUICK), BaselineClassifier(centres=2)])
@pytest.mark.parametrize(
    "diagram",
    [
        lambda common, rare: [common, rare],
        lambda common, rare: {"a": [(0, tuple(own)) for own in common] + [(1, tuple(own)) for own in rare]},
        lambda common, rare: {"a": common, "b": rare},
    ],
)
def test_a_channel_that_one_diagram_has_gives_a_warning_and_a_score(estimator, diagram):
    X, y = toy(12)
    X = [diagram(own, own[: 2 * (row == 5)]) for row, own in enumerate(X)]
    with pytest.warns(ppe.PPEWarning, match=r"left out.* \(2 here\)"):
        assert np.isfinite(cross_val_score(estimator, X, y, cv=3, error_score="raise")).all()


def test_a_diagram_without_loops_gives_no_warning():
    X = [{"height": [(0, (0.0, 1.0 + row))] + [(1, (0.5, 0.9))] * (row % 2)} for row in range(12)]
    for encoder in (ppe.PPEEncoder(**QUICK), ppe.PPEEncoder(supervised=False)):
        encoder.fit(X, [0, 1] * 6)
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            np.testing.assert_allclose(encoder.transform(X[4:5]), encoder.transform(X)[4:5], atol=1e-5)


def test_a_filtration_is_missed_only_if_training_would_not_have_lacked_it():
    X = [{"carbon": own} | ({"halogen": own} if row % 2 else {}) for row, own in enumerate(toy(40)[0])]
    encoder = ppe.PPEEncoder(supervised=False).fit(X)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        encoder.transform(X[:4:2])
    for name, given in [("halogen", X[::2]), ("carbon", [{"halogen": X[1]["halogen"]}])]:
        with pytest.warns(ppe.PPEWarning, match=f'no channel "{name}"'):
            encoder.transform(given)


@pytest.mark.parametrize("wrap", [lambda column: column, lambda column: column.to_frame("rips")])
def test_fit_transform_keeps_the_index(wrap):
    X, y = toy(6)
    frame = wrap(pd.Series(X, index=list("fedcba")))
    for estimator in (ppe.PPEEncoder(supervised=False), ppe.PPEClassifier(**QUICK)):
        vectors = estimator.set_output(transform="pandas").fit_transform(frame, y)
        assert list(vectors.index) == list("fedcba") and vectors.equals(estimator.transform(frame))
