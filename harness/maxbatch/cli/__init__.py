"""The `maxbatch` command: a module per command, each of which parses, calls and prints."""

import contextlib
import errno
import importlib
import signal
import sys
import traceback
from collections.abc import Sequence
from typing import NoReturn

import click

from maxbatch import __version__
from maxbatch.errors import UserError

COMMANDS = ("sweep", "check", "bisect", "report", "accept", "explain", "env", "doctor")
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


def run(arguments: Sequence[str]) -> int:
    """Run a command and return its exit code. The noxfile calls this too."""
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return _maxbatch.main(arguments, "maxbatch", standalone_mode=False) or 0
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except (UserError, OSError) as error:
        full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        advice = ". Make room, and the same command goes on from here." if full else ""
        click.echo(f"maxbatch: {error}{advice}", err=True)
        return BAD_INPUT
    except (click.Abort, KeyboardInterrupt):
        click.echo("maxbatch: interrupted. The same command goes on from here.", err=True)
        return INTERRUPTED
    except (Exception, SystemExit):  # Python, click and rich would exit with 1: a regression
        with contextlib.suppress(OSError):
            traceback.print_exc()
            click.echo("maxbatch: an unexpected error, which says nothing of your model.", err=True)
        return UNEXPECTED
    finally:
        signal.signal(signal.SIGTERM, previous)


def main() -> NoReturn:
    sys.exit(run(sys.argv[1:]))
