"""The Prefect app. `python3 prefect_flow.py KIND` schedules a run."""

import sys

import ledger
from prefect import flow
from prefect.deployments import run_deployment


@flow
def job(kind: str) -> None:
    ledger.job(kind)


if __name__ == "__main__":
    source = flow.from_source("/app/orchestrators", "prefect_flow.py:job")
    run_deployment(source.deploy("job", work_pool_name="jobs"), parameters={"kind": sys.argv[1]}, timeout=0)
