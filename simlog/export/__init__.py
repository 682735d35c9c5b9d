"""Other tools' formats: conversion, and the xarray engine."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from simlog.export._convert import convert

__all__ = ["convert"]


def _load(name: str) -> Any:
    """xarray imports this package whenever it opens any file, so `convert` loads on first use."""
    if name != "convert":
        raise AttributeError(f"module 'simlog.export' has no attribute {name!r}")
    from simlog.export._convert import convert

    return convert


if not TYPE_CHECKING:
    __getattr__ = _load
