"""`copy_source`: the calling script and the installed versions, in a scene's `src/`."""

import importlib.metadata
import json
import linecache
import os
import platform
import sys
from types import FrameType

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep


def copy_source(scene_path: str) -> None:
    folder = os.path.join(scene_path, "src")
    os.mkdir(folder)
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
            name = os.path.basename(script) if os.path.exists(script) else "cell.py"
            name = f"main_{name}" if name in copied else name
            with open(os.path.join(folder, name), "w", encoding="utf-8") as file:
                file.writelines(lines)
            copied[name] = script
    packages = {one.name: one.version for one in importlib.metadata.distributions() if one.name}
    versions = {
        "python": platform.python_version(),
        "platform": platform.platform(),
        "argv": sys.argv,
        "scripts": copied,
        "packages": dict(sorted(packages.items())),
    }
    with open(os.path.join(folder, "versions.json"), "w", encoding="utf-8") as file:
        json.dump(versions, file, indent=2)
