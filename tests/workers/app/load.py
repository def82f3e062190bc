"""`python3 load.py ADDRESS` sends steady requests until TERM. Each is a job, finished only by a right reply."""

import signal
import socket
import sys
import uuid
from http.client import HTTPConnection, HTTPException
from threading import Event, Thread
from urllib.parse import quote

import ledger

SLOW_SECONDS = 5
stopping = Event()


def client(seconds: int, first_pause: float, pause: float) -> None:
    stopping.wait(first_pause)
    while not stopping.is_set():
        name = f"{'slow' if seconds else 'quick'}-{uuid.uuid4().hex}"
        ledger.record("start", name)
        connection = HTTPConnection(sys.argv[1], timeout=30)
        try:
            connection.request("GET", f"/?{seconds}")
            reply = connection.getresponse()
            if (reply.status, reply.read()) != (200, b"done"):
                raise HTTPException(f"status {reply.status}")
            ledger.record("finish", name)
        except (OSError, HTTPException) as error:
            ledger.record("note", quote(f"{name}: {error!r}", safe=""))
            # Trying again at once would raise the rate, and with it the count of failures.
            stopping.wait(seconds)
        connection.close()
        stopping.wait(pause)


def is_routed() -> bool:
    try:
        socket.create_connection((sys.argv[1], 80), timeout=1).close()
    except OSError:
        return False
    return True


# A new Service takes a moment to reach this node's proxy.
while not is_routed():
    stopping.wait(0.2)
signal.signal(signal.SIGTERM, lambda *_: stopping.set())
# A slow request starts each second. The quick ones find any moment in which connections are refused.
clients = [Thread(target=client, args=(SLOW_SECONDS, n, 0.05)) for n in range(SLOW_SECONDS)]
clients.append(Thread(target=client, args=(0, 0, 0.2)))
for thread in clients:
    thread.start()
for thread in clients:
    thread.join()
