/* The type Lane: a Writer that takes frames from Python, and stores them at once or through a
 * queue that another thread serves without the GIL. */
#include "writer.h"

#include <errno.h>
#include <math.h>
#include <pthread.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif
#include <time.h>

#define MOST_FRAME ((int64_t)1 << 62)
/* The server looks for new frames by itself. To wake it would cost the caller a system call, and
 * the system would often run it on the caller's core. */
enum { NAP_NANOSECONDS = 2000000, IDLE_NAPS = 100 };
enum { SPARE_SLOTS = 2, COPIES_WITHOUT_GIL = 64 << 10 };

typedef struct {
    PyObject *shape; /* borrowed from the lane's tuple of leaves */
    size_t item_size, bytes;
    size_t offset; /* in a slot, which begins with the pack */
    Tiled *column; /* NULL for a leaf in the pack */
} Leaf;

/* A copy of a frame. */
typedef struct Slot {
    struct Slot *next;
    double time;
    _Alignas(16) uint8_t bytes[];
} Slot;

typedef struct {
    PyObject_HEAD Writer writer;
    PyObject *described;
    Py_buffer chain;
    Leaf *leaves;
    Py_buffer *views;
    Py_ssize_t leaf_count;
    uint8_t *pack;
    int64_t taken; /* the last frame that `add` has taken */
    bool is_busy;  /* a call is under way, which a signal handler may have interrupted */

    /* The mutex guards all below. A queued slot stays first until it is stored. */
    size_t most_queued; /* 0: there is no queue */
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    Slot *first, *last, *spare;
    size_t queued, spares;
    bool is_closed, has_failed;
} Lane;

static void free_slots(Slot *slot) {
    while (slot) {
        Slot *next = slot->next;
        free(slot);
        slot = next;
    }
}

/* The mutex is not destroyed: after a fork, a thread that no longer exists may hold it. */
static void lane_free(PyObject *self) {
    Lane *lane = (Lane *)self;
    Writer *writer = &lane->writer;
    for (size_t n = 0; n < writer->column_count; n++)
        PyBuffer_Release(&writer->columns[n].contexts);
    PyBuffer_Release(&writer->shapes);
    PyBuffer_Release(&lane->chain);
    Py_XDECREF(lane->described);
    Py_XDECREF(writer->failure);
    void *owned[] = {writer->columns,   writer->out.data, writer->table.data, writer->scratch.data,
                     writer->rows.data, lane->leaves,     lane->views,        lane->pack};
    for (size_t n = 0; n < sizeof owned / sizeof *owned; n++) free(owned[n]);
    free_slots(lane->first);
    free_slots(lane->spare);
    Py_TYPE(self)->tp_free(self);
}

/* Takes in a column's (leaf or -1, type, shape, sides, limit, is_relative, contexts). */
static bool start_column(Lane *lane, Tiled *column, PyObject *given) {
    PyObject *shape, *sides, *contexts;
    Py_ssize_t leaf;
    int type, is_relative;
    if (!PyArg_ParseTuple(given, "niOOdpO", &leaf, &type, &shape, &sides, &column->limit,
                          &is_relative, &contexts))
        return false;
    int ndim = glue_sizes(shape, column->shape);
    if (ndim < 0) return false;
    column->box = (TileBox){NULL, (TileType)type, ndim, column->shape, column->strides};
    c_strides(column->strides, column->shape, ndim, tile_item_size(column->box.type));
    column->is_relative = is_relative;
    column->is_pack = leaf < 0;
    if (leaf >= 0) lane->leaves[leaf].column = column;
    return tiled_start(column, sides, contexts);
}

