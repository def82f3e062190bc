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


def job(kind: str) -> None:
    """`wait` waits on a socket until the test ends it. `sleep-N`, `spin-N` and `fail-N` take N seconds, and the last raises.

    `command-N` waits for a command's output for as long, and `helper` leaves a process running.
    """
    name = uuid.uuid4().hex
    record("start", name)
    verb, _, seconds = kind.partition("-")
    if verb == "wait":
        record("attend", name)
    elif verb == "command":
        os.popen(f"sleep {seconds}").read()
    elif verb == "helper":
        os.spawnlp(os.P_NOWAIT, "sleep", "sleep", "inf")
    elif verb in ("sleep", "fail"):
        time.sleep(float(seconds))
    else:
        end = time.monotonic() + float(seconds)
        while time.monotonic() < end:
            pass
    record("finish", name)
    if verb == "fail":
        raise RuntimeError("the input is not valid")
