"""`view`: runs in a browser. The server reads and shrinks, and the page in `page/` draws."""

from simlog.viewer._viewer import Viewer, view

__all__ = ["Viewer", "view"]
