"""Runs the commands of docs/recipes.md as they stand. Each run is a fresh node."""

import contextlib
import json
import os
import re
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness.daemon import BUILD, REPOSITORY
from harness.process import clean_environment, free_port, run

pytestmark = pytest.mark.apart

PROGRAMS = REPOSITORY / ".tools/recipes/bin"
PAGE = (REPOSITORY / "docs/recipes.md").read_text()
PATIENCE = 600
MAKE_MODEL = """
import sys, tokenizers, transformers
words = {word: number for number, word in enumerate(["<end>", "a", "b", "c"])}
splitter = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "<end>"))
splitter.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=splitter, eos_token="<end>")
tokenizer.save_pretrained(sys.argv[1])
sizes = dict(hidden_size=32, intermediate_size=64, num_hidden_layers=2, num_attention_heads=2)
config = transformers.LlamaConfig(vocab_size=4, bos_token_id=0, eos_token_id=0, **sizes)
transformers.LlamaForCausalLM(config).save_pretrained(sys.argv[1])
"""


def commands(title):
    section = PAGE.split(f"\n## {title}\n")[1].split("\n## ")[0]
    return re.findall(r"(?:^    .*\n)+", section, re.M)


@pytest.fixture
def node(s3, tmp_path):
    """Starts a command with an empty cache. The home directory is the same on every node."""
    home = tmp_path / "home"
    home.mkdir()

    def start(command, **variables):
        scratch = tempfile.mkdtemp(dir=tmp_path)
        env = {**clean_environment(), **s3.env, "HOME": str(home), "HF_HUB_OFFLINE": "1"}
        env |= {"TMPDIR": scratch, "XDG_STATE_HOME": scratch, "GLOO_SOCKET_IFNAME": "lo"}
        env |= {"PATH": f"{BUILD}:{PROGRAMS}:{env['PATH']}", "OMP_NUM_THREADS": "1", **variables}
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        job = subprocess.Popen(
            ["bash", "-c", f"exec {command}"], env=env, cwd=REPOSITORY, **options
        )
        jobs.callback(job.wait)
        jobs.callback(job.kill)
        return job

    with contextlib.ExitStack() as jobs:
        yield start


def output_of(job):
    output = job.communicate(timeout=PATIENCE)[0]
    assert job.returncode == 0, output
    return output


def stored(s3, prefix):
    top = s3.root / "bucket" / prefix
    return {str(path.relative_to(top)) for path in top.rglob("*") if path.is_file()}


def test_fine_tuning(node, s3):
    model = s3.root / "bucket/models/base"
    run([PROGRAMS / "python", "-c", MAKE_MODEL, model], clean_environment(), timeout=PATIENCE)
    for number in range(16):
        s3.put("bucket", f"texts/{number}.txt", b"a b c " * (number + 1))
    [command] = commands("Fine-tune with Hugging Face")
    assert "/data: read 48 files" in output_of(node(command))
    names = stored(s3, "runs/tuned")
    assert {name.split("/")[0] for name in names} == {"checkpoint-4", "checkpoint-6", "final"}
    assert json.loads(s3.get("bucket", "runs/tuned/checkpoint-6/trainer_state.json"))["epoch"] == 3
    weights = s3.get("bucket", "runs/tuned/final/model.safetensors")
    assert weights == s3.get("bucket", "runs/tuned/checkpoint-6/model.safetensors")
    assert weights != (model / "model.safetensors").read_bytes()


@pytest.fixture
def last_line(s3, tmp_path):
    """What the job prints last when it runs from local files."""
    for number in range(2):
        s3.put("bucket", f"tokens/{number}.bin", os.urandom(5 << 20))
    argv = [
        PROGRAMS / "python",
        "examples/recipes/pretrain.py",
        s3.root / "bucket/tokens",
        tmp_path,
    ]
    env = {**clean_environment(), "OMP_NUM_THREADS": "1"}
    return run(argv, env, cwd=REPOSITORY, timeout=PATIENCE).stdout.splitlines()[-1]


def test_pre_training(node, s3, last_line):
    [command] = commands("Pre-train on token files")
    assert last_line in output_of(node(command))
    assert stored(s3, "runs/small") == {"checkpoint.pt"}


def descendants(pid):
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [pid, *(each for child in children for each in descendants(int(child)))]


def test_pre_emption(node, last_line):
    [command] = commands("Survive pre-emption")
    job = node(command)
    assert any(line.startswith("step 100:") for line in job.stdout)
    whole_node = descendants(job.pid)
    for how in signal.SIGSTOP, signal.SIGKILL:
        for pid in whole_node:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, how)
    output = output_of(node(command))
    assert "going on from step 100" in output and last_line in output


def test_a_checkpoint_from_two_nodes(node, s3):
    [command] = commands("Save one checkpoint from many nodes")
    master = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    jobs = [node(command, NODE_RANK=str(rank), **master) for rank in range(2)]
    for rank, job in enumerate(jobs):
        assert f"rank {rank} loaded the values [{1 - rank}]" in output_of(job)
    assert stored(s3, "runs/large/step-1000") == {".metadata", "__0_0.distcp", "__1_0.distcp"}


def test_a_python_environment(node, s3, tmp_path):
    make, use = commands("Keep a Python environment in the bucket")
    assert f"from {tmp_path}/home/envs/train/lib" in output_of(node(make))
    s3.reset()
    assert f"{tmp_path}/home/envs/train/lib/python3.12/site-packages/pip/" in output_of(node(use))
    assert s3.count("GET") < len(stored(s3, "envs")) / 10
