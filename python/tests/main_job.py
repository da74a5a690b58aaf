"""What a new user does first. tools/check_install runs it in a clean environment, outside the checkout."""

import sys
from importlib.util import find_spec
from pathlib import Path

import ppe

assert Path(ppe.__file__).is_relative_to(sys.prefix) and not find_spec("torch")
assert all(Path(ppe.__file__).with_name(name).exists() for name in ["py.typed", "_native.pyi"])

X, y = [[(1, (row / 100, 1.0 + row % 2))] for row in range(20)], ["short", "long"] * 10
ppe.PPEClassifier().fit(X, y).save("python.safetensors")
assert ppe.load("python.safetensors").predict(X).tolist() == y
print("accuracy from Python", ppe.cross_validate(X, y, folds=2, seeds=1).mean)
