"""Spark writes through webhdfs:// while the origin is down, and PyTorch trains on that at once."""

import re
import shutil

from nodes import CONDA, EXAMPLES, JOB_PATIENCE, Node

from harness.cluster import write_secret
from harness.daemon import Daemon
from harness.hadoop import oauth_settings
from harness.http import Fault
from harness.process import clean_environment, run

GATEWAY, ROWS = "127.0.0.1:9479", 20_000


def write_with_spark(node, secret):
    settings = oauth_settings(f"http://{GATEWAY}", "spark", secret.read_text().strip())
    lines = (f"spark.hadoop.{name} {value}\n" for name, value in settings.items())
    (node.workdir / "spark.conf").write_text("".join(lines))
    submit = ["spark-submit", "--master", "local[2]", "--properties-file", "/node/spark.conf"]
    return node.run(
        [*submit, EXAMPLES / "spark_features.py", f"webhdfs://{GATEWAY}/features/points"]
    )


def test_training_reads_what_spark_wrote_during_an_outage(s3, tmp_path):
    s3.put("runs", "features/points/part-of-an-earlier-run.parquet", b"must go")
    secret = write_secret(tmp_path / "spark.key")
    env = {**s3.env, "CACHE_DIR": str(tmp_path / "cache"), "SPARK_KEY": str(secret)}
    with Node("node1", tmp_path / "node") as node:
        daemon = Daemon(node.workdir / "daemon", {}, env, launcher=node.launcher)
        shutil.copyfile(EXAMPLES / "gateway.yaml", daemon.policy_file)
        node.env |= {
            "ACCEL_DIR": str(daemon.run_dir),
            "PATH": f"{CONDA / 'bin'}:{node.env['PATH']}",
            "SPARK_HOME": str(CONDA / "lib/python3.11/site-packages/pyspark"),
            "JAVA_TOOL_OPTIONS": "-Djava.io.tmpdir=/node -XX:TieredStopAtLevel=1",
        }
        with daemon:
            daemon.accel("warm", "--metadata", "/features", check=True)
            s3.inject(Fault.DISCONNECT)

            assert f"wrote {ROWS} rows" in write_with_spark(node, secret)
            job = ["python", EXAMPLES / "train_features.py", "/features/points"]
            trained = node.run(["accel", "run", "--", *job])

            accuracy = re.search(rf"trained on {ROWS} rows; accuracy ([\d.]+)", trained)
            assert accuracy and float(accuracy[1]) > 0.9, trained
            assert not s3.commits
            s3.heal()
            daemon.accel("flush", check=True)

    stored = s3.root / "runs/features/points"
    assert (stored / "_SUCCESS").exists() and not (stored / "_temporary").exists()
    assert len(list(stored.glob("*.parquet"))) == 4
    local = [CONDA / "bin/python", EXAMPLES / "train_features.py", stored]
    assert accuracy[0] in run(local, clean_environment(), timeout=JOB_PATIENCE).stdout
