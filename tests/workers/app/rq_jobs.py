"""`python3 rq_jobs.py KIND...` queues jobs for RQ."""

import sys

from redis import Redis
from rq import Queue

Queue(connection=Redis()).enqueue_many(
    [Queue.prepare_data("ledger.job", (kind,), timeout=600) for kind in sys.argv[1:]]
)
