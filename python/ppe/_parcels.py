"""Hands groups of runs to a `concurrent.futures.Executor`. The library makes and merges them."""

from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait

from ppe import _native
from ppe._options import Placement, whole

_USUAL_WORKERS = 16


class Parcels:
    def __init__(self, executor: Executor, workers: int | None, placement: Placement) -> None:
        if not callable(getattr(executor, "submit", None)):
            raise ValueError(f"`executor` is {executor!r}\nhelp: give a concurrent.futures.Executor")
        # The interface has no size, but the standard pools and loky's keep it here.
        size = getattr(executor, "_max_workers", _USUAL_WORKERS) if workers is None else workers
        self.workers = max(1, whole("workers", size))
        self.executor = executor
        self.placement = placement
        self.pending: set[Future[bytes]] = set()

    def submit(self, parcel: bytes) -> None:
        future = self.executor.submit(_train, parcel, self.placement)
        if not isinstance(future, Future):
            raise ValueError(
                f"`executor` gave a {type(future).__module__}.{type(future).__name__}\n"
                "help: give a concurrent.futures.Executor; Dask's is client.get_executor()"
            )
        self.pending.add(future)

    def receive(self, timeout: float) -> bytes | None:
        for future in wait(self.pending, timeout, FIRST_COMPLETED).done:
            self.pending.remove(future)
            return future.result()
        return None

    def cancel(self) -> None:
        for future in list(self.pending):
            future.cancel()


def _train(parcel: bytes, placement: Placement) -> bytes:
    return _native.train_parcel(parcel, placement)
