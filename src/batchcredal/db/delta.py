"""Opens Delta tables through deltalake, here and on S3, and translates its errors."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

import pyarrow as pa

from batchcredal.db.errors import is_disk_full
from batchcredal.errors import BatchcredalError, DataError, TryLaterError, UsageError
from batchcredal.storage.paths import AnyPath
from batchcredal.storage.urls import s3_failure

if TYPE_CHECKING:
    from deltalake import DeltaTable

LOG_FOLDER = "_delta_log"

# deltalake puts each cause of an error on a line of its own, after a coloured arrow.
_BETWEEN_CAUSES = re.compile(r"\s*(\x1b\[\d+m)?↳(\x1b\[0m)?\s*")
_FROM_S3 = re.compile(r"Generic S3 error|Error performing (GET|HEAD|PUT|POST|DELETE|list)")
_REFUSED_BY_S3 = re.compile(r"status code:? (40[013-7]|501)(?!.*(RequestTimeout|SlowDown))|lacked the necessary priv")
_GONE = re.compile(r"Object at location .* not found")


def open_table(folder: AnyPath) -> DeltaTable | None:
    """Open the latest version of the Delta table in a folder, or return None if there is no table yet.

    The table stays at that version, whatever is committed later. Use `translating` for the errors of its methods.
    """
    check_is_installed(folder)
    from deltalake import DeltaTable
    from deltalake.exceptions import TableNotFoundError

    if not (folder / LOG_FOLDER).is_dir():
        return None
    with translating(f"open the Delta table {folder}"):
        try:
            return DeltaTable(table_uri(folder), storage_options=storage_options(folder))
        except TableNotFoundError:  # Its first commit is still being written.
            return None


def check_is_installed(folder: AnyPath) -> None:
    if find_spec("deltalake") is None:
        raise UsageError(f"{folder} needs the `delta` extra. Install it: pip install 'batchcredal[delta]'")


def table_uri(folder: AnyPath) -> str:
    """Return a folder's name as deltalake takes it. It parses one on S3 as a URL, in which "#" would end the key."""
    return str(folder.resolve()) if isinstance(folder, Path) else quote(str(folder), safe="/:=")


def storage_options(folder: AnyPath) -> dict[str, str] | None:
    """Return the options with which deltalake reaches S3 as our own client does: the same identity, region and server.

    They hold a role's credentials as they are now, so ask again for each table that is opened.
    """
    if isinstance(folder, Path):
        return None
    access = folder.bucket.access()
    options = {
        "aws_access_key_id": access.key,
        "aws_secret_access_key": access.secret,
        "aws_session_token": access.token,
        "aws_region": access.region,
        "aws_endpoint_url": access.endpoint,
        "allow_http": str(access.endpoint.startswith("http://")).lower(),
    }
    return {name: value for name, value in options.items() if value}


@contextmanager
def translating(task: str) -> Iterator[None]:
    """Turn an error of deltalake into one of ours. `task` completes "Cannot ...", as in f"read {folder}"."""
    from deltalake.exceptions import DeltaError

    try:
        yield
    except Exception as error:
        # In mid-stream, its errors arrive as Arrow's. Those of its query engine are of the class Exception itself.
        if type(error) is not Exception and not isinstance(error, DeltaError | OSError | pa.ArrowException):
            raise
        raise _failure(error, task) from None


def _failure(error: Exception, task: str) -> BatchcredalError:
    reason = " ".join(_BETWEEN_CAUSES.sub(": ", str(error)).split()).removeprefix("C Data interface error: ")
    text = f"Cannot {task}: {reason.rstrip('.')}."
    if _GONE.search(reason):
        return TryLaterError(f"{text} A vacuum may have just removed it. Run again, or else repair the table.")
    if _FROM_S3.search(reason):
        if "certificate" in reason:
            remedy = "deltalake does not read AWS_CA_BUNDLE. Set SSL_CERT_FILE to the same file."
            return s3_failure(text, is_passing=False, remedy=remedy)
        return s3_failure(text, is_passing=not _REFUSED_BY_S3.search(reason))
    if is_disk_full(error):
        return TryLaterError(f"{text} Free some space, and run again.")
    if "Permission denied" in reason:
        return UsageError(f"{text} Check the path and its permissions.")
    return DataError(f"{text} Repair the table, or install a release of deltalake that supports it.")
