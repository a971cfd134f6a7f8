"""Symbolic links in the overlay, in the journal and on their way to the source."""

import os

import pytest
from outputs import MODES, PUBLISHING, UPLOADS

from harness.process import wait_until
from harness.s3 import Fault

SHOW = "find . -mindepth 1 -printf '%P %y %l\\n' | sort"
CHANGES = """
    mkdir d; echo data > d/f; echo old > was_file
    ln -s f d/near; ln -s /nowhere/at/all dangling; ln -s d/f was_link; ln -s d gone
    rm gone; ln -sfn d/near was_file; echo new > tmp; mv tmp was_link
    mv d e; ln -s e/f latest; ln -sfn e/near latest; mv dangling e/moved
"""
SHOWN = [
    "e d ",
    "e/f f ",
    "e/moved l /nowhere/at/all",
    "e/near l f",
    "latest l e/near",
    "was_file l d/near",
    "was_link f ",
]
STORED = {
    "e/f": b"data\n",
    "e/moved.rclonelink": b"/nowhere/at/all",
    "e/near.rclonelink": b"f",
    "latest.rclonelink": b"e/near",
    "was_file.rclonelink": b"d/near",
    "was_link": b"new\n",
}


def shown(out):
    return out.shell(SHOW).stdout.splitlines()


@pytest.mark.parametrize("mode", MODES)
def test_links_are_made_replaced_and_moved_like_files(output, mode):
    out = output(mode)
    out.shell(CHANGES)
    assert shown(out) == SHOWN
    assert out.stored() == ({} if mode == "local" else STORED)
    out.retire()
    assert (shown(out), out.read("latest")) == (SHOWN, b"data\n")


@pytest.mark.parametrize("mode", PUBLISHING)
def test_links_that_only_the_source_has_are_changed_too(output, mode):
    files = {"d/f": b"data", "d/l.rclonelink": b"f", "a.rclonelink": b"x", "b.rclonelink": b"y"}
    out = output(mode, files={**files, "c": b"file"})
    out.shell("mv d e; rm a; echo new > tmp; ls > /dev/null; mv tmp b; ln -sf e/l c")
    assert out.read("c") == b"data"
    assert out.stored() == {
        "e/f": b"data",
        "e/l.rclonelink": b"f",
        "b": b"new\n",
        "c.rclonelink": b"e/l",
    }


@pytest.mark.parametrize("mode", ["back", "local"])
def test_links_outlive_a_crash_that_loses_their_files(output, mode):
    out = output(mode)
    out.s3.inject(Fault.SLOW_DOWN, kind=UPLOADS)
    out.shell(CHANGES)
    out.daemon.kill()
    for staged in (out.staging_dir / "data").iterdir():
        if staged.read_bytes() not in (b"data\n", b"new\n", b"old\n"):
            staged.unlink()
    out.s3.heal()
    out.daemon.start()
    assert shown(out) == SHOWN
    assert out.stored() == ({} if mode == "local" else STORED)


def test_the_kernel_cannot_follow_a_link_in_the_upper_tree(output, tmp_path):
    out = output("local")
    (tmp_path / "outside").write_text("x")
    out.shell(f"ln -s {tmp_path}/outside l")
    assert out.read("l") == b"x"
    with pytest.raises(NotADirectoryError):
        (out.upper / "l").read_text()


def test_a_link_waits_for_what_it_may_name(output):
    out = output("back")
    out.s3.inject(Fault.SLOW_DOWN, kind=UPLOADS, key="weights")
    out.code("""
        Path("weights").write_text("w"); Path("config").write_text("c")
        os.symlink("weights", "latest"); Path("log").write_text("l"); Path("more").write_text("m")
    """)
    wait_until(lambda: out.get("log"), "a later file")
    assert out.get("latest.rclonelink") is None
    out.s3.heal()
    out.flush()
    order = [name for _, name in out.commits()]
    assert order.index("weights") < order.index("latest.rclonelink")


def test_targets_up_to_the_limit_and_bad_calls(output):
    out = output("back")
    printed = out.code("""
        targets = {"short": "a b\\n", "long": "x/" * 2047 + "y", "inline": "z" * 896}
        for name, target in targets.items():
            os.symlink(target, name)
            assert (os.readlink(name), os.lstat(name).st_size) == (target, len(target))
        print(error_of(os.symlink, "x" * 4096, "l"), error_of(os.symlink, "", "l"),
              error_of(os.symlink, "x", "short"), error_of(os.symlink, "x", "none/l"),
              error_of(os.open, "short", os.O_WRONLY | os.O_NOFOLLOW), error_of(os.rmdir, "short"),
              error_of(os.open, "f.rclonelink", os.O_WRONLY | os.O_CREAT))
    """)
    assert printed == "ENAMETOOLONG ENOENT EEXIST ENOENT ELOOP ENOTDIR EINVAL\n"
    assert len(out.stored()["long.rclonelink"]) == 4095


@pytest.mark.parametrize("mode", MODES)
def test_a_link_has_times_of_its_own(output, mode):
    out = output(mode)
    times = "stat -c %Y l f"
    out.shell("touch -d @5 f; ln -s f l; touch -h -d @7 l")
    assert out.shell(times).stdout == "7\n5\n"
    out.retire()
    assert out.shell(times).stdout == "7\n5\n"
    out.shell("touch -h -d @9 l; touch -d @3 l")
    assert out.shell(times).stdout == "9\n3\n"


def test_a_save_that_did_not_know_of_a_link_does_not_replace_it(output):
    out = output("back", files={"latest.rclonelink": b"step-9"})
    os.utime(out.origin / "latest.rclonelink", (1, 1))
    out.s3.inject(Fault.STALL, kind=("HEAD", "LIST", "GET"))
    out.code("open('latest', 'w').write('x')")
    out.s3.heal()
    out.daemon.accel("flush")
    assert out.get("latest.rclonelink") == b"step-9"
    assert out.get("latest") is None
    assert "conflict" in out.await_problem("conflict")["reason"]