/* Takes in each leaf's (shape, item size), and lays a slot out. */
static bool start_leaves(Lane *lane) {
    for (int is_large = 0; is_large < 2; is_large++) {
        for (Py_ssize_t n = 0; n < lane->leaf_count; n++) {
            Leaf *leaf = &lane->leaves[n];
            ptrdiff_t shape[TILE_MOST_AXES];
            Py_ssize_t item_size;
            int ndim;
            if (!leaf->column != !is_large) continue;
            if (!PyArg_ParseTuple(PyTuple_GET_ITEM(lane->described, n), "On", &leaf->shape,
                                  &item_size) ||
                (ndim = glue_sizes(leaf->shape, shape)) < 0)
                return false;
            leaf->bytes = leaf->item_size = (size_t)item_size;
            while (ndim--) leaf->bytes *= (size_t)shape[ndim];
            leaf->offset =
                is_large ? (lane->writer.frame_bytes + 63) / 64 * 64 : lane->writer.frame_bytes;
            lane->writer.frame_bytes = leaf->offset + leaf->bytes;
        }
        if (!is_large) lane->writer.pack_bytes = lane->writer.frame_bytes;
    }
    return (lane->pack = malloc(lane->writer.pack_bytes + 1)) || PyErr_NoMemory();
}

static PyObject *lane_new(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
    Lane *lane = (Lane *)type->tp_alloc(type, 0);
    if (!lane) return NULL;
    Writer *writer = &lane->writer;
    PyObject *leaves, *columns, *chain;
    unsigned long long place[4], trail[4], step, keyframes;
    long long frame;
    Py_ssize_t queue_bytes;
    int method;
    pthread_mutex_init(&lane->mutex, NULL);
    pthread_cond_init(&lane->changed, NULL);
    if (!PyArg_ParseTuple(arguments, "i(KKKK)(KKKKL)Kz*O!O!iKOn", &writer->descriptor, &place[0],
                          &place[1], &place[2], &place[3], &trail[0], &trail[1], &trail[2],
                          &trail[3], &frame, &step, &writer->shapes, &PyTuple_Type, &leaves,
                          &PyTuple_Type, &columns, &method, &keyframes, &chain, &queue_bytes))
        goto failed;
    writer->marker = place[0], writer->segment = place[1];
    writer->offset = place[2], writer->structure = place[3];
    writer->changes = trail[0], writer->count = trail[1];
    writer->trail_step = trail[2], writer->revised = trail[3];
    writer->frame = lane->taken = frame;
    writer->step = step, writer->method = (TileMethod)method, writer->keyframes = keyframes;
    if (chain != Py_None && PyObject_GetBuffer(chain, &lane->chain, PyBUF_WRITABLE) < 0)
        goto failed;
    writer->chain = lane->chain.buf;
    lane->described = Py_NewRef(leaves);
    lane->leaf_count = PyTuple_GET_SIZE(leaves);
    lane->leaves = calloc((size_t)lane->leaf_count + 1, sizeof(Leaf));
    lane->views = calloc((size_t)lane->leaf_count + 1, sizeof(Py_buffer));
    writer->columns = calloc((size_t)PyTuple_GET_SIZE(columns) + 1, sizeof(Tiled));
    if (!lane->leaves || !lane->views || !writer->columns) {
        PyErr_NoMemory();
        goto failed;
    }
    for (Py_ssize_t n = 0; n < PyTuple_GET_SIZE(columns); n++)
        if (!start_column(lane, &writer->columns[writer->column_count++],
                          PyTuple_GET_ITEM(columns, n)))
            goto failed;
    if (!start_leaves(lane)) goto failed;
    if (queue_bytes) lane->most_queued = (size_t)queue_bytes / (writer->frame_bytes + 256);
    if (queue_bytes && !lane->most_queued) lane->most_queued = 1;
    return (PyObject *)lane;
failed:
    Py_DECREF(lane);
    return NULL;
}

static void release_views(Lane *lane, Py_ssize_t count) {
    while (count--) PyBuffer_Release(&lane->views[count]);
    lane->is_busy = false;
}

static bool require_idle(const Lane *lane) {
    if (lane->is_busy) PyErr_SetString(PyExc_RuntimeError, "A write to this scene is under way.");
    return !lane->is_busy;
}

/* Gets the arrays' buffers. With `frames` above 0, each must have a first axis of that length.
 * Returns 1 if they have the leaves' shapes, and then release_views() must follow; else 0 or -1. */
