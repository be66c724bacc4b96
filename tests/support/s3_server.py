"""An S3 server on loopback, and an environment in which no client looks anywhere else. As a script, it serves.

The server is moto, with its STS at the same address. `BATCHCREDAL_TEST_S3=URL` names another server to use instead.
"""

import logging
import os
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from functools import cache

import boto3

BUCKET = "warehouse"
ACCESS_KEY, SECRET_KEY, TOKEN = "AKIADUMMYDUMMYDUMMY0", "dummy-secret-of-the-tests", "dummy-token-of-the-tests"
OUTSIDE_SERVER = os.environ.get("BATCHCREDAL_TEST_S3")


def environment(endpoint):
    token = {} if OUTSIDE_SERVER else {"AWS_SESSION_TOKEN": TOKEN}  # a real server refuses one that it did not issue
    return token | {
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }


@contextmanager
def serving():
    """Yields its endpoint, and its process, which is None for an outside server."""
    if OUTSIDE_SERVER:
        _claim_outside_bucket()
        yield OUTSIDE_SERVER, None
        return
    with subprocess.Popen([sys.executable, __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}", server
        finally:
            server.kill()


@cache
def client():
    """The tests' own. It keeps the endpoint that the environment named at its first use."""
    keys = {"aws_access_key_id": ACCESS_KEY, "aws_secret_access_key": SECRET_KEY}
    return boto3.client("s3", "us-east-1", endpoint_url=OUTSIDE_SERVER, **keys)


def keys(url):
    """Below a folder, by boto3's own listing, with their tags."""
    pages = client().get_paginator("list_objects_v2").paginate(Bucket=BUCKET, Prefix=_prefix(url))
    return {item["Key"].removeprefix(_prefix(url)): item["ETag"] for page in pages for item in page.get("Contents", [])}


def read(url, name):
    return client().get_object(Bucket=BUCKET, Key=_prefix(url) + name)["Body"].read()


def download(url):
    return {name: read(url, name) for name in keys(url)}


def upload(url, files):
    for name, content in files.items():
        client().put_object(Bucket=BUCKET, Key=_prefix(url) + name, Body=content)


def restore(url, files):
    for name in keys(url).keys() - files.keys():
        client().delete_object(Bucket=BUCKET, Key=_prefix(url) + name)
    upload(url, files)


def empty():
    """Each listing takes moto as long as the whole bucket does."""
    for page in client().get_paginator("list_objects_v2").paginate(Bucket=BUCKET):
        if objects := [{"Key": item["Key"]} for item in page.get("Contents", [])]:
            client().delete_objects(Bucket=BUCKET, Delete={"Objects": objects})


def _claim_outside_bucket():
    """The tests empty their bucket after each test, so they never take one that holds anything."""
    with suppress(client().exceptions.BucketAlreadyOwnedByYou, client().exceptions.BucketAlreadyExists):
        client().create_bucket(Bucket=BUCKET)
    if client().list_objects_v2(Bucket=BUCKET).get("Contents"):
        raise RuntimeError(f'The bucket "{BUCKET}" at {OUTSIDE_SERVER} is not empty. Use a server with no data on it.')


def _prefix(url):
    return f"{url}/".removeprefix(f"s3://{BUCKET}/")


def _serve():
    from moto.server import create_backend_app
    from werkzeug.serving import make_server

    app = create_backend_app("s3")
    sts = create_backend_app("sts")
    one_at_a_time = threading.Lock()

    def atomically(request, respond):  # S3 checks a write's condition and writes in one step, and moto in two
        service = sts if "/sts/aws4_request" in request.get("HTTP_AUTHORIZATION", "") else app
        with one_at_a_time:
            return list(service(request, respond))

    logging.disable(logging.INFO)
    app.test_client().put(f"/{BUCKET}")
    server = make_server("127.0.0.1", 0, atomically, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.port, flush=True)
    sys.stdin.read()  # it ends with whoever started it


if __name__ == "__main__":
    _serve()
