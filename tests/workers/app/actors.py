"""The Dramatiq app. `python3 actors.py KIND...` queues jobs."""

import os
import sys

import dramatiq
import ledger
from dramatiq.brokers.redis import RedisBroker

dramatiq.set_broker(RedisBroker(url=os.environ["REDIS_URL"]))
job = dramatiq.actor(ledger.job)

if __name__ == "__main__":
    for kind in sys.argv[1:]:
        job.send(kind)
