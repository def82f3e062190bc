"""Home-made queue consumers that log in different ways, and die on TERM. `chores.py STYLE` works on the queue STYLE.

`chores.py push STYLE KIND...` queues jobs. A job of the kind `fail` raises an error.
"""

import itertools
import json
import logging
import os
import signal
import sys
import time
import uuid
from collections.abc import Callable

import ledger
from redis import Redis

log = logging.getLogger("orders")
numbers = itertools.count(1)


def run(kind: str) -> None:
    if kind == "fail":
        time.sleep(0.3)
        raise ValueError("no such customer")
    ledger.job(kind)


def with_text(kind: str) -> None:
    number = next(numbers)
    log.info("Processing order %d (%s)", number, kind)
    try:
        run(kind)
    except ValueError:
        log.exception("Could not process order %d", number)
    else:
        log.info("Order %d is complete", number)


def with_json(kind: str) -> None:
    name = str(uuid.uuid4())

    def say(message: str, **fields: str) -> None:
        print(json.dumps({"time": time.time(), "msg": message, **fields, "task_id": name}), flush=True)

    say("task started", kind=kind)
    try:
        run(kind)
    except ValueError as error:
        say("task crashed", error=str(error))
    else:
        say("task finished")


def with_no_id(kind: str) -> None:
    print("starting job", flush=True)
    try:
        run(kind)
    except ValueError as error:
        print(f"job failed: {error}", flush=True)
    else:
        print("job done", flush=True)


STYLES: dict[str, Callable[[str], None]] = {"text": with_text, "json": with_json, "bare": with_no_id}

queue = Redis.from_url(os.environ["REDIS_URL"], decode_responses=True)
if sys.argv[1] == "push":
    queue.rpush(sys.argv[2], *sys.argv[3:])
else:
    signal.signal(signal.SIGTERM, lambda _number, _frame: os._exit(143))
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    log.info("starting up")
    while True:
        if isinstance(item := queue.blpop([sys.argv[1]], timeout=2), tuple):
            STYLES[sys.argv[1]](item[1])
