"""What a sweep is, and how it is run."""

import contextlib
import os
import platform
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..fabric import Fabric, hosts_of
from ..process import Json, RunError
from .record import Point, Record, Sample

# Of --time: what a launch spends on a size, and what a size may have cost to be launched again.
BUDGET_SHARE = 1 / 30
PATIENCE_SHARE = 3

# The kernel goes on tearing down the last launch's sockets and namespaces, on the ranks' cores.
SETTLE_S = 0.2

RTO_MIN, RTO_MIN_US = Path("/proc/sys/net/ipv4/tcp_rto_min_us"), 5000


@dataclass(frozen=True)
class Launch:
    """One start of a contender's programs, with new connections, for several sizes."""

    build: Path
    fabric: Fabric
    hosts: Sequence[str]
    sizes: Sequence[int]
    budget_s: float

    @property
    def timeout_s(self) -> float:
        """Enough for every byte of every rank to cross one slow link."""
        bytes_ = sum(self.sizes) * len(self.hosts)
        return 20 + 30 * self.budget_s * len(self.sizes) + bytes_ / 2e7


@dataclass(frozen=True)
class Contender:
    name: str
    measure: Callable[[Launch], list[Json]]  # for each size: size, iterations and time_us
    why_unusable: Callable[[Path], str]  # given the build directory
    backend: str = ""  # for gpunet
    # Such as XDP on a veth, which turns the other end's offloads off.
    changes_fabric: bool = False


@dataclass(frozen=True)
class Sweep:
    name: str
    setting: str
    shape: str
    contenders: Sequence[Contender]
    sizes: Sequence[int]
    ranks: Sequence[int] = (2,)
    shows_rate: bool = False  # in its table, in place of the time
    needs_gpu: bool = False


@dataclass(frozen=True)
class Conditions:
    build: Path
    contenders: Sequence[Contender]
    sizes: Sequence[int]
    rounds: int
    seconds: float


def describe_host() -> str:
    found = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    processor = re.sub(r"\((R|TM)\)| Processor| CPU", "", found[1]) if found else platform.machine()
    kernel = ".".join(platform.release().split(".")[:2])
    return f"{len(os.sched_getaffinity(0))} cores of {processor}, Linux {kernel}"


def raise_fabric(shape: str, ranks: int) -> Fabric:
    """TCP gets a datacentre's least timeout, or one lost tail would cost it 200 ms."""
    fabric = Fabric(shape) if ranks == 2 else Fabric(shape, hosts=ranks // 2)
    if RTO_MIN.exists():
        for shell in [
            fabric.start(host, "sh", "-c", f"echo {RTO_MIN_US} >{RTO_MIN}")
            for host in hosts_of(ranks)
        ]:
            shell.wait()
    return fabric


def checked_rows(contender: Contender, launch: Launch) -> list[Json]:
    """The counters tell if ranks in different namespaces found a way round the fabric."""
    before = {host: launch.fabric.delivered_bytes(host) for host in launch.hosts if host[0] == "b"}
    rows = contender.measure(launch)
    least = sum(row["size"] * row["iterations"] for row in rows)
    if any(launch.fabric.delivered_bytes(host) - bytes_ < least for host, bytes_ in before.items()):
        raise RunError("the fabric carried less than it must send")
    return rows


def run_ranks(sweep: Sweep, conditions: Conditions, ranks: int, record: Record) -> None:
    """The contenders take turns, so that a drifting machine treats them alike."""

    def launch(contender: Contender, fabric: Fabric, sizes: Sequence[int]) -> None:
        budget_s = conditions.seconds * BUDGET_SHARE
        start = Launch(conditions.build, fabric, hosts_of(ranks), sizes, budget_s)
        time.sleep(SETTLE_S)
        for row in checked_rows(contender, start):
            record.samples.append(Sample(contender.name, ranks, row["size"], row["time_us"]))

    def is_worth_repeating(contender: Contender, size: int) -> bool:
        spent_s = sum(record.launches_us(contender.name, Point(ranks, size))) / 1e6
        return spent_s < conditions.seconds * PATIENCE_SHARE

    with contextlib.ExitStack() as stack:
        shared = stack.enter_context(raise_fabric(sweep.shape, ranks))
        for contender in [*conditions.contenders] * conditions.rounds:
            subject = f"{contender.name} with {ranks} ranks"
            sizes = [size for size in conditions.sizes if is_worth_repeating(contender, size)]
            if subject in record.failed or not sizes:
                continue
            try:
                if contender.changes_fabric:
                    with raise_fabric(sweep.shape, ranks) as fabric:
                        launch(contender, fabric, sizes)
                else:
                    launch(contender, shared, sizes)
            except RunError as error:
                record.failed[subject] = str(error)
                # What is left of it would take the others' cores and ports.
                stack.close()
                shared = stack.enter_context(raise_fabric(sweep.shape, ranks))
