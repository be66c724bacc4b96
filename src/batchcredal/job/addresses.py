"""The settings that may hold a secret: the address of a database server, and that of a webhook."""

import os
import re
from typing import Annotated, Any, Self
from urllib.parse import unquote, urlsplit

from pydantic import ValidatorFunctionWrapHandler, WrapValidator

from batchcredal.job.section import Text
from batchcredal.storage.urls import may_hold_secret

PROFILE_SCHEME = "profile://"

# The URIs of libpq, less those in which a piece of a password could be taken for the host, the port or the database.
_HOST = r"(?:\[[\w:.%]+\]|[\w.%-]*)(?::\d{1,5})?"
_POSTGRES_URI = re.compile(
    rf"postgres(?:ql)?://(?:(?![^/@]*\?\w+=)[^/@]*@)?(?P<hosts>{_HOST}(?:,{_HOST})*)"
    r"(?:/(?P<database>[^/@?=:]*))?(?:\?(?P<options>(?:\w+=[^&=@]*(?:&|$))*))?"
)
_BAD_PERCENT = re.compile(r"%(?![0-9a-fA-F]{2})|%00|[\x00-\x1f]")
# The options that say which database is meant. No other is ever shown.
_PLACE_OPTIONS = ("host", "hostaddr", "port", "dbname", "service")
_DATABASE_FORMS = (
    "Give a DuckDB file on this machine, profile://NAME, or postgresql://USER:PASSWORD@HOST:PORT/DATABASE. Within a "
    'name, a password or an option, percent-encode each of "@/?=&%", such as %40 for "@".'
)


class Address(str):
    """The address of a server. As text it has no credentials, and only `secret()` gives it in full.

    So it is safe in a message, in the recorded settings and in a hash, which a new password does not change. A pickled
    copy, such as Spark sends to its executors, is that text alone.
    """

    _secret: str

    def __new__(cls, shown: str, secret: str | None = None) -> Self:
        address = super().__new__(cls, shown)
        address._secret = secret or shown
        return address

    def secret(self) -> str:
        return self._secret

    def __reduce_ex__(self, protocol: Any) -> tuple[type[Self], tuple[str]]:
        return type(self), (str(self),)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: Any) -> Self:
        return self


def database_named(text: str) -> str:
    """Return an `Address` for a PostgreSQL URI or a connection profile, and otherwise the path of a DuckDB file.

    Raises ValueError, whose message does not quote the text, for any other connection string.
    """
    if isinstance(text, Address):
        return text
    if not may_hold_secret(text):
        return os.path.expanduser(text)  # noqa: PTH111
    text = text.strip()  # A secret that was read from a file often ends with a line break.
    if re.fullmatch(rf"{PROFILE_SCHEME}[\w./ -]+", text):
        return Address(text)
    uri = _POSTGRES_URI.fullmatch(text)
    if uri is None or _BAD_PERCENT.search(text):
        raise ValueError(_DATABASE_FORMS)
    place = [option for option in (uri["options"] or "").split("&") if option.partition("=")[0] in _PLACE_OPTIONS]
    # The user's name is left out as well, since some vaults change it together with the password.
    shown = f"postgresql://{uri['hosts']}/{uri['database'] or ''}" + ("?" if place else "") + "&".join(place)
    return Address(unquote(shown), text)


def webhook_named(text: str) -> Address:
    """Return a webhook's `Address`. No part of it is shown, since some services put the token in the host's name."""
    if isinstance(text, Address):
        return text
    text = text.strip()
    try:
        url = urlsplit(text)
        is_valid = url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:  # Its message quotes the URL.
        is_valid = False
    if not is_valid or re.search(r"[^!-~]", text):
        raise ValueError("Give a URL that starts with https:// or http://, in ASCII and without spaces.")
    return Address("the webhook", text)


# pydantic's own check of a text would turn an Address into a plain one, so it is used only for its errors.
def _database(value: Any, check: ValidatorFunctionWrapHandler) -> str:
    check(value)
    return database_named(value)


def _webhook(value: Any, check: ValidatorFunctionWrapHandler) -> str:
    check(value)
    return value and webhook_named(value)


# The type of a `database` setting. Its value is an `Address` if it names a server, and otherwise a path.
DatabaseText = Annotated[Text, WrapValidator(_database)]
# The type of a `webhook` setting. Its value is an `Address`, or "" for none.
WebhookText = Annotated[str, WrapValidator(_webhook)]
