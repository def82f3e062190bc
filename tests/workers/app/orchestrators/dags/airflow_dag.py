"""The Airflow app: one task, whose run's `kind` says what it does."""

from typing import Any

import ledger
from airflow.sdk import dag, task


@dag(is_paused_upon_creation=False)
def job() -> None:
    @task
    def work(dag_run: Any = None) -> None:
        ledger.job(dag_run.conf["kind"])

    work()


job()
