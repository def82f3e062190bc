"""The Dagster app: one op, whose run's tag `kind` says what it does."""

import dagster
import ledger


@dagster.op
def work(context: dagster.OpExecutionContext) -> None:
    ledger.job(context.run.tags["kind"])


@dagster.job
def job() -> None:
    work()
