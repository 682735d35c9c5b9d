/* Appending writes that are alike to a segment. Nothing here needs the GIL. */
#ifndef SIMLOG_WRITER_H
#define SIMLOG_WRITER_H

#include "log.h"

/* A large leaf, or a write's pack, and how it is coded. */
typedef struct {
    TileBox box;
    ptrdiff_t shape[TILE_MOST_AXES], strides[TILE_MOST_AXES], sides[TILE_MOST_AXES];
    uint64_t tiles;
    bool is_pack, is_relative;
    double limit;
    Py_buffer contexts;
    TileHint hint;
} Tiled;

/* Where the last write that may be predicted from lies. Python shares it, as four uint64. */
typedef struct {
    uint64_t depth; /* of the next write */
    uint64_t offset, length, seal;
} Chain;

/* The like tiny writes in which the segment ends. Python shares it, as three uint64. */
typedef struct {
    uint64_t count, row_bytes, end;
} Streak;

/* The writes form a run: one structure, and each frame `step` after the last. */
typedef struct {
    int descriptor;
    uint64_t marker, segment, offset, structure;
    uint64_t changes, count, trail_step, revised, step; /* the trail, and the run's own step */
    int64_t frame;                                      /* the last one written */
    Py_buffer shapes;                                   /* without a buffer if they are the usual */
    TileMethod method;
    uint64_t keyframes;
    Chain *chain; /* NULL if nothing is predicted */
    Streak *streak;
    size_t pack_bytes, frame_bytes;
    Tiled *columns; /* none if the pack lies in the entry */
    size_t column_count;

    Room out, table, scratch, rows;
    size_t held, row_count; /* bytes in `out`, and rows in `rows` */
    int error;              /* an errno, once a write has failed */
    PyObject *failure;      /* or the exception of a callback */
} Writer;

/* Reads a column's cut from a tuple, once its box is known. Returns false on an exception. */
bool tiled_start(Tiled *column, PyObject *sides, PyObject *contexts);

/* Adds the next write, whose large leaves are in the columns' boxes. `time` is NaN for none.
 * Both return false on failure, after which the writer is of no more use. */
bool writer_add(Writer *writer, const uint8_t *pack, double time);
bool writer_flush(Writer *writer);

#endif
