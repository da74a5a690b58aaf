"""Run with `python -m unittest experiments.tests` in tools/, with ppe built and installed."""

import json
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import numpy as np

from . import data, figures, folds, methods, pages, recipe_tables, running, tables, tori
from .data import Maker, Size
from .paired import interval
from .plans import plans
from .programs import output_of
from .results import Result, read

ROOT = Path(__file__).parents[2]
PPE = ROOT / "target/release/ppe"
IN_FULL = running.Budget(None, None, None, {}, Size())


def result(name: str, method: str, scores: list[float], **others: object) -> Result:
    asked = dict(set=name, method=method, folds=len(scores), seeds=1, trials=0, changes={}, size={})
    return {**asked, "score": np.mean(scores), "scores": scores, "validation": 0.25, **others}


def numbered(count: int) -> folds.Diagrams:
    """Diagram i has i % 3 points, each born at i."""
    sizes = np.arange(count) % 3
    births = np.repeat(np.arange(count), sizes)
    offsets, labels = np.r_[0, np.cumsum(sizes)], np.arange(count) % 2
    return {"points": np.c_[births, births], "channels": 0 * births, "offsets": offsets, "labels": labels}


class Folds(unittest.TestCase):
    def test_each_fold_has_its_share_of_each_class(self) -> None:
        given = folds.for_testing(numbered(100), 4)
        pairs = folds.training_and_test_rows(given["splits"])
        self.assertEqual(len(pairs), 4)
        for train, test in pairs:
            self.assertEqual(np.bincount(given["labels"][test]).tolist(), [5, 5])
            self.assertEqual(sorted([*train, *test]), list(range(100)))

    def test_choosing_never_sees_the_test_rows(self) -> None:
        fixed = numbered(60) | {"splits": np.array(["train", "valid", "test", "train"] * 15)}
        for given in (numbered(60), fixed):
            ((_, test),) = folds.training_and_test_rows(folds.for_testing(given, 1)["splits"])
            inner, rest = folds.for_choosing(given, 3), np.setdiff1d(range(60), test)
            self.assertEqual(inner["points"][:, 0].tolist(), np.repeat(rest, rest % 3).tolist())
            self.assertEqual(np.diff(inner["offsets"]).tolist(), (rest % 3).tolist())
            self.assertEqual(inner["labels"].tolist(), (rest % 2).tolist())


class Protocol(unittest.TestCase):
    def test_every_row_of_the_paper_is_in_an_experiment(self) -> None:
        planned = {method.title for plan in plans(has_mcb_c=False).values() for _, method in plan}
        self.assertEqual(planned, set(figures.by_title()))
        self.assertEqual(planned, {method.title for method in methods.ALL})

    def test_only_the_searched_rows_have_trials(self) -> None:
        def counts(which: data.Data, method: methods.Method) -> list[int]:
            return [IN_FULL.request(which, method)[key] for key in ("trials", "folds", "seeds")]

        self.assertEqual(counts(data.ORBITS, methods.PPE), [30, 10, 5])
        self.assertEqual(counts(data.ORBITS, methods.FOURIER_TRANSFORMER), [0, 10, 5])
        self.assertEqual(counts(data.LARGE[0], methods.PPE), [0, 1, 5])
        self.assertEqual(counts(data.noisy(0.1), methods.MLP_TRANSFORMER), [0, 1, 3])

    def test_a_change_replaces_the_protocol(self) -> None:
        settings = running.settings_of(data.ORBITS, methods.XPERT, {"batch": 4})
        self.assertEqual((settings["batch"], settings["orbit"], settings["recipe"]), (4, True, "paper"))
        self.assertNotIn("orbit", running.settings_of(data.GRAPHS[0], methods.XPERT, {}))


