"""One S3 bucket. pyarrow reads and lists it. boto3 writes, since pyarrow cannot make a write conditional."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from email.utils import parsedate_to_datetime
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

import boto3
from boto3.s3.transfer import TransferConfig, create_transfer_manager
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, ConnectionError, HTTPClientError
from pyarrow.fs import S3FileSystem

from batchcredal.errors import UsageError
from batchcredal.storage.urls import S3_SCHEME, has_credentials, s3_failure

_CONFIG = Config(max_pool_connections=32, retries={"mode": "standard"})
_DELETED_AT_ONCE, _TRIES_WHEN_CONTESTED = 1000, 4
_MOST_IN_ONE_REQUEST = 2**30  # S3 takes 5 GB
_IDENTITY = ("AWS_ACCESS_KEY_ID", "AWS_PROFILE", "AWS_ENDPOINT_URL")
_opening = Lock()


class Stored(NamedTuple):
    content: bytes
    tag: str
    age: float  # in whole seconds, by the server's own clock


class Bucket:
    """Threads may share one. Both libraries find the credentials, and pyarrow is given boto3's endpoint and region."""

    def __init__(self, name: str) -> None:
        self._name = name
        with self._explaining(""):
            session = boto3.Session()
            if session.get_credentials() is None:
                raise UsageError(
                    f"There are no credentials for {S3_SCHEME}{name}. Set AWS_ACCESS_KEY_ID and "
                    "AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, or run with a role."
                )
            self._client = session.client("s3", config=_CONFIG)
            if has_credentials(self._client.meta.endpoint_url):
                raise UsageError("S3's endpoint has credentials in it. Give those in variables of their own.")
            if (region := self._region()) != self._client.meta.region_name:
                self._client = session.client("s3", region_name=region, config=_CONFIG)
        endpoint = self._client.meta.endpoint_url
        own_endpoint = None if endpoint.endswith(f"s3.{region}.amazonaws.com") else endpoint
        self.files = S3FileSystem(region=region, endpoint_override=own_endpoint)

    def get(self, key: str) -> Stored | None:
        with self._explaining(key):
            try:
                answer = self._client.get_object(Bucket=self._name, Key=key)
            except self._client.exceptions.NoSuchKey:
                return None
            age = parsedate_to_datetime(_headers(answer)["date"].split(" GMT")[0] + " GMT") - answer["LastModified"]
            return Stored(answer["Body"].read(), answer["ETag"], age.total_seconds())

    def put(self, key: str, content: bytes | Path, *, over: str | None) -> str | None:
        """Whole or not at all, and only over the object with that tag, or with None over no object.

        Returns the new tag, or None where the condition does not hold.
        """
        condition = {"IfNoneMatch": "*"} if over is None else {"IfMatch": over}
        with self._explaining(key):
            for tries_left in reversed(range(_TRIES_WHEN_CONTESTED)):
                try:
                    return self._put(key, content, **condition)
                except ClientError as error:
                    if _status(error.response) == 412 or error.response["Error"]["Code"] == "NoSuchKey":
                        break
                    if _status(error.response) != 409 or not tries_left:
                        raise
        # Where its answer was lost, boto3 has sent the request again, and the object in the way is this very one.
        stored = self.get(key) if isinstance(content, bytes) else None
        return stored.tag if stored is not None and stored.content == content else None

    def add(self, key: str, file: Path) -> None:
        """Whole or not at all. A small file never replaces another. A large one does, so bring the same content."""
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
                text = f"Cannot delete {S3_SCHEME}{self._name}/{error['Key']}: {error['Message']}"
                raise s3_failure(text, is_passing=error["Code"] != "AccessDenied")

    def _put(self, key: str, content: bytes | Path, **condition: str) -> str:
        if isinstance(content, bytes):
            return str(self._client.put_object(Bucket=self._name, Key=key, Body=content, **condition)["ETag"])
        with content.open("rb") as body:
            return str(self._client.put_object(Bucket=self._name, Key=key, Body=body, **condition)["ETag"])

    def _region(self) -> str:
        """A refusal names it too, and credentials may allow only a part of the bucket."""
        try:
            answer = self._client.head_bucket(Bucket=self._name)
        except ClientError as error:
            if _status(answer := error.response) == 404:
                raise UsageError(f"There is no bucket {S3_SCHEME}{self._name}. Check its name.") from None
        return str(_headers(answer).get("x-amz-bucket-region") or self._client.meta.region_name)

    @contextmanager
    def _explaining(self, key: str) -> Iterator[None]:
        try:
            yield
        except (BotoCoreError, ClientError, ValueError) as error:
            if isinstance(error, UsageError):
                raise
            status = _status(error.response) if isinstance(error, ClientError) else 0
            is_passing = (
                status in (408, 409, 429) or status >= 500 or isinstance(error, ConnectionError | HTTPClientError)
            )
            raise s3_failure(f"{S3_SCHEME}{self._name}/{key}: {error}", is_passing=is_passing) from None


def open_bucket(name: str) -> Bucket:
    """Anew where the program has changed its credentials or its endpoint."""
    with _opening:
        return _opened(name, *map(os.environ.get, _IDENTITY))


@lru_cache
def _opened(name: str, *identity: str | None) -> Bucket:
    return Bucket(name)


def _status(answer: Any) -> int:
    return int(answer["ResponseMetadata"]["HTTPStatusCode"])


def _headers(answer: Any) -> dict[str, str]:
    return dict(answer["ResponseMetadata"]["HTTPHeaders"])
