"""A child process whose output is kept, and whose every wait has a deadline."""

import json
import os
import shlex
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

Json = dict[str, Any]


class RunError(Exception):
    """A program failed, hung, or reported something that cannot be true."""


def wait_until(
    condition: Callable[[], object], what: str, timeout_s: float = 20, poll_s: float = 0.005
) -> None:
    deadline = time.monotonic() + timeout_s
    while not condition():
        if time.monotonic() > deadline:
            raise RunError(f"waited {timeout_s:g} s for {what}")
        time.sleep(poll_s)


def sleep_until(moment: float) -> None:
    """`moment` is a wall-clock time, as in the reports of gpunet-perf."""
    time.sleep(max(0.0, moment - time.time()))


def json_objects(output: str) -> list[Json]:
    """The lines that are objects. Libraries print other lines among them."""
    return [json.loads(line) for line in output.splitlines() if line.startswith("{")]


class Process:
    def __init__(
        self,
        command: Sequence[object],
        environment: Mapping[str, str] | None = None,
        wrapper: Sequence[object] = (),
    ) -> None:
        """`wrapper` must exec the command. Only `environment` gives it GPUNET_ settings."""
        inherited = {key: text for key, text in os.environ.items() if not key.startswith("GPUNET_")}
        self.title = shlex.join([Path(str(command[0])).name, *map(str, command[1:])])
        # Files, unlike pipes, never block a child whose output nobody is reading yet.
        self._files = [tempfile.TemporaryFile() for _ in range(2)]  # noqa: SIM115
        self._child = subprocess.Popen(
            [str(word) for word in (*wrapper, *command)],
            env=inherited | dict(environment or {}),
            stdin=subprocess.DEVNULL,
            stdout=self._files[0],
            stderr=self._files[1],
        )
        self.pid = self._child.pid

    def _read(self, index: int) -> str:
        descriptor = self._files[index].fileno()
        return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")

    @property
    def stdout(self) -> str:
        return self._read(0)

    @property
    def stderr(self) -> str:
        return self._read(1)

    def running(self) -> bool:
        return self._child.poll() is None

    def require_running(self) -> None:
        if not self.running():
            raise self._error(f"ended early with status {self._child.returncode}")

    def send_signal(self, number: int) -> None:
        self._child.send_signal(number)

    def wait(self, timeout_s: float = 60) -> int:
        try:
            return self._child.wait(timeout_s)
        except subprocess.TimeoutExpired:
            self.kill()
            raise self._error(f"still ran after {timeout_s:g} s") from None

    def output(self, timeout_s: float = 60) -> str:
        """Waits for success, and gives standard output."""
        if status := self.wait(timeout_s):
            raise self._error(f"failed with status {status}")
        return self.stdout

    def json(self, timeout_s: float = 60) -> Json:
        try:
            return dict(json.loads(self.output(timeout_s)))
        except ValueError:
            raise self._error("printed no JSON object") from None

    def json_lines(self, timeout_s: float = 60) -> list[Json]:
        return json_objects(self.output(timeout_s))

    def kill(self) -> None:
        self._child.kill()
        self._child.wait()

    def close(self) -> None:
        self.kill()
        for file in self._files:
            file.close()

    def cpu_s(self) -> float:
        """Processor time that the live threads have used."""
        tasks = Path(f"/proc/{self.pid}/task").glob("*/schedstat")
        return sum(int(task.read_text().split()[0]) for task in tasks) / 1e9

    def memory_mib(self, field: str = "VmRSS") -> float:
        """A field of /proc/PID/status, or 0 once the process is exiting."""
        for line in Path(f"/proc/{self.pid}/status").read_text().splitlines():
            if line.startswith(f"{field}:"):
                return int(line.split()[1]) / 1024
        return 0.0

    def _error(self, problem: str) -> RunError:
        return RunError(f"'{self.title}' {problem}: {(self.stderr or self.stdout)[-2000:].strip()}")
