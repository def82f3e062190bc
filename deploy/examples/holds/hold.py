"""Holds the pod while a job runs."""

import contextlib
import http.client
import os
import sys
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
def hold(ttl: str = "1h") -> Iterator[bool]:
    """Gives False if the pod is draining. Set `ttl` above the longest job.

    If your own loop fetches the jobs, fetch inside the hold, and only if it was given:

        with hold() as held:
            if held:
                run(fetch())

    If a framework fetches them, set idlefirst.io/stop, and run the job either way.
    """
    path = f"/v1/holds/{uuid.uuid4()}"
    try:
        yield _call("PUT", f"{path}?ttl={ttl}") != http.client.CONFLICT
    finally:
        _call("DELETE", path)


if __name__ == "__main__":
    with hold() as held:
        if not held:
            sys.exit(os.EX_TEMPFAIL)
        print("working", flush=True)
        sys.stdin.read()
