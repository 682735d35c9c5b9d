/* From a leaf to the records of its tiles, and from a frame to those and its entry. */
#include "writer.h"

#include <errno.h>
#include <math.h>
#include <unistd.h>

enum {
    BATCH_BYTES = 256 << 10, /* Coded bytes go to the system while they are still in the cache. */
    MOST_HEAD_BYTES = 160,   /* of an entry, beside its shapes and its columns or pack */
    /* An entry may be short from this write of a run on, so that one loss never hides the run. */
    FIRST_SHORT = 4,
    FULL_EVERY = 256,
    FIRST_ROW = 8,         /* Fewer like writes would not repay a table's entries. */
    SHORT_BELOW = 64 << 10 /* For larger writes it would save nothing that matters. */
};

bool tiled_start(Tiled *column, PyObject *sides, PyObject *contexts) {
    TileBox largest = column->box;
    largest.shape = column->sides;
    int ndim = glue_sizes(sides, column->sides);
    if (ndim < 0 || (contexts != Py_None &&
                     PyObject_GetBuffer(contexts, &column->contexts, PyBUF_WRITABLE) < 0))
        return false;
    bool fits = ndim == largest.ndim && tile_raw_size(&largest);
    column->tiles = 1;
    for (int axis = 0; fits && axis < ndim; axis++)
        column->tiles *= (uint64_t)((column->box.shape[axis] - 1) / column->sides[axis] + 1);
    size_t needed = fits && column->contexts.buf ? column->tiles * context_stride(&largest) : 0;
    if (fits && needed <= (size_t)column->contexts.len) return true;
    PyErr_SetString(PyExc_ValueError, "the tiles or their contexts do not fit the leaf");
    return false;
}

/* What has been learnt of a column while its tiles were coded. */
typedef struct {
    TileRange range;
    uint64_t codecs; /* a bit for each number */
} Tally;

static TileBox largest_tile(const Tiled *column) {
    return (TileBox){NULL, column->box.type, column->box.ndim, column->sides, NULL};
}

/* Codes one tile as a record, and returns the size of its payload; 0 on failure. */
static size_t encode_record(Tiled *column, uint64_t number, TileMethod method, TileLoss loss,
                            bool is_keyframe, const TileTools *tools, uint8_t *record,
                            Tally *tally) {
    TileBox box = column->box, largest = largest_tile(column);
    uint8_t *context = column->contexts.buf;
    if (context) context += number * context_stride(&largest);
    if (context && is_keyframe) tile_context_reset(context);
    ptrdiff_t shape[TILE_MOST_AXES];
    for (int axis = box.ndim - 1; axis >= 0; axis--) {
        ptrdiff_t side = column->sides[axis], size = box.shape[axis];
        uint64_t along = (uint64_t)((size + side - 1) / side);
        ptrdiff_t low = (ptrdiff_t)(number % along) * side;
        number /= along;
        shape[axis] = side < size - low ? side : size - low;
        box.data = (uint8_t *)box.data + low * box.strides[axis];
    }
    box.shape = shape;
    size_t size;
    if (tile_encode(&box, method, loss, context, &column->hint, tools, record + RECORD_HEAD, &size,
                    column->is_pack ? NULL : &tally->range) != TILE_OK)
        return 0;
    tally->codecs |= (uint64_t)1 << record[RECORD_HEAD];
    record_frame(record, size);
    return size;
}

