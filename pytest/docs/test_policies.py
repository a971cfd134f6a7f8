"""Each policy in the manual is valid, and docs/policy.md has the keys that the parser has."""

import copy
import functools
import json
import re

import pytest
import yaml
from pages import complaints, manual, mistakes, spans_in

from harness.daemon import BUILD
from harness.process import clean_environment, run

NONSENSE = "qqqqqqqq"  # like no key or value, so that the error lists them all
# Has what each mapping requires, so that the parser gets as far as any other key.
BASE = {
    "cache": {"disks": [{"path": "/disk", "size": "1GiB"}]},
    "mounts": {"/data": {"source": "s3://bucket"}},
    "rules": [{"path": "/data"}],
}
SECTIONS = {
    "cluster": {"cluster": {"listen": "10.0.0.5:9478", "secret_file": "/secret"}},
    "gateway": {"gateway": {"listen": ":9479", "keys": [{"id": "a", "secret_file": "/secret"}]}},
}
VARIABLE_VALUES = {
    "PORT": "9478",
    "IP|ADDR": "10.0.0.5",
    "URL|ENDPOINT|ETCD": "http://10.0.0.5:2379",
    "DIR|FILE|HOME|SCRATCH": "/directory",
    "": "word",
}


def refusal(text):
    """What `accel check` says against a policy; nothing if it is valid."""
    env = clean_environment()
    for name in re.findall(r"\$\{(\w+)\}", text):
        env[name] = next(value for kind, value in VARIABLE_VALUES.items() if re.search(kind, name))
    result = run([BUILD / "accel", "check", "/dev/stdin"], env, input=text, check=False)
    assert bool(result.stderr) == bool(result.returncode)
    return re.sub(r"^accel: /dev/stdin:\d+: ", "", result.stderr.strip())


def choices(error):
    offer = re.search(rf'unknown \w+ "{NONSENSE}"; use (.*)', error)
    return re.split(", | or ", offer[1]) if offer else []


def with_value(path, value):
    policy = parent = copy.deepcopy(BASE | SECTIONS.get(path[0], {}))
    for step in path[:-1]:
        if isinstance(parent, dict) and not isinstance(parent.get(step), dict | list):
            parent[step] = {}
        parent = parent[step]
    parent[path[-1]] = value
    return json.dumps(policy)


def keys_below(path):
    """Yields each key as "mounts.access.mode", with the words that it takes if it is a choice."""
    for key in choices(refusal(with_value((*path, NONSENSE), 1))):
        name = ".".join(step for step in (*path, key) if step not in (0, "/data"))
        yield name, choices(refusal(with_value((*path, key), NONSENSE)))
        inside = {"mounts": ["/data"], "rules": [0], "cache.disks": [0], "gateway.keys": [0]}
        yield from keys_below((*path, key, *inside.get(name, [])))


@functools.cache
def parser_keys():
    return dict(keys_below(()))


def policies_in(page):
    """A block that has some of a policy's sections is completed, as is one in Helm's values."""
    sections = "|".join(key for key in parser_keys() if "." not in key)
    for language, text in page.blocks():
        if language != "yaml":
            continue
        if text.startswith("# values.yaml"):
            if policy := yaml.safe_load(text).get("policy"):
                yield json.dumps({"cache": BASE["cache"], **policy})
        elif re.search(r"^mounts:", text, re.M):
            yield text
        elif re.search(rf"^({sections}):", text, re.M):
            yield text + "mounts: {/data: {source: s3://bucket}}\n"


def invalid_policies(page):
    return filter(None, map(refusal, policies_in(page)))


def test_every_policy_in_the_manual_is_valid():
    assert complaints(invalid_policies) == []


@mistakes(
    ("```yaml\nmounts: {/a: {source: s3://b, prefech: off}}\n```", 'unknown key "prefech"'),
    ("```yaml\nrules: [{path: /data, ttl: soon}]\n```", '"soon"'),
    ("```yaml\n# values.yaml\npolicy: {mounts: {a: {source: 's3://b'}}}\n```", "not an absolute"),
)
def test_an_invalid_policy_is_found(page, complaint):
    [said] = invalid_policies(page)
    assert complaint in said


def drift(page):
    """A section of the policy has one of the page. pytest/cli/ checks the keys of each store."""
    pages = ["sources", "s3", "gcs", "azure", "webhdfs", "hugging-face"]
    cells = " ".join(row[0] for name in pages for row in manual()[f"docs/{name}.md"].rows("Key"))
    of_stores = {f"mounts.{key.split('.')[0]}" for key in spans_in(cells)}
    for key, values in parser_keys().items():
        top, *rest = key.split(".")
        if ".".join([top, *rest[:1]]) in of_stores:
            continue
        section = page.section(top) if rest else page
        words = {top, *re.findall(r"\w+", " ".join(section.spans()))} if section.text else set()
        if not rest and not page.section(top).text:
            words = set(re.findall(r"\w+", " ".join(page.spans())))
        yield from (f"lacks {key}: {value}" for value in values if value not in words)
        if key.split(".")[-1] not in words:
            yield f"lacks {key}"
    for top in {key.split(".")[0] for key in parser_keys()}:
        known = [f".{key}" for key in parser_keys() if key.startswith(f"{top}.")]
        for key in spans_in(" ".join(row[0] for row in page.section(top).rows("Key"))):
            if not any(each.endswith(f".{key}") for each in known):
                yield f"has {top}.{key}, which the parser lacks"


def test_the_policy_page_has_the_parsers_keys():
    assert {"cache.disks.size", "mounts.access.mode", "cluster.etcd.user"} <= set(parser_keys())
    assert list(drift(manual()["docs/policy.md"])) == []


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("`file_mode`", "mode", "lacks mounts.file_mode"),
        ("`version: 1`", "`1`", "lacks version"),
        ("`lfu`", "LFU", "lacks cache.eviction: lfu"),
        ("| `pin` |", "| `pin`, `keep` |", "has rules.keep, which the parser lacks"),
    ],
)
def test_drift_is_found(old, new, expected):
    page = manual()["docs/policy.md"]
    assert set(drift(page.edited(old, new))) - set(drift(page)) == {expected}