static int take_views(Lane *lane, PyObject *arrays, Py_ssize_t frames) {
    if (!require_idle(lane)) return -1;
    if (!lane->most_queued && lane->is_closed) return 0;
    if (!PyList_CheckExact(arrays) || PyList_GET_SIZE(arrays) != lane->leaf_count) return 0;
    lane->is_busy = true;
    int skip = frames > 0;
    for (Py_ssize_t n = 0; n < lane->leaf_count; n++) {
        Py_buffer *view = &lane->views[n];
        PyObject *shape = lane->leaves[n].shape;
        if (PyObject_GetBuffer(PyList_GET_ITEM(arrays, n), view, PyBUF_STRIDES) < 0) {
            release_views(lane, n);
            return -1;
        }
        bool fits = view->ndim == PyTuple_GET_SIZE(shape) + skip &&
                    (size_t)view->itemsize == lane->leaves[n].item_size &&
                    (!skip || view->shape[0] == frames);
        for (int axis = skip; fits && axis < view->ndim; axis++)
            fits = view->shape[axis] == PyLong_AsSsize_t(PyTuple_GET_ITEM(shape, axis - skip));
        if (!fits) {
            release_views(lane, n + 1);
            return 0;
        }
    }
    return 1;
}

/* A slot was last read by another core, and is next read there too. Plain stores would fetch each
 * of its lines from there, and push the solver's data out of this core's cache. */
static void copy_past_cache(uint8_t *target, const uint8_t *source, size_t size) {
    size_t done = 0;
#ifdef __SSE2__
    memcpy(target, source, done = 64 - (uintptr_t)target % 64);
    for (; done + 16 <= size; done += 16)
        _mm_stream_si128((void *)(target + done), _mm_loadu_si128((const void *)(source + done)));
    _mm_sfence();
#endif
    memcpy(target + done, source + done, size - done);
}

/* Copies one frame of the views to `bytes`, or without `all` only its pack, and then has the
 * columns point at the rest. `frame` is -1 if the views have no axis for frames. */
static void gather(Lane *lane, Py_ssize_t frame, uint8_t *bytes, bool all) {
    int skip = frame >= 0;
    for (Py_ssize_t n = 0; n < lane->leaf_count; n++) {
        const Leaf *leaf = &lane->leaves[n];
        const Py_buffer *view = &lane->views[n];
        uint8_t *source = (uint8_t *)view->buf + (skip ? frame * view->strides[0] : 0);
        int ndim = view->ndim - skip;
        if (leaf->column && !all) {
            leaf->column->box.data = source;
            for (int axis = 0; axis < ndim; axis++)
                leaf->column->strides[axis] = view->strides[skip + axis];
        } else if (all && leaf->bytes >= COPIES_WITHOUT_GIL && PyBuffer_IsContiguous(view, 'C')) {
            copy_past_cache(bytes + leaf->offset, source, leaf->bytes);
        } else if (!ndim || (ndim == 1 && view->strides[skip] == view->itemsize)) {
            if (leaf->bytes) memcpy(bytes + leaf->offset, source, leaf->bytes);
        } else if (leaf->bytes)
            box_copy(bytes + leaf->offset, NULL, source, view->strides + skip, view->shape + skip,
                     ndim, leaf->item_size);
    }
}

/* Raises what made the writer fail. */
static PyObject *raise_failure(Writer *writer) {
    PyObject *failure = writer->failure;
    writer->failure = NULL;
    if (failure) return glue_raise(TILE_ZSTD_FAILED, failure);
    errno = writer->error;
    return errno == ENOMEM ? PyErr_NoMemory() : PyErr_SetFromErrno(PyExc_OSError);
}

