"""Noticing a simulation that starts over in a scene which it should have resumed."""

from typing import Any

from simlog.scene import Scene

_LOOKS = frozenset(
    {"frames", "frames_with", "times", "fieldnames", "rewind", "resume"}
    | {"read", "read_array", "read_frames", "ranges", "table"}
)


class ResumedScene(Scene):
    """A scene that is handed back with frames in it."""

    _is_known = False
    _appended_blindly = False

    def __getattribute__(self, name: str) -> Any:
        if name in _LOOKS:
            self._is_known = True
        return super().__getattribute__(name)

    def write(self, obj: Any, names: Any = None, frame: int | None = None, **options: Any) -> None:
        self._appended_blindly |= frame is None and not self._is_known
        self._is_known = True
        super().write(obj, names, frame, **options)

    def write_frames(self, obj: Any, **options: Any) -> None:
        self._appended_blindly |= not self._is_known
        self._is_known = True
        super().write_frames(obj, **options)


def for_run(path: str, background: bool) -> Scene:
    scene = Scene.at(path, background=background)
    return ResumedScene.at(path, background=background) if scene.frames else scene


def appended_blindly(scene: Scene) -> bool:
    """Whether a run wrote after the frames of an earlier attempt without a look at them."""
    return isinstance(scene, ResumedScene) and scene._appended_blindly
