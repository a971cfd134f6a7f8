"""both_ways.py PROGRAM ROOT ...: runs random_operations.py with the library preloaded. Its way
"vfs" is then another process, which makes the same calls on the kernel mount with no library."""

import os
import pickle
import runpy
import subprocess
import sys

import harness.vfs


def serve():
    os.umask(0o022)
    while sys.stdin.buffer.peek(1):
        name, arguments, options = pickle.load(sys.stdin.buffer)
        try:
            outcome = getattr(os, name)(*arguments, **options)
        except OSError as error:
            outcome = error
        pickle.dump(outcome, sys.stdout.buffer)
        sys.stdout.buffer.flush()


class Kernel:
    def __init__(self, _run_dir, _root):
        env = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
        self.server = subprocess.Popen(
            [sys.executable, __file__], env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )

    def call(self, name, *arguments, **options):
        pickle.dump((name, arguments, options), self.server.stdin)
        self.server.stdin.flush()
        outcome = pickle.load(self.server.stdout)
        if isinstance(outcome, OSError):
            raise outcome
        return outcome

    def __getattr__(self, name):
        return lambda *arguments, **options: self.call(name, *arguments, **options)


if len(sys.argv) == 1:
    serve()
else:
    harness.vfs.FollowingVfs = Kernel
    del sys.argv[0]
    runpy.run_path(sys.argv[0])
