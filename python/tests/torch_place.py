"""Where the tests of `ppe.torch` run: the CPU, or with PPE_TEST_DEVICE=cuda a GPU.

PyTorch cannot use the emulated GPU. There its CPU tensors stand in: each is copied to the GPU's memory for a
call, handed over as a DLPack capsule of a CUDA tensor, and copied back. All else is the product's own code.
"""

import ctypes as c
import os
from contextlib import contextmanager

import pytest

from ppe import _native

torch = pytest.importorskip("torch")

from ppe.torch import _calls, _encoder  # noqa: E402

ON_GPU = os.environ.get("PPE_TEST_DEVICE") == "cuda"
EMULATED = ON_GPU and not torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU and not EMULATED else "cpu"

cpu_only = pytest.mark.skipif(ON_GPU, reason="the CPU's run covers it")
gpu_only = pytest.mark.skipif(not ON_GPU, reason="needs PPE_TEST_DEVICE=cuda")
not_emulated = pytest.mark.skipif(EMULATED, reason="each new shape costs the emulator seconds")


def random(*shape, seed=0, dtype=torch.float32, scale=1.0):
    """Values that bf16 holds exactly, with a gradient."""
    values = scale * torch.randn(*shape, generator=torch.Generator().manual_seed(seed))
    return values.bfloat16().to(DEVICE, dtype).requires_grad_()


def assert_agree(ours, plain, inputs):
    """Compares two functions of `inputs`, and their gradients. `plain` is given them in f64."""
    exact = [own.detach().double().requires_grad_(own.requires_grad) for own in inputs]
    found, expected = ours(*inputs), plain(*exact)
    upstream = random(*expected.shape, seed=99).detach()
    assert found.shape == expected.shape and found.is_contiguous()
    pairs = [(found, expected)]
    if found.requires_grad:
        learned = [[own for own in side if own.requires_grad] for side in (inputs, exact)]
        pairs += zip(
            torch.autograd.grad(found, learned[0], upstream.to(found.dtype)),
            torch.autograd.grad(expected, learned[1], upstream.double(), materialize_grads=True),
            strict=True,
        )
    assert found.requires_grad == expected.requires_grad
    for place, (own, wanted) in enumerate(pairs):
        assert_near(own, wanted, f"gradient {place}" if place else "the result")


def assert_near(found, expected, what=""):
    limit = (0.03 if ON_GPU else 1e-4) * (expected.abs().max().item() if expected.numel() else 0)
    torch.testing.assert_close(
        found.double(), expected.double(), rtol=0, atol=limit, msg=lambda text: f"{what}: {text}"
    )


class ManagedTensor(c.Structure):
    _fields_ = [
        ("data", c.c_uint64),
        ("device", c.c_int32 * 2),
        ("dimensions", c.c_int32),
        ("code", c.c_uint8),
        ("bits", c.c_uint8),
        ("lanes", c.c_uint16),
        ("shape", c.POINTER(c.c_int64)),
        ("strides", c.POINTER(c.c_int64)),
        ("byte_offset", c.c_uint64),
        ("context", c.c_void_p),
        ("deleter", c.c_void_p),
    ]


class StandIn:
    """The emulator runs a stream only when something waits for it, so work on any other would be missed."""

    def __init__(self):
        self.driver, self.lent, self.is_recording = c.CDLL("libcuda.so.1"), [], False
        context, self.stream, self.copier = c.c_void_p(), c.c_void_p(), c.c_void_p()
        self.call("cuInit", 0)
        self.call("cuDevicePrimaryCtxRetain", c.byref(context), 0)
        self.call("cuCtxSetCurrent", context)
        for stream in (self.stream, self.copier):
            self.call("cuStreamCreate", c.byref(stream), 1)
        self.queue = _native.Queue.cuda(0, self.stream.value)

    def call(self, name, *arguments):
        assert getattr(self.driver, name)(*arguments) == 0, name

    def capsule(self, tensor):
        if tensor is None:
            return None
        address, size = c.c_uint64(), c.c_size_t(tensor.nbytes)
        if tensor.numel():
            self.call("cuMemAlloc_v2", c.byref(address), size)
            self.call("cuMemcpyHtoDAsync_v2", address, c.c_void_p(tensor.data_ptr()), size, self.copier)
            self.call("cuStreamSynchronize", self.copier)
        code, bits = {torch.float32: (2, 32), torch.bfloat16: (4, 16)}[tensor.dtype]
        lists = [(c.c_int64 * tensor.ndim)(*own) for own in (tensor.shape, tensor.stride())]
        managed = ManagedTensor(address, (2, 0), tensor.ndim, code, bits, 1, *lists)
        self.lent.append((tensor, address, size, managed))
        wrap = c.PYFUNCTYPE(c.py_object, c.c_void_p, c.c_char_p, c.c_void_p)(("PyCapsule_New", c.pythonapi))
        return wrap(c.addressof(managed), b"dltensor", None)

    def fetch(self):
        while self.lent and not self.is_recording:
            tensor, address, size, _ = self.lent.pop()
            if tensor.numel():
                self.call("cuMemcpyDtoHAsync_v2", c.c_void_p(tensor.data_ptr()), address, size, self.stream)
                self.call("cuStreamSynchronize", self.stream)
                self.call("cuMemFree_v2", address)

    def fetching(self, make):
        """`make`, with a fetch after each call of what it makes."""

        def after(method):
            return lambda *arguments: (method(*arguments), self.fetch())

        def made(*arguments):
            plan = make(*arguments)
            return type(
                "Fetching",
                (),
                {name: staticmethod(after(getattr(plan, name))) for name in ("forward", "backward")},
            )

        return made

    @contextmanager
    def recording(self):
        graph, runnable, relaxed = c.c_void_p(), c.c_void_p(), 2

        def replay():
            self.call("cuGraphLaunch", runnable, self.stream)
            self.lent += held
            self.fetch()

        self.call("cuStreamBeginCapture_v2", self.stream, relaxed)
        self.is_recording = True
        try:
            yield replay
        finally:
            self.is_recording, held, self.lent = False, self.lent, []
            self.call("cuStreamEndCapture", self.stream, c.byref(graph))
        self.call("cuGraphInstantiateWithFlags", c.byref(runnable), graph, c.c_uint64(0))


@contextmanager
def recording():
    """Records a CUDA graph, and gives the function that replays it."""
    if EMULATED:
        with stand_in.recording() as replay:
            yield replay
    else:
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            yield graph.replay


if EMULATED:
    stand_in = StandIn()
    _calls.is_cuda, _calls.queue_of, _calls.capsule = (
        lambda _: True,
        lambda _: stand_in.queue,
        stand_in.capsule,
    )
    _calls.plan_for = stand_in.fetching(_calls.plan_for)
    _encoder._Runners.on = stand_in.fetching(_encoder._Runners.on)
