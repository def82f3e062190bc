"""Serial, on SQS with long polls. It logs with `logging`, tracebacks included, and finishes on TERM."""

import logging
import os
import signal
import threading
import time

import boto3
import ledger

logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
log = logging.getLogger("worker")
stopping = threading.Event()
signal.signal(signal.SIGTERM, lambda *_: stopping.set())
sqs, url = boto3.client("sqs"), f"https://sqs/1/{os.environ['QUEUE']}"
while not stopping.is_set():
    for message in sqs.receive_message(QueueUrl=url, WaitTimeSeconds=5).get("Messages", []):
        log.info("Processing message %s", message["MessageId"])
        began = time.monotonic()
        try:
            ledger.job(message["Body"])
        except RuntimeError:
            log.exception("Could not process message %s", message["MessageId"])
            continue
        sqs.delete_message(QueueUrl=url, ReceiptHandle=message["ReceiptHandle"])
        log.info("Processed message %s in %.2fs", message["MessageId"], time.monotonic() - began)
