"""Finds an Iceberg table through pyiceberg's own configuration, and translates its errors without showing a secret."""

import re
from typing import Any

from pyiceberg.catalog import load_catalog
from pyiceberg.exceptions import NoSuchNamespaceError, NoSuchTableError, NotInstalledError
from pyiceberg.io import PY_IO_IMPL, FileIO, InputFile, OutputFile, load_file_io
from pyiceberg.table import Table
from pyiceberg.utils.config import Config

from batchcredal.errors import BatchcredalError, DataError, TryLaterError, UsageError
from batchcredal.storage.paths import arrow_source
from batchcredal.storage.s3.path import S3Path
from batchcredal.storage.urls import without_secrets

_S3_SCHEMES = re.compile(r"s3[an]?://")
# A catalog's error may quote its URI or a token. So only the error's class and these phrases of it are passed on.
_OUTAGES = re.compile(
    r"Connection refused|Connection reset|timed? ?out|Name or service not known|failure in name resolution"
    r"|could not translate host name|Could not connect|database is locked|the database system is [a-z ]+"
    r"|ServiceUnavailableError|ServerError|TooManyRequestsError|ConnectionError|Throttling|NETWORK_CONNECTION|SLOW_DOWN",
    re.IGNORECASE,
)
_REFUSALS = re.compile(
    r"authentication failed|permission denied|ACCESS_?DENIED|Unauthorized|Forbidden|no such table"
    r"|unable to open database file|certificate verify failed",
    re.IGNORECASE,
)


def load_table(name: str) -> Table:
    """Load the table `catalog.namespace.table`. Nothing is written to the catalog."""
    catalog, _, identifier = name.partition(".")
    try:
        if (settings := Config().get_catalog_config(catalog)) is None:
            raise UsageError(
                f'pyiceberg knows no catalog "{catalog}", which {name} names. Describe it in .pyiceberg.yaml, or in '
                f"variables such as PYICEBERG_CATALOG__{catalog.upper()}__URI."
            )
        # An SQL catalog would otherwise create its own tables in whichever database it is pointed at.
        properties: dict[str, Any] = {PY_IO_IMPL: _OUR_IO, **settings, "init_catalog_tables": "false"}
        return load_catalog(catalog, **properties).load_table(identifier)
    except BatchcredalError as error:
        failure = error
    except NoSuchTableError, NoSuchNamespaceError:
        failure = UsageError(f'The Iceberg catalog "{catalog}" has no table "{identifier}". Check its name.')
    except (NotInstalledError, ImportError) as error:
        failure = UsageError(f'The Iceberg catalog "{catalog}" needs a package that is not installed. {error}')
    except Exception as error:  # Each kind of catalog raises the errors of its own client.
        failure = _catalog_failure(error, name)
    raise failure  # It is raised out here, so that it does not keep the library's error as its context.


def read_failure(error: Exception, table_name: str) -> BatchcredalError:
    """Return our error for one that pyiceberg raised while it read a table's manifests or rows."""
    if isinstance(error, BatchcredalError):
        return error
    reason = without_secrets(str(error)).strip().split("\n")[0].rstrip(".")
    text = f"Cannot read {table_name}: {reason}."
    if "equality deletes" in reason:
        return DataError(
            f"Cannot read {table_name}: it has equality deletes, which pyiceberg cannot apply. Compact the table, so "
            "that none is left."
        )
    if isinstance(error, FileNotFoundError):
        return TryLaterError(f"{text} Its snapshot may have just expired. Run again, or else repair the table.")
    if _OUTAGES.search(repr(error)):
        return TryLaterError(f"{text} Check the network, and run again.")
    if isinstance(error, PermissionError) or _REFUSALS.search(repr(error)):
        return UsageError(f"{text} Check the credentials and what they allow.")
    return DataError(f"{text} Repair the table, or install a release of pyiceberg that supports it.")


def _catalog_failure(error: Exception, name: str) -> BatchcredalError:
    text = f"Cannot load the Iceberg table {name}"
    kind = type(error).__name__
    if not (refusal := _REFUSALS.search(f"{kind} {error}")) and (outage := _OUTAGES.search(f"{kind} {error}")):
        return TryLaterError(f"{text}: {outage.group()}. Check that its catalog is up, and run again.")
    return UsageError(
        f"{text}: {refusal.group() if refusal else kind}. The full message is not shown, since it may quote a secret. "
        f"Check the catalog's settings with `pyiceberg --catalog {name.partition('.')[0]} list`."
    )


class FileReading(FileIO):
    """How pyiceberg opens a table's files. It can only read.

    S3 is read by our own client, with the same identity, retries and errors as any other path. The exception is a
    catalog that has settings or hands out credentials for S3, which only pyiceberg's clients understand.
    """

    def __init__(self, properties: dict[str, Any]) -> None:
        super().__init__({name: value for name, value in properties.items() if name != PY_IO_IMPL})
        self._has_s3_settings = any(name.startswith(("s3.", "client.")) for name in properties)
        self._by_scheme: dict[str, FileIO] = {}

    def new_input(self, location: str) -> InputFile:
        if _S3_SCHEMES.match(location) and not self._has_s3_settings:
            return _S3Input(location)
        scheme = location.rpartition("://")[0]
        if scheme not in self._by_scheme:
            self._by_scheme[scheme] = load_file_io(self.properties, location)
        return self._by_scheme[scheme].new_input(location)

    def new_output(self, location: str) -> OutputFile:
        raise PermissionError(f"A source is only read, so {location} cannot be written.")

    def delete(self, location: str | InputFile | OutputFile) -> None:
        raise PermissionError(f"A source is only read, so {location} cannot be deleted.")


_OUR_IO = f"{__name__}.{FileReading.__name__}"


class _S3Input(InputFile):
    def __init__(self, location: str) -> None:
        super().__init__(location)
        self._path = S3Path(location.partition("://")[2])

    def __len__(self) -> int:
        return self._path.stat().st_size

    def exists(self) -> bool:
        return self._path.is_file()

    def open(self, seekable: bool = True) -> Any:
        return arrow_source(self._path)
