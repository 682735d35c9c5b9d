/* The module's functions that read. */
#include "crew.h"
#include "reader.h"

#include <stdatomic.h>

/* Completes a want that has its part, and checks that every place lies inside `out`. */
static bool start_want(Reader *reader, Want *want, PyObject *out, int64_t places) {
    if (PyObject_GetBuffer(out, &want->out, PyBUF_WRITABLE) < 0) return false;
    want->bytes = (size_t)want->part->item_size;
    want->is_whole = true;
    for (const Pick *pick = want->part->picks; pick < want->part->picks + want->part->ndim;
         pick++) {
        want->bytes *= (size_t)pick->count;
        want->is_whole &= pick->count == pick->size;
    }
    reader->bytes += want->bytes;
    *(want->part->column < 0 ? &reader->wants_pack : &reader->wants_columns) = true;
    if (want->bytes && places >= 0 && (size_t)places <= (size_t)want->out.len / want->bytes)
        return true;
    PyErr_SetString(PyExc_ValueError, "a place lies outside its array");
    return false;
}

/* One more than the highest place; -1 if any is negative. */
static int64_t places_needed(const Reader *reader) {
    int64_t needed = 0;
    for (int64_t row = 0; row < reader->count; row++) {
        Span span = span_of(reader, row);
        if (span.place < 0 || span.count < 1 || span.count > INT64_MAX - span.place) return -1;
        needed = span.place + span.count > needed ? span.place + span.count : needed;
    }
    return needed;
}

/* A read in pieces, which threads take one by one: each is one share of one stretch of the rows. */
typedef struct {
    const Reader *whole;
    int64_t stretches;
    _Atomic int64_t taken;
    PyObject *failure;
} Pieces;

static Reader reader_of_piece(const Pieces *pieces, int64_t number) {
    Reader reader = *pieces->whole;
    int64_t stretch = number / reader.shares, first = reader.count * stretch / pieces->stretches;
    reader.share = number % reader.shares;
    reader.count = reader.count * (stretch + 1) / pieces->stretches - first;
    reader.rows += first, reader.first_place += first, reader.is_left += first;
    if (reader.places) reader.places += first;
    if (reader.spans) reader.spans += first;
    return reader;
}

/* After an exception the rows are left to Python. Only the caller's own is raised, since it may be
 * a KeyboardInterrupt. */
static void read_pieces(void *argument, bool is_caller) {
    Pieces *pieces = argument;
    Workspace *workspace = workspace_borrow();
    int64_t count = pieces->stretches * pieces->whole->shares;
    for (int64_t number; (number = pieces->taken++) < count;) {
        Reader reader = reader_of_piece(pieces, number);
        if ((reader.workspace = workspace)) read_all(&reader);
        if (!workspace || reader.failure) memset(reader.is_left, 1, (size_t)reader.count);
        if (reader.failure && is_caller) {
            pieces->failure = reader.failure;
            pieces->taken = count;
        } else if (reader.failure) {
            PyGILState_STATE state = PyGILState_Ensure();
            Py_DECREF(reader.failure);
            PyGILState_Release(state);
        }
    }
    if (workspace) workspace_return(workspace);
}

