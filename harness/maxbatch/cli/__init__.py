"""The `maxbatch` command: a module per command, each of which parses, calls and prints."""

import contextlib
import errno
import importlib
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from traceback import format_exc
from typing import NoReturn

import click

from maxbatch import __version__
from maxbatch.errors import UserError

COMMANDS = (
    *("sweep", "investigate", "bisect", "recover", "report", "accept"),
    *("check", "explain", "env", "doctor"),
)
BAD_INPUT = 2
UNEXPECTED = 4
INTERRUPTED = 130


class _Commands(click.Group):
    """Imports a command only when it is called, so that `check` starts quickly."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"{__name__}.{cmd_name}").command
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def _maxbatch() -> None:
    """Find how much batch size an upgrade cost."""


def run(arguments: Sequence[str], noxfile: Path | None = None) -> int:
    """Run a command and return its exit code. The noxfile calls this too, and says where it is."""
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return _maxbatch.main(arguments, "maxbatch", standalone_mode=False, obj=noxfile) or 0
    except click.ClickException as error:
        with contextlib.suppress(OSError):
            error.show()
        return error.exit_code
    except (UserError, OSError) as error:
        full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        advice = ". Make room, and the same command goes on from here." if full else ""
        code, message = BAD_INPUT, f"{error}{advice}"
    except (click.Abort, KeyboardInterrupt):
        code, message = INTERRUPTED, "interrupted. The same command goes on from here."
    except (Exception, SystemExit) as error:  # Python, click and rich exit with 1: a regression
        code, message = UNEXPECTED, "its output was closed, so it stopped."
        if not isinstance(error.__context__, BrokenPipeError):
            message = f"an unexpected error, which says nothing of your model.\n{format_exc()}"
    finally:
        signal.signal(signal.SIGTERM, previous)
    with contextlib.suppress(OSError):  # standard error may be closed too
        click.echo(f"maxbatch: {message}", err=True)
    return code


def main() -> NoReturn:
    sys.exit(run(sys.argv[1:]))
