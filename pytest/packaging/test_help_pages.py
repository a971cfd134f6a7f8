"""The manual pages and the completions hold each command and flag that --help does."""

import os
import pty
import re
import select
import subprocess

import pytest
from installed import flags_by_command

from harness.process import PATIENCE, clean_environment, run

BASH = """
    source "$0/share/bash-completion/completions/accel"
    for line; do
        read -ra COMP_WORDS <<<"$line"
        [[ $line != *" " ]] || COMP_WORDS+=("")
        COMP_CWORD=$((${#COMP_WORDS[@]} - 1)) COMPREPLY=()
        _accel "${COMP_WORDS[0]}"
        echo "${COMPREPLY[*]}"
    done
"""
FISH = """
    source $argv[1]/share/fish/vendor_completions.d/accel.fish
    for line in $argv[2..]
        echo (complete -C $line | string replace -r '\\t.*' '')
    end
"""
# Tab prints the matches, and empties the line.
ZSHRC = """
    fpath=($PREFIX_DIR/share/zsh/site-functions $fpath)
    autoload compinit && compinit -u -D
    compadd() {
        local -a found
        [[ " $* " == *" -"[ADO]" "* ]] || builtin compadd -O found "$@"
        offered+=($found)
        builtin compadd "$@"
    }
    report() { offered=(); zle complete-word; print "\\nOFFERED $offered END"; BUFFER= }
    zle -N report && bindkey '^I' report && unsetopt auto_list
    PS1='READY '
"""


def environment(prefix, home):
    return {**clean_environment(), "PATH": f"{prefix}/bin:/usr/bin:/bin", "HOME": str(home)}


def in_bash(prefix, home, lines):
    argv = ["bash", "-c", BASH, prefix, *lines]
    return run(argv, environment(prefix, home), cwd=home).stdout.splitlines()


def in_fish(prefix, home, lines):
    argv = ["fish", "--no-config", "-c", FISH, prefix, *lines]
    return run(argv, environment(prefix, home), cwd=home).stdout.splitlines()


def in_zsh(prefix, home, lines):
    (home / ".zshrc").write_text(ZSHRC)
    ours, theirs = pty.openpty()
    env = {**environment(prefix, home), "PREFIX_DIR": str(prefix), "TERM": "dumb"}
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}

    def answer(keys, pattern):
        os.write(ours, keys.encode())
        text = ""
        while not (found := re.search(pattern, text)):
            assert select.select([ours], [], [], PATIENCE)[0], text
            text += os.read(ours, 4096).decode()
        return found[1]

    with subprocess.Popen(["setsid", "--ctty", "zsh", "-i"], env=env, cwd=home, **streams) as zsh:
        try:
            answer("", "(READY)")
            return [answer(f"{line}\t", "OFFERED (.*) END") for line in lines]
        finally:
            zsh.kill()
            os.close(ours)
            os.close(theirs)


@pytest.mark.parametrize(
    "complete",
    [in_bash, *(pytest.param(each, marks=pytest.mark.apart) for each in [in_fish, in_zsh])],
)
def test_completion(prefix, tmp_path, complete):
    flags = flags_by_command()
    commands = {name.split()[1] for name in flags if " " in name}
    expected = {f"{name} --": each for name, each in flags.items()} | {
        "accel ": commands,
        "accel help ": commands,
        "accel unp": {"unpin"},
        "accel status --json --wa": {"--wait"},
        "accel run --quiet -- sha256su": {"sha256sum"},
    }
    offered = [set(line.split()) for line in complete(prefix, tmp_path, expected)]
    assert dict(zip(expected, offered, strict=True)) == expected


def test_the_manual_pages(prefix):
    def read(name):
        return (prefix / "share/man" / name).read_text().replace("\\-", "-")

    top, *rest = read("man1/accel.1").split("\n.SS accel ")
    sections = {f"accel {text.split()[0]}": text for text in rest}
    sections |= {"accel": top, "acceld": read("man8/acceld.8")}
    items = r"(?m)^\.TP\n\\fB(?:-\w, )?(--[a-z0-9-]+)[ A-Z=:]*\\fR\n[A-Z]"
    assert {name: set(re.findall(items, text)) for name, text in sections.items()} == (
        flags_by_command()
    )
    assert not [name for name, text in sections.items() if re.search("@[A-Z]+@", text)]