class Tables(unittest.TestCase):
    def test_a_cell_is_chosen_by_its_budget_and_not_by_its_score(self) -> None:
        plain, searched = result("DHFR", "ppe", [0.7] * 10), result("DHFR", "ppe", [0.6] * 10, trials=3)
        changed = result("DHFR", "ppe", [0.9] * 10, seeds=5, changes={"layers": 1})
        results = [result("DHFR", "ppe", [0.8] * 3), changed, plain, searched]
        text = tables.scores(results, ["DHFR"], [methods.PPE, methods.FOURIER_TRANSFORMER, methods.XPERT])
        self.assertIn("|PPE|**60.0** (80.0)|(73.2)|3 × 10 × 1|", text)
        self.assertIn("|Fourier, Transformer|**70.0** (79.6)|(72.6)|1 × 10 × 1|", text)
        self.assertIn("|xPerT|(75.8)|(69.3)| |", text)
        others = tables.variations(results, ["DHFR"], [methods.PPE]).splitlines()[2:]
        self.assertEqual(others, ["|PPE|90.0 [25.0]|1 × 10 × 5, `layers=1`|"])

    def test_the_mean_of_tu8_needs_every_fold_of_every_set(self) -> None:
        whole = [result(name, "ppe", [0.72] * 10) for name in data.TU8]
        self.assertIn("|72.0 (73.2)|", tables.scores(whole, ["COX2"], [methods.PPE]))
        whole[0] = result("MUTAG", "ppe", [0.72] * 9)
        self.assertIn("|(73.2)|", tables.scores(whole, ["COX2"], [methods.PPE]))

    def test_a_contrast_pairs_shared_folds_of_like_runs(self) -> None:
        pair, fourier = tables.CONTRASTS["Fourier − MLP, Transformer"], result("DHFR", "ppe", [0.6, 0.8, 0.1])
        other = result("DHFR", "mlp+transformer", [0.5, 0.7])
        self.assertEqual(tables.contrast([fourier, other], ["DHFR"], *pair), "+10.0 ± 0.0 (+18.9)")
        smaller = other | {"changes": {"layers": 1}}
        self.assertEqual(tables.contrast([fourier, smaller], ["DHFR"], *pair), "(+18.9)")

    def test_independent_sets_narrow_the_interval(self) -> None:
        each = [1.0, 3.0] * 5
        error = ((1 / 10 + 1 / 9) * 10 / 9) ** 0.5
        np.testing.assert_allclose(interval([each]), [2, 2.2622 * error], rtol=1e-4)
        np.testing.assert_allclose(interval([each, each]), [2, 2.1009 * error / 2**0.5], rtol=1e-4)

    def test_the_default_recipes_mean_needs_every_fold_of_every_set(self) -> None:
        def default(name: str, count: int) -> Result:
            return result(name, "default", [0.5] * count, seconds=2, device="CPU")

        whole = [default(name, 10) for name in data.TU8]
        self.assertIn("|TU8|50.0|", recipe_tables.test_scores(whole))
        self.assertIn("|TU8| |", recipe_tables.test_scores(whole[1:]))
        partial = recipe_tables.test_scores([*whole[1:], default("MUTAG", 3)])
        self.assertIn("|TU8| |", partial)
        self.assertIn("|MUTAG|50.0 (3 of 10 folds, 2 s)|", partial)

    def test_only_the_marked_part_of_a_page_is_replaced(self) -> None:
        page = Path(self.enterContext(tempfile.TemporaryDirectory())) / "page.md"
        page.write_text(f"a\n{pages.START}candidates -->\nold\n{pages.END}\nb\n")
        new = recipe_tables.validation_scores([])
        self.assertEqual(pages.filled(page, []), page.read_text().replace("old\n", new))
        page.write_text("a\n")
        self.assertRaises(ValueError, pages.filled, page, [])

    def test_the_manual_holds_the_recorded_results(self) -> None:
        page = ROOT / "docs/accuracy.md"
        made = pages.filled(page, read(ROOT / "tools/experiments/results.jsonl"))
        self.assertEqual(made, page.read_text(encoding="utf-8"))


class StandIns(unittest.TestCase):
    def test_sprinkles_lift_a_few_points_a_little(self) -> None:
        clouds, labels = tori.clouds(per_class=1)
        from_ring = np.hypot(np.hypot(clouds[..., 0], clouds[..., 1]) - 1, clouds[..., 2])
        plain, sprinkled = from_ring - from_ring.min(axis=1, keepdims=True)
        self.assertEqual(labels.tolist(), [0, 1])
        self.assertLess(plain.max(), 1e-9)
        self.assertTrue(0.05 < sprinkled.max() < 0.1 and 0.05 < np.mean(sprinkled > 1e-9) < 0.15)

    def test_voids_are_dropped(self) -> None:
        channels, offsets = np.array([0, 2, 1, 2, 1]), np.array([0, 3, 4, 5])
        kept = data.without_voids({"points": np.arange(5), "channels": channels, "offsets": offsets})
        self.assertEqual((kept["points"].tolist(), kept["offsets"].tolist()), ([0, 2, 4], [0, 2, 2, 3]))


