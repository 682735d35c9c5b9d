/* Reading some leaves of many writes in one call. Nothing here needs the GIL. A write that it
 * cannot read, for whatever reason, is left to the Python reader. The file is not trusted; what the
 * caller describes is. */
#ifndef SIMLOG_READER_H
#define SIMLOG_READER_H

#include "log.h"
#include "tile_cache.h"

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
} LeafRegion;

typedef struct {
    const LeafRegion *part;
    Py_buffer out;
    size_t bytes; /* in one write */
    bool is_whole;
} Want;

/* Where one write keeps the tiles of a large leaf, or of the pack. */
typedef struct {
    Cursor cut;
    const uint8_t *sizes;
    uint64_t first_block;  /* the number of its first tile among all the write's */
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

/* What a row stands for: `count` writes that follow each other, in the segment and from `place` on
 * in the caller's arrays, and whose frames are `step` apart. */
typedef struct {
    int64_t place, count, step;
} Span;

typedef struct {
    int descriptor;
    uint64_t marker;
    const Row *rows;
    const int64_t *places; /* of each row. Without them or `spans`, they follow `first_place`. */
    const Span *spans;
    int64_t count, first_place;
    const int64_t
        *plan; /* the pack's bytes, the count of columns, then each one's axes and shape */
    Py_buffer shapes;
    int is_usual;
    Want *wants;
    Py_ssize_t want_count;
    size_t bytes; /* of all the wants, in one write */
    bool wants_pack, wants_columns;
    int64_t share, shares; /* the part of each region's tiles that this call reads */
    TileCache *cache;      /* or NULL */
    uint8_t *is_left;

    Workspace *workspace;
    RecordHead last_head;
    uint64_t window_start, window_end;
    /* By depth. The writes from `waiting` to before `end` are yet to be decoded, and the caller
     * wants the first and the last of them. Each from `loaded` on is the base of the next. */
    Write *chain;
    uint64_t chain_capacity, loaded, waiting, end;
    PyObject *failure;
} Reader;

static inline Span span_of(const Reader *reader, int64_t row) {
    if (reader->spans) return reader->spans[row];
    return (Span){reader->places ? reader->places[row] : reader->first_place + row, 1, 0};
}

/* Each row is either filled in for all wants, or marked in `is_left`. */
void read_all(Reader *reader);

#endif
