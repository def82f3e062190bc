"""The Celery app. `python3 tasks.py KIND...` queues jobs."""

import sys

import ledger
from celery import Celery

app = Celery("tasks")
job = app.task(ledger.job, name="job")

if __name__ == "__main__":
    for kind in sys.argv[1:]:
        job.delay(kind)
