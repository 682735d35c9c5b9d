"""`simlog convert`."""

from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from typing import Any

import click

from simlog import export
from simlog.cli._options import (
    frames_option,
    parse_storage_options,
    reading_options,
    storage_option,
)
from simlog.cli._terminal import say
from simlog.errors import import_extra
from simlog.scene import Relative

_EXAMPLES = """\b
Example:
  simlog convert runs/smoke/sim_000000 smoke.nc
  simlog convert runs/smoke smoke-well --to well --split 0.8,0.1,0.1
  simlog convert runs/smoke small --compression small --tolerance 0.1% -j 4
  simlog convert old.h5 runs/old --scene-axis 0 --time-axis 1
  simlog convert runs/smoke s3://bucket/smoke
"""


def _parsed(parse: Callable[[Any], Any], expected: str) -> Callable[..., Any]:
    def callback(context: click.Context, parameter: click.Parameter, value: Any) -> Any:
        try:
            return parse(value) if value else None
        except (ValueError, TypeError):
            given = value if isinstance(value, str) else " ".join(value)
            raise click.BadParameter(f"expected {expected}, not {given!r}.") from None

    return callback


def _tolerance(texts: tuple[str, ...]) -> Any:
    limits = {
        name: Relative(float(value[:-1]) / 100) if value.endswith("%") else float(value)
        for name, _, value in (text.rpartition("=") for text in texts)
    }
    if "" in limits and len(texts) > 1:
        raise ValueError("a tolerance for all leaves stands alone")
    return limits.get("", limits)


def _leaves(flag: str, name: str, help: str) -> Callable[..., Any]:
    return click.option(flag, name, multiple=True, metavar="LEAF", help=f"{help} Repeatable.")


@click.command(epilog=_EXAMPLES)
@click.argument("source")
@click.argument("destination")
@click.option(
    "--to",
    "--format",
    "format",
    type=click.Choice(["netcdf", "xyz", "zarr", "vtk", "well", "log", "npz", "phiflow1"]),
    help="The format to write. Default: by the suffix .nc, .xyz or .zarr, else the source's.",
)
@click.option(
    "--from",
    "source_format",
    type=click.Choice(["npz", "phiflow1"]),
    help="The axis convention with which to read npz scenes.",
)
@_leaves("--field", "fields", "Take only this leaf or subtree.")
@_leaves("--exclude", "exclude", "Leave out this leaf or subtree.")
@frames_option
@click.option(
    "--skip-unsupported", is_flag=True, help="Name what the format cannot hold, and go on."
)
@click.option("--compression", type=click.Choice(["none", "fast", "small"]), help="Lossless.")
@click.option(
    "--tolerance",
    multiple=True,
    metavar="[LEAF=]ERROR[%]",
    callback=_parsed(_tolerance, "one of 0.001 and 0.1%, or LEAF=0.001 for each leaf"),
    help="log: the largest error allowed, absolute or in percent of a leaf's range.",
)
@click.option(
    "--keyframes",
    type=click.IntRange(1),
    metavar="N",
    help="log: predict each frame from up to N - 1 before it.",
)
@click.option(
    "--split",
    metavar="TRAIN,VALID,TEST",
    callback=_parsed(lambda text: list(map(float, text.split(","))), "0.8,0.1,0.1"),
    help="well: the fraction of the scenes in each split. Default: all in train.",
)
@_leaves("--positions", "positions", "vtk, xyz: the leaf that holds particles' positions.")
@click.option(
    "--dtype",
    type=click.Choice(["float32", "float64"]),
    help="well: the type of all values. Its specification asks for float32.",
)
@reading_options
@click.option("--overwrite", is_flag=True, help="Replace an earlier conversion at DESTINATION.")
@click.option(
    "-j", "--jobs", type=click.IntRange(1), default=1, help="Convert this many scenes at once."
)
@click.option("--scheduler", metavar="ADDRESS", help="Convert on this Dask cluster.")
@storage_option
@click.option(
    "--destination-option",
    "destination_options",
    multiple=True,
    metavar="KEY=VALUE",
    callback=parse_storage_options,
    help="The same, for a destination that needs other options than the source.",
)
def convert(
    source: str,
    destination: str,
    fields: tuple[str, ...],
    jobs: int,
    scheduler: str | None,
    **options: Any,
) -> None:
    """Convert to another store or format, or upload.

    SOURCE is a scene, another program's file, or a directory or a pattern of those. DESTINATION is
    a new .nc or .xyz file, or else a directory, and appears complete or not at all. Either may be a
    URL.
    """
    if scheduler and jobs > 1:
        raise click.UsageError("Give --jobs or --scheduler, not both.")
    with ExitStack() as resources:
        executor = None
        if scheduler:
            try:
                executor = resources.enter_context(
                    import_extra("distributed", "dask").Client(scheduler, set_as_default=False)
                )
            except (OSError, ValueError) as error:
                raise click.BadParameter(str(error), param_hint="--scheduler") from None
        elif jobs > 1:
            executor = resources.enter_context(ProcessPoolExecutor(jobs, get_context("spawn")))
        say(
            export.convert(source, destination, fields=fields or None, executor=executor, **options)
        )