PyObject *native_encode_tiles(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *array, *sides, *contexts, *sizes = NULL, *failure = NULL, *result = NULL;
    unsigned long long first, stop;
    int method, is_keyframe;
    TileLoss loss;
    Py_buffer view = {0}, hint, out;
    Tiled column = {0};
    if (!PyArg_ParseTuple(arguments, "OOKKi(ddd)Opw*w*", &array, &sides, &first, &stop, &method,
                          &loss.bound, &loss.least, &loss.greatest, &contexts, &is_keyframe, &hint,
                          &out))
        return NULL;
    if (PyObject_GetBuffer(array, &view, PyBUF_RECORDS_RO) < 0 || !glue_box(&view, &column.box) ||
        !tiled_start(&column, sides, contexts))
        goto end;
    TileBox largest = largest_tile(&column);
    if (first > stop || stop > column.tiles || hint.len != sizeof(TileHint) ||
        (stop - first) * (tile_raw_size(&largest) + 1 + RECORD_OVERHEAD) > (size_t)out.len) {
        PyErr_SetString(PyExc_ValueError, "the tiles, the hint or the room do not fit the leaf");
        goto end;
    }
    if (!(sizes = PyBytes_FromStringAndSize(NULL, 4 * (Py_ssize_t)(stop - first)))) goto end;
    Workspace *workspace = workspace_borrow();
    bool found = workspace && room_take(&workspace->scratch, tile_scratch_size(&largest));
    TileTools tools = glue_tools(found ? workspace->scratch.data : NULL, &failure);
    Tally tally = {0};
    size_t used = 0;
    memcpy(&column.hint, hint.buf, sizeof(TileHint));
    char *size_bytes = PyBytes_AsString(sizes);
    PyThreadState *thread = PyEval_SaveThread();
    for (uint64_t number = first; found && number < stop; number++) {
        uint32_t size =
            (uint32_t)encode_record(&column, number, (TileMethod)method, loss, is_keyframe, &tools,
                                    (uint8_t *)out.buf + used, &tally);
        memcpy(size_bytes + 4 * (number - first), &size, 4);
        used += size + RECORD_OVERHEAD;
        found = size;
    }
    PyEval_RestoreThread(thread);
    memcpy(hint.buf, &column.hint, sizeof(TileHint));
    if (workspace) workspace_return(workspace);
    if (!found) result = failure ? glue_raise(TILE_ZSTD_FAILED, failure) : PyErr_NoMemory();
    else
        result = Py_BuildValue("nOKN", (Py_ssize_t)used, sizes, (unsigned long long)tally.codecs,
                               glue_range(&tally.range, column.box.type));
end:
    Py_XDECREF(sizes);
    PyBuffer_Release(&column.contexts);
    PyBuffer_Release(&view);
    PyBuffer_Release(&hint);
    PyBuffer_Release(&out);
    return result;
}

static uint8_t *put(uint8_t *at, const void *data, size_t size) {
    return size ? (uint8_t *)memcpy(at, data, size) + size : at;
}

static uint8_t *put_varint(uint8_t *at, uint64_t value) {
    for (; value >= 128; value >>= 7) *at++ = (uint8_t)(value | 128);
    *at++ = (uint8_t)value;
    return at;
}

static bool fail(Writer *writer, int error) {
    writer->error = error;
    return false;
}

bool writer_flush(Writer *writer) {
    for (size_t done = 0; done < writer->held;) {
        ssize_t count = write(writer->descriptor, writer->out.data + done, writer->held - done);
        if (count < 0 && errno != EINTR) return fail(writer, errno);
        done += count < 0 ? 0 : (size_t)count;
    }
    writer->held = 0;
    return true;
}

/* Where to build a record with at most `size` bytes of payload. NULL on failure. */
static uint8_t *start_record(Writer *writer, size_t size) {
    if (writer->held >= BATCH_BYTES && !writer_flush(writer)) return NULL;
    if (room_take(&writer->out, writer->held + size + RECORD_OVERHEAD))
        return writer->out.data + writer->held;
    fail(writer, ENOMEM);
    return NULL;
}

static void end_record(Writer *writer, size_t size) {
    writer->held += size + RECORD_OVERHEAD;
    writer->offset += size + RECORD_OVERHEAD;
}

/* The error that a column may have in this write. */
static double bound_of(const Tiled *column) {
    if (!column->is_relative) return column->limit;
    TileRange range = {0};
    tile_range(&column->box, &range);
    /* Halving first keeps the range of huge values finite. */
    return column->limit * 2 * (range.greatest.as_float / 2 - range.least.as_float / 2);
}