/* Stores the frames from `start` to `stop` of the views, and releases those. */
static PyObject *store_now(Lane *lane, Py_ssize_t start, Py_ssize_t stop, const double *times) {
    bool stored = true;
    PyThreadState *thread = PyEval_SaveThread();
    for (Py_ssize_t frame = start; stored && frame < stop; frame++) {
        gather(lane, frame, lane->pack, false);
        stored = writer_add(&lane->writer, lane->pack, times ? times[frame - start] : NAN);
    }
    stored = stored && writer_flush(&lane->writer);
    PyEval_RestoreThread(thread);
    release_views(lane, lane->leaf_count);
    if (stored) lane->taken = lane->writer.frame;
    else lane->is_closed = lane->has_failed = true;
    return stored ? Py_NewRef(Py_True) : raise_failure(&lane->writer);
}

/* Queues a copy of the views, and releases those. False if nobody serves the queue any more. */
static PyObject *store_later(Lane *lane, double time) {
    pthread_mutex_lock(&lane->mutex);
    bool is_slow =
        lane->queued >= lane->most_queued || lane->writer.frame_bytes >= COPIES_WITHOUT_GIL;
    PyThreadState *thread = is_slow ? PyEval_SaveThread() : NULL;
    while (lane->queued >= lane->most_queued && !lane->is_closed)
        pthread_cond_wait(&lane->changed, &lane->mutex);
    Slot *slot = lane->spare;
    if (slot) lane->spare = slot->next, lane->spares--;
    pthread_mutex_unlock(&lane->mutex);

    if (!slot) slot = malloc(sizeof(Slot) + lane->writer.frame_bytes);
    if (slot) {
        slot->next = NULL, slot->time = time;
        gather(lane, -1, slot->bytes, true);
    }
    pthread_mutex_lock(&lane->mutex);
    bool is_taken = slot && !lane->is_closed;
    if (is_taken) {
        *(lane->queued++ ? &lane->last->next : &lane->first) = slot;
        lane->last = slot;
        lane->taken += (int64_t)lane->writer.step;
    } else free(slot);
    if (lane->queued >= lane->most_queued) pthread_cond_broadcast(&lane->changed);
    pthread_mutex_unlock(&lane->mutex);
    if (thread) PyEval_RestoreThread(thread);
    release_views(lane, lane->leaf_count);
    return PyBool_FromLong(is_taken);
}

static PyObject *lane_add(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
    Lane *lane = (Lane *)self;
    if (count != 3) return PyErr_Format(PyExc_TypeError, "add takes arrays, a frame and a time");
    PyObject *frame = arguments[1], *given = arguments[2];
    int64_t step = (int64_t)lane->writer.step;
    int overflow;
    double time = PyFloat_Check(given) ? PyFloat_AS_DOUBLE(given) : NAN;
    if ((given != Py_None && !isfinite(time)) || lane->taken > MOST_FRAME - step) Py_RETURN_FALSE;
    if (frame == Py_None ? step != 1
                         : !PyLong_CheckExact(frame) ||
                               PyLong_AsLongLongAndOverflow(frame, &overflow) != lane->taken + step)
        Py_RETURN_FALSE;
    int fits = take_views(lane, arguments[0], 0);
    if (fits <= 0) return fits ? NULL : Py_NewRef(Py_False);
    return lane->most_queued ? store_later(lane, time) : store_now(lane, -1, 0, &time);
}

static PyObject *lane_add_many(PyObject *self, PyObject *arguments) {
    Lane *lane = (Lane *)self;
    PyObject *stacks, *result = NULL;
    Py_ssize_t count;
    Py_buffer times;
    if (!PyArg_ParseTuple(arguments, "Onz*", &stacks, &count, &times)) return NULL;
    bool is_usable = count > 0 && !lane->most_queued && lane->writer.step == 1 &&
                     lane->taken <= MOST_FRAME - count && (!times.buf || times.len == 8 * count);
    int fits = is_usable ? take_views(lane, stacks, count) : 0;
    if (fits >= 0) result = fits ? store_now(lane, 0, count, times.buf) : Py_NewRef(Py_False);
    PyBuffer_Release(&times);
    return result;
}

