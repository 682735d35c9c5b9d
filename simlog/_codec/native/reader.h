/* Reading some leaves of many writes in one call. Nothing here needs the GIL. A write that it
 * cannot read, for whatever reason, is left to the Python reader. The file is not trusted; what the
 * caller describes is. */
#ifndef SIMLOG_READER_H
#define SIMLOG_READER_H

#include "log.h"

/* Bytes that are being parsed. Once it has failed, it gives only zeros. */
typedef struct {
    const uint8_t *at, *end;
    bool failed;
} Cursor;

/* `count` indices, `step` apart, along an axis of `size`. */
typedef struct {
    int64_t size, start, count, step;
} Pick;

/* A part of one leaf, as the caller describes it. */
typedef struct {
    int64_t column; /* -1 for a leaf in the pack */
    int64_t offset; /* in the pack */
    int64_t type, item_size, ndim;
    Pick picks[];
} Part;

typedef struct {
    const Part *part;
    Py_buffer out, contexts;
    size_t bytes; /* in one write */
    bool is_whole;
} Want;

/* Where one write keeps the tiles of a large leaf, or of the pack. */
typedef struct {
    Cursor cut;
    const uint8_t *sizes;
    uint64_t tile, offset; /* a tile, and where its record lies */
} Column;

/* A write's entry. */
typedef struct {
    uint8_t flags;
    uint64_t offset, length, depth, base_offset, base_length;
    uint32_t seal, base_seal;
    Cursor body;
    Room copy, columns;
    int64_t row; /* among the caller's; -1 for a write that others are only predicted from */
} Write;

typedef struct {
    int descriptor;
    uint64_t marker;
    const Row *rows;
    const int64_t *places; /* NULL: they follow `first_place` */
    int64_t count, first_place;
    const int64_t
        *plan; /* the pack's bytes, the count of columns, then each one's axes and shape */
    Py_buffer shapes;
    int is_usual;
    Want *wants;
    Py_ssize_t want_count;
    bool wants_pack, wants_columns;
    int64_t share, shares; /* the part of each region's tiles that this call reads */
    uint64_t resume;       /* the entry that the wants' contexts have reached; 1 for none yet */
    uint8_t *is_left;

    Bench *bench;
    RecordHead last_head;
    uint64_t window_start, window_end;
    Write *chain; /* by depth; those from `low` to before `high` are waiting to be decoded */
    uint64_t chain_capacity, low, high;
    PyObject *failure;
} Reader;

/* Fills the wants, and marks the rows that it leaves. */
void read_all(Reader *reader);

#endif
