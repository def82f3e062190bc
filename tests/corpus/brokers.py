"""Stands in for SQS under TLS on port 443, and queues jobs for `POST /BROKER/QUEUE/KIND,KIND...` on port 8000."""

import asyncio
import hashlib
import json
import ssl
import threading
import uuid
from collections import defaultdict
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from queue import Empty, SimpleQueue
from typing import Any

import nats
import pika
import psycopg
import redis

QUEUES: dict[str, SimpleQueue[str]] = defaultdict(SimpleQueue)


def to_redis(queue: str, kinds: list[str]) -> None:
    with redis.Redis("redis") as client:
        for kind in kinds:
            client.rpush(queue, kind)


def to_postgres(queue: str, kinds: list[str]) -> None:
    with psycopg.connect("postgresql://app@postgres/postgres") as db:
        db.execute(f"create table if not exists {queue} (id serial primary key, kind text)")
        db.execute(f"insert into {queue} (kind) select unnest(%s::text[])", [kinds])
        db.execute(f"notify {queue}")


def to_rabbitmq(queue: str, kinds: list[str]) -> None:
    with pika.BlockingConnection(pika.ConnectionParameters("rabbitmq")) as connection:
        channel = connection.channel()
        channel.queue_declare(queue, durable=True)
        for kind in kinds:
            channel.basic_publish("", queue, kind)


def to_nats(queue: str, kinds: list[str]) -> None:
    async def publish() -> None:
        async with await nats.connect("nats://nats") as client:
            await client.jetstream().add_stream(name=queue, subjects=[queue], retention="workqueue")
            await client.jetstream().add_consumer(queue, durable_name="workers", ack_wait=3600)
            for kind in kinds:
                await client.jetstream().publish(queue, kind.encode())

    asyncio.run(publish())


def to_sqs(queue: str, kinds: list[str]) -> None:
    for kind in kinds:
        QUEUES[queue].put(kind)


def receive(request: dict[str, Any]) -> dict[str, Any]:
    """A message is never delivered twice, so deleting one needs no bookkeeping."""
    queue, bodies = QUEUES[request["QueueUrl"].rpartition("/")[2]], list[str]()
    with suppress(Empty):
        bodies.append(queue.get(timeout=request.get("WaitTimeSeconds", 0)))
        while len(bodies) < request.get("MaxNumberOfMessages", 1):
            bodies.append(queue.get_nowait())
    messages = [
        {
            "MessageId": str(uuid.uuid4()),
            "ReceiptHandle": uuid.uuid4().hex * 12,
            "Body": body,
            "MD5OfBody": hashlib.md5(body.encode()).hexdigest(),
        }
        for body in bodies
    ]
    return {"Messages": messages} if messages else {}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = 65536

    def do_POST(self) -> None:
        body, reply = self.rfile.read(int(self.headers.get("Content-Length", 0))), dict[str, Any]()
        action = self.headers.get("X-Amz-Target")
        if action is None:
            _, broker, queue, kinds = self.path.split("/")
            globals()[f"to_{broker}"](queue, [kind for kind in kinds.split(",") if kind])
        elif action == "AmazonSQS.ReceiveMessage":
            reply = receive(json.loads(body))
        text = json.dumps(reply).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/x-amz-json-1.0")
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)


class Server(ThreadingHTTPServer):
    request_queue_size = 128


tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("/corpus/sqs.crt", "/corpus/sqs.key")
sqs = Server(("", 443), Handler)
sqs.socket = tls.wrap_socket(sqs.socket, server_side=True, do_handshake_on_connect=False)
threading.Thread(target=sqs.serve_forever).start()
Server(("", 8000), Handler).serve_forever()
