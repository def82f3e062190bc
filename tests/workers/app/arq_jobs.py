"""The arq app. `python3 arq_jobs.py KIND...` queues jobs."""

import asyncio
import os
import sys

import ledger
from arq import create_pool
from arq.connections import RedisSettings


async def job(_context: object, kind: str) -> None:
    await asyncio.to_thread(ledger.job, kind)


class Settings:
    functions = (job,)
    job_timeout = 600
    redis_settings = RedisSettings.from_dsn(os.environ["REDIS_URL"])


async def push(kinds: list[str]) -> None:
    pool = await create_pool(Settings.redis_settings)
    for kind in kinds:
        await pool.enqueue_job("job", kind)


if __name__ == "__main__":
    asyncio.run(push(sys.argv[1:]))
