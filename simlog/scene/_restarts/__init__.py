"""Checkpoints, going back to one, and the record of a job's attempts."""

from simlog.scene._restarts._arguments import checked_keep as checked_keep
from simlog.scene._restarts._arguments import checked_label as checked_label
from simlog.scene._restarts._calls import Call as Call
from simlog.scene._restarts._calls import Calls as Calls
from simlog.scene._restarts._checkpoint import Checkpoint as Checkpoint
from simlog.scene._restarts._checkpoint import Progress as Progress
from simlog.scene._restarts._checkpoint import listed_checkpoints as listed_checkpoints
from simlog.scene._restarts._history import Attempt as Attempt
from simlog.scene._restarts._history import History as History
from simlog.scene._restarts._procedure import Restarts as Restarts
from simlog.scene._restarts._repeats import Write as Write
