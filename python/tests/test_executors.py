"""Studies on other processes."""

import multiprocessing
import os
import signal
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest
from distributed import Client, LocalCluster, WorkerPlugin
from support import TINY

import ppe

SEARCH = TINY | {
    "folds": 3,
    "seeds": 2,
    "trials": 6,
    "space": {"rate": {"low": 1e-4, "high": 1e-2, "log": True}},
}


@pytest.fixture(scope="module")
def alone(data):
    return ppe.search(*data, **SEARCH)


class DieAtSecondTask(WorkerPlugin):
    """Kills the first worker that has finished a task and takes up another."""

    def __init__(self, grave):
        self.grave, self.started = grave, 0

    def transition(self, key, start, finish, **rest):
        self.started += finish == "executing"
        if self.started == 2:
            try:
                self.grave.touch(exist_ok=False)
            except FileExistsError:
                return
            os.kill(os.getpid(), signal.SIGKILL)


def test_a_dask_search_that_loses_a_worker_equals_the_one_process_search(data, alone, tmp_path):
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options, local_directory=tmp_path) as cluster, Client(cluster) as client:
        client.register_plugin(DieAtSecondTask(tmp_path / "grave"))
        before = set(client.run(os.getpid).values())
        found = ppe.search(*data, **SEARCH, executor=client.get_executor(), workers=2)
        client.wait_for_workers(1)
        survivors = before & set(client.run(os.getpid, on_error="ignore").values())
    assert (tmp_path / "grave").exists() and len(before) == 2 and len(survivors) == 1
    assert found == alone


class Counting(ThreadPoolExecutor):
    parcels = 0

    def submit(self, *arguments):
        self.parcels += 1
        return super().submit(*arguments)


def test_an_executor_gets_whole_groups_of_runs(data):
    options = TINY | {"folds": 4, "seeds": 5}
    with Counting(2) as pool:
        assert ppe.cross_validate(*data, **options, executor=pool) == ppe.cross_validate(*data, **options)
    assert 2 <= pool.parcels <= 20 / 4


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("start", ["spawn", "fork"])
def test_a_process_pool(data, alone, start):
    with ProcessPoolExecutor(2, mp_context=multiprocessing.get_context(start)) as pool:
        assert ppe.search(*data, **SEARCH, executor=pool) == alone


def test_a_workers_error_is_raised_as_it_was(data):
    with ThreadPoolExecutor(1) as pool, pytest.raises(MemoryError):
        ppe.search(*data, **SEARCH, executor=pool, max_memory=1000)
    with pytest.raises(RuntimeError, match="after shutdown"):
        ppe.search(*data, **SEARCH, executor=pool)
    with pytest.raises(ValueError, match="concurrent.futures.Executor"):
        ppe.search(*data, **SEARCH, executor="dask")
