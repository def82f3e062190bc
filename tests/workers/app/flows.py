"""The Temporal app. `python3 flows.py` is the worker, and `python3 flows.py KIND...` queues jobs."""

import asyncio
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from uuid import uuid4

import ledger
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.runtime import PrometheusConfig, Runtime, TelemetryConfig
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

job = activity.defn(ledger.job)


@workflow.defn
class Flow:
    @workflow.run
    async def run(self, kind: str) -> None:
        await workflow.execute_activity(job, kind, start_to_close_timeout=timedelta(hours=1))


async def work(address: str) -> None:
    runtime = Runtime(telemetry=TelemetryConfig(metrics=PrometheusConfig(bind_address="0.0.0.0:9000")))
    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    async with Worker(
        await Client.connect(address, runtime=runtime),
        task_queue="jobs",
        workflows=[Flow],
        workflow_runner=UnsandboxedWorkflowRunner(),
        activities=[job],
        activity_executor=ThreadPoolExecutor(2),
        max_concurrent_activities=2,
        graceful_shutdown_timeout=timedelta(hours=4),
    ):
        await stop.wait()


async def queue(address: str, kinds: list[str]) -> None:
    client = await Client.connect(address)
    for kind in kinds:
        await client.start_workflow(Flow.run, kind, id=uuid4().hex, task_queue="jobs")


if __name__ == "__main__":
    server = os.environ["TEMPORAL_ADDRESS"]
    asyncio.run(queue(server, sys.argv[1:]) if sys.argv[1:] else work(server))
