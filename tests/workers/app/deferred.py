"""The Procrastinate app. `python3 deferred.py KIND...` queues jobs, and with no KIND it makes the tables."""

import os
import sys

import ledger
import procrastinate

app = procrastinate.App(connector=procrastinate.PsycopgConnector(conninfo=os.environ["DATABASE_URL"]))


@app.task(name="job")
def job(kind: str) -> None:
    ledger.job(kind)


if __name__ == "__main__":
    with app.open():
        if not sys.argv[1:]:
            app.schema_manager.apply_schema()
        for kind in sys.argv[1:]:
            job.defer(kind=kind)
