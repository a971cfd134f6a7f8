"""Presigned S3 requests, for clients that cannot sign."""

import hashlib
import hmac
import time
from collections.abc import Mapping
from urllib.parse import quote, urlencode

from harness.s3.signing import ALGORITHM, DATE_FORMAT, Credentials, _signing_key


def presign(
    method: str, host: str, path: str, query: Mapping[str, str], credentials: Credentials
) -> str:
    """The target of a request, with a version 4 signature that lasts an hour."""
    now = time.strftime(DATE_FORMAT, time.gmtime())
    scope = f"{now[:8]}/{credentials.region}/s3/aws4_request"
    claims = {
        "X-Amz-Algorithm": ALGORITHM,
        "X-Amz-Credential": f"{credentials.key_id}/{scope}",
        "X-Amz-Date": now,
        "X-Amz-Expires": "3600",
        "X-Amz-SignedHeaders": "host",
    }
    encoded = urlencode(sorted({**query, **claims}.items()), quote_via=quote)
    canonical = [method, quote(path), encoded, f"host:{host}", "", "host", "UNSIGNED-PAYLOAD"]
    digest = hashlib.sha256("\n".join(canonical).encode()).hexdigest()
    text = "\n".join([ALGORITHM, now, scope, digest])
    signature = hmac.digest(_signing_key(credentials.secret, scope), text.encode(), "sha256")
    return f"{quote(path)}?{encoded}&X-Amz-Signature={signature.hex()}"
