"""Stopping promptly on Ctrl-C and SIGTERM, so that staged files are cleared away."""

import signal
import socket
import threading

from batchcredal.errors import stop_requested


def stop_on_signals() -> None:
    """Make SIGINT and SIGTERM raise KeyboardInterrupt, and interrupt any running DuckDB query.

    Python runs a signal handler only between bytecodes, so it cannot while the main thread waits for a query. A second
    thread is therefore woken through a socket, and interrupts the query.
    """
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _stop)
    listener, alarm = socket.socketpair()
    alarm.setblocking(False)
    signal.set_wakeup_fd(alarm.detach(), warn_on_full_buffer=False)
    threading.Thread(target=_interrupt_queries, args=[listener], daemon=True).start()


def _stop(number: int, frame: object) -> None:
    stop_requested.set()
    raise KeyboardInterrupt


def _interrupt_queries(listener: socket.socket) -> None:
    while listener.recv(1):
        from batchcredal.db.instance import interrupt_queries

        interrupt_queries()
