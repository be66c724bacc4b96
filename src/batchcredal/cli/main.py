"""The entry point, and the one place where errors become exit codes."""

import errno
import logging
import signal
import sys
from typing import Any

import click

from batchcredal.cli.calibrate import calibrate
from batchcredal.cli.demo import demo
from batchcredal.cli.export import export
from batchcredal.cli.jobs import run, sql
from batchcredal.cli.train import train
from batchcredal.errors import BatchcredalError, DataError, TryLaterError, UsageError

_EXIT_CODES = {UsageError: 2, DataError: 3, TryLaterError: 75}
_INTERRUPTED = 130


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BatchcredalError as error:
            message, code = (str(error), next(code for kind, code in _EXIT_CODES.items() if isinstance(error, kind)))
        except BrokenPipeError:  # the reader, such as `head`, has seen enough
            sys.stdout = None
            ctx.exit(0)
        except OSError as error:
            is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            remedy = "Free some space, and run again." if is_full else "Check the path and its permissions."
            message, code = f"{error}. {remedy}", _EXIT_CODES[TryLaterError if is_full else UsageError]
        except KeyboardInterrupt:
            message, code = "Stopped. A run is published whole or not at all.", _INTERRUPTED
        click.echo(f"Error: {message}", err=True)
        raise click.exceptions.Exit(code)


class _LogToStderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, since a progress bar redirects it.
        print(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage(), file=sys.stderr)


@click.group(
    cls=_Commands,
    commands=[demo, train, export, calibrate, run, sql],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="batchcredal")
def cli() -> None:
    """Predictions that say "A or B" when the model cannot tell, as SQL tables.

    Start with: batchcredal demo
    """
    log = logging.getLogger("batchcredal")
    log.setLevel(logging.INFO)
    log.handlers = [_LogToStderr()]


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that staged files are cleared away
    cli(prog_name="batchcredal")
