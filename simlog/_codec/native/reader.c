/* Reads some leaves of many writes in one call. A write that it cannot read, for whatever reason,
 * is left to the Python reader. The file is not trusted; what the caller describes is. */
#include "log.h"

#include <unistd.h>

/* Writes up to this size are read whole, together with their neighbours up to the next size. */
enum { SMALL_WRITE = 16 << 10, WINDOW_BYTES = 128 << 10 };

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
    uint64_t offset, depth, base_offset, base_length;
    uint32_t base_seal;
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
    const int64_t *plan; /* the pack's bytes, the count of columns, then each one's axes and shape */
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

/* The checked payload of a record, which lasts until the next call. NULL if it is not sound. */
static inline const uint8_t *payload_at(Reader *reader, uint64_t offset, size_t size) {
    const uint8_t *record;
    if (offset >= reader->window_start && offset + size + RECORD_OVERHEAD <= reader->window_end)
        record = reader->bench->window.data + (offset - reader->window_start);
    else if (read_at(reader->descriptor, &reader->bench->record, offset, size + RECORD_OVERHEAD))
        record = reader->bench->record.data;
    else return NULL;
    return record_is_sound(record, size, &reader->last_head) ? record + RECORD_HEAD : NULL;
}

static bool is_small(const Row *row) {
    return row->blocks <= SMALL_WRITE && row->length <= SMALL_WRITE && row->blocks <= row->offset &&
           !(row->offset >> 62);
}

/* One system call for a run of small writes costs less than one for each record. */
static void read_ahead(Reader *reader, int64_t index) {
    const Row *row = &reader->rows[index];
    uint64_t start = row->offset - row->blocks, end = row->offset + row->length;
    if (!is_small(row) || (start >= reader->window_start && end <= reader->window_end)) return;
    while (++index < reader->count && is_small(++row) && row->offset >= end &&
           row->offset - end <= SMALL_WRITE && end - start < WINDOW_BYTES)
        end = row->offset + row->length;
    bool found = read_at(reader->descriptor, &reader->bench->window, start, end - start);
    reader->window_start = start;
    reader->window_end = found ? end : start;
}

/* Parses an entry up to its columns or its pack. Its shapes must be the caller's. */
static inline bool load_entry(Reader *reader, Write *write, uint64_t offset, uint64_t length,
                       uint32_t seal) {
    if (length <= RECORD_OVERHEAD || length > MOST_ENTRY_BYTES || offset >> 62) return false;
    const uint8_t *payload = payload_at(reader, offset, length - RECORD_OVERHEAD);
    if (!payload) return false;
    Cursor body = {payload + 1, payload + length - RECORD_OVERHEAD, false};
    uint8_t flags = write->flags = *payload;
    if ((flags & (ENTRY_WRITE | ENTRY_RESERVED)) != ENTRY_WRITE || take_u32(&body) != seal)
        return false;
    for (int field = flags & ENTRY_FULL ? 6 : 2; field; field--) take_varint(&body);
    take(&body, (flags & ENTRY_FULL ? 16u : 0u) + (flags & ENTRY_TIMED ? 8u : 0u));
    if (flags & ENTRY_SHAPED) {
        uint64_t size = take_varint(&body);
        const uint8_t *shapes = take(&body, size);
        if (!shapes || size != (uint64_t)reader->shapes.len ||
            memcmp(shapes, reader->shapes.buf, size))
            return false;
    } else if (!reader->is_usual) return false;
    write->offset = offset;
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
    uint64_t blocks = take_varint(&body), offset = write->offset - blocks;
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
        column->tile = 0;
        column->offset = offset;
        for (uint64_t tile = 0; tile < tiles; tile++)
            offset += (uint64_t)tile_size(column, tile) + RECORD_OVERHEAD;
        described += 1 + ndim;
    }
    return blocks <= write->offset && offset == write->offset && body.at == body.end;
}

static uint8_t *place_of(const Reader *reader, const Want *want, int64_t row) {
    int64_t place = reader->places ? reader->places[row] : reader->first_place + row;
    return (uint8_t *)want->out.buf + (size_t)place * want->bytes;
}

