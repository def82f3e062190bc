"""Starts a thread that outlives the worker's shutdown, as a careless client library does."""

import threading
import time

threading.Thread(target=time.sleep, args=(86400,)).start()
