"""A server, a client and the distance between them. PROTOCOL is `https`, `grpc` or `grpcs`.

`serve PROTOCOL` answers with a job of the ledger, or with a message each second.
`relay MILLISECONDS` passes connections on to the host `server`, and adds that much to each round trip.
`call PROTOCOL` takes each line of /tmp/orders as a call to make through the relay: `new` or `kept`, and then the kind of job.
"""

import asyncio
import os
import signal
import ssl
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPSConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import ledger

PORT = 8443
CERTIFICATE, KEY = Path("/corpus/sqs.crt"), Path("/corpus/sqs.key")
# The certificate is for this name, so it leads to the relay.
RELAY = "sqs"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        ledger.job(self.path[1:])
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()


def answer(kind: bytes, _context: object) -> Iterator[bytes]:
    if kind == b"stream":
        ledger.record("start", "stream")
        for _ in range(20):
            yield b"a part"
            time.sleep(1)
        ledger.record("finish", "stream")
    else:
        ledger.job(kind.decode())
        yield b"the answer"


def serve(protocol: str) -> None:
    if protocol == "https":
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(CERTIFICATE, KEY)
        web = ThreadingHTTPServer(("", PORT), Handler)
        web.socket = context.wrap_socket(web.socket, server_side=True)
        web.serve_forever()
    import grpc

    methods = grpc.method_handlers_generic_handler("jobs", {"run": grpc.unary_stream_rpc_method_handler(answer)})
    server = grpc.server(ThreadPoolExecutor(4), [methods])
    if protocol == "grpcs":
        server.add_secure_port(f"0.0.0.0:{PORT}", grpc.ssl_server_credentials([(KEY.read_bytes(), CERTIFICATE.read_bytes())]))
    else:
        server.add_insecure_port(f"0.0.0.0:{PORT}")
    server.start()
    server.wait_for_termination()


def connect(protocol: str) -> Any:
    if protocol == "https":
        return HTTPSConnection(RELAY, PORT, context=ssl.create_default_context(cafile=CERTIFICATE))
    import grpc

    if protocol == "grpcs":
        return grpc.secure_channel(f"{RELAY}:{PORT}", grpc.ssl_channel_credentials(CERTIFICATE.read_bytes()))
    return grpc.insecure_channel(f"{RELAY}:{PORT}")


def call(protocol: str) -> None:
    os.mkfifo("/tmp/orders")
    connection = connect(protocol)
    while True:
        which, kind = Path("/tmp/orders").read_text().split()
        if which == "new":
            connection.close()
            connection = connect(protocol)
        if protocol == "https":
            connection.request("GET", f"/{kind}")
            connection.getresponse().read()
        else:
            list(connection.unary_stream("/jobs/run")(kind.encode()))


async def relay(milliseconds: float) -> None:
    async def carry(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        later = asyncio.get_running_loop().call_later
        while data := await source.read(65536):
            later(milliseconds / 2000, sink.write, data)
        later(milliseconds / 2000, sink.close)

    async def join(from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        from_server, to_server = await asyncio.open_connection("server", PORT)
        await asyncio.gather(carry(from_client, to_server), carry(from_server, to_client), return_exceptions=True)

    await (await asyncio.start_server(join, port=PORT)).serve_forever()


signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
role, argument = sys.argv[1:]
if role == "relay":
    asyncio.run(relay(float(argument)))
else:
    {"serve": serve, "call": call}[role](argument)
