"""`python3 transaction.py HOST` pauses inside a transaction through PgBouncer, until the test ends the job."""

import sys

import ledger
import psycopg

with psycopg.connect(host=sys.argv[1], port=6432, user="app", dbname="postgres") as connection:
    connection.execute("select 1")
    ledger.record("start", "transaction")
    ledger.record("attend", "transaction")
    connection.execute("select 2")
    connection.commit()
    ledger.record("finish", "transaction")
