"""Records jobs in the test's ledger."""

import os
import socket
import time
import uuid
from http.client import HTTPConnection


def record(kind: str, text: str) -> None:
    connection = HTTPConnection(os.environ["LEDGER"])
    connection.request("POST", f"/{kind}/{socket.gethostname()}/{text}")
    connection.getresponse().read()
    connection.close()


def job(seconds: float) -> None:
    """With no length, it waits on a socket until the test ends it."""
    name = uuid.uuid4().hex
    record("start", name)
    if seconds:
        time.sleep(seconds)
    else:
        record("attend", name)
    record("finish", name)
