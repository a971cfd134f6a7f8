"""Usage: s3_programs.py FUNCTION ARGUMENT...

Each client's function copies one Parquet file between a path and an s3:// URL, as its users would.
None names an endpoint, but awscrt, which reads no variable.
"""

import hashlib
import os
import random
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote, urlsplit

PROGRAMS = Path(__file__).resolve().parents[2] / ".tools/bin"


def is_url(place):
    return place.startswith("s3://")


def bucket_and_key(url):
    return url.removeprefix("s3://").split("/", 1)


def boto3(source, target):
    import boto3

    if is_url(source):
        boto3.client("s3").download_file(*bucket_and_key(source), target)
    else:
        boto3.client("s3").upload_file(source, *bucket_and_key(target))


def awscrt(source, target):
    from awscrt import auth, http, s3

    endpoint, region = urlsplit(os.environ["AWS_ENDPOINT_URL_S3"]).netloc, os.environ["AWS_REGION"]
    keys = auth.AwsCredentialsProvider.new_environment()
    client = s3.S3Client(
        region=region,
        tls_mode=s3.S3RequestTlsMode.DISABLED,
        signing_config=s3.create_default_s3_signing_config(region=region, credential_provider=keys),
    )
    headers = http.HttpHeaders([("Host", endpoint)])
    if is_url(source):
        request = http.HttpRequest("GET", quote(source.removeprefix("s3:/")), headers)
        how = {"type": s3.S3RequestType.GET_OBJECT, "recv_filepath": target}
    else:
        headers.add("Content-Length", str(os.path.getsize(source)))
        request = http.HttpRequest("PUT", quote(target.removeprefix("s3:/")), headers)
        trailer = s3.S3ChecksumConfig(s3.S3ChecksumAlgorithm.CRC32, s3.S3ChecksumLocation.TRAILER)
        how = {"type": s3.S3RequestType.PUT_OBJECT, "send_filepath": source}
        how["checksum_config"] = trailer
    transfer = client.make_request(request=request, **how)
    transfer.finished_future.result()


def s3fs(source, target):
    import s3fs

    fs = s3fs.S3FileSystem()
    if is_url(source):
        fs.get(source, target)
    else:
        with fs.open(target, "wb", block_size=5 << 20) as file:
            file.write(Path(source).read_bytes())


def pyarrow(source, target):
    from pyarrow import parquet

    source, target = (quote(it, "/:=") if is_url(it) else it for it in (source, target))
    parquet.write_table(parquet.read_table(source, partitioning=None), target)


def polars(source, target):
    import polars

    polars.scan_parquet(source).sink_parquet(target)


def duckdb(source, target):
    import duckdb

    database = duckdb.connect(config={"allow_unsigned_extensions": True})
    [httpfs] = Path(sys.prefix).glob("duckdb/extensions/*/*/httpfs.duckdb_extension")
    database.load_extension(str(httpfs))
    database.read_parquet(source, hive_partitioning=False).write_parquet(target)


def rclone(source, target):
    remote = ":s3,provider=AWS,env_auth:"
    places = [place.replace("s3://", remote) for place in (source, target)]
    subprocess.run([PROGRAMS / "rclone", "copyto", "--retries=1", *places], check=True)


def s5cmd(source, target):
    subprocess.run([PROGRAMS / "s5cmd", "cp", "--part-size=5", source, target], check=True)


def make_table(path, count=2600):
    """By default it takes several parts of an upload, and several blocks of the cache."""
    import pyarrow.parquet

    draw = random.Random(0).randbytes
    rows = [{"id": number, "blob": draw(8192)} for number in range(int(count))]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path, row_group_size=500)


def print_digest(path):
    import pyarrow.parquet

    rows = pyarrow.parquet.ParquetFile(path).read().to_pylist()
    print(hashlib.sha256(b"".join(b"%d%s" % (row["id"], row["blob"]) for row in rows)).hexdigest())


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
