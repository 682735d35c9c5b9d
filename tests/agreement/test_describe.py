"""`describe` says what the table says. The other tests hold each consumer to the same table."""


def test_describe_gives_the_axes_and_components(case, scene):
    leaf = scene.describe("u")
    assert (leaf.shape, leaf.dims, leaf.components) == (case.shape, case.dims, case.components)
    assert leaf.kind == ("curve" if len(case.grid) == 1 else "grid")
    assert leaf.guessed == ("dims" not in case.said)
    assert (leaf.frames, leaf.times) == ([0, 1, 2], [0, 6, 12])
