"""Every public name has a docstring, and its signature in api.txt. Run this to rewrite that."""

import dataclasses
import difflib
import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import click
import pytest

import simlog

LISTING = Path(__file__).with_name("api.txt")  # The site's reference shows the names in it.
MODULES = [
    "simlog",
    "simlog.struct",
    "simlog.scene",
    "simlog.summary",
    "simlog.data",
    "simlog.metrics",
    "simlog.arrays",
    "simlog.losses",
    "simlog.session",
    "simlog.tracing",
    "simlog.tf",
    "simlog.export",
    "simlog.cluster",
    "simlog.tools",
    "simlog.viewer",
    "simlog.errors",
]
INTERNAL = {"simlog.cli", "simlog.proto", "simlog.records"}
PROTOCOLS = ("__call__", "__len__", "__getitem__", "__iter__", "__next__", "__enter__", "__add__")


class Shown(str):
    __repr__ = str.__str__


def signature(function):
    def bare(parameter):
        default = Shown("...") if parameter.default is ... else parameter.default
        default = Shown("<unset>") if default is dataclasses.MISSING else default
        return parameter.replace(annotation=parameter.empty, default=default)

    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([bare(one) for one in parameters if one.name != "self"]))


def assigned(cls):
    """The attributes that the class's own code gives its instances."""
    source = inspect.getsource(cls) if cls.__module__.startswith("simlog") else ""
    return re.findall(r"self\.(\w+)(?:: [^=\n]+)? = ", source)


def members(cls):
    names = set()
    for base in cls.__mro__:
        names.update(vars(base) if base.__module__.startswith("simlog") else ())
        names.update(vars(base).get("__annotations__", ()), assigned(base))
    public = (name for name in sorted(names) if name in PROTOCOLS or not name.startswith("_"))
    return {name: getattr(cls, name, None) for name in public}


def describe(name, value):
    if not inspect.isclass(value):
        return [name + (signature(value) if callable(value) else "")]
    if issubclass(value, Exception):
        bases = ", ".join(base.__name__ for base in value.__bases__)
        public = sorted(one for one in value.__annotations__ if not one.startswith("_"))
        return [f"{name}: {bases}", *(f"    .{one}" for one in public)]
    hidden = "private constructor" in (value.__init__.__doc__ or "").lower()
    hidden |= value.__module__.startswith("simlog.tools")  # Only the tools make their results.
    hidden |= value.__name__ == "Checkpoint"
    lines = [name if hidden else name + signature(value)]
    for member, found in members(value).items():
        lines.append(f"    .{member}{signature(found) if inspect.isroutine(found) else ''}")
    return lines


def commands():
    from simlog.cli import main as group

    context = click.Context(group)
    for name in group.list_commands(context):
        words = []
        for one in group.get_command(context, name).params:
            if isinstance(one, click.Argument):
                words.append(one.name.upper())
            else:
                words.append("|".join(one.opts + one.secondary_opts))
        yield f"simlog {name} {' '.join(words)}"


def items(name):
    """A module's public names. Those of `simlog` itself are the ones that no other has."""
    module = importlib.import_module(name)
    found = {one: getattr(module, one) for one in module.__all__}
    if module is not simlog:
        return found
    others = [one for other in set(MODULES) - {name} for one in items(other).values()]
    return {key: one for key, one in found.items() if callable(one) and one not in others}


def listing():
    parts = [f"Directly under simlog: {', '.join(simlog.__all__)}, tf, tools\n"]
    for name in MODULES:
        lines = [line for one in items(name).items() for line in describe(*one)]
        parts.append(f"## {name}\n" + "\n".join(lines) + "\n")
    parts.append("## Commands\n" + "\n".join(commands()) + "\n")
    return "\n".join(parts)


def test_no_public_signature_has_changed():
    changes = difflib.unified_diff(
        LISTING.read_text("utf-8").splitlines(), listing().splitlines(), n=1
    )
    assert not (shown := "\n".join(changes)), shown


def test_every_module_is_listed_or_private():
    found = {one.name for one in pkgutil.walk_packages(simlog.__path__, "simlog.")}
    public = {name for name in found if "._" not in name and not name.endswith("_pb2")}
    assert {"simlog", *public} == {*MODULES, *INTERNAL}


def entries(item, section):
    """The names under a heading of a docstring."""
    found = re.search(rf"^{section}:\n((?:    .*\n?)+)", inspect.getdoc(item) or "", re.MULTILINE)
    return re.findall(r"^    \**(\S.*?):", found[1], re.MULTILINE) if found else []


def faults(name, item):
    text = item.__doc__ if inspect.isclass(item) else inspect.getdoc(item)
    # Dataclasses and namedtuples make one up from their signature.
    if not text or text.startswith(f"{name}("):
        yield f"{name} has no docstring"
    if documented := entries(item, "Args"):
        taken = [one for one in inspect.signature(item).parameters if one != "self"]
        if sorted(documented) != sorted(taken):
            yield f"{name} takes {taken}, and documents {documented}"
    if not inspect.isclass(item):
        return
    own = members(item)
    fields = {one for base in item.__mro__ for one in entries(base, "Attributes")}
    yield from (f"{name} documents {one}, which it lacks" for one in fields - set(own))
    for member, found in own.items():
        if inspect.isroutine(found) or isinstance(found, property):
            yield from () if member in PROTOCOLS else faults(f"{name}.{member}", found)
        elif member not in fields and member not in documented:
            yield f"{name} does not document its field {member}"


@pytest.mark.parametrize("name", MODULES)
def test_public_items_have_docstrings_that_match_their_signatures(name):
    found = [fault for one in items(name).items() if callable(one[1]) for fault in faults(*one)]
    assert not found, "\n".join(found)


if __name__ == "__main__":
    LISTING.write_text(listing(), "utf-8")
