"""Two tasks of asyncio that poll PostgreSQL. It logs. It has no handler, so as the first process it ignores TERM."""

import asyncio
import os
import sys

import ledger
import psycopg

TABLE = os.environ["QUEUE"]
TAKE = f"delete from {TABLE} where id = (select id from {TABLE} for update skip locked limit 1) returning id, kind"


async def poll() -> None:
    db = await psycopg.AsyncConnection.connect("postgresql://app@postgres/postgres", autocommit=True)
    while True:
        row = await (await db.execute(TAKE)).fetchone()
        if row is None:
            await asyncio.sleep(2)
            continue
        print(f"report_id={row[0]} state=running", file=sys.stderr)
        outcomes = await asyncio.gather(asyncio.to_thread(ledger.job, row[1]), return_exceptions=True)
        print(f"report_id={row[0]} state={'crashed' if outcomes[0] else 'ready'}", file=sys.stderr)


async def main() -> None:
    await asyncio.gather(poll(), poll())


asyncio.run(main())
