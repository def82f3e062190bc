"""`python3 cell.py ADDRESS KIND` has a new kernel of a Jupyter server run a job, as a notebook does."""

import json
import os
import sys
from urllib.request import Request, urlopen
from uuid import uuid4

from websockets.sync.client import connect

address, kind = sys.argv[1:]
token = {"Authorization": f"token {os.environ['JUPYTER_TOKEN']}"}
with urlopen(Request(f"http://{address}/api/kernels", b"{}", token)) as reply:
    kernel = json.load(reply)["id"]
header = {"msg_id": uuid4().hex, "msg_type": "execute_request", "session": "", "username": "", "version": "5.3"}
content = {"code": f"import ledger; ledger.job({kind!r})", "silent": False}
with connect(f"ws://{address}/api/kernels/{kernel}/channels", additional_headers=token, open_timeout=200) as channel:
    request = {"header": header, "parent_header": {}, "metadata": {}, "content": content, "channel": "shell"}
    channel.send(json.dumps(request))
    while json.loads(channel.recv())["msg_type"] != "execute_input":
        pass
