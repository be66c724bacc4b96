"""The entry point, and the one place where errors become exit codes.

Each command imports the modules that do its work only when it runs, so that `--help` is quick.
"""

import io
import logging
import os
import sys
from contextlib import suppress
from typing import Any

import click

from batchcredal.cli.calibrate import calibrate
from batchcredal.cli.check import check
from batchcredal.cli.compare import compare
from batchcredal.cli.demo import demo
from batchcredal.cli.evaluate import evaluate
from batchcredal.cli.explain import explain
from batchcredal.cli.export import export
from batchcredal.cli.files import files
from batchcredal.cli.output import Alerted
from batchcredal.cli.prune import prune
from batchcredal.cli.report import report
from batchcredal.cli.run import run
from batchcredal.cli.signals import stop_on_signals
from batchcredal.cli.sql import sql
from batchcredal.cli.status import status
from batchcredal.cli.train import train
from batchcredal.errors import DataError, TryLaterError, UsageError, explained, stop_requested

# Two of the exit codes. docs/runbook.md explains them all.
_ALERTED = 4
_INTERRUPTED = 130
# These commands do nothing but print, so they still succeed if their reader closes the pipe early.
_ONLY_PRINTING = ("calibrate", "check", "explain", "files", "sql")


class _Commands(click.Group):
    """The group of all commands, which turns their errors into messages and exit codes."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # the reader, such as `head`, has seen enough
            sys.stdout = None
            raise click.exceptions.Exit(0 if ctx.invoked_subcommand in _ONLY_PRINTING else _INTERRUPTED) from None
        except Alerted as alerted:
            for stream in filter(None, (sys.stdout, sys.stderr)):  # a scheduler may have closed either
                with suppress(OSError):
                    stream.flush()
            alerted.on_exit()
            raise click.exceptions.Exit(_ALERTED) from None
        except (Exception, KeyboardInterrupt) as error:
            message, code = _explain(error)
        with suppress(BrokenPipeError):
            click.echo(f"Error: {message}", err=True)
        raise click.exceptions.Exit(code)


def _explain(error: BaseException) -> tuple[str, int]:
    """Return an error's message and exit code. An error that we did not foresee is raised again."""
    if stop_requested.is_set():  # libraries turn an interruption into errors of their own
        return "Stopped. A run is published whole or not at all.", _INTERRUPTED
    error = explained(error) if isinstance(error, OSError) else error
    for kind, code in [(UsageError, 2), (DataError, 3), (TryLaterError, 75)]:
        if isinstance(error, kind):
            return str(error), code
    raise error


class _LogToStderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # `sys.stderr` is looked up for each record, since a progress bar redirects it.
        with suppress(OSError):  # a log that nobody can read is no reason to fail a run
            print(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage(), file=sys.stderr)


@click.group(
    cls=_Commands,
    commands=[
        demo,
        train,
        export,
        calibrate,
        check,
        compare,
        run,
        evaluate,
        status,
        report,
        sql,
        explain,
        files,
        prune,
    ],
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
    stop_on_signals()
    if isinstance(sys.stdout, io.TextIOWrapper):  # a scheduler often has no locale, and users' text is not all ASCII
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        cli(prog_name="batchcredal")
    except SystemExit as ending:
        if ending.code == _ALERTED:
            # The alerts are now marked as reported. Python's own shutdown would leave time for a kill to hide them.
            os._exit(_ALERTED)
        raise
    finally:
        try:
            if sys.stderr is not None:
                sys.stderr.flush()
        except OSError:  # or Python would try again as it ends, and replace the exit code with 120
            sys.stderr = None