/* Copies the wanted leaves out of a write's pack. */
static void unpack(const Reader *reader, const uint8_t *pack, int64_t row) {
    for (const Want *want = reader->wants; want < reader->wants + reader->want_count; want++) {
        const Part *part = want->part;
        if (part->column >= 0) continue;
        const uint8_t *source = pack + part->offset;
        if (want->is_whole) {
            memcpy(place_of(reader, want, row), source, want->bytes);
            continue;
        }
        ptrdiff_t shape[TILE_MOST_AXES], strides[TILE_MOST_AXES], stride = part->item_size;
        for (int64_t axis = part->ndim - 1; axis >= 0; axis--) {
            source += part->picks[axis].start * stride;
            shape[axis] = part->picks[axis].count;
            strides[axis] = part->picks[axis].step * stride;
            stride *= part->picks[axis].size;
        }
        box_copy(place_of(reader, want, row), NULL, source, strides, shape, (int)part->ndim,
                 (size_t)part->item_size);
    }
}

/* What one tile holds of a region. */
typedef struct {
    uint64_t number;
    ptrdiff_t shape[TILE_MOST_AXES], counts[TILE_MOST_AXES], first[TILE_MOST_AXES];
    ptrdiff_t at[TILE_MOST_AXES]; /* its corner in the region */
    bool is_whole;
} Piece;

/* How many of an axis's picks, from number `at` on, lie in one tile. */
static ptrdiff_t picks_in_tile(const Pick *pick, ptrdiff_t side, ptrdiff_t at) {
    ptrdiff_t within = (pick->start + at * pick->step) % side;
    ptrdiff_t count = (side - within - 1) / pick->step + 1;
    return count < pick->count - at ? count : pick->count - at;
}

/* Fills in the piece whose corner is `piece->at`. */
static void find_piece(Piece *piece, const Part *part, const ptrdiff_t *sides) {
    piece->number = 0;
    piece->is_whole = true;
    for (int axis = 0; axis < part->ndim; axis++) {
        const Pick *pick = &part->picks[axis];
        ptrdiff_t side = sides[axis], index = pick->start + piece->at[axis] * pick->step;
        ptrdiff_t low = index / side * side;
        piece->number *= (uint64_t)((pick->size + side - 1) / side);
        piece->number += (uint64_t)(index / side);
        piece->shape[axis] = side < pick->size - low ? side : pick->size - low;
        piece->first[axis] = index - low;
        piece->counts[axis] = picks_in_tile(pick, side, piece->at[axis]);
        piece->is_whole &= piece->counts[axis] == piece->shape[axis];
    }
}

/* Moves the corner on to the next tile. */
static void next_piece(Piece *piece, const Part *part) {
    for (int64_t axis = part->ndim - 1; axis >= 0; axis--) {
        if ((piece->at[axis] += piece->counts[axis]) < part->picks[axis].count) return;
        piece->at[axis] = 0;
    }
}

/* Decodes one tile of one write into its place in `out`, or with NULL only into the context. */
static bool decode_piece(Reader *reader, Column *column, const Part *part, const Piece *piece,
                         int lead, uint8_t *out, void *context) {
    if (column->tile > piece->number) return false;
    for (; column->tile < piece->number; column->tile++)
        column->offset += (uint64_t)tile_size(column, column->tile) + RECORD_OVERHEAD;
    int ndim = (int)part->ndim;
    ptrdiff_t shape[TILE_MOST_AXES], out_strides[TILE_MOST_AXES], strides[TILE_MOST_AXES];
    for (int axis = 0; axis < ndim; axis++) shape[axis] = part->picks[axis].count;
    c_strides(out_strides, shape, ndim, (size_t)part->item_size);
    c_strides(strides, piece->shape, ndim, (size_t)part->item_size);
    for (int axis = 0; out && axis < ndim; axis++) out += piece->at[axis] * out_strides[axis];

    bool is_direct = piece->is_whole || !out;
    TileBox box = {out, (TileType)part->type, ndim - lead, piece->shape + lead,
                   (is_direct ? out_strides : strides) + lead};
    size_t size = tile_size(column, piece->number), raw_size = tile_raw_size(&box);
    if (!raw_size || size > raw_size + 1) return false;
    if (!is_direct && !(box.data = room_take(&reader->bench->tile, raw_size))) return false;
    const uint8_t *payload = payload_at(reader, column->offset, size);
    TileTools tools = glue_tools(reader->bench->scratch.data, &reader->failure);
    if (!payload || tile_decode(payload, size, &box, context, &tools) != TILE_OK) return false;
    if (is_direct) return true;
    const uint8_t *source = box.data;
    for (int axis = 0; axis < ndim; axis++) {
        source += piece->first[axis] * strides[axis];
        strides[axis] *= part->picks[axis].step;
    }
    box_copy(out, out_strides, source, strides, piece->counts, ndim, (size_t)part->item_size);
    return true;
}

