"""Scenes: recorded runs, as users see them."""

from simlog._model import Relative
from simlog.scene._annotating import require_fit as require_fit
from simlog.scene._batch import SceneBatch
from simlog.scene._choosing import chosen_frames as chosen_frames
from simlog.scene._choosing import frames_to_drop as frames_to_drop
from simlog.scene._describing import LeafDescription
from simlog.scene._driving import DrivenScene as DrivenScene
from simlog.scene._overview import COLUMNS as COLUMNS
from simlog.scene._overview import Overview as Overview
from simlog.scene._ranges import Ranges
from simlog.scene._restarts import Attempt, Checkpoint
from simlog.scene._restarts import Call as Call
from simlog.scene._restarts import Progress as Progress
from simlog.scene._run import Run as Run
from simlog.scene._run import canonical as canonical
from simlog.scene._run import for_each as for_each
from simlog.scene._run import reopened as reopened
from simlog.scene._run import source_of as source_of
from simlog.scene._scene import Scene
from simlog.scene._scene import compact as compact
from simlog.scene._scene import storage_of as storage_of
from simlog.scene._scene import store_of as store_of
from simlog.scene._writers import Writers as Writers

# The names that are imported `as` themselves are for simlog's other packages, and are not public.
__all__ = ["Attempt", "Checkpoint", "LeafDescription", "Ranges", "Relative", "Scene", "SceneBatch"]
