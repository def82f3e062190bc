"""Serial, on RabbitMQ. It logs JSON with the id in a field of its own, and finishes on TERM."""

import json
import os
import signal
import time

import ledger
import pika


def say(event: str, **fields: object) -> None:
    print(json.dumps({"ts": time.time(), "event": event, **fields}), flush=True)


connection = pika.BlockingConnection(pika.ConnectionParameters("rabbitmq", heartbeat=600))
channel = connection.channel()
channel.basic_qos(prefetch_count=1)
signal.signal(signal.SIGTERM, lambda *_: connection.add_callback_threadsafe(channel.cancel))
for method, _, body in channel.consume(os.environ["QUEUE"]):
    say("task_received", tag=method.delivery_tag)
    try:
        ledger.job(body.decode())
        channel.basic_ack(method.delivery_tag)
        say("task_succeeded", tag=method.delivery_tag)
    except RuntimeError as error:
        channel.basic_nack(method.delivery_tag, requeue=False)
        say("task_rejected", tag=method.delivery_tag, error=str(error))
connection.close()
