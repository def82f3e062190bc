"""The Huey app. `python3 huey_jobs.py KIND...` queues jobs."""

import importlib
import os
import sys

import ledger
from huey import RedisHuey

huey = RedisHuey(url=os.environ["REDIS_URL"])


@huey.task()
def job(kind: str) -> None:
    ledger.job(kind)


if __name__ == "__main__":
    # A task is named after its module, which must not be `__main__`.
    importlib.import_module("huey_jobs").job.map(sys.argv[1:])
