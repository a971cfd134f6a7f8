"""Spark as a client of the gateway, with webhdfs:// URLs."""

import json
import os
import re
import shutil

from nodes import CONDA, EXAMPLES, JOB_PATIENCE, Node, spark_variables

from harness.cluster import Cluster, write_secret
from harness.daemon import Daemon
from harness.hadoop import oauth_settings
from harness.http import Fault
from harness.process import clean_environment, run

GATEWAY, ROWS = "127.0.0.1:9479", 20_000


def spark_flags(secret, file):
    settings = oauth_settings(f"http://{GATEWAY}", "spark", secret.read_text().strip())
    file.write_text("".join(f"spark.hadoop.{name} {value}\n" for name, value in settings.items()))
    return ["--master", "local[2]", "--properties-file", file]


def test_training_reads_what_spark_wrote_during_an_outage(s3, tmp_path):
    s3.put("runs", "features/points/part-of-an-earlier-run.parquet", b"must go")
    secret = write_secret(tmp_path / "spark.key")
    env = {**s3.env, "CACHE_DIR": str(tmp_path / "cache"), "SPARK_KEY": str(secret)}
    with Node("node1", tmp_path / "node") as node:
        daemon = Daemon(node.workdir / "daemon", {}, env, launcher=node.launcher)
        shutil.copyfile(EXAMPLES / "gateway.yaml", daemon.policy_file)
        node.env |= {"ACCEL_DIR": str(daemon.run_dir), **spark_variables(node.env["PATH"], "/node")}
        submit = ["spark-submit", *spark_flags(secret, tmp_path / "spark.conf")]
        with daemon:
            daemon.accel("warm", "--metadata", "/features", check=True)
            s3.inject(Fault.DISCONNECT)

            job = [EXAMPLES / "spark_features.py", f"webhdfs://{GATEWAY}/features/points"]
            assert f"wrote {ROWS} rows" in node.run([*submit, *job])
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


SHOW_PREFERENCES = """
import json, sys
from pyspark.sql import SparkSession

spark = SparkSession.builder.getOrCreate()
scan = spark.read.text(sys.argv[1])._jdf.queryExecution().toRdd()
choose = spark.sparkContext._jsc.sc().getPreferredLocs
print(json.dumps({
    task.files()[0].toPath().getName(): choose(scan, task.index()).mkString(",")
    for task in scan.partitions()
}))
"""


def test_spark_prefers_the_node_that_holds_each_file(s3, tmp_path):
    for name in ("a", "b"):
        s3.put("datasets", name, b"line\n" * (4 << 20))
    secret, script = write_secret(tmp_path / "spark.key"), tmp_path / "preferences.py"
    script.write_text(SHOW_PREFERENCES)
    policy = {"mounts": {"/datasets": {"source": "s3://datasets", "prefetch": False}}}
    nodes = Cluster(tmp_path, 4, {**policy, "cache": {"memory": "128MiB"}}, s3.env)
    gateway = {"listen": GATEWAY, "keys": [{"id": "spark", "secret_file": secret}]}
    nodes[0].rewrite_policy({**nodes[0].policy, "gateway": gateway})
    submit = [CONDA / "bin/spark-submit", *spark_flags(secret, tmp_path / "spark.conf")]
    env = clean_environment() | spark_variables(os.defpath, tmp_path)
    env["SPARK_LOCAL_IP"] = "127.0.0.1"
    with nodes:
        for node, name in ((nodes[2], "a"), (nodes[1], "b")):
            node.accel("run", "--", "cksum", f"/datasets/{name}", check=True)

        job = [script, f"webhdfs://{GATEWAY}/datasets"]
        output = run([*submit, *job], env, timeout=JOB_PATIENCE, cwd=tmp_path).stdout

    assert json.loads(output) == {"a": "node2", "b": "node1"}
