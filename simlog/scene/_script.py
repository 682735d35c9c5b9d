"""`copy_source`: the calling script and the installed versions, in a scene's `src/`."""

import importlib.metadata
import json
import linecache
import os
import platform
import sys
from types import FrameType

from simlog._storage import Disk

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep


def copy_source(scene: Disk) -> None:
    scene.make_folder("src")
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    caller = frame.f_code.co_filename if frame else None
    main = getattr(sys.modules.get("__main__"), "__file__", None)
    copied: dict[str, str] = {}
    for script in dict.fromkeys(
        os.path.abspath(s) if s[0] != "<" else s for s in (caller, main) if s
    ):
        linecache.checkcache(script)
        # A notebook's cell exists only in this cache, and a script on standard input nowhere.
        if lines := linecache.getlines(script):
            name = os.path.basename(script) if Disk(script).exists() else "cell.py"
            name = f"main_{name}" if name in copied else name
            scene.write(f"src/{name}", ["".join(lines).encode()])
            copied[name] = script
    packages = {one.name: one.version for one in importlib.metadata.distributions() if one.name}
    versions = {
        "python": platform.python_version(),
        "platform": platform.platform(),
        "argv": sys.argv,
        "scripts": copied,
        "packages": dict(sorted(packages.items())),
    }
    scene.write("src/versions.json", [json.dumps(versions, indent=2).encode()])
