"""Checks the URLs that a job names, and words the errors of S3, without ever showing credentials in a message."""

import os
import re

from batchcredal.errors import BatchcredalError, TryLaterError, UsageError

S3_SCHEME = "s3://"

_SECRETS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_HAS_CREDENTIALS = re.compile(
    r"://[^/]*@|://[^/:]+:.*@|://.*\?[^/]*(key|password|token|secret|signature|credential|region|endpoint|scheme)[^/=]*=",
    re.I,
)
_CONNECTION_STRING = re.compile(r"://|^\W*postgres(ql)?:|^[^/\\]{2,}:.*@", re.I)
_ADDRESS_START = re.compile(r"\s*([\w+:]+://|\w+\s*=)")
_PASSWORD_OPTION = re.compile(r"\b(password|pwd)\s*=", re.I)
# How DuckDB quotes an error that one of its reads of S3 raised.
_QUOTED_FAILURE = re.compile(r"\b(TryLaterError|UsageError): ((?:S3 did not answer|S3 refused|s3://).*)")


def is_url(path: str) -> bool:
    return "://" in path or path.lower().startswith("s3:")


def has_credentials(url: str) -> bool:
    return bool(_HAS_CREDENTIALS.search(url))


def names_a_password(text: str) -> bool:
    """Return whether a text has a password in the way of libpq's and ODBC's connection strings: host=a password=b."""
    return bool(_PASSWORD_OPTION.search(text))


def is_an_address_with_credentials(text: str) -> bool:
    """Return whether a whole text is such a URL or connection string. A query that merely mentions one is not."""
    return bool(_ADDRESS_START.match(text)) and (has_credentials(text) or names_a_password(text))


def may_hold_secret(text: str) -> bool:
    """Return whether a text looks like a URL or a connection string, however malformed, and so must not be shown."""
    return bool(_CONNECTION_STRING.search(text)) or names_a_password(text)


def check_url(path: str, *, takes_s3: bool = True) -> None:
    """Refuse a URL that has credentials, or that is not s3://BUCKET/KEY. Without `takes_s3`, refuse every URL.

    The message lacks a subject ("has the URL ..."), so that the caller can put the owner of the path before it.
    """
    if has_credentials(path):
        raise UsageError("has a URL with credentials or options in it. Give those in the environment.")
    if not is_url(path):
        return
    if not takes_s3:
        raise UsageError(f'has the URL "{path}". Give a path on this machine.')
    if not re.match(rf"{S3_SCHEME}\w[\w.-]*(/|$)", path, re.ASCII) or ".." in path.split("/"):
        raise UsageError(f'has the URL "{path}". Give a path on this machine, or s3://BUCKET/KEY.')


def without_secrets(text: str) -> str:
    """Replace any of the environment's AWS credentials in a text with the name of its variable."""
    for name in _SECRETS:
        # A value may hold a stray line break, which a message would escape. So its pieces are looked for separately.
        for secret in re.findall(r"\S{8,}", os.environ.get(name, "")):
            text = text.replace(secret, f"<{name}>")
    return text


def s3_failure(text: str, *, is_passing: bool, remedy: str = "") -> BatchcredalError:
    """Build the error for a failed request: TryLaterError if the fault is transient, and otherwise UsageError.

    `remedy` replaces the usual advice in a UsageError.
    """
    text = without_secrets(text).strip().split("\n")[0].rstrip(".")
    if is_passing:
        return TryLaterError(f"S3 did not answer. {text}. Check the network and the endpoint, and run again.")
    return UsageError(f"S3 refused. {text}. {remedy or 'Check the bucket, the credentials and what they allow.'}")


def raise_if_s3_failed(error: BaseException) -> None:
    """Raise the failure of S3 that lies behind a library's error, if there is one, so that the data is not blamed.

    DuckDB keeps only the text of an error that a read raised. pyarrow lets the error itself through.
    """
    if not isinstance(error, BatchcredalError) and (quoted := _QUOTED_FAILURE.search(str(error))):
        kind, message = quoted.groups()
        raise (TryLaterError if kind == TryLaterError.__name__ else UsageError)(message) from None
