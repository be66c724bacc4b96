"""Kills during delivery, and runs that deliver at once. `DELIVERY_KILLS=30 make test` is the long version."""

import multiprocessing
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

import psycopg
import pytest
from delivery_process import run_and_tell
from targets import PostgresSchema

import batchcredal

pytestmark = pytest.mark.slow

KILLS = int(os.environ.get("DELIVERY_KILLS", "3"))
TABLES = ["classes", "predictions", "coverage", "partitions", "runs"]
# In one snapshot, every table must show the same run of each partition, and all its rows.
TORN = """
    SELECT count(*)
    FROM (SELECT partition_id, run_id, count(*) AS rows_scored, true AS is_scored FROM predictions GROUP BY 1, 2) AS p
    NATURAL FULL JOIN (SELECT partition_id, run_id, rows_scored, true AS in_runs FROM runs WHERE is_current) AS r
    NATURAL FULL JOIN (SELECT DISTINCT partition_id, run_id, true AS in_coverage FROM coverage) AS c
    WHERE is_scored IS NULL OR in_runs IS NULL OR in_coverage IS NULL"""


@contextmanager
def running(job, partition):
    """Yields a run's process, and a pipe on which it tells when its delivery begins and ends."""
    processes = multiprocessing.get_context("forkserver")  # which imports the libraries only once
    processes.set_forkserver_preload(["batchcredal.workflows.run"])
    news, teller = processes.Pipe(duplex=False)
    process = processes.Process(target=run_and_tell, args=[job, partition, teller])
    process.start()
    teller.close()
    try:
        yield process, news
    finally:
        process.kill()
        process.join()


@contextmanager
def watched(target):
    """Reads a PostgreSQL target all through the block, and fails if it ever shows a part of a run."""
    ended = Event()

    def watch():
        seen = []
        with psycopg.connect(target.uri, autocommit=True, options="-c search_path=churn") as reader:
            while not ended.wait(0.005):
                seen.append(reader.execute(TORN).fetchone()[0])
        return seen

    with ThreadPoolExecutor() as pool:
        watching = pool.submit(watch) if isinstance(target, PostgresSchema) else None
        try:
            yield
        finally:
            ended.set()
    assert watching is None or set(watching.result()) == {0}


def test_no_row_is_lost_or_doubled_by_a_kill_or_by_two_runs_at_once(project, target):
    rng = random.Random(0)
    settings = {"calibration": None, "credal": {"discard": 0.1}, "runtime": {"threads": 1}}
    deliver = [target.settings | {"tables": TABLES}]
    project.run("a", **settings, deliver=deliver)
    seconds = None
    interrupted = 0
    with watched(target):
        # The first round is only timed. If the machine's load changes, a kill may come too late, and is made again.
        for round_number in range(10 * KILLS):
            project.write_source(project.source[: 299 - round_number % 200])
            job = project.job(**settings, deliver=deliver, source={"keep": ["region"][: round_number // 2]})
            before = target.version()
            partition = rng.choice("ab")
            with running(job, partition) as (_, news):
                news.recv()
                if seconds is None:
                    seconds = news.recv()
                else:
                    time.sleep(seconds * (interrupted + rng.random()) / KILLS)
            if target.version() == before:
                interrupted += 1
            elif round_number:
                seconds *= 0.9
            assert batchcredal.run_job(job, partition).skipped
            target.assert_mirrors(project, TABLES)
            if interrupted == KILLS:
                break
        print(f"{interrupted} of {round_number} kills fell between the start of delivery and its receipts")
        assert interrupted == KILLS

        for round_number in range(max(1, KILLS // 3)):
            project.write_source(project.source[: 50 + round_number])
            with running(job, "a") as (first, _), running(job, "ba"[round_number % 2]) as (second, _news):
                first.join()
                second.join()
                assert (first.exitcode, second.exitcode) == (0, 0)
            target.assert_mirrors(project, TABLES)
