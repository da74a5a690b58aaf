"""The GIL, progress, Ctrl-C, forks and the command."""

import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
from support import TINY, command, python

import ppe


def test_long_calls_let_other_threads_run_and_stop_on_ctrl_c():
    script = """
        import os, signal, threading
        import numpy as np, ppe
        from support import TINY, toy

        X, y = toy()
        deep = ppe.PPEClassifier(**TINY | {"layers": 4, "width": 128, "epochs": 1}).fit(X, y)
        large = ppe.Diagrams([np.random.default_rng(0).uniform(0, 1, (2000, 2))] * 3000)
        some, endless = large[:30], TINY | {"epochs": 10**6}
        calls = [
            lambda: ppe.PPEClassifier(**endless).fit(X, y),
            lambda: ppe.cross_validate(X, y, **endless),
            lambda: ppe.search(X, y, **endless),
            lambda: deep.predict(large),
            lambda: deep.transform(large),
            lambda: deep.explain(some),
            lambda: ppe.orbit_diagrams(10**4, 3000),
            lambda: ppe.read("/dev/stdin"),
        ]
        os.dup2(os.pipe()[0], 0)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for call in calls:
            # No call would end for a minute, and this thread cannot send the signal without the GIL.
            threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
            try:
                call()
                print("finished")
            except KeyboardInterrupt:
                print("stopped")
        print(deep.predict(X).shape)
    """
    assert python(script).split() == ["stopped"] * 8 + ["(40,)"]


def test_one_estimator_serves_many_threads(data, classifier):
    with ThreadPoolExecutor(4) as pool:
        rows = list(pool.map(lambda own: classifier.predict_proba([own])[0], data[0]))
    np.testing.assert_allclose(rows, classifier.predict_proba(data[0]), atol=1e-6)


def test_progress_is_shown_only_on_request(data, capfd):
    ppe.PPEClassifier(**TINY).fit(*data).predict(data[0] * 100)
    assert capfd.readouterr() == ("", "")
    model = ppe.PPEClassifier(**TINY, verbose=True).fit(*data)
    shown = capfd.readouterr()
    assert shown.out == "" and "epoch 1" in shown.err
    model.predict(data[0] * 100)
    assert "%" in capfd.readouterr().err


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_forked_child_gets_the_right_answers_while_the_parent_is_busy():
    script = """
        import os, threading, traceback
        import numpy as np, ppe
        from support import TINY, toy

        X, y = toy()
        model, pooled = ppe.PPEClassifier(**TINY).fit(X, y), ppe.PPEEncoder().fit(X)
        limited = ppe.PPEClassifier(**TINY, threads=2).fit(X, y)

        def work():
            return [
                model.predict_proba(X * 50), limited.predict_proba(X), pooled.transform(X),
                ppe.cross_validate(X, y, **TINY, folds=2, seeds=2).predictions,
                ppe.orbit_diagrams(2, 50).packed()[0],
            ]

        def fork(generations):
            if child := os.fork():
                return os.waitpid(child, 0)[1] == 0
            try:
                assert all(map(np.array_equal, work(), expected))
                assert generations == 1 or fork(generations - 1)
                os._exit(0)
            except BaseException:
                traceback.print_exc()
                os._exit(2)

        expected, done = work(), threading.Event()
        def churn():
            while not done.is_set():
                model.predict(X), limited.predict(X)
        threading.Thread(target=churn).start()
        print([fork(2) for _ in range(3)])
        done.set()
    """
    assert python(script, RAYON_NUM_THREADS="2").strip() == "[True, True, True]"


def test_the_wheel_installs_the_command(data, tmp_path):
    assert command("--version").stdout.split() == ["ppe", ppe.__version__] == ["ppe", version("ppe-tda")]
    assert command("nonsense", check=False).returncode == 2
    missing = command("inspect", tmp_path / "missing", check=False)
    assert missing.returncode == 1 and missing.stderr.startswith("error: ")

    ppe.write(tmp_path / "data.npz", *data)
    arguments = ["cv", tmp_path / "data.npz", "--folds", 2, "--seeds", 1, "--epochs", 1, "--report", tmp_path]
    command(*arguments)
    recorded = json.loads((tmp_path / "report.json").read_text())["repeat"]["command"]
    assert recorded == ["ppe", *map(str, arguments)]


def test_ctrl_c_stops_the_command(data, tmp_path):
    ppe.write(tmp_path / "data.npz", *data)
    program = [Path(sys.executable).with_name("ppe"), "cv", tmp_path / "data.npz"]
    with subprocess.Popen(
        [*program, "--epochs", "1000000", "--no-checkpoint"],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            assert process.stderr.readline().startswith(b"device")
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == -signal.SIGINT
        finally:
            process.kill()


def test_importing_loads_nothing_heavy():
    script = "import sys, ppe; print([name for name in ('numpy', 'sklearn', 'torch') if name in sys.modules])"
    assert python(script).strip() == "[]"
    assert all(getattr(ppe, name) for name in ppe.__all__)
