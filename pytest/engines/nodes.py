"""Machines made of namespaces. Each has a veth to one bridge, and no route beyond that."""

import contextlib
import os
import signal
import socket
import subprocess
from pathlib import Path

from harness.daemon import BUILD, REPOSITORY
from harness.process import clean_environment, run, wait_until

EXAMPLES = REPOSITORY / "examples/engines"
CONDA = REPOSITORY / ".tools/engines"  # Ray and Spark, by scripts/install-packages
BRIDGE = "192.0.2.1"
ADDRESSES = {"node1": "192.0.2.11", "node2": "192.0.2.12"}
JOB_PATIENCE = 900  # seconds


def spark_variables(search_path, scratch):
    return {
        "PATH": f"{CONDA / 'bin'}:{search_path}",
        "SPARK_HOME": str(CONDA / "lib/python3.11/site-packages/pyspark"),
        # The second flag makes a short job shorter.
        "JAVA_TOOL_OPTIONS": f"-Djava.io.tmpdir={scratch} -XX:TieredStopAtLevel=1",
    }


def configure(commands, launcher=()):
    run([*launcher, "ip", "-batch", "-"], clean_environment(), input="\n".join(commands))


def make_bridge():
    assert socket.if_nameindex() == [(1, "lo")], (
        "these tests need a network namespace of their own; run them with `make test-engines`"
    )
    configure(
        [
            "link set lo up",
            "link add bridge up type bridge",
            f"address add {BRIDGE}/24 dev bridge",
        ]
    )


class Node:
    """Exists inside a `with` block, and takes its processes with it. `env` is the environment of
    its programs, which does not preload the library."""

    def __init__(self, name, workdir):
        self.name, self.address, self.workdir = name, ADDRESSES[name], workdir
        self.env = {
            **clean_environment(),
            "PATH": f"{BUILD}:/usr/sbin:/usr/bin:/sbin:/bin",
            "HOME": "/node",
            "TMPDIR": "/node",
            # Debian 12's torchrun crashes on the default of these two flags.
            "PET_REDIRECTS": "2",
            "PET_TEE": "2",
        }
        self._started = {}

    def __enter__(self):
        self.workdir.mkdir()
        hosts = {"localhost": "127.0.0.1", **ADDRESSES}
        (self.workdir / "hosts").write_text("".join(f"{ip} {name}\n" for name, ip in hosts.items()))
        script = Path(__file__).with_name("become_node.sh")
        self._holder = subprocess.Popen(
            ["unshare", "--net", "--mount", "--uts", script, self.name, self.workdir],
            env=self.env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._holder.stdout.readline() == b"ready\n"
        pid = self._holder.pid
        self.launcher = ["nsenter", f"--target={pid}", "--net", "--mount", "--uts"]
        configure([f"link add {self.name} up master bridge type veth peer name eth0 netns {pid}"])
        inside = ["link set lo up", "link set eth0 up", f"address add {self.address}/24 dev eth0"]
        configure(inside, self.launcher)
        return self

    def __exit__(self, *exception):
        configure([f"link delete {self.name}"])
        namespace = os.readlink(f"/proc/{self._holder.pid}/ns/net")
        wait_until(lambda: not kill_all_in(namespace), f"the processes of {self.name} to end")
        self._holder.communicate()
        for process in self._started:
            process.wait()

    def start(self, argv, cwd="/node"):
        log = self.workdir / f"{len(self._started)}.log"
        words = [*self.launcher, f"--wdns={cwd}", *map(str, argv)]
        with log.open("wb") as output:
            process = subprocess.Popen(
                words, env=self.env, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )
        self._started[process] = log
        return process

    def finish(self, process):
        """Waits for a program, which must succeed, and returns what it printed."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(JOB_PATIENCE)
        output = self._started[process].read_text(errors="replace")
        assert process.returncode == 0, f"{process.args} gave {process.returncode}:\n{output}"
        return output

    def run(self, argv, cwd="/node"):
        return self.finish(self.start(argv, cwd))


def kill_all_in(namespace):
    """Returns how many there were. Engines start processes in sessions of their own."""
    count = 0
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if os.readlink(process / "ns/net") == namespace:
                os.kill(int(process.name), signal.SIGKILL)
                count += 1
    return count
