"""A small read-only S3 server over a directory, which counts requests and injects faults."""

from harness.s3.faults import Fault
from harness.s3.server import Exchange, S3Server

__all__ = ["Exchange", "Fault", "S3Server"]
