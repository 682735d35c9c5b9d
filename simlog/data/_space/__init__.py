"""Crops and symmetries: where a scene's leaves lie in space, and how they move."""

from simlog.data._space._cutting import CropAndSymmetries as CropAndSymmetries
from simlog.data._space._cutting import ExampleCutter as ExampleCutter
from simlog.data._space._cutting import cast as cast
from simlog.data._space._symmetries import Flip as Flip
from simlog.data._space._symmetries import Roll as Roll
from simlog.data._space._symmetries import Rotate90 as Rotate90
from simlog.data._space._symmetries import Symmetry as Symmetry
