"""The examples in the package's docstrings give what they show.

Each docstring runs in an empty folder of its own. It sees `np`, `simlog` and the public names of
its package, as the API reference tells readers, and imports all else itself.
"""

import doctest
import importlib
from pathlib import Path

import numpy as np
import pytest

import simlog

ROOT = Path(simlog.__file__).parents[1]
MODULES = [
    ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for file in sorted(ROOT.glob("simlog/**/*.py"))
    if ">>> " in file.read_text("utf-8")
]


@pytest.mark.parametrize("name", MODULES)
def test_examples_give_what_they_show(name, tmp_path, monkeypatch):
    package = importlib.import_module(name.partition("._")[0])
    names = {one: getattr(package, one) for one in package.__all__} | {"np": np, "simlog": simlog}
    module = importlib.import_module(name)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for test in doctest.DocTestFinder().find(module, globs=names):
        (tmp_path / test.name).mkdir()
        monkeypatch.chdir(tmp_path / test.name)
        runner.run(test)
    assert not runner.failures
    assert runner.tries == Path(module.__file__).read_text("utf-8").count(">>> ")
