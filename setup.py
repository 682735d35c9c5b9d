"""Builds the compiled core. Without a compiler the install goes on, and simlog does without it."""

import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

FOLDERS = [Path("simlog/_codec/native"), Path("simlog/_format/native")]
# One wheel serves Python 3.11 and later. A Python without the GIL has no stable ABI.
STABLE_ABI = not sysconfig.get_config_var("Py_GIL_DISABLED")


class Build(build_ext):
    """Compiles the files side by side, since four of them take several seconds each."""

    def build_extension(self, extension: Extension) -> None:
        compile_some = self.compiler.compile

        def compile_all(sources: list[str], **options: Any) -> list[str]:
            with ThreadPoolExecutor() as pool:
                return list(pool.map(lambda one: compile_some([one], **options)[0], sources))

        self.compiler.compile = compile_all
        super().build_extension(extension)


setup(
    cmdclass={"build_ext": Build},
    options={"bdist_wheel": {"py_limited_api": "cp311"}} if STABLE_ABI else {},
    ext_modules=[
        Extension(
            "simlog._codec._native",
            sources=sorted(str(file) for folder in FOLDERS for file in folder.glob("*.c")),
            depends=sorted(str(file) for folder in FOLDERS for file in folder.rglob("*.h")),
            include_dirs=list(map(str, FOLDERS)),
            py_limited_api=STABLE_ABI,
            define_macros=[("Py_LIMITED_API", "0x030B0000")] if STABLE_ABI else [],
            # A fused multiply and subtract would check a value that the decoder does not make.
            extra_compile_args=[
                "-std=c11",
                "-O3",
                "-g0",
                "-ffp-contract=off",
                "-fvisibility=hidden",
                "-fno-plt",  # The limited API makes a call of each access to a tuple.
                "-Werror=implicit-function-declaration",  # a call outside the limited API
            ],
            optional=True,
        )
    ],
)
