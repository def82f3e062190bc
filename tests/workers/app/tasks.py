"""The Celery app. `python3 tasks.py SECONDS...` queues jobs."""

import sys

import ledger
from celery import Celery

app = Celery("tasks")
job = app.task(ledger.job, name="job")

if __name__ == "__main__":
    for seconds in sys.argv[1:]:
        job.delay(float(seconds))
