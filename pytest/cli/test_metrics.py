"""/metrics and /healthz, and what the dashboard and the manual say that they hold."""

import http.client
import json
import re
import socket

import pytest
from commandline import unused_path

from harness.daemon import REPOSITORY
from harness.process import PATIENCE, clean_environment, free_port, run

DASHBOARD = json.loads((REPOSITORY / "packaging/grafana-dashboard.json").read_text())
QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]
ALERTS = REPOSITORY / "packaging/alerts.yaml"
MANUAL = (REPOSITORY / "docs/monitoring.md").read_text()


def listen(mount, port):
    policy = {**mount.daemon.policy, "metrics": {"listen": f"127.0.0.1:{port}"}}
    mount.daemon.rewrite_policy(policy)
    return mount.daemon.accel("reload")


def get(port, path, method="GET"):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
    try:
        connection.request(method, path)
        response = connection.getresponse()
        return response.status, response.headers["Content-Type"], response.read().decode()
    finally:
        connection.close()


def samples(port):
    lines = [line for line in get(port, "/metrics")[2].split("\n") if line[:1] not in ("", "#")]
    return {line.rpartition(" ")[0]: float(line.rpartition(" ")[2]) for line in lines}


@pytest.fixture
def port(data):
    """Where `data` exports its metrics, after a miss and a hit."""
    number = free_port()
    assert listen(data, number).stderr == ""
    data.s3.latency = 0.05
    data.run(["cat", data.path / "val/4", data.path / "val/4"])
    return number


def test_promtool_accepts_them_whatever_a_mount_is_called(data, port, promtool):
    data.daemon.policy["mounts"][f'{unused_path()}/"a\\b" caf\xe9'] = {"source": "s3://bucket/x"}
    assert listen(data, port).stderr == ""
    status, content_type, text = get(port, "/metrics")
    assert (status, content_type.split(";")[0]) == (200, "text/plain")
    assert '/\\"a\\\\b\\" caf\xe9"' in text
    result = run([promtool, "check", "metrics"], clean_environment(), input=text)
    assert result.stdout + result.stderr == ""


def test_they_agree_with_status(data, port):
    found, status = samples(port), data.daemon.status()["mounts"][0]
    label = f'{{mount="{data.path}"}}'
    for name in ["hits", "misses", "read_bytes", "opens", "origin_requests", "origin_bytes"]:
        assert found[f"accel_{name}_total{label}"] == status[name] > 0
    assert found[f"accel_cached_bytes{label}"] == 4000
    waited = found[f"accel_data_wait_seconds_total{label}"]
    assert waited == pytest.approx(status["data_wait_us"] / 1e6)
    assert waited >= 0.05


@pytest.mark.parametrize(
    ("name", "label"),
    [("accel_origin_duration_seconds", ""), ("accel_request_duration_seconds", 'kind="data"')],
)
def test_histograms_hold_the_sources_latency(port, name, label):
    found = {key: value for key, value in samples(port).items() if name in key and label in key}
    buckets = {float(re.search('le="(.*?)"', key)[1]): found[key] for key in found if "le=" in key}
    [count] = [value for key, value in found.items() if key.startswith(f"{name}_count")]
    [total] = [value for key, value in found.items() if key.startswith(f"{name}_sum")]
    assert count == buckets[float("inf")] > 0
    assert total >= 0.05 * count
    assert not any(value for bound, value in buckets.items() if bound < 0.05)
    assert [buckets[bound] for bound in sorted(buckets)] == sorted(buckets.values())


def test_the_manual_lists_exactly_what_is_exported(port):
    exported = dict(re.findall(r"^# TYPE (\w+) (\w+)", get(port, "/metrics")[2], re.M))
    assert dict(re.findall(r"^\| `(accel_\w+)` \| (\w+) ", MANUAL, re.M)) == exported


def test_the_dashboard_and_the_alerts_use_what_is_exported(port):
    exported = {key.partition("{")[0] for key in samples(port)}
    used = set(re.findall(r"accel_\w+", json.dumps(DASHBOARD) + ALERTS.read_text()))
    assert len(used) > 10
    assert used - exported == set()


def test_their_queries_are_valid(promtool, tmp_path):
    rules = [
        {"record": f"query{i}", "expr": query.replace("$__rate_interval", "1m")}
        for i, query in enumerate(QUERIES)
    ]
    (tmp_path / "dashboard").write_text(json.dumps({"groups": [{"name": "a", "rules": rules}]}))
    argv = [promtool, "check", "rules", "dashboard", ALERTS]
    assert run(argv, clean_environment(), cwd=tmp_path).stdout.count("SUCCESS") == 2


def test_an_upload_that_keeps_failing_raises_an_alert(promtool, tmp_path):
    summary = "Files saved in /out are only on this node; `accel status` says why"
    alert = {"exp_labels": {"mount": "/out"}, "exp_annotations": {"summary": summary}}
    case = {
        "interval": "1m",
        "input_series": [{"series": 'accel_failed_uploads{mount="/out"}', "values": "0 1x9"}],
        "alert_rule_test": [
            {"eval_time": time, "alertname": "AccelUploadsFail", "exp_alerts": alerts}
            for time, alerts in (("3m", []), ("7m", [alert]))
        ],
    }
    (tmp_path / "test").write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": [case]}))
    argv = [promtool, "test", "rules", tmp_path / "test"]
    assert "SUCCESS" in run(argv, clean_environment()).stdout


def test_healthz_from_the_start_and_other_requests(data, port):
    data.daemon.stop()
    data.daemon.start()
    with socket.create_connection(("127.0.0.1", port)) as idle:
        idle.send(b"GET /met")  # and never the rest
        assert get(port, "/healthz")[::2] == (200, "ok\n")
        assert get(port, "/healthz", "HEAD")[0] == 200
        assert get(port, "/nothing")[0] == 404
        assert get(port, "/metrics", "POST")[0] == 405


def test_a_reload_moves_the_listener_unless_the_port_is_taken(data, port):
    with socket.create_server(("127.0.0.1", 0)) as other:
        new_port = other.getsockname()[1]
        refused = listen(data, new_port)
    assert refused.returncode == 1
    assert str(new_port) in refused.stderr
    assert get(port, "/healthz")[0] == 200

    assert listen(data, new_port).returncode == 0
    assert get(new_port, "/healthz")[0] == 200
    with pytest.raises(ConnectionRefusedError):
        get(port, "/healthz")
