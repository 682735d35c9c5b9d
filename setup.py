"""Builds the compiled core. Without a compiler the install goes on, and simlog does without it."""

from pathlib import Path

from setuptools import Extension, setup

NATIVE = Path("simlog/_codec/native")

setup(
    ext_modules=[
        Extension(
            "simlog._codec._native",
            sources=sorted(map(str, NATIVE.glob("*.c"))),
            depends=sorted(map(str, NATIVE.rglob("*.h"))),
            # A fused multiply and subtract would check a value that the decoder does not make.
            extra_compile_args=["-std=c11", "-O3", "-ffp-contract=off", "-fvisibility=hidden"],
            optional=True,
        )
    ]
)
