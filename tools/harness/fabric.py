"""A fabric of tools/lab. Closing it ends every process that was started on it."""

import contextlib
import os
import re
import secrets
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from .process import Process, RunError, wait_until

ROOT = Path(__file__).resolve().parents[2]
LAB = ROOT / "tools" / "lab"


def torch_python() -> Path:
    """The interpreter for which 'tools/setup --for torch' installs, or else this one."""
    interpreter = ROOT / ".venv" / "bin" / "python"
    return interpreter if interpreter.exists() else Path(sys.executable)


def hosts_of(ranks: int) -> Sequence[str]:
    """Half on each side and in order, so that a ring crosses the links once each way."""
    return [f"{side}{index}" for side in "ab" for index in range(ranks // 2)]


def lab(*arguments: object) -> str:
    result = subprocess.run([LAB, *map(str, arguments)], capture_output=True, text=True)
    if result.returncode:
        raise RunError(result.stderr.strip())
    return result.stdout.strip()


@dataclass(frozen=True)
class LinkCounters:
    bytes: int
    packets: int
    overflows: int


@dataclass(frozen=True)
class InterfaceCounters:
    received_bytes: int
    received_packets: int
    sent_bytes: int
    sent_packets: int


class Fabric:
    def __init__(self, shape: str, **options: object) -> None:
        """`options` are those of `tools/lab up`, such as hosts=2."""
        self.shape = shape
        self.name = f"{shape}-{os.getpid()}-{secrets.token_hex(3)}"
        words = (word for key, value in options.items() for word in (f"--{key}", value))
        try:
            lab("up", shape, "--name", self.name, *words)
        except KeyboardInterrupt:
            with contextlib.suppress(RunError):
                lab("down", self.name)
            raise
        self._processes: list[Process] = []
        self._anchors: dict[str, Process] = {}
        self._addresses: dict[tuple[str, int], str] = {}

    def __enter__(self) -> "Fabric":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for process in self._processes:
            process.close()
        lab("down", self.name)

    def address(self, host: str, family: int = 4) -> str:
        if (host, family) not in self._addresses:
            self._addresses[host, family] = lab("address", self.name, host, f"-{family}")
        return self._addresses[host, family]

    def start(
        self, host: str, *command: object, environment: Mapping[str, str] | None = None
    ) -> Process:
        process = Process(command, environment, wrapper=(LAB, "exec", self.name, host))
        self._processes.append(process)
        return process

    def run(self, host: str, *command: object) -> str:
        return self.start(host, *command).output()

    def set(self, **settings: object) -> None:
        """`settings` are those of `tools/lab set`, such as link=1, loss=0.5."""
        lab("set", self.name, *(f"{key}={value}" for key, value in settings.items()))

    def heal(self) -> None:
        lab("heal", self.name)

    def links(self, direction: str = "ab") -> list[LinkCounters]:
        rows = (line.split() for line in lab("counters", self.name).splitlines())
        return [LinkCounters(*map(int, row[2:])) for row in rows if row[1] == direction]

    def read_proc(self, host: str, name: str) -> str:
        """A host's /proc/net/NAME. After the first call it starts no process, so it suits polls."""
        if host not in self._anchors:
            anchor = self.start(host, "sh", "-c", "echo inside; exec sleep infinity")
            wait_until(lambda: anchor.stdout, f"a shell on {host}")
            self._anchors[host] = anchor
        return Path(f"/proc/{self._anchors[host].pid}/net/{name}").read_text()

    def interfaces(self, host: str) -> dict[str, InterfaceCounters]:
        rows = (line.split(":") for line in self.read_proc(host, "dev").splitlines()[2:])
        return {
            name.strip(): InterfaceCounters(*(int(fields.split()[i]) for i in (0, 1, 8, 9)))
            for name, fields in rows
        }

    def udp_datagrams_received(self, host: str) -> int:
        """How many datagrams a host's kernel has passed to UDP sockets. AF_XDP's do not count."""
        text = self.read_proc(host, "snmp") + self.read_proc(host, "snmp6")
        return sum(map(int, re.findall(r"^(?:Udp:|Udp6InDatagrams)\s+(\d+)", text, re.MULTILINE)))

    def delivered_bytes(self, host: str) -> int:
        """What the fabric has handed to a host, counted at the far end of the host's cable."""
        if self.shape == "pair":
            return self.interfaces("a0" if host == "b0" else "b0")["eth0"].sent_bytes
        return self.interfaces(f"r{host[0]}")[f"host{host[1:]}"].sent_bytes

    def wait_for_port(self, host: str, server: Process, protocol: str, port: int) -> None:
        """Waits until `server` has bound a "udp" port, or listens on a "tcp" port."""
        listening = {"tcp": "0A", "udp": "07"}[protocol]

        def bound() -> bool:
            server.require_running()
            table = self.read_proc(host, protocol) + self.read_proc(host, f"{protocol}6")
            rows = map(str.split, table.splitlines())
            return any(row[1].endswith(f":{port:04X}") and row[3] == listening for row in rows)

        wait_until(bound, f"'{server.title}' to listen", poll_s=0.01)
