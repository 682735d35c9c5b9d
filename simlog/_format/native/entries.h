/* From a segment's bytes to a write's entry, its columns and its tiles' payloads. It is part of
 * reader.c, in which a tiny write's parsing must be inlined. */
#include <sys/uio.h>
#include <unistd.h>

/* Writes up to this size are read whole, together with their neighbours up to the next size. */
enum { SMALL_WRITE = 16 << 10, WINDOW_BYTES = 128 << 10 };

static const uint8_t *take(Cursor *cursor, uint64_t size) {
    if (cursor->failed || size > (uint64_t)(cursor->end - cursor->at)) {
        cursor->failed = true;
        return NULL;
    }
    cursor->at += size;
    return cursor->at - size;
}

static uint32_t take_u32(Cursor *cursor) {
    uint32_t value = 0;
    const uint8_t *bytes = take(cursor, 4);
    if (bytes) memcpy(&value, bytes, 4);
    return value;
}

static inline uint64_t take_varint(Cursor *cursor) {
    uint64_t value = 0;
    for (int shift = 0; shift < 63 && cursor->at < cursor->end; shift += 7) {
        value |= (uint64_t)(*cursor->at & 127) << shift;
        if (*cursor->at++ < 128) return value;
    }
    cursor->failed = true;
    return 0;
}

/* Returns false unless all the bytes were there. */
static bool read_at(int descriptor, Room *room, uint64_t offset, size_t size) {
    if (offset >> 62 || !room_take(room, size)) return false;
    for (size_t done = 0; done < size;) {
        ssize_t got = pread(descriptor, room->data + done, size - done, (off_t)(offset + done));
        if (got <= 0) return false;
        done += (size_t)got;
    }
    return true;
}

/* Makes the window hold these bytes. Returns false unless all are there. */
static inline bool load_window(Reader *reader, uint64_t start, uint64_t end) {
    if (start >= reader->window_start && end <= reader->window_end) return true;
    bool found = read_at(reader->descriptor, &reader->workspace->window, start, end - start);
    reader->window_start = start;
    reader->window_end = found ? end : start;
    return found;
}

/* The checked payload of a record, which lasts until the next call. NULL if it is not sound. */
static inline const uint8_t *payload_at(Reader *reader, uint64_t offset, size_t size) {
    const uint8_t *record;
    if (offset >= reader->window_start && offset + size + RECORD_OVERHEAD <= reader->window_end)
        record = reader->workspace->window.data + (offset - reader->window_start);
    else if (read_at(reader->descriptor, &reader->workspace->record, offset,
                     size + RECORD_OVERHEAD))
        record = reader->workspace->record.data;
    else return NULL;
    return record_is_sound(record, size, &reader->last_head) ? record + RECORD_HEAD : NULL;
}

static bool is_small(const Row *row) {
    return row->blocks <= SMALL_WRITE && row->length <= SMALL_WRITE && row->blocks <= row->offset &&
           !(row->offset >> 62);
}

static uint64_t span_end(const Reader *reader, int64_t index) {
    const Row *row = &reader->rows[index];
    return row->offset + row->length * (uint64_t)span_of(reader, index).count;
}

/* One system call for a run of small writes costs less than one for each record. */
static void read_ahead(Reader *reader, int64_t index) {
    const Row *row = &reader->rows[index];
    uint64_t start = row->offset - row->blocks, end = span_end(reader, index);
    if (!is_small(row) || end - start > 2 * WINDOW_BYTES) return;
    if (start >= reader->window_start && end <= reader->window_end) return;
    while (++index < reader->count && is_small(++row) && row->offset >= end &&
           row->offset - end <= SMALL_WRITE && span_end(reader, index) - start <= 2 * WINDOW_BYTES)
        end = span_end(reader, index);
    load_window(reader, start, end);
}

/* Parses an entry up to its columns or its pack. Its shapes must be the caller's. */
static inline bool load_entry(Reader *reader, Write *write, uint64_t offset, uint64_t length,
                              uint32_t seal) {
    if (length <= RECORD_OVERHEAD || length > MOST_ENTRY_BYTES || offset >> 62) return false;
    const uint8_t *payload = payload_at(reader, offset, length - RECORD_OVERHEAD);
    if (!payload) return false;
    Cursor body = {payload + 1, payload + length - RECORD_OVERHEAD, false};
    uint8_t flags = write->flags = *payload;
    if ((flags & (ENTRY_WRITE | ENTRY_PARTED | ENTRY_TABLE)) != ENTRY_WRITE ||
        take_u32(&body) != seal)
        return false;
    for (int field = flags & ENTRY_FULL ? 6 : 2; field; field--) take_varint(&body);
    take(&body, (flags & ENTRY_FULL ? 16u : 0u) + (flags & ENTRY_TIMED ? 8u : 0u));
    if (flags & ENTRY_SHAPED) {
        uint64_t size = take_varint(&body);
        const uint8_t *shapes = take(&body, size);
        if (!shapes || !reader->shapes.buf || size != (uint64_t)reader->shapes.len ||
            memcmp(shapes, reader->shapes.buf, size))
            return false;
    } else if (!reader->is_usual) return false;
    write->offset = offset;
    write->length = length;
    write->seal = seal;
    write->depth = flags & ENTRY_CHAINED ? take_varint(&body) : 0;
    if (write->depth) {
        uint64_t distance = take_varint(&body);
        write->base_offset = offset - distance;
        write->base_length = take_varint(&body);
        write->base_seal = take_u32(&body);
        if (!distance || distance > offset || write->depth >= MOST_KEYFRAMES) return false;
    }
    write->body = body;
    return !body.failed;
}