class Commands(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.results = self.folder / "results.jsonl"
        self.maker = Maker(PPE, self.folder, self.folder, Size(10, 20))

    def run_tool(self, words: str, *paths: Path) -> subprocess.CompletedProcess[str]:
        toy = "--device cpu --seeds 1 --per-class 10 --points 20 --change epochs=2 warmup=0 width=32 layers=1"
        command = [sys.executable, ROOT / "tools/experiment.py", *words.split(), *paths, *toy.split()]
        command += ["--ppe", PPE, "--results", self.results]
        return subprocess.run(list(map(str, command)), capture_output=True, text=True)

    def test_a_second_run_measures_only_what_is_missing(self) -> None:
        self.assertEqual(self.run_tool("noise --methods ppe").returncode, 0)
        self.assertEqual(self.run_tool("noise --methods ppe --deadline 0").returncode, 0)
        late = self.run_tool("noise --deadline 0")
        self.assertEqual((late.returncode, late.stderr.count("the deadline passed")), (1, 8))
        self.assertEqual([one["settings"]["channel_embedding"] for one in read(self.results)], [False] * 8)

    def test_a_baseline_takes_its_own_settings(self) -> None:
        method = methods.SUMMARIES["betti-forest"]
        # No split can leave so many diagrams in both leaves, so the forest can only guess one class.
        request = running.Budget(2, 1, 0, {"trees": 3, "leaf": 40}, Size()).request(data.ORBITS, method)
        found = running.Runner(self.maker, "cpu").measure(data.ORBITS, method, request)
        self.assertEqual((found["scores"], found["majority"]), ([0.2, 0.2], 0.2))

    def test_the_default_recipe_and_atol_are_scored_on_the_same_folds(self) -> None:
        done = self.run_tool("default --sets ORBIT5K --methods single atol --folds 2")
        single, atol = read(self.results)
        self.assertEqual((single["settings"]["members"], single["settings"]["coordinates"]), (1, "power"))
        self.assertEqual((len(single["scores"]), len(atol["scores"])), (2, 2))
        self.assertEqual(done.stdout.count("2 of 10 folds"), 2)

    def test_a_candidate_is_measured_again_when_its_file_changes(self) -> None:
        file = self.folder / "mine.toml"
        for members in (1, 1, 2):
            file.write_text(f"members = {members}")
            done = self.run_tool("candidates --sets ORBIT5K --candidates", file)
        found = [(len(one["scores"]), one["settings"]["members"]) for one in read(self.results)]
        self.assertEqual(found, [(3, 1), (3, 2)], done.stderr)
        self.assertIn("|mine|", done.stdout)

    def test_an_unknown_name_is_refused(self) -> None:
        self.assertIn("'MUTAG' is not one of tori", self.run_tool("donuts --sets MUTAG").stderr)
        self.assertFalse(self.results.exists())

    def test_the_cap_sweep_takes_the_folds_of_given_clouds(self) -> None:
        clouds, labels = tori.clouds(per_class=6, points=20)
        np.savez(self.folder / "given.npz", points=clouds, labels=labels, splits=np.arange(12) % 3)
        done = self.run_tool("cap --folds 2 --mcb-c", self.folder / "given.npz")
        found = [(len(one["scores"]), one["settings"]["max_points"]) for one in read(self.results)]
        self.assertEqual(found, [(2, 512), (2, 1024), (2, 2048)], done.stderr)

    def test_the_interval_is_that_of_ppe_compare(self) -> None:
        file = self.folder / "orbits.npz"
        np.savez(file, allow_pickle=False, **self.maker.diagrams(data.ORBITS, 4))
        options = "--methods mlp --body mean --members 1 --epochs 2 --seeds 1 --no-checkpoint --json"
        printed = output_of([PPE, "compare", file, "--device", "cpu", *options.split()])
        first, second = json.loads(printed)["methods"]
        mean, reach = interval([np.subtract(second["folds"], first["folds"]).tolist()])
        self.assertGreater(reach, 0)
        np.testing.assert_allclose([mean - reach, mean + reach], second["difference"]["interval"])
