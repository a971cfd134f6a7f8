"""Who may write, with a daemon that is root and with one that is not."""

import os
import shutil

import pytest
from outputs import PUBLISHING, Output

from harness.daemon import BUILD, Daemon

pytestmark = pytest.mark.root


def as_user(out, public, uid, script):
    argv = ["setpriv", f"--reuid={uid}", "--regid=4321", "--clear-groups", "sh", "-ec", script]
    env = {"LD_PRELOAD": str(public / "libaccel.so"), "OUT": str(out.path)}
    return out.run(argv, env=env, check=False)


def test_only_those_whom_access_lets_write_may(public, output):
    access = {"owner": 1234, "group": 4321, "mode": "0750"}
    out = output("back", files={"f": b"old"}, access=access, under=public)
    assert as_user(out, public, 1234, "cd $OUT; mkdir d; umask 027; echo new > d/g").stderr == ""
    assert as_user(out, public, 1235, "cd $OUT; cat d/g f").stdout == "new\nold"
    changes = ["echo x >> $OUT/d/g", "rm -f $OUT/f", "mkdir $OUT/e", f"touch {out.upper}/x"]
    for change in changes:
        assert "denied" in as_user(out, public, 1235, change).stderr, change
    assert out.stored() == {"f": b"old", "d/g": b"new\n"}


def test_a_group_shares_what_its_members_write(public, output):
    out = output("through", access={"group": 4321, "mode": "0770"}, under=public)
    first = "cd $OUT; mkdir d; echo one > d/f; chmod 660 d/f"
    assert as_user(out, public, 1234, first).stderr == ""
    script = "cd $OUT; stat -c '%a %u' d/f; echo two >> d/f; mv d e"
    assert as_user(out, public, 1235, script).stdout == "660 1234\n"
    assert out.stored() == {"e/f": b"one\ntwo\n"}


def test_chmod_and_chown_follow_the_callers_true_identity(public, output):
    out = output("back", access={"group": 4321, "mode": "0770"}, under=public)
    assert (
        as_user(out, public, 1234, "cd $OUT; echo > f; chown 1234:4321 f; chmod 640 f").stderr == ""
    )
    for uid, change in (
        (1235, "chmod 666"),
        (1235, "chown 1235"),
        (1234, "chown 0"),
        (1234, "chgrp 7"),
    ):
        assert "not permitted" in as_user(out, public, uid, f"{change} $OUT/f").stderr, change
    assert (
        out.shell("stat -c '%a %u %g' f; chown 7:8 f; stat -c '%u %g' f").stdout
        == "640 1234 4321\n7 8\n"
    )


@pytest.mark.parametrize(("mode", "shown"), [("0700", 0), ("0770", 1234)])
def test_a_user_namespace_keeps_its_ids_unless_the_mount_is_shared(public, output, mode, shown):
    out = output("back", access={"owner": 1234, "group": 4321, "mode": mode}, under=public)
    inner = "mkdir -m 700 $OUT/d; cd $OUT/d; echo > g; mv g f; chown 0:0 f; chmod 600 f"
    inner += '; stat -c "%a %u" f'
    if as_user(out, public, 1234, "unshare -r true").returncode:
        pytest.skip("users may not make a user namespace")
    assert as_user(out, public, 1234, f"unshare -r sh -ec '{inner}'").stdout == f"600 {shown}\n"


def test_the_daemon_follows_no_link_that_a_writer_plants(public, output):
    out = output("back", access={"group": 4321, "mode": "0770"}, under=public)
    (public / "private").mkdir(0o700)
    (public / "private/f").write_text("secret")
    as_user(out, public, 1234, "mkdir $OUT/d")
    with out.daemon.paused():
        plant = f"ACCEL_DISABLE=1 sh -ec 'cd {out.upper}; rmdir d; ln -s {public}/private d'"
        assert as_user(out, public, 1234, plant).returncode == 0
    assert as_user(out, public, 1234, "echo ours > $OUT/d/f; rm $OUT/d/f").stderr == ""
    assert ((public / "private/f").read_text(), out.stored()) == ("secret", {})


@pytest.mark.parametrize("mode", PUBLISHING)
def test_a_daemon_that_is_not_root_uploads_what_others_write(public, s3, mode):
    for program in ("acceld", "accel"):
        shutil.copy(BUILD / program, public)
    work = public / "work"
    path, tier = work / "out", work / "tier"
    options = {"source": "s3://bucket/p", "write": mode, "access": {"group": 4321, "mode": "0770"}}
    policy = {
        "cache": {"memory": "64MiB", "disks": [{"path": tier, "size": "1GiB"}]},
        "mounts": {str(path): options},
    }
    s3.put("bucket", "p/old", b"old\n")
    launcher = ["setpriv", "--reuid=1233", "--regid=1233", "--groups=4321"]
    daemon = Daemon(work, policy, s3.env, launcher=launcher, build=public)
    for owned in (work, daemon.run_dir):
        os.chown(owned, 1233, 1233)
    with daemon:
        out = Output(path, "bucket", "p", s3, daemon, tier)
        first = "cd $OUT; umask 007; mkdir d; echo one > d/f; echo more >> old; touch -d @7 d/f"
        assert as_user(out, public, 1234, first).stderr == ""
        second = as_user(
            out, public, 1235, "cd $OUT; stat -c '%a %u %Y' d/f; echo 2 >> d/f; mv d e"
        )
        assert (second.stdout, second.stderr) == ("660 1234 7\n", "")
        assert out.stored() == {"e/f": b"one\n2\n", "old": b"old\nmore\n"}