/* Parses a column's cut, and returns the count of its tiles; 0 if it is malformed. */
static uint64_t take_cut(Cursor *cursor, const int64_t *shape, ptrdiff_t step, int ndim,
                         ptrdiff_t *sides, int *lead) {
    uint64_t skipped = take_varint(cursor), tiles = 1;
    if (skipped >= (uint64_t)ndim) return 0;
    *lead = (int)skipped;
    for (int axis = 0; axis < ndim; axis++) {
        uint64_t side = axis < *lead ? 1 : take_varint(cursor), size = (uint64_t)shape[axis * step];
        if (!side || side > size) return 0;
        sides[axis] = (ptrdiff_t)side;
        tiles *= (size + side - 1) / side; /* No more than the leaf has items. */
    }
    return tiles;
}

static uint32_t tile_size(const Column *column, uint64_t tile) {
    uint32_t size;
    memcpy(&size, column->sizes + 4 * tile, 4);
    return size;
}

/* Finds a tiled write's columns, in a copy of its entry that outlasts other reads. */
static bool load_columns(Reader *reader, Write *write) {
    size_t size = (size_t)(write->body.end - write->body.at), count = (size_t)reader->plan[1];
    if (!(write->flags & ENTRY_TILED) || !room_take(&write->copy, size) ||
        !room_take(&write->columns, count * sizeof(Column)))
        return false;
    memcpy(write->copy.data, write->body.at, size);
    Cursor body = {write->copy.data, write->copy.data + size, false};
    uint64_t blocks = take_varint(&body), offset = write->offset - blocks, block = 0;
    const int64_t *described = reader->plan + 2;
    for (Column *column = (Column *)write->columns.data; count--; column++) {
        ptrdiff_t sides[TILE_MOST_AXES];
        int lead, ndim = (int)*described;
        const uint8_t *flags = take(&body, 1);
        take_varint(&body);
        column->cut = body;
        uint64_t tiles = take_cut(&body, described + 1, 1, ndim, sides, &lead);
        column->cut.end = body.at;
        if (!flags || *flags & COLUMN_RESERVED || !tiles) return false;
        if (*flags & COLUMN_RANGED && take(&body, 16)) take_varint(&body);
        if (!(column->sizes = take(&body, 4 * tiles))) return false;
        column->first_block = block;
        block += tiles;
        column->tile = 0;
        column->offset = offset;
        for (uint64_t tile = 0; tile < tiles; tile++)
            offset += (uint64_t)tile_size(column, tile) + RECORD_OVERHEAD;
        described += 1 + ndim;
    }
    return blocks <= write->offset && offset == write->offset && body.at == body.end;
}

/* Moves on to a tile. They must be asked for in rising order, or else it returns false. */
static bool seek_tile(Column *column, uint64_t tile) {
    for (; column->tile < tile; column->tile++)
        column->offset += (uint64_t)tile_size(column, column->tile) + RECORD_OVERHEAD;
    return column->tile == tile;
}

/* Makes the window hold a small tile, and as many of the next as fit, up to the tile `stop`. */
static void read_tiles_ahead(Reader *reader, Column *column, uint64_t tile, uint64_t stop) {
    if (!seek_tile(column, tile)) return;
    uint64_t start = column->offset, end = start;
    if (start >= reader->window_start && start < reader->window_end) return;
    for (; tile < stop && tile_size(column, tile) <= SMALL_WRITE && end - start < WINDOW_BYTES;
         tile++)
        end += (uint64_t)tile_size(column, tile) + RECORD_OVERHEAD;
    if (end > start) load_window(reader, start, end);
}

/* Reads a tile of `size` raw bytes straight to its place. False unless it is one, and is sound. */
static bool read_raw_tile(const Reader *reader, uint64_t offset, void *out, size_t size) {
    uint8_t head[RECORD_HEAD + 1], expected[RECORD_HEAD + 1] = {0};
    uint32_t tail;
    struct iovec parts[] = {{head, sizeof head}, {out, size}, {&tail, sizeof tail}};
    if (offset >> 62 || preadv(reader->descriptor, parts, 3, (off_t)offset) !=
                            (ssize_t)(size + 1 + RECORD_OVERHEAD))
        return false;
    uint64_t length = size + 1;
    uint32_t check = masked(crc32c(0, &length, sizeof length));
    memcpy(expected, &length, sizeof length);
    memcpy(expected + sizeof length, &check, sizeof check);
    return !memcmp(head, expected, sizeof head) &&
           tail == masked(crc32c(crc32c(0, head + RECORD_HEAD, 1), out, size));
}
