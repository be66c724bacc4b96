"""Whether a signal has asked the process to stop. Libraries turn an interruption into errors of their own."""

import threading

stop_requested = threading.Event()
