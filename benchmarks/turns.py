"""Workers that compile side by side, and are then timed one at a time on an otherwise idle machine."""

import contextlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

MARK = "@benchmark "


def report(**figures: Any) -> None:
    print(MARK + json.dumps(figures), flush=True)


def wait_for_turn() -> None:
    report(ready=True)
    if not sys.stdin.readline():
        sys.exit()


def keep_to_cores(count: int, cores: Sequence[int] = tuple(sorted(os.sched_getaffinity(0)))) -> None:
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread), cores[:count])


def time_calls(
    call: Callable[[], Any], finish: Callable[[Any], Any], seconds: float, warm_up: int = 2
) -> list[float]:
    """Seconds a call, in five spells of back-to-back calls that each end with `finish(last result)`."""

    def spell(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            result = call()
        finish(result)
        return (time.perf_counter() - start) / calls

    spell(warm_up)
    calls = int(np.clip(seconds / 5 / spell(1), 1, 200))
    return [spell(calls) for _ in range(5)]


class Worker:
    def __init__(self, command: Sequence[str], env: dict[str, str] | None = None) -> None:
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=env)
        self._ready, self.figures = False, {}

    def _read(self, until_ready: bool) -> None:
        for line in self._process.stdout:
            if not line.startswith(MARK):
                print(line, end="", flush=True)
                continue
            self.figures |= json.loads(line.removeprefix(MARK))
            if self.figures.pop("ready", False) and until_ready:
                return

    def wait_until_ready(self) -> None:
        if not self._ready:
            self._read(until_ready=True)
            self._ready = True

    def measure(self) -> dict[str, Any]:
        self.wait_until_ready()
        if self._process.poll() is None:
            self._process.stdin.write("go\n")
            self._process.stdin.flush()
        self._read(until_ready=False)
        if status := self._process.wait():
            self.figures["failed"] = status
        return self.figures
