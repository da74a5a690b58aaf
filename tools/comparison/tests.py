"""From tools/: python -m unittest comparison.tests"""

import json
import math
import sys
import tempfile
import time
import unittest
from pathlib import Path

from .results import Machine, Results
from .rows import OURS, ROWS
from .sitting import TOOLS, figures
from .table import tables
from .turns import Job, Outcome, Turns

FIXTURES = TOOLS.parent / "tests" / "fixtures"
STEP = "Training step, NCI1, batch 64, one run"
HANG = "import time; time.sleep(600)"


def python(code: str) -> list[str]:
    return [sys.executable, "-c", code]


class Tables(unittest.TestCase):
    def cells(self, label: str) -> list[list[str]]:
        lines = tables(Results([FIXTURES / "comparison.v1.jsonl"])).splitlines()
        return [line.split("|")[2:-1] for line in lines if line.startswith(f"|{label}|")]

    def test_the_ratio_is_against_the_fastest_rival_on_the_same_machine(self) -> None:
        speed, start, other_machine = self.cells(STEP)
        self.assertEqual(speed[:4], ["3.50x", "4x, **missed**", "200 µs", "700 µs (cudnn)"])
        self.assertEqual(speed[4:6], ["600 µs (packed-cls) 3.00x", "25% (bytes)"])
        self.assertEqual(speed[6], "efficient failed: no kernel / here")
        self.assertEqual(start, ["100 ms", "5.00 s", "1 MiB", "2 MiB", "3 MiB", "1,000", "20"])
        self.assertEqual(other_machine[:4], ["", "4x", "", "100 µs (packed)"])

    def test_whatever_weakens_a_ratio_is_in_its_row(self) -> None:
        cells = self.cells("Training step, NCI1, batch 64, 50 runs")[0]
        self.assertEqual(cells[:2], ["4.00x", "3x, met"])
        self.assertEqual(cells[-1], "not run: cudnn, efficient; **unequal batches**; noisy: packed")

    def test_a_stopped_peer_gives_only_its_least_bound(self) -> None:
        self.assertEqual(self.cells("50-run protocol, MUTAG")[0][:2], ["> 2.00x", "3x, undecided"])

    def test_a_report_of_ppe_bench_is_stored_and_read_back(self) -> None:
        report, row, machine = (FIXTURES / "bench.v1.json").read_text(), ROWS["cpu"][0], Machine("cpu", "a")
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "results.jsonl"
            Results().append(path, machine, row, OURS, figures(row, OURS, Outcome(report)))
            results = Results([path])
            self.assertEqual(
                results.get(machine, row, OURS)["seconds"], json.loads(report)["cases"][0]["seconds"]
            )
            self.assertEqual(tables(results).count(row.label), 2)
            path.write_text(path.read_text() + '{"version": 2}\n')
            self.assertRaisesRegex(ValueError, "line 2", Results, [path])
        self.assertIn("error", figures(row, OURS, Outcome("not JSON")))


class TakingTurns(unittest.TestCase):
    def setUp(self) -> None:
        self.outcomes: dict[str, Outcome] = {}

    def job(self, name: str, code: str, waits: bool = False) -> Job:
        return Job(python(code), lambda outcome: self.outcomes.update({name: outcome}), waits=waits)

    def test_failures_do_not_stop_the_others(self) -> None:
        slow, unwarmed = self.job("slow", HANG), self.job("unwarmed", "print(1)")
        slow.limit, unwarmed.warm_up = lambda: 0.1, python("exit(3)")
        crash = self.job("crash", "raise OSError('no card')", waits=True)
        good = self.job("good", "print('ready', flush=True); input(); print(7)", waits=True)
        Turns(2, math.inf, math.inf).run([slow, crash, unwarmed, good])
        self.assertTrue(self.outcomes["slow"].stopped)
        self.assertEqual(self.outcomes["crash"].error, "OSError: no card")
        self.assertEqual(self.outcomes["unwarmed"].error, "exit status 3")
        self.assertEqual((self.outcomes["good"].output, self.outcomes["good"].error), ("ready\n7\n", None))

    def test_a_job_that_never_gets_ready_is_given_up(self) -> None:
        Turns(1, 0.1, math.inf).run([self.job("stuck", HANG, waits=True)])
        self.assertEqual(self.outcomes["stuck"].error, "not ready after 0.1 s")
        Turns(1, math.inf, time.monotonic() + 0.1).run([self.job("late", HANG, waits=True)])
        self.assertNotIn("late", self.outcomes)

    def test_the_others_are_paused_during_a_turn_and_go_on_after_it(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            pid, done = (repr(f"{folder}/{name}") for name in ("pid", "done"))
            wait = "import os, time\nwhile not os.path.lexists({}): time.sleep(0.01)\n"
            ready = "print('ready', flush=True); input()\n"
            other = f"import os; os.symlink(f'/proc/{{os.getpid()}}', {pid})\n" + wait.format(done) + ready
            look = (
                f"while 'stopped' not in open({pid} + '/status').read(): time.sleep(0.01)\nopen({done}, 'w')"
            )
            jobs = [self.job("other", other, True), self.job("timed", wait.format(pid) + ready + look, True)]
            Turns(2, math.inf, time.monotonic() + 60).run(jobs)
        self.assertEqual({name: o.error for name, o in self.outcomes.items()}, {"timed": None, "other": None})
