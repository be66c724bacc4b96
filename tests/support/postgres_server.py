"""A real PostgreSQL server for the tests, which listens only on a socket in a folder of its own."""

import os
import shutil
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import psycopg


def programs():
    """Return the folder of the server's programs, or None. Debian keeps them off the PATH."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return Path(found).resolve().parent if found else None


class Server:
    """A cluster in which every role may connect without a password. "postgres" is its superuser."""

    def __init__(self, folder):
        self.folder = folder
        # PostgreSQL refuses to run as root, which is what CI's containers often are.
        self._user = "nobody" if os.geteuid() == 0 else None
        if self._user:
            shutil.chown(folder, self._user)
        self._call("initdb", "--no-sync", "--auth=trust", "--username=postgres", "--encoding=UTF8", "--locale=C")

    def start(self):
        options = f"-c listen_addresses='' -c unix_socket_directories={self.folder} -c fsync=off"
        self._call("pg_ctl", "start", "--wait", "--log", self.folder / "log", "--options", options)

    def stop(self):
        self._call("pg_ctl", "stop", "--wait", "--mode=fast")

    def uri(self, database="postgres", user="postgres"):
        return f"postgresql://{user}@/{database}?host={quote(str(self.folder), safe='')}"

    def new_database(self):
        """Create an empty database, and return its URI."""
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(self.uri(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.uri(name)

    def _call(self, program, *arguments):
        call = [programs() / program, "--pgdata", self.folder / "data", *arguments]
        subprocess.run(call, user=self._user, cwd=self.folder, check=True, capture_output=True)


@contextmanager
def serving():
    # pytest's own temporary folders are closed to other users, and too deep for a socket's path.
    with tempfile.TemporaryDirectory(prefix="postgres-") as folder:
        server = Server(Path(folder))
        server.start()
        try:
            yield server
        finally:
            server.stop()