/* Adds a column's tiles, and its description to the `*size` bytes of the table. */
static bool add_column(Writer *writer, Tiled *column, bool is_keyframe, size_t *size) {
    TileBox largest = largest_tile(column);
    size_t head_room = 64 + 10 * (size_t)largest.ndim, raw_size = tile_raw_size(&largest);
    if (!room_take(&writer->table, *size + head_room + 4 * column->tiles) ||
        !room_take(&writer->scratch, tile_scratch_size(&largest)))
        return fail(writer, ENOMEM);
    uint8_t *at = writer->table.data + *size, *sizes = at + head_room;
    TileTools tools = glue_tools(writer->scratch.data, &writer->failure);
    Tally tally = {0};
    double bound = bound_of(column);
    for (uint64_t number = 0; number < column->tiles; number++) {
        uint8_t *record = start_record(writer, raw_size + 1);
        if (!record) return false;
        uint32_t coded = (uint32_t)encode_record(column, number, writer->method, tile_loss(bound),
                                                 is_keyframe, &tools, record, &tally);
        if (!coded) return fail(writer, EIO);
        end_record(writer, coded);
        memcpy(sizes + 4 * number, &coded, 4);
    }
    *at++ = (column->is_pack ? 0 : COLUMN_RANGED) |
            (bound > 0 && tally.codecs > 1 ? COLUMN_LOSSY | COLUMN_LIMITED : 0);
    at = put_varint(put_varint(at, tally.codecs), 0);
    for (int axis = 0; axis < largest.ndim; axis++)
        at = put_varint(at, (uint64_t)column->sides[axis]);
    if (!column->is_pack) {
        if (!tally.range.finite) tally.range.least.as_float = tally.range.greatest.as_float = NAN;
        at = put(put(at, &tally.range.least, 8), &tally.range.greatest, 8);
        at = put_varint(at, tally.range.nonfinite);
    }
    memmove(at, sizes, 4 * column->tiles);
    *size = (size_t)(at - writer->table.data) + 4 * column->tiles;
    return true;
}

/* Writes an entry's flags, its seal and its history, and returns where they end. */
static uint8_t *put_history(const Writer *writer, uint8_t *at, int flags, uint32_t seal) {
    *at++ = (uint8_t)(ENTRY_WRITE | flags);
    at = put_varint(put(at, &seal, 4), writer->changes);
    if (!(flags & ENTRY_FULL)) return put_varint(at, writer->changes - writer->count);
    uint64_t fields[] = {(uint64_t)writer->frame + writer->step + 1, writer->count,
                         (uint64_t)writer->frame + 1, writer->trail_step, writer->revised};
    for (size_t n = 0; n < sizeof fields / sizeof *fields; n++) at = put_varint(at, fields[n]);
    return put(put(at, &writer->structure, 8), &writer->structure, 8);
}

/* Writes an entry's fields before its columns or its pack, and returns where they end. */
static uint8_t *put_head(const Writer *writer, uint8_t *at, const Row *row, uint32_t seal) {
    bool is_full = writer->count < FIRST_SHORT || writer->count % FULL_EVERY == 0 ||
                   writer->frame_bytes >= SHORT_BELOW;
    int flags = (isnan(row->time) ? 0 : ENTRY_TIMED) | (is_full ? ENTRY_FULL : 0) |
                (writer->shapes.buf ? ENTRY_SHAPED : 0) | (writer->column_count ? ENTRY_TILED : 0) |
                (writer->chain ? ENTRY_CHAINED : 0);
    at = put_history(writer, at, flags, seal);
    if (!isnan(row->time)) at = put(at, &row->time, 8);
    if (writer->shapes.buf) {
        size_t size = (size_t)writer->shapes.len;
        at = put(put_varint(at, size), writer->shapes.buf, size);
    }
    const Chain *chain = writer->chain;
    if (chain) at = put_varint(at, chain->depth);
    if (chain && chain->depth)
        at = put(put_varint(put_varint(at, row->offset - chain->offset), chain->length),
                 &chain->seal, 4);
    return writer->column_count ? put_varint(at, row->blocks) : at;
}

