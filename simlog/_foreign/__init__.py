"""Other programs' arrays as sources: HDF5 files and Zarr stores."""

from simlog._foreign._arrays import Arrays
from simlog._foreign._containers import container_kind
from simlog._foreign._cutting import arrays_in
