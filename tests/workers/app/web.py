"""The WSGI app. `GET /?SECONDS` takes that long; `GET /?job` is a job that the test ends."""

import time
from collections.abc import Callable

import ledger


def app(environ: dict[str, str], start_response: Callable[..., object]) -> list[bytes]:
    if environ["QUERY_STRING"] == "job":
        ledger.job(0)
    else:
        time.sleep(float(environ["QUERY_STRING"]))
    start_response("200 OK", [("Content-Length", "4")])
    return [b"done"]
