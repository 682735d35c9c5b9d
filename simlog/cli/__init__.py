"""The `simlog` command."""

from simlog.cli._main import main

__all__ = ["main"]
