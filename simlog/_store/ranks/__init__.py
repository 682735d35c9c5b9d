"""Several processes that write one scene."""

from simlog._store.ranks._recorder import Request, SharedRecorder
from simlog._store.ranks._team import Team, require_same, team_of
