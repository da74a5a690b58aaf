"""Mixed precision, CUDA graphs and timing."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager

import torch

Step = Callable[[], torch.Tensor]

SAMPLES = 7


def autocast(device: str) -> AbstractContextManager[object]:
    """bf16 on a GPU. Cached casts would outlive a graph's capture."""
    return torch.autocast(device, torch.bfloat16, enabled=device == "cuda", cache_enabled=False)


def graphed(step: Step, calls: int = 1) -> Step:
    """`calls` calls of `step` as one CUDA graph. Each replay refills and returns the last result."""
    # Autograd remembers the stream of the warm-up, so the capture takes the same one.
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(stream)
    with torch.cuda.graph(graph, stream=stream):
        for _ in range(calls):
            result = step().detach()

    def replay(_inputs: Step = step) -> torch.Tensor:  # the graph reads tensors that only `step` holds
        graph.replay()
        return result

    return replay


def sample_seconds(step: Step, device: str, budget: float) -> list[float]:
    """The time of one call in each of a few samples, by the method of `ppe bench`."""
    synchronize = torch.get_device_module(device).synchronize

    def timed(repeats: int) -> float:
        synchronize()
        start = time.perf_counter()
        for _ in range(repeats):
            step()
        synchronize()
        return time.perf_counter() - start

    repeats = 1
    while timed(repeats) < budget / (2 * SAMPLES):
        repeats *= 2
    samples: list[float] = []
    while len(samples) % 2 == 0 or (len(samples) < SAMPLES and sum(samples) < 4 * budget):
        samples.append(timed(repeats))
    return [sample / repeats for sample in samples]
