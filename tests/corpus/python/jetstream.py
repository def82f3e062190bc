"""Three tasks of asyncio that pull from NATS JetStream. It logs with no ids, and finishes on TERM."""

import asyncio
import logging
import os
import signal
from contextlib import suppress

import ledger
import nats

logging.basicConfig(level=logging.INFO)
log = logging.getLogger("worker")


async def pull(client: nats.NATS, stopping: asyncio.Event) -> None:
    messages = await client.jetstream().pull_subscribe_bind("workers", stream=os.environ["QUEUE"])
    while not stopping.is_set():
        with suppress(TimeoutError):
            (message,) = await messages.fetch(timeout=3)
            log.info("handling an order")
            try:
                await asyncio.to_thread(ledger.job, message.data.decode())
                log.info("order handled")
            except RuntimeError as error:
                log.warning("order dropped (%s)", error)
            await message.ack()


async def main() -> None:
    stopping = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
    async with await nats.connect("nats://nats") as client:
        await asyncio.gather(*(pull(client, stopping) for _ in range(3)))


asyncio.run(main())
