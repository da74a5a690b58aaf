import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, TINY, toy

import ppe


@pytest.fixture(scope="session")
def data():
    return toy()


@pytest.fixture(scope="session")
def classifier(data):
    return ppe.PPEClassifier(**TINY).fit(*data)


@pytest.fixture(scope="session")
def emulator(tmp_path_factory):
    """The folder of a stand-in CUDA driver and NVRTC."""
    if sys.platform != "linux":
        pytest.skip("the emulated GPU needs Linux")
    folder = ROOT / "target" / "emulator"
    subprocess.run([ROOT / "tools" / "emulator" / "build", folder], check=True)
    return folder


@pytest.fixture(autouse=True, scope="session")
def own_caches(tmp_path_factory):
    os.environ.setdefault("PPE_CACHE_DIR", str(ROOT / "target" / "kernel-cache"))
    os.environ["PPE_CHECKPOINT_DIR"] = str(tmp_path_factory.mktemp("checkpoints"))
    # Child processes import `support` too.
    paths = [str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    os.environ["PYTHONPATH"] = os.pathsep.join(paths)
