"""Jobs get ready side by side, then each is timed alone while the others are paused."""

import math
import os
import signal
import subprocess
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

READY = "ready"
POLL_SECONDS = 0.02
DRAIN_SECONDS = 0.1  # for the GPU work that paused processes have queued
KILL_SECONDS = 5.0


@dataclass(frozen=True)
class Outcome:
    output: str = ""
    seconds: float = 0.0  # of its turn
    error: str | None = None
    log: str = ""  # its standard error
    stopped: bool = False  # in its turn, at its limit or the deadline


@dataclass
class Job:
    command: list[str]
    report: Callable[[Outcome], None]
    warm_up: list[str] | None = None  # runs beside other jobs, before the turn
    waits: bool = False  # `command` starts beside other jobs, prints READY, and reads a line to go on
    limit: Callable[[], float] = lambda: math.inf  # on its turn; asked when that comes
    variables: Mapping[str, str] = field(default_factory=dict)


class Process:
    """A command in a process group of its own, so that signals reach its compilers too."""

    def __init__(self, command: list[str], variables: Mapping[str, str]) -> None:
        # Files, since a full pipe would stall it.
        self.files = [tempfile.TemporaryFile() for _ in range(2)]  # noqa: SIM115
        self.child = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=self.files[0],
            stderr=self.files[1],
            env={**os.environ, **variables},
            bufsize=0,
            preexec_fn=os.setpgrp,
        )

    def text(self, stream: int) -> str:
        file = self.files[stream].fileno()
        return os.pread(file, os.fstat(file).st_size, 0).decode(errors="replace")

    def send(self, number: signal.Signals) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.child.pid, number)

    def proceed(self) -> None:
        assert self.child.stdin
        with suppress(BrokenPipeError):
            self.child.stdin.write(b"\n")

    def wait(self, seconds: float) -> bool:
        """Whether it ended in time. Popen's own timeout polls, which would blur the time."""
        waiter = threading.Thread(target=self.child.wait, daemon=True)
        waiter.start()
        waiter.join(min(seconds, threading.TIMEOUT_MAX))
        return not waiter.is_alive()

    def close(self) -> tuple[str, str]:
        """Ends it, and gives its output and its log."""
        if self.child.returncode is None:
            self.send(signal.SIGKILL)
            self.wait(KILL_SECONDS)
        texts = self.text(0), self.text(1)
        for file in (*self.files, self.child.stdin):
            assert file
            file.close()
        return texts

    def outcome(self, seconds: float = 0.0) -> Outcome:
        status, (output, log) = self.child.returncode, self.close()
        lines = [line for line in log.splitlines() if line.strip()]
        telling = [line for line in lines if "error" in line.lower() and not line[0].isspace()] or lines
        error = None if status == 0 else telling[-1] if telling else f"exit status {status}"
        return Outcome(output, seconds, error, log)


@dataclass
class Preparing:
    job: Job
    process: Process | None
    since: float


class Turns:
    """`patience` limits a job's preparation, not counting pauses. `deadline` is on time.monotonic."""

    def __init__(self, width: int, patience: float, deadline: float) -> None:
        self.width, self.patience, self.deadline = width, patience, deadline
        self.preparing: list[Preparing] = []

    def run(self, jobs: Iterable[Job]) -> None:
        """Jobs that the deadline keeps from their turn are not reported."""
        waiting = deque(jobs)
        try:
            while (waiting or self.preparing) and time.monotonic() < self.deadline:
                while waiting and len(self.preparing) < self.width:
                    self._start(waiting.popleft())
                if not any(self._advance(entry) for entry in list(self.preparing)):
                    time.sleep(POLL_SECONDS)
        finally:
            while self.preparing:
                if process := self.preparing.pop().process:
                    process.close()

    def _start(self, job: Job) -> None:
        command = job.command if job.waits else job.warm_up
        process = Process(command, job.variables) if command else None
        self.preparing.append(Preparing(job, process, time.monotonic()))

    def _advance(self, entry: Preparing) -> bool:
        """Whether the job is over."""
        job, process = entry.job, entry.process
        status = process.child.poll() if process else 0
        if process and status is None and job.waits and READY in process.text(0).splitlines():
            outcome = self._turn(entry)
        elif process and status is None:
            if time.monotonic() - entry.since < self.patience:
                return False
            outcome = Outcome(error=f"not ready after {self.patience:g} s", log=process.close()[1])
        elif process and (status or job.waits):
            outcome = process.outcome()
        else:
            if process:
                process.close()
            entry.process = None
            outcome = self._turn(entry)
        self.preparing.remove(entry)
        job.report(outcome)
        return True

    def _turn(self, entry: Preparing) -> Outcome:
        others = [other for other in self.preparing if other is not entry]
        paused = [o.process for o in others if o.process and o.process.child.returncode is None]
        pause = time.monotonic()
        for process in paused:
            process.send(signal.SIGSTOP)
        time.sleep(DRAIN_SECONDS if paused else 0)

        limit, start = min(entry.job.limit(), self.deadline - time.monotonic()), time.monotonic()
        entry.process = own = entry.process or Process(entry.job.command, entry.job.variables)
        own.proceed()
        ended, seconds = own.wait(max(limit, 0)), time.monotonic() - start
        if ended:
            outcome = own.outcome(seconds)
        else:
            outcome = Outcome("", seconds, f"stopped after {seconds:.1f} s", own.close()[1], stopped=True)

        for process in paused:
            process.send(signal.SIGCONT)
        for other in others:
            other.since += time.monotonic() - pause
        return outcome
