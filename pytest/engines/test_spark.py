"""A standalone Spark, whose executors get the library from spark.executorEnv alone."""

from documents import read_fingerprints, write_documents
from nodes import EXAMPLES, spark_variables
from traffic import assert_all_took_part, assert_sent_once

MASTER = "spark://node1:7077"
# So that both nodes get tasks.
WAIT_FOR_EXECUTORS = [
    *("--conf", "spark.cores.max=2"),
    *("--conf", "spark.scheduler.minRegisteredResourcesRatio=1"),
    *("--conf", "spark.scheduler.maxRegisteredResourcesWaitingTime=10min"),
]


def start_spark(nodes):
    """Whatever is up before the master tries again."""
    for node in nodes:
        node.env |= spark_variables(node.env["PATH"], "/node")
        size = ["--cores", 1, "--memory", "1g", "--work-dir", "/node/executors"]
        node.start(["spark-class", "org.apache.spark.deploy.worker.Worker", *size, MASTER])
    nodes[0].start(["spark-class", "org.apache.spark.deploy.master.Master", "--host", "node1"])


def test_executors_read_and_write_parquet(s3, nodes, daemons):
    expected = write_documents(s3.root / "datasets/documents")
    s3.put("runs", "fingerprints/part-of-an-earlier-run.parquet", b"must go")
    start_spark(nodes)
    submit = ["spark-submit", "--master", MASTER, *WAIT_FOR_EXECUTORS]
    job = [EXAMPLES / "spark_parquet.py", "/datasets/documents", "/runs/fingerprints"]

    nodes[0].run(["accel", "run", "--", *submit, *job])

    output = s3.root / "runs/fingerprints"
    assert read_fingerprints(output) == expected
    assert (output / "_SUCCESS").exists()
    assert not (output / "_temporary").exists()
    assert_all_took_part(daemons)
    assert_sent_once(s3)
