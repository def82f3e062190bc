"""A parent that takes jobs from Redis and hands them to two forked processes. It logs, and finishes on TERM."""

import logging
import os
import signal
import threading
from concurrent.futures import ProcessPoolExecutor
from itertools import count

import ledger
from redis import Redis

logging.basicConfig(level=logging.INFO, format="[%(levelname)s/%(processName)s] %(message)s")
log = logging.getLogger("worker")


def run(number: int, kind: str) -> None:
    log.info("Task resize[%d] running", number)
    try:
        ledger.job(kind)
        log.info("Task resize[%d] succeeded", number)
    except RuntimeError as error:
        log.error("Task resize[%d] raised %r", number, error)


stopping, slots, numbers = threading.Event(), threading.Semaphore(2), count(1)
signal.signal(signal.SIGTERM, lambda *_: stopping.set())
client = Redis("redis", decode_responses=True)
with ProcessPoolExecutor(2) as pool:
    while slots.acquire() and not stopping.is_set():
        if isinstance(item := client.blpop([os.environ["QUEUE"]], timeout=1), tuple):
            pool.submit(run, next(numbers), item[1]).add_done_callback(lambda _: slots.release())
        else:
            slots.release()
