"""Posts messages to a webhook, as the JSON that Slack's incoming webhooks take. No error shows its address."""

import json
import re
import time
from base64 import b64encode
from http.client import HTTPException
from urllib import request
from urllib.error import HTTPError, URLError
from urllib.parse import unquote, urlsplit

from batchcredal.errors import TryLaterError, stop_requested
from batchcredal.job.addresses import Address

_TIMEOUT_SECONDS = 10
_TIMEOUT_SECONDS_WHEN_STOPPING = 2  # A scheduler that has sent SIGTERM follows it with SIGKILL soon.
_TOO_MANY_REQUESTS = 429
_TRIES_WHEN_THROTTLED = 3
_LONGEST_PAUSE_SECONDS = 5
_LONGEST_LINE = 1000  # in characters


class _NoRedirects(request.HTTPRedirectHandler):
    """A redirect would lead to an address that the job does not name, and would turn the POST into a GET."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


def post(webhook: Address, lines: list[str]) -> None:
    """Post one message, or raise TryLaterError. The lines stay plain text, whatever is in them."""
    body = json.dumps({"text": "\n".join(map(_escaped, lines)), "mrkdwn": False, "unfurl_links": False}).encode()
    for tries_left in reversed(range(_TRIES_WHEN_THROTTLED)):
        status, pause = _send(webhook, "POST", body)
        if status != _TOO_MANY_REQUESTS or not tries_left or stop_requested.is_set():
            break
        time.sleep(pause)
    if status // 100 != 2:
        raise TryLaterError(f"The webhook answered with the status {status}. Check its address under [notify].")


def check_answers(webhook: Address) -> None:
    """Raise TryLaterError unless the webhook's server answers at all. A request for OPTIONS posts nothing."""
    _send(webhook, "OPTIONS", None)


def _escaped(line: str) -> str:
    """Escape the three characters with which Slack makes links and mentions, and keep a line to one short line."""
    line = " ".join(line.split())
    line = line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]}..."
    return line.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _send(webhook: Address, method: str, body: bytes | None) -> tuple[int, float]:
    """Make one request, and return the reply's status and the seconds to wait before another."""
    url = urlsplit(webhook.secret())
    credentials, _, host = url.netloc.rpartition("@")
    headers = {"Content-Type": "application/json", "User-Agent": "batchcredal"}
    if credentials:  # urllib would take them for a part of the host's name.
        headers["Authorization"] = f"Basic {b64encode(unquote(credentials).encode()).decode()}"
    timeout = _TIMEOUT_SECONDS_WHEN_STOPPING if stop_requested.is_set() else _TIMEOUT_SECONDS
    try:
        call = request.Request(url._replace(netloc=host).geturl(), body, headers, method=method)
        with request.build_opener(_NoRedirects).open(call, timeout=timeout) as reply:
            return reply.status, 0
    except HTTPError as reply:
        with reply:
            pause = reply.headers.get("Retry-After", "")
        return reply.code, min(int(pause) if re.fullmatch("[0-9]{1,9}", pause) else 1, _LONGEST_PAUSE_SECONDS)
    except (OSError, HTTPException, ValueError) as error:
        # Only the kind of error is shown. The messages of some quote the host or the whole address.
        cause = type(error.reason if isinstance(error, URLError) else error).__name__
    raise TryLaterError(f"The webhook did not answer ({cause}). Check the network, and its address under [notify].")
