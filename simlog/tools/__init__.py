"""Look at, check, mend, compare and draw scenes. The commands of the same names print these."""

from simlog.tools._choosing import NotDrawn as NotDrawn
from simlog.tools._diff import Comparison, diff
from simlog.tools._differences import Difference
from simlog.tools._differences import Group as Group
from simlog.tools._differences import LeafComparer as LeafComparer
from simlog.tools._distance import Tolerances as Tolerances
from simlog.tools._info import LeafInfo, ListedScene, SceneInfo, info
from simlog.tools._matching import Matched as Matched
from simlog.tools._matching import match_frames as match_frames
from simlog.tools._options import command_text as command_text
from simlog.tools._options import locate as locate
from simlog.tools._render import FILM_FRAMES as FILM_FRAMES
from simlog.tools._render import SHEET_FRAMES as SHEET_FRAMES
from simlog.tools._render import render
from simlog.tools._repair import Repair, repair
from simlog.tools._report import Complaint as Complaint
from simlog.tools._report import Directory
from simlog.tools._report import Notice as Notice
from simlog.tools._report import Report as Report
from simlog.tools._report import bar as bar
from simlog.tools._report import data_of as data_of
from simlog.tools._report import lines_of as lines_of
from simlog.tools._verify import Damage, NotFinite, Verification, verify
from simlog.tools._verify import verify_each as verify_each

__all__ = [
    "Comparison",
    "Damage",
    "Difference",
    "Directory",
    "LeafInfo",
    "ListedScene",
    "NotFinite",
    "Repair",
    "SceneInfo",
    "Verification",
    "diff",
    "info",
    "render",
    "repair",
    "verify",
]
