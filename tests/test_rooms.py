"""Each rule of `make lint` between packages fails on a small tree that breaks it."""

import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent
SCRIPT = [sys.executable, ROOT / "scripts/check_rooms.py", "simlog"]
RUFF = [BIN / "ruff", "check", "--select=TID251", "--output-format=concise", "simlog"]
IMPORTS = [BIN / "lint-imports", "--no-cache"]
SOUND = {
    "__main__": "import simlog.cli",
    "errors": "_hints = {}",
    "cli/_main": "import click\nfrom simlog import _storage, errors",
    "_storage/_disk": """
import fcntl, os, shutil
from pathlib import Path
open(Path("a").resolve()), os.listdir("."), import_extra("s3fs", "s3")
""",
    "_store/log/_segment": "from simlog._store.journal import Journal",
    "scene/_scene": """
from simlog._store.log import Log
class Scene:
    def __init__(self):
        self._files = None
""",
    "scene/_batch": """
import os, pathlib, sys
from ._scene import _shared
from simlog.scene._scene import Scene
Scene()._files, row._replace(a=1), os._exit, sys._getframe(), row.__dict__
os.path.join(pathlib.Path("a").absolute().name.replace("a", "b"))
""",
    "data/_reader": "storage.open('a'), storage.exists('a')",
    **{f"tools/_{n}": "" for n in range(20)},
}


@pytest.fixture
def lint(tmp_path):
    """Runs a check on the sound tree with some more modules, and returns its status and output."""
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    rooms = " : ".join(settings["tool"]["importlinter"]["contracts"][0]["layers"]).split(" : ")
    packages = {"", "_store/journal", "_store/log", *rooms} - set(SOUND)

    def lint(command, modules):
        for name, code in ({f"{one}/__init__": "" for one in packages} | SOUND | modules).items():
            file = tmp_path / f"simlog/{name}.py"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(code)
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    return lint


@pytest.mark.parametrize("command", [SCRIPT, RUFF, IMPORTS], ids=["script", "ruff", "imports"])
def test_a_sound_tree_passes(lint, command):
    status, output = lint(command, {})
    assert status == 0, output


@pytest.mark.parametrize(
    ("modules", "message"),
    [
        ({"_model/_a": "import simlog.scene"}, "simlog._model is not allowed to import"),
        ({"data/_a": "import simlog.session", "session/_a": "import simlog.data"}, "cycles BROKEN"),
        ({"data/_a": "from . import _b", "data/_b": "from . import _a"}, "cycles BROKEN"),
        ({"unlisted/__init__": ""}, "simlog.unlisted"),
    ],
)
def test_imports_go_down_and_never_round(lint, modules, message):
    status, output = lint(IMPORTS, modules)
    assert status == 1 and message in output, output


def test_file_calls_of_libraries_belong_in_storage(lint):
    lines = ["import glob", "import shutil", "from os import rename", "os.path.isdir('a')"]
    status, output = lint(RUFF, {"cli/_a": "\n".join(["import os", *lines])})
    assert status == 1 and output.count("It belongs in simlog._storage") == len(lines), output


@pytest.mark.parametrize(
    ("module", "code", "message"),
    [
        ("data/_a", "import simlog.scene._scene", "private to simlog.scene"),
        ("data/_a", "from simlog.scene import _scene", "private to simlog.scene"),
        ("data/_a", "from ..scene._scene import Scene", "private to simlog.scene"),
        ("data/_a", "if TYPE_CHECKING: from simlog.scene._scene import Scene", "private to"),
        ("data/_a", "import_module('simlog.scene._scene')", "private to simlog.scene"),
        ("data/_a", "from simlog.errors import _hints", "private to simlog.errors"),
        ("_store/_a", "from simlog._store.log import _segment", "private to simlog._store.log"),
        ("_store/journal/_a", "from ..log._segment import x", "private to simlog._store.log"),
        ("_store/log/_a", "from simlog._store._b import x", "private to simlog._store."),
        ("data/_a", "self.scene._files", "_files is a private attribute"),
        ("data/_a", "scene._files = None", "_files is a private attribute"),
        ("data/_a", "getattr(scene, '_files')", "_files is a private attribute"),
        ("tools/_0", "import click", "click belongs in simlog.cli"),
        ("_storage/_a", "from click import echo", "click belongs in simlog.cli"),
        ("cli/_a", "import_extra('fsspec.core', 's3')", "fsspec belongs in simlog._storage"),
        ("cli/_a", "import fcntl", "fcntl belongs in simlog._storage"),
        ("cli/_a", "importlib.import_module('fcntl')", "fcntl belongs in simlog._storage"),
        ("cli/_a", "open('a')", "open() belongs in simlog._storage"),
        ("cli/_a", "from pathlib import Path; folder.mkdir()", "Path.mkdir() belongs in"),
        ("cli/_a", "import pathlib; draft.replace(final)", "Path.replace() belongs in"),
    ],
)
def test_a_fault_is_named_with_its_line(lint, module, code, message):
    status, output = lint(SCRIPT, {module: code})
    (line,) = output.splitlines()
    assert status == 1 and line.startswith(f"simlog/{module}.py:1: ") and message in line


def test_a_folder_holds_at_most_twenty_modules(lint):
    status, output = lint(SCRIPT, {"tools/_20": ""})
    assert status == 1 and output.startswith("simlog/tools: 21 modules")