/* Adds the tiles and the entry of the write that `row` begins to describe, and completes that. */
static bool add_entry(Writer *writer, const uint8_t *pack, Row *row) {
    uint64_t start = writer->offset;
    const uint8_t *body = pack;
    size_t size = writer->column_count ? 0 : writer->pack_bytes;
    for (Tiled *column = writer->columns; column < writer->columns + writer->column_count;
         column++) {
        if (column->is_pack) column->box.data = (void *)(uintptr_t)pack;
        if (!add_column(writer, column, !writer->chain || !writer->chain->depth, &size))
            return false;
        body = writer->table.data;
    }
    row->offset = writer->offset, row->blocks = writer->offset - start;
    uint32_t seal = entry_seal(writer->marker, row->offset, row->frame, row->structure);
    uint8_t *record = start_record(writer, MOST_HEAD_BYTES + (size_t)writer->shapes.len + size);
    if (!record) return false;
    uint8_t *payload = record + RECORD_HEAD;
    size = (size_t)(put(put_head(writer, payload, row, seal), body, size) - payload);
    record_frame(record, size);
    end_record(writer, size);
    row->length = size + RECORD_OVERHEAD;
    if (writer->chain)
        *writer->chain =
            (Chain){(writer->chain->depth + 1) % writer->keyframes, row->offset, row->length, seal};
    return true;
}

/* The same for a write that is a row of a table, which may have to begin. */
static bool add_table_row(Writer *writer, const uint8_t *pack, Row *row, bool begins) {
    bool is_timed = !isnan(row->time);
    row->length = writer->streak->row_bytes;
    for (uint64_t copies = begins ? 2 : 0; copies--;) {
        uint8_t *record = start_record(writer, MOST_HEAD_BYTES);
        if (!record) return false;
        uint32_t seal = entry_seal(writer->marker, writer->offset, row->frame, row->structure);
        uint8_t *at = put_history(writer, record + RECORD_HEAD, ENTRY_TABLE | ENTRY_FULL, seal);
        at = put_varint(put_varint(put_varint(at, row->length), is_timed), copies);
        record_frame(record, (size_t)(at - record) - RECORD_HEAD);
        end_record(writer, (size_t)(at - record) - RECORD_HEAD);
    }
    uint8_t *start = start_record(writer, row->length);
    if (!start) return false;
    row->offset = writer->offset;
    uint8_t *at = put(put(start, pack, writer->pack_bytes), &row->time, is_timed ? TIME_BYTES : 0);
    uint32_t check = crc32c(0, start, row->length - CHECK_BYTES) +
                     row_salt(writer->marker, row->offset, row->frame, row->structure);
    put(at, &check, CHECK_BYTES);
    writer->held += row->length, writer->offset += row->length;
    return true;
}

/* Counts a tiny write, and returns how many like ones lie directly before it. */
static uint64_t extend_streak(Writer *writer, double time) {
    Streak *streak = writer->streak;
    uint64_t row_bytes = writer->pack_bytes + (isnan(time) ? 0u : TIME_BYTES) + CHECK_BYTES;
    if (writer->trail_step != writer->step || streak->row_bytes != row_bytes ||
        streak->end != writer->offset)
        streak->count = 0;
    streak->row_bytes = row_bytes;
    return streak->count++;
}

bool writer_add(Writer *writer, const uint8_t *pack, double time) {
    Row row = {.frame = writer->frame + (int64_t)writer->step,
               .structure = writer->structure,
               .segment = writer->segment,
               .time = time};
    if (!room_take(&writer->rows, (writer->row_count + 1) * sizeof(Row)))
        return fail(writer, ENOMEM);
    bool is_tiny = !writer->column_count && !writer->shapes.buf;
    uint64_t like = is_tiny ? extend_streak(writer, time) : 0;
    if (like < FIRST_ROW ? !add_entry(writer, pack, &row)
                         : !add_table_row(writer, pack, &row, (like - FIRST_ROW) % TABLE_ROWS == 0))
        return false;
    if (is_tiny) writer->streak->end = writer->offset;
    memcpy(writer->rows.data + writer->row_count++ * sizeof(Row), &row, sizeof row);
    writer->changes++;
    writer->count++;
    writer->frame = row.frame;
    writer->trail_step = writer->step;
    return true;
}