/* Runs a reader whose wants are ready, and lists the rows that it left. */
static PyObject *run_reader(Reader *reader, int64_t stretches, int64_t threads) {
    Pieces pieces = {reader, stretches, 0, NULL};
    if (!(reader->is_left = calloc((size_t)reader->count + 1, 1))) return PyErr_NoMemory();
    PyThreadState *thread = PyEval_SaveThread();
    crew_share(read_pieces, &pieces, threads - 1);
    PyEval_RestoreThread(thread);
    if (pieces.failure) return glue_raise(TILE_ZSTD_FAILED, pieces.failure);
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
    PyObject *plan, *wants, *cache, *result = NULL;
    unsigned long long marker;
    long long first_place, threads, stretches, shares;
    if (!PyArg_ParseTuple(arguments, "iKSy*pO!Oy*z*L(LLL)", &reader.descriptor, &marker, &plan,
                          &reader.shapes, &reader.is_usual, &PyTuple_Type, &wants, &cache, &rows,
                          &places, &first_place, &threads, &stretches, &shares))
        return NULL;
    reader.marker = marker;
    reader.plan = (const int64_t *)(const void *)PyBytes_AsString(plan);
    reader.rows = rows.buf;
    reader.count = rows.len / (Py_ssize_t)sizeof(Row);
    if (places.buf && places.len == reader.count * (Py_ssize_t)sizeof(Span))
        reader.spans = places.buf;
    else reader.places = places.buf;
    reader.first_place = first_place;
    reader.shares = shares;
    reader.want_count = PyTuple_Size(wants);
    reader.wants = calloc((size_t)reader.want_count + 1, sizeof(Want));
    if (!reader.wants) PyErr_NoMemory();
    else if (stretches < 1 || shares < 1 || (reader.places && places.len != 8 * reader.count))
        PyErr_SetString(PyExc_ValueError, "each row needs a place, and each call a piece");
    else if (tile_cache_of(cache, &reader.cache)) {
        int64_t needed = places_needed(&reader);
        Py_ssize_t ready = 0;
        for (PyObject *part, *out; ready < reader.want_count; ready++) {
            if (!PyArg_ParseTuple(PyTuple_GetItem(wants, ready), "SO", &part, &out)) break;
            reader.wants[ready].part = (const LeafRegion *)(const void *)PyBytes_AsString(part);
            if (!start_want(&reader, &reader.wants[ready], out, needed)) break;
        }
        if (ready == reader.want_count) result = run_reader(&reader, stretches, threads);
    }
    for (Py_ssize_t n = 0; reader.wants && n < reader.want_count; n++)
        PyBuffer_Release(&reader.wants[n].out);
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

/* Narrows `picks` by a tuple of integers and rising slices, and gives the result's shape. Returns
 * NULL, with no exception, for any other index. */
static PyObject *narrow(Pick *picks, int64_t ndim, PyObject *index) {
    bool is_tuple = PyTuple_CheckExact(index);
    Py_ssize_t count = is_tuple ? PyTuple_Size(index) : 1;
    PyObject *shape = count <= ndim ? PyList_New(0) : NULL;
    for (Py_ssize_t axis = 0; shape && axis < ndim; axis++) {
        PyObject *item = axis >= count ? NULL : is_tuple ? PyTuple_GetItem(index, axis) : index;
        Py_ssize_t size = picks[axis].size, start = 0, stop, step = 1, length = size;
        bool is_number = item && PyLong_CheckExact(item);
        if (is_number) {
            start = PyLong_AsSsize_t(item);
            start += start < 0 ? size : 0;
            length = 0 <= start && start < size && !PyErr_Occurred();
        } else if (item) {
            bool rises =
                PySlice_Check(item) && !PySlice_Unpack(item, &start, &stop, &step) && step > 0;
            length = rises ? PySlice_AdjustIndices(size, &start, &stop, step) : 0;
        }
        picks[axis] = (Pick){size, start, length, length > 1 ? step : 1};
        PyObject *side = length && !is_number ? PyLong_FromSsize_t(length) : NULL;
        if (!length || (!is_number && (!side || PyList_Append(shape, side) < 0))) Py_CLEAR(shape);
        Py_XDECREF(side);
    }
    /* NumPy has the words for a bad index, and will be asked. */
    if (!shape && PyErr_ExceptionMatches(PyExc_Exception)) PyErr_Clear();
    return shape;
}

/* About how many items are decoded for a region, if its tiles have these sides. */
static double items_for(const LeafRegion *part, const ptrdiff_t *sides) {
    double items = 1;
    for (int axis = 0; axis < part->ndim; axis++) {
        const Pick *pick = &part->picks[axis];
        int64_t last = pick->start + (pick->count - 1) * pick->step;
        int64_t tiles = last / sides[axis] - pick->start / sides[axis] + 1;
        items *= (double)((tiles < pick->count ? tiles : pick->count) * sides[axis]);
    }
    return items;
}

PyObject *native_read_region(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Reader reader = {.is_usual = true, .count = 1, .want_count = 1, .shares = 1};
    PyObject *plan, *whole, *tile, *empty, *dtype, *index, *cache;
    unsigned long long marker, fields[5];
    long long frame;
    double most_items, time;
    ptrdiff_t sides[TILE_MOST_AXES];
    if (!PyArg_ParseTuple(arguments, "(KSSOdOO)i(LKKKKKd)OO", &marker, &plan, &whole, &tile,
                          &most_items, &empty, &dtype, &reader.descriptor, &frame, &fields[0],
                          &fields[1], &fields[2], &fields[3], &fields[4], &time, &index, &cache) ||
        !tile_cache_of(cache, &reader.cache) || glue_sizes(tile, sides) < 0)
        return NULL;
    LeafRegion *part = malloc((size_t)PyBytes_Size(whole));
    if (!part) return PyErr_NoMemory();
    memcpy(part, PyBytes_AsString(whole), (size_t)PyBytes_Size(whole));
    PyObject *shape = narrow(part->picks, part->ndim, index), *out = NULL, *left = NULL;
    if (shape && items_for(part, sides) < most_items)
        out = PyObject_CallFunctionObjArgs(empty, shape, dtype, NULL);
    Row row = {frame, fields[0], fields[1], fields[2], fields[3], fields[4], time};
    Want want = {.part = part};
    reader.marker = marker;
    reader.plan = (const int64_t *)(const void *)PyBytes_AsString(plan);
    reader.rows = &row;
    reader.wants = &want;
    if (out && start_want(&reader, &want, out, 1)) left = run_reader(&reader, 1, 1);
    if (!left || PyList_Size(left)) Py_CLEAR(out);
    PyBuffer_Release(&want.out);
    Py_XDECREF(shape);
    Py_XDECREF(left);
    free(reader.is_left);
    free(part);
    return out || PyErr_Occurred() ? out : Py_NewRef(Py_None);
}
