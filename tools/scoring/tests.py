"""Run with `python -m unittest scoring.tests` in tools/."""

import unittest

import numpy as np

from . import sets, tables
from .methods import Result


def numbered(count: int) -> sets.Diagrams:
    """Diagram i has i % 3 points, each born at i."""
    sizes = np.arange(count) % 3
    births = np.repeat(np.arange(count), sizes)
    offsets, labels = np.r_[0, np.cumsum(sizes)], np.arange(count) % 2
    return {"points": np.c_[births, births], "channels": 0 * births, "offsets": offsets, "labels": labels}


def result(name: str, folds: int) -> Result:
    return dict(method="default", set=name, score=0.5, folds=folds, seeds=1, seconds=2, device="CPU")


class Folds(unittest.TestCase):
    def test_each_fold_has_its_share_of_each_class(self) -> None:
        data = sets.for_testing(numbered(100), 4)
        pairs = sets.training_and_test_rows(data["splits"])
        self.assertEqual(len(pairs), 4)
        for train, test in pairs:
            self.assertEqual(np.bincount(data["labels"][test]).tolist(), [5, 5])
            self.assertEqual(sorted([*train, *test]), list(range(100)))

    def test_choosing_never_sees_the_test_rows(self) -> None:
        fixed = numbered(60) | {"splits": np.array(["train", "valid", "test", "train"] * 15)}
        for data in (numbered(60), fixed):
            ((_, test),) = sets.training_and_test_rows(sets.for_testing(data, 1)["splits"])
            inner, rest = sets.for_choosing(data, 3), np.setdiff1d(range(60), test)
            self.assertEqual(inner["points"][:, 0].tolist(), np.repeat(rest, rest % 3).tolist())
            self.assertEqual(np.diff(inner["offsets"]).tolist(), (rest % 3).tolist())
            self.assertEqual(inner["labels"].tolist(), (rest % 2).tolist())


class Tables(unittest.TestCase):
    def test_the_mean_of_tu8_needs_every_fold_of_every_set(self) -> None:
        whole = [result(name, 10) for name in sets.TU8]
        self.assertIn("|TU8|50.0|", tables.test_scores(whole))
        self.assertIn("|TU8| |", tables.test_scores(whole[1:]))
        partial = tables.test_scores([*whole, result("COX2", 3)])
        self.assertIn("|TU8| |", partial)
        self.assertIn("|COX2|50.0 (3 of 10 folds, 2 s)|", partial)

    def test_only_the_marked_part_of_a_page_is_replaced(self) -> None:
        page = f"a\n{tables.START}old\n{tables.END}b\n"
        self.assertEqual(tables.with_tables(page, "new\n"), page.replace("old", "new"))
        self.assertRaises(ValueError, tables.with_tables, "a\n", "new\n")
