import pathlib

import h5py
import pytest


@pytest.fixture(scope="session")
def written():
    """Files that Dedalus, openPMD-api and netCDF4 wrote, with the scripts that made them."""
    return pathlib.Path(__file__).parents[1] / "fixtures" / "foreign"


@pytest.fixture
def hdf5():
    """Writes arrays, and the attributes of any group or array by its path."""

    def hdf5(path, arrays, attrs=None, **storage):
        pathlib.Path(path).parent.mkdir(parents=True, exist_ok=True)
        with h5py.File(path, "w") as file:
            for name, array in arrays.items():
                file.create_dataset(
                    name, data=array, **storage if getattr(array, "ndim", 0) else {}
                )
            for name, values in (attrs or {}).items():
                (file[name] if name in file else file.create_group(name)).attrs.update(values)
        return path

    return hdf5
