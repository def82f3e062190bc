"""Holds the pod while a job runs: `with hold(): run(fetch())`."""

import contextlib
import http.client
import os
import sys
import time
import uuid
from collections.abc import Iterator


def _call(method: str, path: str) -> int | None:
    sidecar = http.client.HTTPConnection("127.0.0.1", int(os.environ.get("IDLEFIRST_SIDECAR_PORT", "9478")), timeout=5)
    try:
        sidecar.request(method, path)
        return sidecar.getresponse().status
    except (OSError, http.client.HTTPException):
        return None  # Jobs still run while the sidecar is down.
    finally:
        sidecar.close()


@contextlib.contextmanager
def hold(ttl: str = "1h") -> Iterator[None]:
    """Blocks while the pod is draining. Set `ttl` above the longest job."""
    path = f"/v1/holds/{uuid.uuid4()}"
    while _call("PUT", f"{path}?ttl={ttl}") == http.client.CONFLICT:
        time.sleep(1)
    try:
        yield
    finally:
        _call("DELETE", path)


if __name__ == "__main__":
    with hold():
        print("working", flush=True)
        sys.stdin.read()
