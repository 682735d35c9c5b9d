"""Libraries' objects as a release stored them. Never change the fixture, nor what it must hold."""

import collections
import datetime
import enum
import random
import shutil
from pathlib import Path

import ase
import astropy.units
import meshio
import numpy as np
import pandas as pd
import pde
import pint
import scipy.sparse
import skfem
import torch
import unyt
import xarray as xr
from ase.constraints import FixAtoms

import simlog

FIXTURE = Path(__file__).parents[1] / "fixtures/format-2-objects"
UNITS = pint.UnitRegistry()


class Phase(enum.Enum):
    SOLID, LIQUID = 0, 1


def objects(n):
    """The fixture holds those of 1, in a frame and in a checkpoint."""
    values = np.arange(6.0).reshape(3, 2) + n
    model = torch.nn.Linear(2, 3, bias=False)
    model.weight.data = torch.tensor(values, dtype=torch.float32)
    optimizer = torch.optim.SGD(model.parameters(), lr=0, momentum=0.5)
    if n:
        model.weight.grad = model.weight.data * 2
        optimizer.step()
    return {
        "phase": Phase(n),
        "day": datetime.datetime(2020, 1, 1 + n, tzinfo=datetime.UTC),
        "path": Path(f"a/{n}"),
        "history": collections.deque([n, 2], maxlen=3),
        "random": random.Random(n),
        "legacy": np.random.RandomState(n),
        "masked": np.ma.masked_greater(values, 4),
        "sparse": scipy.sparse.csr_array(values),
        "table": pd.DataFrame(values, pd.date_range("2020", periods=3), ["a", "b"]),
        "labelled": xr.DataArray(values, {"x": values[:, 0]}, ("x", "y"), attrs={"units": "K"}),
        "pint": values * UNITS.metre,
        "unyt": values * unyt.km,
        "astropy": values * astropy.units.s,
        "atoms": ase.Atoms("H2", values.T, constraint=FixAtoms([n])),
        "field": pde.ScalarField(pde.UnitGrid([3, 2]), values),
        "meshio": meshio.Mesh(values**2, [("triangle", [[0, 1, 2]])]),
        "skfem": skfem.MeshTri().scaled(1.0 + n),
        "model": model,
        "optimizer": optimizer,
    }


def plain(state):
    """By each library's own accessors."""
    return [
        [state[key] for key in ("phase", "day", "path", "history")],
        [state["history"].maxlen, state["random"].random(), state["legacy"].random()],
        [state["masked"].tolist(), state["sparse"].toarray().tolist()],
        [state["table"].to_dict(), state["labelled"].to_dict()],
        [repr(state[key]) for key in ("pint", "unyt", "astropy")],
        [state["atoms"].positions.tolist(), state["atoms"].constraints[0].index.tolist()],
        [state["field"].data.tolist(), state["field"].grid.shape],
        [state["meshio"].points.tolist(), state["meshio"].cells_dict["triangle"].tolist()],
        [state["skfem"].p.tolist(), state["skfem"].t.tolist()],
        [state["model"].weight.tolist(), repr(state["optimizer"].state_dict())],
    ]


def test_the_frame_and_the_checkpoint_give_the_objects_back(tmp_path):
    with simlog.Scene.at(shutil.copytree(FIXTURE, tmp_path / "scene")) as scene:
        assert plain(scene.read(objects(0))) == plain(objects(1)) != plain(objects(0))
        assert plain(scene.resume(objects(0))) == plain(objects(1))
