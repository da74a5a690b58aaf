"""The PyTorch in the manual runs."""

import re

from support import ROOT
from torch_place import cpu_only

pytestmark = cpu_only


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def test_the_pytorch_page():
    exec("".join(blocks("docs/pytorch.md")), names := {})
    assert names["encoder"].weights.grad.any()


def test_the_readme():
    exec(blocks("README.md")[0], names := {})
    assert names["points"].grad.any()
