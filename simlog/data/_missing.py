"""A stored leaf as masked arrays, whose masks are cropped, turned and lined up with the values.

The cutter of the values also cuts the masks, so `Channels` needs no geometry of its own.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._frames import LinedUpRun
from simlog._model import Apart, Conversion, Frames, Survey, Wanted
from simlog.data._columns import BatchRequest, Column
from simlog.data._scene_streams import StaticStream
from simlog.data._streams import DataStream, SourceStream


class _Marks(LinedUpRun):
    """In place of a region's values, it gives 1 where they are missing and 0 elsewhere."""

    def __init__(self, survey: Survey) -> None:
        super().__init__(survey.source, lambda name: None)
        self._run = survey

    def read(self, frames: Frames, wanted: Sequence[Wanted], rows: Frames | None = None) -> Apart:
        for name, out, region in wanted:
            assert out is not None and region is not None
            for row, frame in enumerate(map(int, frames)):
                values = self._run.read_region(self._run.describe(name), frame, region.picks)
                out[row] = np.ma.getmaskarray(values)
        return {}


class MaskedStream(DataStream):
    def __init__(self, stream: SourceStream | StaticStream) -> None:
        self._inputs, self._name = [stream], stream.name

    def _compute(self, request: BatchRequest) -> Column:
        column = self._inputs[0]._column(request)
        if not any(request.index.can_miss(scene, self._name) for scene, _ in request.windows):
            return column
        masks = [self._missing(request, n, len(row)) for n, row in enumerate(column.cells)]
        if column.is_dense:
            return column._replace(cells=np.ma.MaskedArray(column.cells, masks))
        pairs = zip(column.cells, masks, strict=True)
        return column._replace(cells=[list(map(np.ma.MaskedArray, *pair)) for pair in pairs])

    def _missing(self, request: BatchRequest, example: int, count: int) -> list[NDArray[Any]]:
        """For each of an example's first `count` frames."""
        index, name, (scene, frames) = request.index, self._name, request.windows[example]
        survey, cutter = index.survey(scene), index.cutters.get(scene)
        if cutter and name in cutter.shapes:
            marks = np.empty((count, *cutter.shapes[name]), cutter.dtypes[name])
            cutter.fill(_Marks(survey), frames[:count], request.draws[example], {name: marks})
            masks = list(marks != 0)
        else:
            masks = [np.ma.getmaskarray(survey.read(name, frame)) for frame in frames[:count]]
        if alignment := index.alignments.get(scene, {}).get(name):
            return list(map(dataclasses.replace(alignment, conversion=Conversion()).apply, masks))
        return masks

    def __repr__(self) -> str:
        return repr(self._inputs[0])
