"""Shows idlefirst a Celery worker's running jobs, in process titles such as `celery-jobs 1`.

Needs setproctitle. Start the worker with `--include=celery_jobs`.
"""

from threading import Lock

from celery import signals
from setproctitle import setproctitle

_lock = Lock()
_running = 0


def _count(change: int) -> None:
    global _running
    with _lock:
        _running += change
        setproctitle(f"celery-jobs {_running}")


signals.worker_ready.connect(lambda **_: _count(0), weak=False)
signals.task_prerun.connect(lambda **_: _count(1), weak=False)
signals.task_postrun.connect(lambda **_: _count(-1), weak=False)
