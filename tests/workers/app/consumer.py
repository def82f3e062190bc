"""A home-made queue consumer. `consumer.py push KIND...` queues jobs, and `consumer.py ON_TERM [quiet] [once]` works on them.

ON_TERM is `finish`, `die` or `ignore`. With `once` the handler is gone after its first call, as Node's own is.
"""

import os
import signal
import subprocess
import sys
from types import FrameType

import ledger
from redis import Redis

stopping = False


def on_term(_number: int, _frame: FrameType | None) -> None:
    global stopping
    if sys.argv[1] == "die":
        os._exit(143)
    if "once" in sys.argv:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    stopping = sys.argv[1] == "finish"


def say(line: str) -> None:
    if "quiet" not in sys.argv:
        print(line, flush=True)


def work(queue: Redis) -> None:
    signal.signal(signal.SIGTERM, on_term)
    while not stopping:
        if isinstance(item := queue.blpop(["jobs"], timeout=2), tuple):
            name, kind = os.urandom(4).hex(), item[1]
            say(f"\x1b[32mjob {name} started\x1b[0m")
            if kind.startswith("child-"):
                job = f"import ledger; ledger.job('{kind.removeprefix('child-')}')"
                subprocess.run(["sh", "-c", f'python3 -c "{job}"; true'], check=True)
            else:
                ledger.job(kind)
            say(f"job {name} done")


queue = Redis.from_url(os.environ["REDIS_URL"], decode_responses=True)
if sys.argv[1] == "push":
    queue.rpush("jobs", *sys.argv[2:])
else:
    work(queue)
