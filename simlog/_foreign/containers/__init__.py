"""Every kind of file behind one face: a tree of arrays with attributes and names for their axes."""

from simlog._foreign.containers._decoding import decoded, undecoded
from simlog._foreign.containers._derived import Held, concatenated, held, squeezed
from simlog._foreign.containers._flat import SingleFile
from simlog._foreign.containers._hdf5 import hdf5_tree, superblock
from simlog._foreign.containers._matlab import matlab_tree
from simlog._foreign.containers._memory import is_in_memory, memory_tree
from simlog._foreign.containers._netcdf3 import netcdf3_tree
from simlog._foreign.containers._numpy import npy_tree, npz_tree
from simlog._foreign.containers._tree import (
    TEXT,
    Array,
    File,
    Tree,
    last,
    leaf_name,
    leaf_paths,
    listed,
    plain,
    reading,
)
from simlog._foreign.containers._unwritten import NEVER_WRITTEN, Ending, endings, was_never_written
from simlog._foreign.containers._zarr import ZARR_MARKS, zarr_tree
