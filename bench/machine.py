"""What the bench asks of the kernel: processor times, and a known state of memory."""

import mmap
import os
import re
import resource
import time
from collections.abc import Iterable
from pathlib import Path

CPUCLOCK_SCHED = 2  # from Linux's include/linux/posix-timers.h


def cpu_seconds(pid: int) -> float:
    """Of all the threads that a process has had. The clock is that of clock_getcpuclockid(3)."""
    return time.clock_gettime(~pid << 3 | CPUCLOCK_SCHED)


def main_thread_seconds(pid: int) -> float:
    return int(Path(f"/proc/{pid}/task/{pid}/schedstat").read_text().split()[0]) / 1e9


def children_cpu_seconds() -> float:
    """Of the processes that this one has waited for."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def resident(pid: int, field: str) -> int:
    """Bytes of memory, by a field of /proc/PID/status."""
    found = re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    assert found
    return int(found[1]) << 10


def warm_free_memory(size: int) -> None:
    """A virtual machine may give free pages back to its host, after which their first touch costs
    more than the transfer. Without this, that would hit only whichever way runs after a pause."""
    with mmap.mmap(-1, size * 5 // 4, mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_HUGEPAGE)
        for offset in range(0, len(memory), mmap.PAGESIZE):
            memory[offset] = 1


def drop_pages(paths: Iterable[Path]) -> None:
    """Takes these files, and no others, out of the page cache. Their inodes stay cached."""
    for path in paths:
        with path.open("rb", buffering=0) as file:
            os.fdatasync(file)  # a dirty page would stay
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