/* Reads one want of successive writes, tile by tile, so that one context can serve all tiles. */
static bool decode_column(Reader *reader, const Want *want, Write *writes, uint64_t count,
                          bool is_chained, int64_t share, int64_t shares) {
    const Part *part = want->part;
    Cursor cut = ((Column *)writes->columns.data)[part->column].cut;
    for (uint64_t n = 1; n < count; n++) {
        Cursor other = ((Column *)writes[n].columns.data)[part->column].cut;
        if (other.end - other.at != cut.end - cut.at ||
            memcmp(other.at, cut.at, (size_t)(cut.end - cut.at)))
            return false;
    }
    ptrdiff_t sides[TILE_MOST_AXES];
    int lead = 0, ndim = (int)part->ndim;
    uint64_t tiles = take_cut(&cut, &part->picks->size, sizeof(Pick) / 8, ndim, sides, &lead);
    TileBox largest = {NULL, (TileType)part->type, ndim - lead, sides + lead, NULL};
    size_t stride = is_chained ? context_stride(&largest) : 0;
    if (!tile_raw_size(&largest) || !room_take(&reader->bench->context, stride) ||
        !room_take(&reader->bench->scratch, tile_scratch_size(&largest)) ||
        (want->contexts.buf && tiles * stride > (size_t)want->contexts.len))
        return false;

    int64_t pieces = 1;
    Piece piece;
    for (int axis = 0; axis < ndim; axis++) {
        int64_t along = piece.at[axis] = 0;
        for (ptrdiff_t at = 0; at < part->picks[axis].count; along++)
            at += picks_in_tile(&part->picks[axis], sides[axis], at);
        pieces *= along;
    }
    for (int64_t index = 0; index < pieces * (share + 1) / shares; index++) {
        find_piece(&piece, part, sides);
        uint8_t *context = is_chained ? reader->bench->context.data : NULL;
        if (context && want->contexts.buf)
            context = (uint8_t *)want->contexts.buf + piece.number * stride;
        for (uint64_t n = 0; n < count && index >= pieces * share / shares; n++) {
            Column *column = (Column *)writes[n].columns.data + part->column;
            uint8_t *out = writes[n].row < 0 ? NULL : place_of(reader, want, writes[n].row);
            if (context && !writes[n].depth) tile_context_reset(context);
            if (!decode_piece(reader, column, part, &piece, lead, out, context)) return false;
        }
        next_piece(&piece, part);
    }
    return true;
}

/* The pack of a tiled write is a column of bytes, which is never predicted. */
static bool decode_pack(Reader *reader, Write *write, int64_t row) {
    int64_t size = reader->plan[0];
    int64_t described[] = {0, 0, TILE_UINT8, 1, 1, size, 0, size, 1};
    Part *part = malloc(sizeof described);
    Want want = {.part = part, .out.buf = room_take(&reader->bench->pack, (size_t)size)};
    if (part) memcpy(part, described, sizeof described);
    bool found = part && want.out.buf && decode_column(reader, &want, write, 1, false, 0, 1);
    if (found) unpack(reader, want.out.buf, row);
    free(part);
    return found;
}

/* Decodes the writes that are waiting. */
static void flush_chain(Reader *reader) {
    if (reader->high == reader->low) return;
    Write *writes = reader->chain + reader->low;
    uint64_t count = reader->high - reader->low;
    bool is_chained = writes->flags & ENTRY_CHAINED, found = true;
    for (Want *want = reader->wants; found && want < reader->wants + reader->want_count; want++)
        if (want->part->column >= 0)
            found = decode_column(reader, want, writes, count, is_chained, reader->share,
                                  reader->shares);
    for (uint64_t n = 0; n < count && !found; n++)
        if (writes[n].row >= 0) reader->is_left[writes[n].row] = 1;
    if (is_chained) reader->resume = found && reader->resume ? writes[count - 1].offset : 0;
    reader->low = reader->high = 0;
}

