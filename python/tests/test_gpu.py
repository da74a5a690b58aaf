"""The GPU's side, in the emulator: pickles, forks, and finding NVRTC."""

import sys
from importlib.metadata import requires
from importlib.util import find_spec
from pathlib import Path

import pytest
from support import python

FIT = """
    import os, pickle, sys, warnings
    import numpy as np, ppe
    from support import TINY, toy

    X, y = toy(8)
    options = TINY | {"epochs": 2}
    models = [ppe.PPEClassifier(**options | {"device": device}).fit(X, y) for device in ("auto", "cuda")]
    assert all(model.device_.startswith("cuda:0") for model in models)
    expected = models[0].predict_proba(X)
"""


def test_an_estimator_fitted_on_a_gpu_unpickles_without_one(emulator, tmp_path):
    script = FIT + "    pickle.dump((models, expected), open(sys.argv[1], 'wb'))"
    python(script, tmp_path / "models", LD_LIBRARY_PATH=str(emulator), PPE_NVRTC="")
    script = """
        import pickle, sys, warnings
        import numpy as np
        from support import toy

        warnings.simplefilter("error")
        models, expected = pickle.load(open(sys.argv[1], "rb"))
        for model in models:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                np.testing.assert_allclose(model.predict_proba(toy(8)[0]), expected, atol=0.03)
            print(model.device_.split()[0], [str(own.message).split(":")[0] for own in caught])
    """
    printed = python(script, tmp_path / "models", CUDA_VISIBLE_DEVICES="", PPE_EMULATOR_DEVICES="0")
    assert printed.splitlines() == ["cpu []", "cpu ['the model runs on the CPU']"]


def test_a_child_forked_after_cuda_gets_right_answers_or_a_clear_error(emulator):
    script = """
    if child := os.fork():
        assert os.waitpid(child, 0)[1] == 0 and np.array_equal(models[1].predict_proba(X), expected)
        sys.exit()
    with warnings.catch_warnings(record=True) as caught:
        np.testing.assert_allclose(models[0].predict_proba(X), expected, atol=0.03)
    print(models[0].device_.split()[0], str(caught[0].message).splitlines()[0])
    for call in [lambda: models[1].predict(X), lambda: models[1].fit(X, y)]:
        try:
            call()
        except RuntimeError as error:
            print(str(error).splitlines()[0])
    """
    reason = "CUDA was started before this process was forked, and does not survive a fork"
    printed = python(FIT + script, LD_LIBRARY_PATH=str(emulator), PPE_NVRTC="")
    assert printed.splitlines() == [f"cpu the GPU is not used: {reason}", reason, reason]


def test_a_child_forked_before_cuda_uses_it(emulator):
    script = """
    import os, sys, ppe
    from support import TINY, toy
    ppe.PPEClassifier(**TINY).fit(*toy())
    if child := os.fork():
        sys.exit(os.waitpid(child, 0)[1] != 0)
    """
    assert python(script + FIT + "    print('done')", LD_LIBRARY_PATH=str(emulator), PPE_NVRTC="") == "done\n"


def test_the_extras_bring_nvrtc():
    extras = [own for own in requires("ppe-tda") if "extra" in own]
    assert any(
        own.startswith("nvidia-cuda-nvrtc-cu12") and "cu12'" in own.replace('"', "'") for own in extras
    )
    assert any(own.startswith("nvidia-cuda-nvrtc>=13") and "cu13'" in own.replace('"', "'") for own in extras)


def nvrtc_line(script, emulator, driver, *arguments):
    """What `doctor` says of NVRTC, with a driver and no setting that points at a Python."""
    unset = dict.fromkeys(["PPE_NVRTC", "VIRTUAL_ENV", "CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH"], "")
    environment = {"LD_LIBRARY_PATH": str(emulator / "driver-only"), "PPE_EMULATOR_DRIVER": driver}
    printed = python(script, *arguments, **unset, **environment, PATH="/usr/bin:/bin", HOME="/nonexistent")
    return next(line for line in printed.splitlines() if line.startswith("nvrtc"))


@pytest.mark.parametrize(("driver", "folder"), [("12.4", "cuda_nvrtc"), ("13.0", "cu13")])
@pytest.mark.parametrize("loaded_first", [False, True])
def test_nvrtc_is_found_where_pip_puts_it(driver, folder, loaded_first, emulator):
    roots = [Path(entry, "nvidia") for entry in sys.path]
    files = [file for root in roots for file in root.glob(f"{folder}/lib/libnvrtc.so.*")]
    if not files:
        pytest.skip(f"the extra cu{driver[:2]} is not installed")
    # PyTorch loads every copy that it came with into the global namespace, whatever the driver.
    others = [file for root in roots for file in root.glob("*/lib/libnvrtc.so.*")] if loaded_first else []
    script = """
        import ctypes, sys
        loaded = [ctypes.CDLL(file, ctypes.RTLD_GLOBAL) for file in sys.argv[1:]]
        import ppe
        print(ppe.doctor())
    """
    line = nvrtc_line(script, emulator, driver, *others)
    assert line.split()[1] == "ok" and str(files[0]) in line


@pytest.mark.skipif(not find_spec("torch"), reason="PyTorch is not installed")
@pytest.mark.parametrize(
    "script", ["import torch, ppe; print(ppe.doctor())", "import ppe; print(ppe.doctor()); import torch"]
)
def test_nvrtc_is_found_beside_pytorch(script, emulator):
    line = nvrtc_line(script, emulator, "13.0")
    assert line.split()[1] == "ok" and "/nvidia/" in line


@pytest.mark.parametrize("fault", ["mma", "mma:Readout"])
def test_on_a_wrong_card_auto_gives_the_cpus_model_and_cuda_refuses(fault, emulator, tmp_path):
    script = """
        import sys, warnings
        import numpy as np, ppe
        from support import TINY, toy

        X, y = toy(8)
        make = lambda device: ppe.PPEClassifier(**TINY | {"epochs": 2, "device": device})
        on_cpu = make("cpu").fit(X, y)
        on_cpu.save(sys.argv[1])
        load = lambda device: ppe.load(sys.argv[1], device=device)
        for get in [lambda device: make(device).fit(X, y), load]:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                model = get("auto")
                assert all(np.array_equal(model.predict_proba(X), on_cpu.predict_proba(X)) for _ in range(2))
            print(model.device_.split()[0], [str(own.message) for own in caught])
            try:
                get("cuda").predict(X)
            except RuntimeError as error:
                print([str(error)])
    """
    card = {"LD_LIBRARY_PATH": str(emulator), "PPE_NVRTC": "", "PPE_EMULATOR_FAULT": fault}
    lines = python(script, tmp_path / "model.safetensors", **card).splitlines()
    assert [line.startswith("cpu [") and "the GPU is not used" in line for line in lines] == [True, False] * 2
    assert all(line.count("failed its check") == 1 and "report this message" in line for line in lines)
