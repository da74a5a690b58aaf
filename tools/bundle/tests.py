"""From tools/: python -m unittest bundle.tests. tools/test runs a whole bundle as well, on the emulator."""

import contextlib
import io
import json
import math
import sys
import tempfile
import time
import unittest
from pathlib import Path
from typing import Any
from unittest import mock

import side_by_side
from comparison.rows import ROWS

from . import stages
from .results import FAILED, PASSED, SKIPPED, UNFINISHED, Results
from .running import Runner, Stage, Step, Unavailable
from .site import ROOT, Site

HANG = "import time; time.sleep(600)"


def step(name: str, code: str, **options: Any) -> Step:  # noqa: ANN401
    return Step(name, [sys.executable, "-c", code], **options)


def stage(name: str, *steps: Step, seconds: float = 0) -> Stage:
    return Stage(name, seconds, lambda _: list(steps))


class InFolder(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.file, self.site = self.folder / "results.json", Site(self.folder, None, "a card")


class Running(InFolder):
    def run_stages(self, *chosen: Stage, seconds: float = math.inf) -> dict[str, Any]:
        results = Results(self.file, "a bundle", {"card": self.site.card})
        with contextlib.redirect_stdout(io.StringIO()):
            Runner(self.site, results, 2).run(list(chosen), time.monotonic() + seconds)
        return json.loads(self.file.read_text())["stages"]

    def counted(self, name: str, code: str = "") -> Step:
        return step(
            name, f"print({name!r}, file=open({str(self.folder / 'calls')!r}, 'a'), flush=True)\n{code}"
        )

    def calls(self) -> list[str]:
        return (self.folder / "calls").read_text().split()

    def test_no_failure_stops_what_follows(self) -> None:
        def lacking(_: Site) -> list[Step]:
            raise Unavailable("no tool")

        found = self.run_stages(
            stage("crash", step("a", "raise OSError('no card')"), step("b", "print('[7]')", reports=True)),
            Stage("absent", 0, lambda site: stages.tests(site, "ops")),
            stage("wrong", step("a", "print('test result: ok. 0 passed')", objection=stages.no_test_passed)),
            stage("garbled", step("a", "print('?')", objection=json.loads)),
            stage("empty"),
            Stage("lacking", 0, lacking),
            stage("silent", step("a", "import sys; print('SKIPPED: why', file=sys.stderr)")),
            stage("last", step("a", "")),
        )
        self.assertEqual([own["outcome"] for own in found.values()], [FAILED] * 5 + [SKIPPED] * 2 + [PASSED])
        crash, after = found["crash"]["steps"].values()
        self.assertEqual(
            (crash["note"], after["outcome"], after["output"]), ("OSError: no card", PASSED, [7])
        )

    def test_a_second_run_does_only_what_has_not_passed(self) -> None:
        chosen = (
            stage("one", self.counted("a")),
            stage("two", self.counted("b", "exit(1)"), self.counted("c")),
        )
        for _ in range(2):
            self.run_stages(*chosen)
        self.assertEqual(self.calls(), ["a", "b", "c", "b"])

    def test_a_stage_that_hangs_leaves_the_later_ones_their_time(self) -> None:
        hanging = stage("hangs", step("a", HANG), self.counted("never"), seconds=0.1)
        with mock.patch.object(Runner, "run_stage", autospec=True, side_effect=Runner.run_stage) as run_stage:
            found = self.run_stages(hanging, stage("later", self.counted("later"), seconds=600), seconds=2)
        self.assertEqual([own["outcome"] for own in found.values()], [UNFINISHED, PASSED])
        self.assertEqual(self.calls(), ["later"])
        self.assertEqual(
            [call.args[1].name for call in run_stage.call_args_list], ["hangs", "later", "hangs"]
        )

    def test_a_step_gets_its_file_back_on_another_machine(self) -> None:
        file = self.folder / "kept"
        code = f"import sys; open({str(file)!r}, 'a').write(sys.argv[1]); exit(1)"
        for _ in range(2):
            self.run_stages(stage("one", step("a", code, resumes_from=file)))
            file.unlink()
        self.assertEqual(json.loads(self.file.read_text())["files"], {"kept": "--deadline" * 2})

    def test_another_runs_results_are_refused_and_kept(self) -> None:
        self.run_stages(stage("one", step("a", "")))
        before = self.file.read_text()
        for bundle, card in (("a later bundle", "a card"), ("a bundle", "another card")):
            with self.assertRaisesRegex(ValueError, "is from bundle a bundle on a card"):
                Results(self.file, bundle, {"card": card})
        self.assertEqual(self.file.read_text(), before)
        self.file.write_text("[]")
        self.assertRaisesRegex(ValueError, "not a bundle's results", Results, self.file, "", {"card": ""})


class OnlyOnACard(InFolder):
    def test_each_step_of_the_table_selects_rows_with_both_sides(self) -> None:
        (self.folder / "data").mkdir()
        for name in ("MUTAG", "NCI1", "ORBIT5K"):
            (self.folder / "data" / f"{name}.npz").touch()
        with mock.patch.object(stages, "require"):
            steps = stages.side_by_side(self.site)
        self.assertEqual(len(steps), 4)
        for own in steps:
            args = side_by_side.parser().parse_args([*own.command[2:], "--deadline", "1"])
            rows = [
                row for row in ROWS[args.device] if row.section in args.sections and row.data in args.sets
            ]
            self.assertTrue(rows and all(set(row.rivals) & set(args.modes) for row in rows), own.name)

    def test_the_doctor_fails_on_a_card_whose_models_differ_from_the_cpus(self) -> None:
        (doctor,) = stages.doctor(self.site)

        def objection(auto: str, part: str) -> str | None:
            finding = {"part": part, "ok": False, "detail": "it differs", "help": "report it"}
            return doctor.objection(json.dumps({"auto": auto, "findings": [finding]}))

        self.assertEqual(objection("cuda:0", "check"), "it differs; report it")
        self.assertEqual(objection("cpu", "cuda:0"), "it differs; report it")
        self.assertIsNone(objection("cuda:0", "cache"))

    def test_no_bundled_test_has_a_path_of_the_build_in_it(self) -> None:
        """Such a path would still work in a rehearsal on the machine that built it."""
        patterns = ("ops/**/*.rs", "product/*.rs", "support/*.rs", "cuda/wrappers.rs", "cuda/device.rs")
        files = [file for pattern in patterns for file in (ROOT / "tests").glob(pattern)]
        lines = [line for file in files for line in file.read_text().splitlines() if 'env!("CARGO_' in line]
        self.assertEqual([line for line in lines if "CARGO_PKG_" not in line and "PPE_BIN" not in line], [])
        self.assertTrue(any("PPE_BIN" in line for line in lines))