static bool reserve_chain(Reader *reader, uint64_t count) {
    if (count <= reader->chain_capacity) return true;
    Write *chain = realloc(reader->chain, count * sizeof(Write));
    if (!chain) return false;
    memset(chain + reader->chain_capacity, 0, (count - reader->chain_capacity) * sizeof(Write));
    reader->chain = chain;
    reader->chain_capacity = count;
    return true;
}

/* Puts `write` at its depth in the chain, and gives it the rooms of the one that was there. It
 * joins the waiting writes if it is predicted from them, or else takes their place. */
static bool queue_write(Reader *reader, Write *write) {
    uint64_t depth = write->depth, top = depth + 1;
    if (depth < reader->high) flush_chain(reader);
    if (!reserve_chain(reader, top)) return false;
    Write *chain = reader->chain, spare = chain[depth];
    chain[depth] = *write;
    *write = spare;
    for (; depth; depth--) {
        const Write *later = &chain[depth];
        if (depth == reader->high) {
            bool joins = chain[depth - 1].offset == later->base_offset;
            if (joins && chain[depth - 1].flags & ENTRY_CHAINED) {
                reader->high = top;
                return true;
            }
            flush_chain(reader);
        }
        if (!reader->high && reader->resume > 1 && reader->resume == later->base_offset) break;
        Write *base = &chain[depth - 1];
        if (!load_entry(reader, base, later->base_offset, later->base_length, later->base_seal) ||
            base->depth != depth - 1 || !(base->flags & ENTRY_CHAINED) ||
            !load_columns(reader, base))
            return false;
        base->row = -1;
    }
    reader->low = depth;
    reader->high = top;
    return true;
}

static bool read_write(Reader *reader, Write *write, int64_t index) {
    const Row *row = &reader->rows[index];
    uint32_t seal = entry_seal(reader->marker, row->offset, row->frame, row->structure);
    read_ahead(reader, index);
    if (!load_entry(reader, write, row->offset, row->length, seal)) return false;
    if (!(write->flags & ENTRY_TILED)) {
        if (reader->wants_columns || write->body.end - write->body.at != reader->plan[0])
            return false;
        unpack(reader, write->body.at, index);
        return true;
    }
    write->row = index;
    if (!load_columns(reader, write)) return false;
    if (reader->wants_pack && !reader->share && !decode_pack(reader, write, index)) return false;
    if (!reader->wants_columns) return true;
    if (!queue_write(reader, write)) return false;
    if (!(reader->chain[reader->high - 1].flags & ENTRY_CHAINED)) flush_chain(reader);
    return true;
}

static void read_all(Reader *reader) {
    Write write = {0};
    for (int64_t index = 0; index < reader->count && !reader->failure; index++)
        if (!read_write(reader, &write, index)) reader->is_left[index] = 1;
    if (!reader->failure) flush_chain(reader);
    for (uint64_t depth = 0; depth <= reader->chain_capacity; depth++) {
        Write *one = depth < reader->chain_capacity ? &reader->chain[depth] : &write;
        free(one->copy.data);
        free(one->columns.data);
    }
    free(reader->chain);
}

/* Takes in a (part, out, contexts), and checks that every place lies inside `out`. */
static bool start_want(Reader *reader, Want *want, PyObject *given, int64_t places) {
    PyObject *part, *out, *contexts;
    if (!PyArg_ParseTuple(given, "SOO", &part, &out, &contexts) ||
        PyObject_GetBuffer(out, &want->out, PyBUF_WRITABLE) < 0 ||
        (contexts != Py_None && PyObject_GetBuffer(contexts, &want->contexts, PyBUF_WRITABLE) < 0))
        return false;
    want->part = (const Part *)(const void *)PyBytes_AS_STRING(part);
    want->bytes = (size_t)want->part->item_size;
    want->is_whole = true;
    for (const Pick *pick = want->part->picks; pick < want->part->picks + want->part->ndim; pick++) {
        want->bytes *= (size_t)pick->count;
        want->is_whole &= pick->count == pick->size;
    }
    *(want->part->column < 0 ? &reader->wants_pack : &reader->wants_columns) = true;
    if (want->bytes && places >= 0 && (size_t)places <= (size_t)want->out.len / want->bytes)
        return true;
    PyErr_SetString(PyExc_ValueError, "a place lies outside its array");
    return false;
}

