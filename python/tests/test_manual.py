"""The Python in the manual runs."""

import re

import numpy as np
import pytest
from support import ROOT

pytestmark = pytest.mark.filterwarnings("ignore::ppe.PPEWarning")


def run(page):
    """Runs the page's blocks in order."""
    text = (ROOT / page).read_text()
    blocks = re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    names = {}
    for block in blocks:
        exec(block, names)
    return names


def test_the_python_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run("docs/python.md")
    assert names["scores"].mean > 0.9 and names["found"].mean > 0.9


def test_the_baselines_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert [own["trials"] for own in run("docs/methods.md")["found"].methods] == [1, 1, 1, 1, 5]


def test_the_tutorial_on_a_small_stand_in(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    labels = np.arange(20) // 10
    points = np.random.default_rng(0).normal(size=(20, 12, 3))
    points /= np.linalg.norm(points, axis=2, keepdims=True) * (1 + 2 * labels[:, None, None])
    class_names = np.array(["large", "small"])
    model_names = [f"{class_names[label]}{row % 10}" for row, label in enumerate(labels)]
    np.savez("shapes20.npz", points=points, labels=labels, class_names=class_names, model_names=model_names)
    names = run("docs/tutorial.md")
    assert names["scores"].mean > 0.9
    assert (tmp_path / "report" / "report.html").exists() and (tmp_path / "points.svg").exists()


def test_the_page_on_work_without_labels():
    names = run("docs/unlabelled.md")
    is_ring = np.arange(40) < 20
    assert (is_ring[names["neighbours"][:, 0]] == is_ring).all()
    assert len(set(zip(names["clusters"].labels_, is_ring, strict=True))) == 2
    assert names["strangeness"][:5].max() < names["strangeness"][5:].min() and names["test"].pvalue < 0.01
    assert {name.split()[0] for name in names["encoder"].get_feature_names_out()} == {"0", "1"}
