"""The WSGI and ASGI apps. `GET /?SECONDS` takes that long; `GET /?KIND` is a job in the ledger."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any

import ledger

Message = dict[str, Any]


def serve(query: str) -> None:
    if query.isdigit():
        time.sleep(int(query))
    else:
        ledger.job(query)


def app(environ: dict[str, str], start_response: Callable[..., object]) -> list[bytes]:
    serve(environ["QUERY_STRING"])
    start_response("200 OK", [("Content-Length", "4")])
    return [b"done"]


async def asgi(scope: Message, receive: object, send: Callable[[Message], Awaitable[None]]) -> None:
    """`GET /events?N` also sends N events, one a second."""
    if scope["type"] != "http":
        return
    query = scope["query_string"].decode()
    streams = scope["path"] == "/events"
    if query.isdigit() and not streams:
        await asyncio.sleep(int(query))
    elif not streams:
        await asyncio.to_thread(serve, query)
    headers = [] if streams else [(b"content-length", b"4")]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    for number in range(int(query) if streams else 0):
        await send({"type": "http.response.body", "body": b"data: %d\n\n" % number, "more_body": True})
        await asyncio.sleep(1)
    await send({"type": "http.response.body", "body": b"done"})
