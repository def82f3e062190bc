"""Serial, on Redis. It logs with `print`, and finishes on TERM."""

import os
import signal
import threading

import ledger
from redis import Redis

stopping = threading.Event()
signal.signal(signal.SIGTERM, lambda *_: stopping.set())
client = Redis("redis", decode_responses=True)
while not stopping.is_set():
    if isinstance(item := client.blpop([os.environ["QUEUE"]], timeout=2), tuple):
        name = os.urandom(4).hex()
        print(f"job {name} started", flush=True)
        try:
            ledger.job(item[1])
            print(f"job {name} done", flush=True)
        except RuntimeError as error:
            print(f"job {name} failed: {error}", flush=True)
