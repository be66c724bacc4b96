"""One S3 bucket. A single boto3 client lists, reads and writes it, so all three have the same identity and settings."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

from boto3.s3.transfer import TransferConfig, create_transfer_manager
from botocore.exceptions import ClientError

from batchcredal.errors import BatchcredalError, TryLaterError, UsageError
from batchcredal.storage.s3.client import (
    BROKEN_TRANSFERS,
    CLIENT_ERRORS,
    code_of,
    is_passing,
    is_tls_misconfigured,
    new_session,
    status_of,
)
from batchcredal.storage.urls import S3_SCHEME, has_credentials, s3_failure

_DELETED_AT_ONCE = 1000  # the most that S3 takes in one request
_TRIES_WHEN_CONTESTED = 4  # for a conditional put that collides with another write, which S3 answers with 409
_MOST_IN_ONE_REQUEST = 2**30  # bytes; a larger file is uploaded in parts, well before S3's limit of 5 GB
_opening = Lock()


class Entry(NamedTuple):
    """The metadata of an object, or of a folder. A folder's key ends in a slash."""

    key: str
    size: int = 0
    modified: float = 0
    tag: str = ""  # the ETag, which changes with the content

    @property
    def is_folder(self) -> bool:
        return self.key.endswith("/")


class Stored(NamedTuple):
    """A downloaded object, with its ETag and the time since it was written."""

    content: bytes
    tag: str
    age: float  # in whole seconds, by the server's own clock


@dataclass(frozen=True)
class Access:
    """What a library with an S3 client of its own needs in order to reach a bucket as we do."""

    endpoint: str
    region: str
    key: str = field(repr=False)
    secret: str = field(repr=False)
    token: str | None = field(repr=False)


