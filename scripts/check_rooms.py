"""The rules between simlog's packages that ruff and import-linter cannot express.

import-linter sees no imported names, and is told to pass over imports for type checking. Ruff's
SLF001 cannot tell a package's own objects from others', and its bans miss builtins, methods
and strings.

Usage: python scripts/check_rooms.py simlog
"""

import ast
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePath

MAX_MODULES = 20
HOMES = {"click": "cli", "fcntl": "_storage", "fsspec": "_storage", "s3fs": "_storage"}
IMPORTERS = {"import_extra", "import_module", "__import__"}
# From namedtuple, os, sys and copyreg, which have no other names for them.
STANDARD = {"_asdict", "_fields", "_make", "_replace", "_exit", "_getframe", "_slotnames"}
STANDARD |= {"_version", "_backward_hooks", "_post_accumulate_grad_hooks"}  # Nor has torch.
# What a Path can do and a PurePath cannot, other than make a name.
PATH_CALLS = {name for name in dir(Path) if not hasattr(PurePath, name)}
PATH_CALLS -= {"absolute", "cwd", "expanduser", "from_uri", "home"}

Dotted = tuple[str, ...]


def is_private(name: str) -> bool:
    return name.startswith("_") and not name.endswith("__")


def owner(root: Path, name: Dotted) -> Dotted:
    """The innermost package in `name`. A module directly under the root counts as a package."""
    depth = 1
    while depth < len(name) and root.joinpath(*name[1 : depth + 1], "__init__.py").exists():
        depth += 1
    is_module = depth == 1 and len(name) > 1 and (root / f"{name[1]}.py").exists()
    return name[: depth + is_module]


def definitions(tree: ast.AST) -> Iterator[str]:
    """The names that a module gives to itself, its classes and their instances."""
    for node in ast.walk(tree):
        match node:
            case (
                ast.FunctionDef(name=name)
                | ast.AsyncFunctionDef(name=name)
                | ast.ClassDef(name=name)
                | ast.Name(id=name, ctx=ast.Store())
                | ast.Attribute(ast.Name("self" | "cls"), name, ast.Store())
            ):
                yield name


def imported(node: ast.AST, root: Path, module: Dotted) -> list[str]:
    """The dotted names that `node` imports, or spells out in a string."""
    match node:
        case ast.Import(aliases):
            return [alias.name for alias in aliases]
        case ast.ImportFrom(source, aliases, level):
            start = [*module[:-level], *filter(None, [source])]
            return [".".join([*start, alias.name]) for alias in aliases]
        case ast.Call(ast.Name(called) | ast.Attribute(attr=called), [ast.Constant(str(name)), *_]):
            return [name] if called in IMPORTERS else []
        case ast.Constant(str(text)) if re.fullmatch(rf"{root.name}(\.\w+)+", text):
            return [text]
    return []


def touched(node: ast.AST) -> str:
    """The attribute that `node` takes from an object other than its own, if any."""
    match node:
        case ast.Attribute(receiver, name) | ast.Call(
            ast.Name("getattr" | "setattr" | "hasattr" | "delattr"),
            [receiver, ast.Constant(str(name)), *_],
        ) if ast.unparse(receiver) not in ("self", "cls", "super()"):
            return name
    return ""


def faults(node: ast.AST, root: Path, module: Dotted, own: set[str]) -> Iterator[str]:
    for text in imported(node, root, module):
        name = tuple(text.split("."))
        if HOMES.get(name[0], module[1]) != module[1]:
            yield f"{name[0]} belongs in {root.name}.{HOMES[name[0]]}."
        elif name[0] == root.name:
            home = owner(root, name)
            if home != owner(root, module) and any(map(is_private, name[len(home) :])):
                yield f"{text} is private to {'.'.join(home)}. Import from its __init__."
    # Without types, an attribute is known to be foreign only by a name that this package lacks.
    if is_private(attribute := touched(node)) and attribute not in own | STANDARD:
        yield f"{attribute} is a private attribute of another package's object."


def file_call(node: ast.AST, has_paths: bool) -> str:
    """The file call that `node` makes, if any. Methods count in a module that imports `Path`."""
    match node:
        case ast.Call(ast.Name("open")):
            return "open"
        case ast.Call(ast.Attribute(attr=name), args, keywords) if has_paths and name in PATH_CALLS:
            is_of_text = name == "replace" and (len(args) != 1 or keywords)
            return "" if is_of_text else f"Path.{name}"
    return ""


def check(root: Path) -> list[str]:
    """A line for each place under the package `root` that breaks a rule."""
    files = {
        (root.name, *one.relative_to(root).with_suffix("").parts): one for one in sources(root)
    }
    trees = {module: ast.parse(file.read_bytes(), file) for module, file in files.items()}
    defined: dict[Dotted, set[str]] = defaultdict(set)
    for module, tree in trees.items():
        defined[owner(root, module)].update(definitions(tree))
    found = set()
    for module, tree in trees.items():
        own = defined[owner(root, module)]
        nodes = [node for node in ast.walk(tree) if isinstance(node, ast.stmt | ast.expr)]
        imports = {name for node in nodes for name in imported(node, root, module)}
        has_paths = not imports.isdisjoint({"pathlib", "pathlib.Path"})
        for node in nodes:
            lines = list(faults(node, root, module, own))
            if module[1] != "_storage" and (call := file_call(node, has_paths)):
                lines.append(f"{call}() belongs in {root.name}._storage.")
            found |= {(files[module], node.lineno, line) for line in lines}
    sizes = Counter(file.parent for file in files.values() if file.stem != "__init__")
    return [f"{file}:{number}: {line}" for file, number, line in sorted(found)] + [
        f"{folder}: {size} modules are more than {MAX_MODULES}. Merge some, or split the package."
        for folder, size in sizes.items()
        if size > MAX_MODULES
    ]


def sources(root: Path) -> list[Path]:
    if not (root / "__init__.py").exists():
        sys.exit(f"{root} is not a package.")
    # Generated code is not ours to arrange.
    return sorted(file for file in root.rglob("*.py") if not file.stem.endswith("_pb2"))


if __name__ == "__main__":
    sys.exit("\n".join(check(Path(sys.argv[1]))) or None)
