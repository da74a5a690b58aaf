"""The kernels and the encoder, for PyTorch. Importing `ppe` alone does not import this, or PyTorch."""

from importlib.util import find_spec

if not find_spec("torch"):
    raise ModuleNotFoundError("ppe.torch needs PyTorch\nhelp: pip install 'ppe-tda[torch]'", name="torch")

from ppe.torch._attention import set_attention
from ppe.torch._embed import fourier_embed
from ppe.torch._encoder import Encoder

__all__ = ["Encoder", "fourier_embed", "set_attention"]
