"""What a process does that the tests of delivery are going to kill."""

import time

from batchcredal.deliver.catching_up import CatchUp
from batchcredal.workflows.run import run_job


def run_and_tell(job, partition, pipe):
    """Runs a job. It sends None when delivery begins, and the seconds that it took when it ends."""
    deliver = CatchUp.run

    def deliver_and_tell(catch_up):
        pipe.send(None)
        started = time.monotonic()
        delivered = deliver(catch_up)
        pipe.send(time.monotonic() - started)
        return delivered

    CatchUp.run = deliver_and_tell
    run_job(job, partition)
