"""Who writes a scene: one process, or many ranks. `Scene` makes the same calls of both."""

from simlog.scene._writers._alone import IN_PLACE_FRAME as IN_PLACE_FRAME
from simlog.scene._writers._alone import PROGRESS_FRAME as PROGRESS_FRAME
from simlog.scene._writers._alone import Writers as Writers
from simlog.scene._writers._ranks import Ranks as Ranks
from simlog.scene._writers._ranks import open_on_first as open_on_first
