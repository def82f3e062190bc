"""The Dramatiq app. `python3 actors.py SECONDS...` queues jobs."""

import os
import sys

import dramatiq
import ledger
from dramatiq.brokers.redis import RedisBroker
from dramatiq.middleware.prometheus import Prometheus

broker = RedisBroker(url=os.environ["REDIS_URL"])
broker.add_middleware(Prometheus())
dramatiq.set_broker(broker)
job = dramatiq.actor(ledger.job)

if __name__ == "__main__":
    for seconds in sys.argv[1:]:
        job.send(float(seconds))
