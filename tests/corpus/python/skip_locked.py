"""Serial, with each job in a transaction of PostgreSQL. It is silent, and finishes on TERM."""

import os
import signal
import threading
from contextlib import suppress

import ledger
import psycopg

table, stopping = os.environ["QUEUE"], threading.Event()
signal.signal(signal.SIGTERM, lambda *_: stopping.set())
with psycopg.connect("postgresql://app@postgres/postgres", autocommit=True) as db:
    while not stopping.is_set():
        with db.transaction():
            row = db.execute(f"select id, kind from {table} order by id for update skip locked limit 1").fetchone()
            if row:
                with suppress(RuntimeError):
                    ledger.job(row[1])
                db.execute(f"delete from {table} where id = %s", [row[0]])
        if not row:
            stopping.wait(1)
