"""Three threads that each poll SQS. It is silent, and dies on TERM."""

import os
import signal
import threading
from contextlib import suppress

import boto3
import ledger

sqs, url = boto3.client("sqs"), f"https://sqs/1/{os.environ['QUEUE']}"


def poll() -> None:
    while True:
        for message in sqs.receive_message(QueueUrl=url, WaitTimeSeconds=20).get("Messages", []):
            with suppress(RuntimeError):
                ledger.job(message["Body"])
                sqs.delete_message(QueueUrl=url, ReceiptHandle=message["ReceiptHandle"])


signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
for _ in range(3):
    threading.Thread(target=poll, daemon=True).start()
signal.pause()
