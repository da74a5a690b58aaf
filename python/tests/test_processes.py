"""The GIL, progress, Ctrl-C, forks and the command."""

import json
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
from support import TINY, command, python

import ppe

# Each would take minutes or hours.
ENDLESS = {
    "fit": "ppe.PPEClassifier(**TINY | {'epochs': 10**6}, verbose=ready).fit(X, y)",
    "cross_validate": "ppe.cross_validate(X, y, **TINY | {'epochs': 10**6}, verbose=ready)",
    "search": "ppe.search(X, y, **TINY | {'epochs': 10**6}, verbose=ready)",
    "predict": "deep.predict([np.tile(X[0], (400, 1))] * 3000)",
    "explain": "deep.explain([np.tile(X[0], (50, 1)) + np.linspace(0, 1, 50 * len(X[0]))[:, None]] * 3000)",
    "orbits": "ppe.orbit_diagrams(10**4, 3000, verbose=ready)",
}


def test_ctrl_c_stops_each_long_call_and_leaves_python_usable():
    script = """
        import json, os, signal, sys, threading
        import numpy as np, ppe
        from support import TINY, toy

        X, y = toy()
        deep = ppe.PPEClassifier(**TINY | {"layers": 8, "width": 256, "epochs": 1}).fit(X, y)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for name, call in json.loads(sys.argv[1]).items():
            # From another thread, so that the signal does not land in the callback.
            timer = threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT))
            ready = deep.verbose = lambda progress: timer.ident or timer.start()
            try:
                eval(call)
            except KeyboardInterrupt:
                print(name)
        print(deep.predict(X).shape)
    """
    assert python(script, json.dumps(ENDLESS)).split() == [*ENDLESS, "(40,)"]


@pytest.mark.parametrize("call", ["fit", "predict"])
def test_other_threads_run_during_a_call(call, data, classifier):
    X, y = data
    many = ppe.Diagrams(X * 1000)
    work = {"fit": lambda: ppe.PPEClassifier(**TINY).fit(X, y), "predict": lambda: classifier.predict(many)}[
        call
    ]
    ticks, stop = [], threading.Event()

    def tick():
        while not stop.wait(1e-4):
            ticks.append(None)

    thread, interval = threading.Thread(target=tick), sys.getswitchinterval()
    # The other thread now runs only if this one gives up the GIL.
    sys.setswitchinterval(1000)
    try:
        thread.start()
        before = len(ticks)
        work()
        during = len(ticks) - before
    finally:
        stop.set()
        sys.setswitchinterval(interval)
        thread.join()
    assert during > 0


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
