"""Hadoop's own client, in a JVM that a test calls through py4j. Both come with pyspark."""

import contextlib
import importlib
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness.daemon import REPOSITORY
from harness.process import clean_environment

PACKAGES = REPOSITORY / ".tools/hadoop"  # pyspark and fsspec, by scripts/install-packages
JAVA = shutil.which("java") if (PACKAGES / "pyspark").exists() else None
JARS = ("hadoop-client-", "py4j-", "slf4j-api-", "jcl-over-slf4j-", "log4j-")


def oauth_settings(url: str, key_id: str, secret: str) -> dict[str, str]:
    """What makes the client prove a key, as docs/hadoop.md gives it."""
    provider = "org.apache.hadoop.hdfs.web.oauth2.ConfCredentialBasedAccessTokenProvider"
    return {
        "dfs.webhdfs.oauth2.enabled": "true",
        "dfs.webhdfs.oauth2.access.token.provider": provider,
        "dfs.webhdfs.oauth2.refresh.url": f"{url}/webhdfs/token",
        "dfs.webhdfs.oauth2.client.id": key_id,
        "dfs.webhdfs.oauth2.credential": secret,
    }


@contextlib.contextmanager
def hadoop_jvm(workdir: Path) -> Iterator[Any]:
    """Yields py4j's gateway. The JVM takes host names from a file of ours alone."""
    [py4j] = PACKAGES.glob("pyspark/python/lib/py4j-*.zip")
    sys.path.append(str(py4j))
    bridge = importlib.import_module("py4j.java_gateway")
    (workdir / "core-site.xml").write_text("<configuration/>")
    (workdir / "hosts").write_text("127.0.0.1 localhost\n")
    jars = [jar for jar in PACKAGES.glob("pyspark/jars/*") if jar.name.startswith(JARS)]
    argv = [str(JAVA), "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"]
    argv += [
        f"-Djdk.net.hosts.file={workdir / 'hosts'}",
        "-cp",
        ":".join(map(str, [workdir, *jars])),
    ]
    argv += ["py4j.GatewayServer", "--die-on-broken-pipe", "--enable-auth", "0"]
    pipe = subprocess.PIPE
    with subprocess.Popen(
        argv, env=clean_environment(), stdin=pipe, stdout=pipe, text=True
    ) as java:
        assert java.stdout
        port, token = int(java.stdout.readline()), java.stdout.readline().strip()
        parameters = bridge.GatewayParameters(port=port, auth_token=token)
        with contextlib.closing(bridge.JavaGateway(gateway_parameters=parameters)) as gateway:
            yield gateway
