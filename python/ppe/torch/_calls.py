"""What the calls share: where they run, their plans, and tensors as the kernels take them."""

import ctypes
import multiprocessing
import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from ppe._native import Queue

Plan = TypeVar("Plan")

MOST_PLANS = 64
GPU_ALIGNMENT = 16

_plans: OrderedDict[Hashable, Any] = OrderedDict()
# A graph goes on reading the plans that it was recorded with.
_recorded: list[Any] = []


def is_cuda(tensor: Tensor) -> bool:
    return tensor.is_cuda


def queue_of(tensor: Tensor) -> Queue:
    """PyTorch's current stream on the tensor's GPU, or as many CPU threads as PyTorch uses."""
    if tensor.is_cuda:
        return _cuda_queue(
            tensor.device.index, torch.cuda.current_stream(tensor.device).cuda_stream, os.getpid()
        )
    return _cpu_queue(torch.get_num_threads(), os.getpid())


@lru_cache(MOST_PLANS)
def _cuda_queue(index: int, stream: int, _process: int) -> Queue:
    return Queue.cuda(index, stream)


@lru_cache(4)
def _cpu_queue(threads: int, _process: int) -> Queue:
    # A child may be a fork from before this import, and so lack the threads that OpenMP counts on.
    has_openmp = torch.backends.openmp.is_available() and multiprocessing.parent_process() is None
    parallel = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None) if has_openmp else None
    return Queue.cpu(threads, ctypes.cast(parallel, ctypes.c_void_p).value if parallel else None)


def plan_for(
    kind: Callable[..., Plan], like: Tensor, rows: int, shape: Hashable, options: Hashable, first: Any
) -> Plan:
    """A plan that was used lately, or else a new one that starts with the sizes `first`."""
    queue = queue_of(like)
    if not is_cuda(like):
        # A plan serves one call at a time.
        apart = threading.get_ident()
    elif queue.is_capturing():
        _recorded.append(kind(queue, shape, options, first))
        return _recorded[-1]
    else:
        # A plan launches grids for the most rows that it has seen.
        apart = rows.bit_length() // 2
    key = kind, queue, apart, shape, options
    # Each step is atomic, and a race only makes a plan twice.
    plan = _plans.pop(key, None) or kind(queue, shape, options, first)
    _plans[key] = plan
    if len(_plans) > MOST_PLANS:
        _plans.popitem(last=False)
    return plan


def check_floats(**tensors: object) -> None:
    """Refuses all but tensors on one device, of the types that it takes."""
    first = None
    for name, tensor in tensors.items():
        if not isinstance(tensor, Tensor):
            raise TypeError(f"`{name}` is a {type(tensor).__name__}, and must be a tensor")
        first = first or (name, tensor.device)
        if tensor.device != first[1]:
            raise ValueError(f"`{name}` is on {tensor.device}, but `{first[0]}` is on {first[1]}")
        if not (tensor.is_cpu or tensor.is_cuda):
            raise ValueError(f"`{name}` is on {tensor.device}\nhelp: move it to the CPU or a CUDA device")
        if tensor.dtype != torch.float32 and not (tensor.dtype == torch.bfloat16 and is_cuda(tensor)):
            raise TypeError(
                f"`{name}` is {tensor.dtype} on {tensor.device}\nhelp: use float32, or on a GPU bfloat16"
            )


def dense(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """The tensor itself if the kernels can read it, or else a copy on its device."""
    if (
        tensor.dtype == dtype
        and tensor.is_contiguous()
        and not (is_cuda(tensor) and tensor.data_ptr() % GPU_ALIGNMENT)
    ):
        return tensor
    return tensor.to(dtype, copy=True, memory_format=torch.contiguous_format)


def capsule(tensor: Tensor | None) -> Any:
    return None if tensor is None else to_dlpack(tensor)


def dropout_seed() -> int:
    """From PyTorch's generator, so that `torch.manual_seed` and activation checkpoints govern it."""
    return int(torch.randint(2**62, (), device="cpu"))


def check_dropout(dropout: float) -> None:
    if not 0 <= dropout < 1:
        raise ValueError(f"`dropout` is {dropout}\nhelp: use at least 0 and below 1")


def refuse_second_derivatives(name: str) -> None:
    if torch.is_grad_enabled():
        raise RuntimeError(f"{name} has no second derivative\nhelp: leave out `create_graph=True`")