/* One more than the highest place; -1 if any is negative. */
static int64_t places_needed(const Reader *reader) {
    int64_t least = reader->first_place, most = least + reader->count - 1;
    if (reader->places) least = most = 0;
    for (int64_t row = 0; reader->places && row < reader->count; row++) {
        least = reader->places[row] < least ? reader->places[row] : least;
        most = reader->places[row] > most ? reader->places[row] : most;
    }
    return least < 0 ? -1 : most + 1;
}

/* Runs a reader whose wants are ready, and lists the rows that it left. */
static PyObject *run_reader(Reader *reader) {
    reader->is_left = calloc((size_t)reader->count + 1, 1);
    if (!reader->is_left || !(reader->bench = bench_borrow())) return PyErr_NoMemory();
    PyThreadState *thread = PyEval_SaveThread();
    read_all(reader);
    PyEval_RestoreThread(thread);
    bench_return(reader->bench);
    if (reader->failure) return glue_raise(TILE_ZSTD_FAILED, reader->failure);
    PyObject *left = PyList_New(0);
    for (int64_t row = 0; left && row < reader->count; row++) {
        if (!reader->is_left[row]) continue;
        PyObject *number = PyLong_FromLongLong(row);
        if (!number || PyList_Append(left, number) < 0) Py_CLEAR(left);
        Py_XDECREF(number);
    }
    return left;
}

PyObject *native_read_writes(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Reader reader = {0};
    Py_buffer rows, places;
    PyObject *plan, *wants, *result = NULL;
    unsigned long long marker, resume;
    long long first_place, share, shares;
    if (!PyArg_ParseTuple(arguments, "iKSy*pO!Ky*z*LLL", &reader.descriptor, &marker, &plan,
                          &reader.shapes, &reader.is_usual, &PyTuple_Type, &wants, &resume, &rows,
                          &places, &first_place, &share, &shares))
        return NULL;
    reader.marker = marker;
    reader.resume = resume;
    reader.plan = (const int64_t *)(const void *)PyBytes_AS_STRING(plan);
    reader.rows = rows.buf;
    reader.count = rows.len / (Py_ssize_t)sizeof(Row);
    reader.places = places.buf;
    reader.first_place = first_place;
    reader.share = share;
    reader.shares = shares;
    reader.want_count = PyTuple_GET_SIZE(wants);
    reader.wants = calloc((size_t)reader.want_count + 1, sizeof(Want));
    if (!reader.wants) PyErr_NoMemory();
    else if (shares < 1 || (places.buf && places.len != 8 * reader.count))
        PyErr_SetString(PyExc_ValueError, "each row needs a place, and each call a share");
    else {
        int64_t needed = places_needed(&reader);
        Py_ssize_t ready = 0;
        while (ready < reader.want_count &&
               start_want(&reader, &reader.wants[ready], PyTuple_GET_ITEM(wants, ready), needed))
            ready++;
        if (ready == reader.want_count) result = run_reader(&reader);
    }
    for (Py_ssize_t n = 0; reader.wants && n < reader.want_count; n++) {
        PyBuffer_Release(&reader.wants[n].out);
        PyBuffer_Release(&reader.wants[n].contexts);
    }
    free(reader.wants);
    free(reader.is_left);
    PyBuffer_Release(&reader.shapes);
    PyBuffer_Release(&rows);
    PyBuffer_Release(&places);
    return result;
}

PyObject *native_are_alike(PyObject *Py_UNUSED(module), PyObject *given) {
    Py_buffer view;
    if (PyObject_GetBuffer(given, &view, PyBUF_SIMPLE) < 0) return NULL;
    const Row *rows = view.buf;
    uint64_t differences = 0;
    for (size_t n = 1; n < (size_t)view.len / sizeof(Row); n++)
        differences |= (rows[n].structure ^ rows->structure) | (rows[n].segment ^ rows->segment);
    PyBuffer_Release(&view);
    return PyBool_FromLong(!differences);
}
