"""`python3 rq_jobs.py SECONDS...` queues jobs for RQ."""

import sys

from redis import Redis
from rq import Queue

Queue(connection=Redis()).enqueue_many(
    [Queue.prepare_data("ledger.job", (float(seconds),)) for seconds in sys.argv[1:]]
)
