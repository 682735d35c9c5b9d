"""A row for each scene of a dataset: its properties, and the last values of its small leaves."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from simlog._frames import Lineup, time_conversion, time_units_of
from simlog._model import Survey, covers, leaf_names
from simlog.data._windows import no_such_leaf, property_paths
from simlog.errors import import_extra
from simlog.scene import Run, for_each, reopened, source_of


def _last_values(
    scene: Run, roots: Sequence[str] | None
) -> tuple[Survey, dict[str, int], dict[str, Any]]:
    """Also the frame in which each chosen leaf was last written."""
    survey, row = Survey(source_of(scene)), dict[str, Any]()
    last = {name: int(series.frames[-1]) for series in survey.series for name in series.names}
    for frame in survey.source.frames()[-1:].tolist():
        last |= dict.fromkeys(survey.static.leaves, frame)
    last = {name: frame for name, frame in last.items() if roots is None or covers(roots, name)}
    for frame in sorted(set(last.values())):
        names = roots and [name for name in last if last[name] == frame]
        row |= scene.table(names, [frame]).to_dict("records")[0]
    return survey, last, row


def table_of(scenes: Sequence[Run], names: Any, lineup: Lineup) -> Any:
    pandas = import_extra("pandas", "pandas")
    roots = None if names is None else leaf_names(names, "names")
    properties, rows, seen, clock = [], [], set[str](), None
    for survey, last, row in for_each(lambda scene: _last_values(reopened(scene), roots), scenes):
        source, seen = survey.source, seen | last.keys()
        shown = {label.partition("[")[0] for label in row} & last.keys()
        for name, alignment in lineup.add_run(survey, sorted(shown)).items():
            values = np.ma.filled(alignment.apply(survey.read(name, last[name]) * 1.0), np.nan)
            row = {key: one for key, one in row.items() if key.partition("[")[0] != name}
            for index in np.ndindex(values.shape):
                row[f"{name}[{','.join(map(str, index))}]" if index else name] = values[index]
        clock = clock or (source if time_units_of(source) else None)
        if clock and "time" in row:
            row["time"] = float(time_conversion(source, clock)(row["time"]))
        flat = property_paths(source.properties())
        properties.append({key: one for key, one in flat if not isinstance(one, dict)})
        rows.append(row)
    columns = _columns(pandas, properties)
    for root in roots or ():
        if scenes and root not in columns and not any(covers([root], name) for name in seen):
            raise no_such_leaf(root, scenes)
    for label, column in _columns(pandas, rows).items():
        if label not in columns:
            columns[label] = column
        elif not column.equals(columns[label]):
            columns[f"{label} (leaf)"] = column
    return pandas.DataFrame(columns, pandas.RangeIndex(len(scenes), name="scene"))


def _columns(pandas: Any, rows: list[dict[str, Any]]) -> dict[str, Any]:
    columns = {}
    for label in dict.fromkeys(key for row in rows for key in row):
        cells = [row.get(label) for row in rows]
        # Beside a gap, pandas would round large integers to floats.
        has_gaps = {type(cell) for cell in cells} == {int, type(None)}
        columns[label] = pandas.Series(pandas.array(cells) if has_gaps else cells)
    return columns
