"""Which way an axis runs in a picture, and what it is labelled with."""

import numpy as np
import pytest
import xarray as xr

import simlog
from simlog._model import Survey
from simlog._picture import Field, StoredCells, ruler_of
from simlog.scene import source_of


def ruler(name, places, **attrs):
    coords = {name: (name, places, attrs), "lat": np.arange(6.0)}
    values = {"u": (("time", name, "lat"), np.zeros((2, len(places), 6)))}
    (run,) = simlog.Dataset.open(xr.Dataset(values, coords))
    field = Field(StoredCells(Survey(source_of(run)), "u", 0))
    return ruler_of(field, field.axes[name])


@pytest.mark.parametrize(
    ("name", "attrs", "downward"),
    [
        ("lev", {"units": "m", "positive": "down"}, True),
        ("lev", {"units": "m", "positive": "up"}, False),
        ("st_ocean", {"units": "m", "positive": "down"}, True),
        ("pressure_level", {"units": "hPa"}, True),
        ("deptht", {}, True),
        ("height", {"units": "m"}, False),
    ],
)
def test_depths_and_pressures_grow_downward(name, attrs, downward):
    found = ruler(name, [5.0, 15, 30, 60, 100], **attrs)
    assert (found.direction, found.downward) == ("z", downward)


def test_indices_are_not_labelled_with_units():
    assert ruler("kx", np.arange(8.0), units="1/m").units == "1/m"
    assert ruler("kx", np.fft.fftfreq(8), units="1/m").units is None
