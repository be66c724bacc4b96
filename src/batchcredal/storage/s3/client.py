"""Configures boto3 for slow servers and those other than AWS, and tells transient errors from lasting ones."""

import hashlib
import re
from base64 import b64encode
from functools import partial
from typing import Any

import botocore.session
from boto3 import Session
from botocore import exceptions
from botocore.config import Config
from botocore.parsers import ResponseParserError
from urllib3.exceptions import HTTPError

from batchcredal.errors import stop_requested

# boto3 makes three attempts by default, which a busy server outlasts. It pauses longer before each further one.
_ATTEMPTS = 8
_CONNECT_SECONDS = 10
_FIRST_BYTE_SECONDS = 60
_CONNECTIONS = 32  # enough for DuckDB's threads and for the requests that `for_each` sends at once
_HASHED_AT_ONCE = 2**20

# All that a request can raise. A malformed setting gives ValueError, and credentials that stay expired RuntimeError.
CLIENT_ERRORS = (
    exceptions.BotoCoreError,
    exceptions.ClientError,
    HTTPError,
    ResponseParserError,
    RuntimeError,
    ValueError,
)
# The connection broke or fell silent, or the reply arrived damaged.
BROKEN_TRANSFERS = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
    HTTPError,
    ResponseParserError,
)

# S3 and STS send some transient faults with the status 400, so only the code tells them from a refusal.
_PASSING_CODES = re.compile(r"Timeout|SlowDown|Throttl|InternalError|IncompleteBody|BadDigest|IDPCommunication")
_PASSING_STATUSES = {408, 409, 429, *range(500, 600)} - {501}  # 501 says that the server lacks a feature
_TLS_MISCONFIGURED = re.compile(r"certificate|No such file|WRONG_VERSION_NUMBER", re.IGNORECASE)


def new_session() -> Session:
    """Create a boto3 session with our retries and timeouts.

    Its clients share one set of credentials, which boto3 renews before they expire.
    """
    core = botocore.session.get_session()
    attempts = core.get_config_variable("max_attempts") or _ATTEMPTS
    # As the session's default, this also holds for the client that asks STS for a role's credentials.
    core.set_default_client_config(
        Config(
            retries={"mode": "standard", "total_max_attempts": attempts},
            connect_timeout=_CONNECT_SECONDS,
            read_timeout=_FIRST_BYTE_SECONDS,
            max_pool_connections=_CONNECTIONS,
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
    )
    session = Session(botocore_session=core)
    for operation in ("PutObject", "UploadPart", "DeleteObjects"):
        session.events.register(f"before-call.s3.{operation}", _add_content_md5)
    session.events.register_first("needs-retry.s3", _give_up_if_stopping)
    return session


def is_passing(error: Exception) -> bool:
    """Return whether an error is transient: the same request may succeed later, with no change on our side."""
    if isinstance(error, exceptions.ClientError):
        return status_of(error) in _PASSING_STATUSES or bool(_PASSING_CODES.search(code_of(error)))
    if isinstance(error, exceptions.CredentialRetrievalError):
        return bool(error.kwargs["provider"] == "container-role")  # which is fetched over the network
    return isinstance(error, BROKEN_TRANSFERS) and not is_tls_misconfigured(error)


def is_tls_misconfigured(error: Exception) -> bool:
    return isinstance(error, exceptions.SSLError) and bool(_TLS_MISCONFIGURED.search(str(error.kwargs["error"])))


def status_of(error: exceptions.ClientError) -> int:
    return int(error.response["ResponseMetadata"]["HTTPStatusCode"])


def code_of(error: exceptions.ClientError) -> str:
    return str(error.response.get("Error", {}).get("Code"))


def _give_up_if_stopping(**_: object) -> bool | None:
    """Stop boto3's retries once a signal has asked the process to stop.

    A signal interrupts only the main thread, which would wait for the others to use up their attempts. False forbids
    another attempt, and None leaves the choice to boto3.
    """
    return False if stop_requested.is_set() else None


def _add_content_md5(params: dict[str, Any], context: dict[str, Any], **_: object) -> None:
    """Add a Content-MD5 header to a request.

    Since 1.36, boto3 sends newer checksums instead, which older servers refuse or mistake for content.
    """
    if context.get("endpoint_properties", {}).get("backend") == "S3Express":  # AWS's directory buckets take no MD5
        return
    body = params["body"]
    digest = hashlib.md5(usedforsecurity=False)
    if isinstance(body, bytes):
        digest.update(body)
    else:
        start = body.tell()
        for block in iter(partial(body.read, _HASHED_AT_ONCE), b""):
            digest.update(block)
        body.seek(start)
    params["headers"]["Content-MD5"] = b64encode(digest.digest()).decode()
