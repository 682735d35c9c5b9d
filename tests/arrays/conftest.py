import pytest

from simlog import Scene


@pytest.fixture
def through_a_scene(tmp_path):
    """Writes a state, and reads it back from the files with a template or without."""

    def round_trip(state, template=None, **options):
        with Scene.create(tmp_path, **options) as scene:
            scene.write(state)
        return Scene.at(scene.path).read(template)

    return round_trip


@pytest.fixture
def resume(tmp_path):
    """Checkpoints a state, and resumes it from the files with a template."""

    def round_trip(state, template):
        with Scene.create(tmp_path) as scene:
            scene.checkpoint(state)
        with Scene.at(scene.path) as scene:
            return scene.resume(template)

    return round_trip