/* With the mutex: waits for a slot. Returns false once the lane is closed or idle, and empty. */
static bool await_slot(Lane *lane) {
    for (int nap = 0; nap < IDLE_NAPS && !lane->queued && !lane->is_closed; nap++) {
        struct timespec deadline;
        clock_gettime(CLOCK_REALTIME, &deadline);
        deadline.tv_nsec += NAP_NANOSECONDS;
        deadline.tv_sec += deadline.tv_nsec / 1000000000L;
        deadline.tv_nsec %= 1000000000L;
        pthread_cond_timedwait(&lane->changed, &lane->mutex, &deadline);
    }
    return lane->queued;
}

static PyObject *lane_serve(PyObject *self, PyObject *Py_UNUSED(arguments)) {
    Lane *lane = (Lane *)self;
    Writer *writer = &lane->writer;
    bool stored = true;
    PyThreadState *thread = PyEval_SaveThread();
    pthread_mutex_lock(&lane->mutex);
    while (stored && await_slot(lane)) {
        Slot *slot = lane->first;
        pthread_mutex_unlock(&lane->mutex);
        for (const Leaf *leaf = lane->leaves; leaf < lane->leaves + lane->leaf_count; leaf++)
            if (leaf->column) leaf->column->box.data = slot->bytes + leaf->offset;
        stored = writer_add(writer, slot->bytes, slot->time) && writer_flush(writer);
        pthread_mutex_lock(&lane->mutex);
        if (!stored) break;
        lane->first = slot->next, lane->queued--;
        /* Freeing each copy would shrink the heap, and the solver would pay to regrow it. */
        if (lane->spares < SPARE_SLOTS)
            slot->next = lane->spare, lane->spare = slot, lane->spares++;
        else free(slot);
        pthread_cond_broadcast(&lane->changed);
    }
    lane->is_closed = true;
    lane->has_failed = !stored;
    pthread_cond_broadcast(&lane->changed);
    pthread_mutex_unlock(&lane->mutex);
    PyEval_RestoreThread(thread);
    return stored ? Py_NewRef(Py_None) : raise_failure(writer);
}

static PyObject *lane_close(PyObject *self, PyObject *Py_UNUSED(arguments)) {
    Lane *lane = (Lane *)self;
    pthread_mutex_lock(&lane->mutex);
    lane->is_closed = true;
    pthread_cond_broadcast(&lane->changed);
    pthread_mutex_unlock(&lane->mutex);
    Py_RETURN_NONE;
}

static PyObject *lane_collect(PyObject *self, PyObject *Py_UNUSED(arguments)) {
    Lane *lane = (Lane *)self;
    Writer *writer = &lane->writer;
    PyObject *rows = PyBytes_FromStringAndSize((const char *)writer->rows.data,
                                               (Py_ssize_t)(writer->row_count * sizeof(Row)));
    if (rows) writer->row_count = 0;
    return rows;
}

static PyObject *lane_progress(PyObject *self, PyObject *Py_UNUSED(arguments)) {
    Lane *lane = (Lane *)self;
    if (!lane->most_queued && !require_idle(lane)) return NULL;
    pthread_mutex_lock(&lane->mutex);
    bool has_failed = lane->has_failed;
    long long taken = lane->taken, queued = (long long)lane->queued;
    pthread_mutex_unlock(&lane->mutex);
    return Py_BuildValue("LLN", taken, queued, PyBool_FromLong(has_failed));
}

static PyMethodDef methods[] = {
    {"add", (PyCFunction)(void (*)(void))lane_add, METH_FASTCALL, NULL},
    {"add_many", lane_add_many, METH_VARARGS, NULL},
    {"serve", lane_serve, METH_NOARGS, NULL},
    {"close", lane_close, METH_NOARGS, NULL},
    {"collect", lane_collect, METH_NOARGS, NULL},
    {"progress", lane_progress, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

PyTypeObject lane_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "simlog._codec._native.Lane",
    .tp_basicsize = sizeof(Lane),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = lane_new,
    .tp_dealloc = lane_free,
    .tp_methods = methods,
};