class Bucket:
    """A client for one S3 bucket, which threads may share.

    A transient fault raises TryLaterError, and a refusal raises UsageError.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        with self._explaining(""):
            session = new_session()
            self._credentials = session.get_credentials()
            if self._credentials is None:
                raise UsageError(
                    f"There are no credentials for {S3_SCHEME}{name}. Set AWS_ACCESS_KEY_ID and "
                    "AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, or run with a role."
                )
            self._client = session.client("s3")
            if has_credentials(self._client.meta.endpoint_url):
                raise UsageError("S3's endpoint has credentials in it. Give those in variables of their own.")
            if (region := self._region()) != self._client.meta.region_name:
                self._client = session.client("s3", region_name=region)

    def access(self) -> Access:
        """Return this client's server and its present credentials, which boto3 renews first if they expire soon."""
        with self._explaining(""):
            now = self._credentials.get_frozen_credentials()
        meta = self._client.meta
        return Access(meta.endpoint_url, meta.region_name, now.access_key, now.secret_key, now.token)

    def find(self, key: str) -> Entry | None:
        """Return the metadata of the object with exactly this key, or None if there is none."""
        with self._explaining(key):
            try:
                answer = self._head(key)
            except ClientError as error:
                if status_of(error) == 404:
                    return None
                raise
        return Entry(key, answer["ContentLength"], answer["LastModified"].timestamp(), answer.get("ETag", ""))

    def entries(self, prefix: str, *, recursive: bool) -> list[Entry]:
        """List the objects under a prefix. Unless `recursive`, a subfolder is listed instead of its contents."""
        found = []
        for page in self._pages(prefix, **({} if recursive else {"Delimiter": "/"})):
            found += [Entry(folder["Prefix"]) for folder in page.get("CommonPrefixes", [])]
            found += [
                Entry(item["Key"], item["Size"], item["LastModified"].timestamp(), item.get("ETag", ""))
                for item in page.get("Contents", [])
            ]
        return found

    def has_any(self, prefix: str) -> bool:
        """Return whether any object lies under a prefix.

        Folders do not count, since SeaweedFS goes on listing one after the last object in it is deleted.
        """
        return any(page.get("Contents") for page in self._pages(prefix, MaxKeys=1))

    def get(self, key: str) -> Stored | None:
        """Download a whole object, or return None if there is none."""
        with self._explaining(key):
            try:
                answer, content = self._download(key)
            except self._client.exceptions.NoSuchKey:
                return None
            age = parsedate_to_datetime(_headers(answer)["date"].split(" GMT")[0] + " GMT") - answer["LastModified"]
            return Stored(content, answer["ETag"], age.total_seconds())

    def read(self, entry: Entry, span: range) -> bytes:
        """Read a range of bytes from an object that `find` gave. Raise TryLaterError if it has changed since."""
        with self._explaining(entry.key):
            try:
                answer, content = self._download(entry.key, Range=f"bytes={span.start}-{span.stop - 1}")
                if answer.get("ETag", "") == entry.tag and len(content) == len(span):
                    return content
            except ClientError as error:
                if code_of(error) not in ("NoSuchKey", "InvalidRange"):  # it is gone, or has become shorter
                    raise
        raise TryLaterError(f"{self._url(entry.key)} changed while it was read. Run again once it is written.")

    def put(self, key: str, content: bytes | Path, *, over: str | None) -> str | None:
        """Write an object with a conditional put, and return its new ETag, or None if the condition fails.

        `over` is the ETag that the existing object must have, or None if there must be no object yet.
        """
        condition = {"IfNoneMatch": "*"} if over is None else {"IfMatch": over}
        with self._explaining(key):
            for tries_left in reversed(range(_TRIES_WHEN_CONTESTED)):
                try:
                    return self._put(key, content, **condition)
                except ClientError as error:
                    if status_of(error) == 412 or code_of(error) == "NoSuchKey":
                        break
                    if status_of(error) != 409 or not tries_left:
                        raise
        # If the reply to a successful put is lost, boto3 sends it again, and the condition fails on our own object.
        stored = self.get(key) if isinstance(content, bytes) else None
        return stored.tag if stored is not None and stored.content == content else None

    def add(self, key: str, file: Path) -> None:
        """Upload a file atomically to a key that is new, or that already holds the same content.

        A small file never replaces an existing object. A large one is uploaded in parts, and does replace it.
        """
        if file.stat().st_size <= _MOST_IN_ONE_REQUEST:
            self.put(key, file, over=None)
        else:
            with self._explaining(key), create_transfer_manager(self._client, TransferConfig()) as parts:
                parts.upload(str(file), self._name, key).result()

    def replace(self, key: str, content: bytes | Path) -> None:
        with self._explaining(key):
            self._put(key, content)

    def delete(self, keys: Sequence[str]) -> None:
        for start in range(0, len(keys), _DELETED_AT_ONCE):
            objects = [{"Key": key} for key in keys[start : start + _DELETED_AT_ONCE]]
            with self._explaining(keys[start]):
                answer = self._client.delete_objects(Bucket=self._name, Delete={"Objects": objects, "Quiet": True})
            for error in answer.get("Errors", []):
                text = f"Cannot delete {self._url(error['Key'])}: {error.get('Message', error['Code'])}"
                raise s3_failure(text, is_passing=error["Code"] != "AccessDenied")

    def _head(self, key: str) -> Any:
        try:
            return self._client.head_object(Bucket=self._name, Key=key)
        except ClientError as error:
            if status_of(error) != 400:
                raise
        # The reply to a HEAD has no body to say whether a 400 is a timeout or a refusal. The reply to a GET has one.
        answer = self._client.get_object(Bucket=self._name, Key=key)
        answer["Body"].close()
        return answer

    def _pages(self, prefix: str, **options: object) -> Iterator[Any]:
        with self._explaining(prefix):
            paginator = self._client.get_paginator("list_objects_v2")
            yield from paginator.paginate(Bucket=self._name, Prefix=prefix, **options)

    def _download(self, key: str, **options: str) -> tuple[Any, bytes]:
        """Send a GET, and return the reply and its whole body.

        boto3 retries a request only until the reply begins, so a body that breaks off is asked for again here.
        """
        tries_left = self._client.meta.config.retries["total_max_attempts"]
        while True:
            answer = self._client.get_object(Bucket=self._name, Key=key, **options)
            tries_left -= 1
            try:
                with closing(answer["Body"]) as body:
                    return answer, body.read()
            except BROKEN_TRANSFERS:
                if not tries_left:
                    raise

    def _put(self, key: str, content: bytes | Path, **condition: str) -> str:
        if isinstance(content, bytes):
            return str(self._client.put_object(Bucket=self._name, Key=key, Body=content, **condition)["ETag"])
        with content.open("rb") as body:
            return str(self._client.put_object(Bucket=self._name, Key=key, Body=body, **condition)["ETag"])

    def _region(self) -> str:
        """Ask for the bucket's region.

        Credentials that allow only a part of the bucket get a refusal, but its headers name the region too.
        """
        try:
            answer = self._client.head_bucket(Bucket=self._name)
        except ClientError as error:
            if status_of(error) == 404:
                raise UsageError(f"There is no bucket {S3_SCHEME}{self._name}. Check its name.") from None
            if is_passing(error):
                raise
            answer = error.response
        return str(_headers(answer).get("x-amz-bucket-region") or self._client.meta.region_name)

    def _url(self, key: str) -> str:
        return f"{S3_SCHEME}{self._name}/{key}"

    @contextmanager
    def _explaining(self, key: str) -> Iterator[None]:
        """Convert boto3's errors inside the block to ours, with the object's URL in the message."""
        try:
            yield
        except BatchcredalError:
            raise
        except CLIENT_ERRORS as error:
            text = f"{self._url(key)}: {error}"
            if is_tls_misconfigured(error):
                remedy = "Check the endpoint, and set AWS_CA_BUNDLE to a file with the certificate of its authority."
                raise s3_failure(text, is_passing=False, remedy=remedy) from None
            raise s3_failure(text, is_passing=is_passing(error)) from None


def open_bucket(name: str) -> Bucket:
    """Return the process's shared client for a bucket. A change to an AWS_ environment variable makes a new one."""
    settings = frozenset((variable, os.environ[variable]) for variable in os.environ if variable.startswith("AWS_"))
    with _opening:
        return _opened(name, settings)


@lru_cache
def _opened(name: str, settings: frozenset[tuple[str, str]]) -> Bucket:
    """Create and cache a client. `settings` serves only as a part of the cache's key."""
    return Bucket(name)


def _headers(answer: Any) -> dict[str, str]:
    return dict(answer["ResponseMetadata"]["HTTPHeaders"])
