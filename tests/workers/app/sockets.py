"""The web app, in a pod that has 50,000 sockets. Each of 50 processes holds a share, to stay within its limit of files."""

import os
import socket
import time

from web import app

__all__ = ["app"]

for _ in range(50):
    if os.fork() == 0:
        listener = socket.create_server(("127.0.0.1", 0))
        pairs = [(socket.create_connection(listener.getsockname()), listener.accept()) for _ in range(500)]
        time.sleep(1e6)
