import contextlib
import itertools
import shutil

import pytest

pytest.register_assert_rewrite("rig")

from rig import Program  # noqa: E402 - its assertions are rewritten only if it is imported later

from harness.daemon import Daemon  # noqa: E402


@pytest.fixture
def program():
    """Starts a preloaded Program for a mount or a daemon."""
    with contextlib.ExitStack() as programs:
        yield lambda target: programs.enter_context(contextlib.closing(Program(target.env)))


@pytest.fixture
def acceld(s3, tmp_path):
    """Makes a Daemon for any `mounts`, where the `mount` fixture will not do. `env` stands in for
    the S3 server's variables."""
    numbers = itertools.count()

    def make(mounts, *, cache=None, env=None, start=True, **options):
        policy = {
            "cache": cache or {"memory": "64MiB"},
            "mounts": {str(path): settings for path, settings in mounts.items()},
        }
        daemon = Daemon(tmp_path / f"acceld{next(numbers)}", policy, env or s3.env, **options)
        daemons.callback(lambda: print(daemon.log_text(), end=""))  # shown if the test fails
        daemons.callback(daemon.close)
        if start:
            daemon.start()
        return daemon

    with contextlib.ExitStack() as daemons:
        yield make


@pytest.fixture
def disks(tmp_path):
    """Makes the `disks` of a policy from their sizes. List it before the fixture that starts the
    daemon, so that the directories outlive the daemon."""
    top = tmp_path / "disks"
    yield lambda *sizes: [{"path": top / str(i), "size": size} for i, size in enumerate(sizes)]
    shutil.rmtree(top)
