"""Finds the command that was asked for, and turns whatever it raises into a line and a status."""

import importlib
import sys
import warnings
from typing import Any, NoReturn

import click

from simlog import __version__
from simlog._secrets import without_secrets
from simlog.errors import CorruptSceneError, SimlogError

FOUND = 1  # damage, or a difference
BAD_INPUT = 2
INTERRUPTED = 130

# Listing them here spares `--help` their imports.
_COMMANDS = {
    "info": "Show what a scene, or a directory of them, holds.",
    "verify": "Check every checksum, and name what is damaged.",
    "repair": "Copy what is sound to a new scene.",
    "compact": "Free the room of rewound, replaced or unwanted frames.",
    "diff": "Find where two runs part.",
    "view": "Play, probe and compare runs in a browser.",
    "render": "Draw frames as a sheet or a film.",
    "convert": "Convert between stores, and to and from other formats.",
    "board": "Serve the summaries with TensorBoard.",
}


def _report(kind: str, message: object) -> None:
    from simlog.cli._terminal import say

    say(f"simlog: {kind}: {without_secrets(str(message))}", error=True)


class _Program(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module = cmd_name if cmd_name in ("convert", "compact", "board", "view") else "tools"
        return getattr(importlib.import_module(f"simlog.cli._{module}"), cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))

    def main(self, *arguments: Any, **options: Any) -> NoReturn:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *place, **more: _report("warning", message)
            sys.exit(self._status(*arguments, **{**options, "standalone_mode": False}))

    def _status(self, *arguments: Any, **options: Any) -> int:
        try:
            return super().main(*arguments, **options) or 0
        except click.exceptions.NoArgsIsHelpError as error:
            error.show()
        except click.ClickException as error:
            context = getattr(error, "ctx", None)
            hint = f" See `{context.command_path} --help`." if context else ""
            _report("error", error.format_message() + hint)
        except click.Abort:
            return INTERRUPTED
        except (SimlogError, OSError, MemoryError) as error:
            message = getattr(error, "strerror", None) if isinstance(error, SimlogError) else None
            notes = getattr(error, "__notes__", ())
            _report("error", " ".join([message or str(error) or type(error).__name__, *notes]))
            return FOUND if isinstance(error, CorruptSceneError) else BAD_INPUT
        return BAD_INPUT


@click.group("simlog", cls=_Program, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="simlog")
def main() -> None:
    """Look at, check and convert recorded simulations.

    The exit status is 0 if all is fine, 1 for damage or a difference, and 2 for bad input.

    \b
    Example:
      simlog info runs/smoke/sim_000000
    """
