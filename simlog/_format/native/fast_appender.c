/* The type FastAppender: a Writer that takes frames from Python, and stores them at once or through
 * a queue that another thread serves without the GIL. */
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
    ptrdiff_t *shape;
    int ndim;
    PyObject *dtype; /* borrowed from the appender's tuple of leaves */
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
    Py_buffer chain, streak;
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
} FastAppender;

static void free_slots(Slot *slot) {
    while (slot) {
        Slot *next = slot->next;
        free(slot);
        slot = next;
    }
}

/* The mutex is not destroyed: after a fork, a thread that no longer exists may hold it. */
static void appender_free(PyObject *self) {
    FastAppender *appender = (FastAppender *)self;
    Writer *writer = &appender->writer;
    for (size_t n = 0; n < writer->column_count; n++)
        PyBuffer_Release(&writer->columns[n].contexts);
    PyBuffer_Release(&writer->shapes);
    PyBuffer_Release(&appender->chain);
    PyBuffer_Release(&appender->streak);
    Py_XDECREF(appender->described);
    for (Py_ssize_t n = 0; n < appender->leaf_count; n++) free(appender->leaves[n].shape);
    Py_XDECREF(writer->failure);
    void *owned[] = {writer->columns,   writer->out.data, writer->table.data, writer->scratch.data,
                     writer->rows.data, appender->leaves, appender->views,    appender->pack};
    for (size_t n = 0; n < sizeof owned / sizeof *owned; n++) free(owned[n]);
    free_slots(appender->first);
    free_slots(appender->spare);
    PyTypeObject *type = Py_TYPE(self);
    PyObject_Free(self);
    Py_DECREF(type); /* Each object of a type made from a spec holds a reference to it. */
}

/* Takes in a column's (leaf or -1, type, shape, sides, limit, is_relative, contexts). */
static bool start_column(FastAppender *appender, Tiled *column, PyObject *given) {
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
    if (leaf >= 0) appender->leaves[leaf].column = column;
    return tiled_start(column, sides, contexts);
}

/* Takes in a leaf's (shape, dtype, item size). */
static bool start_leaf(Leaf *leaf, PyObject *given) {
    PyObject *sizes;
    Py_ssize_t item_size;
    ptrdiff_t shape[TILE_MOST_AXES];
    if (!PyArg_ParseTuple(given, "OOn", &sizes, &leaf->dtype, &item_size)) return false;
    if ((leaf->ndim = glue_sizes(sizes, shape)) < 0) return false;
    if (!(leaf->shape = calloc((size_t)leaf->ndim + 1, sizeof *shape))) return PyErr_NoMemory();
    leaf->bytes = leaf->item_size = (size_t)item_size;
    for (int axis = 0; axis < leaf->ndim; axis++) {
        leaf->shape[axis] = shape[axis];
        leaf->bytes *= (size_t)shape[axis];
    }
    return true;
}

/* Gives each leaf its place in a slot. */
static bool lay_out_slot(FastAppender *appender) {
    for (int is_large = 0; is_large < 2; is_large++) {
        for (Py_ssize_t n = 0; n < appender->leaf_count; n++) {
            Leaf *leaf = &appender->leaves[n];
            if (!leaf->column != !is_large) continue;
            leaf->offset = is_large ? (appender->writer.frame_bytes + 63) / 64 * 64
                                    : appender->writer.frame_bytes;
            appender->writer.frame_bytes = leaf->offset + leaf->bytes;
        }
        if (!is_large) appender->writer.pack_bytes = appender->writer.frame_bytes;
    }
    return (appender->pack = malloc(appender->writer.pack_bytes + 1)) || PyErr_NoMemory();
}

static PyObject *appender_new(PyTypeObject *type, PyObject *arguments,
                              PyObject *Py_UNUSED(keywords)) {
    FastAppender *appender = (FastAppender *)PyType_GenericAlloc(type, 0);
    if (!appender) return NULL;
    Writer *writer = &appender->writer;
    PyObject *leaves, *columns, *chain;
    unsigned long long place[4], trail[4], step, keyframes;
    long long frame;
    Py_ssize_t queue_bytes;
    int method;
    pthread_mutex_init(&appender->mutex, NULL);
    pthread_cond_init(&appender->changed, NULL);
    if (!PyArg_ParseTuple(arguments, "i(KKKK)(KKKKL)Kz*O!O!iKOw*n", &writer->descriptor, &place[0],
                          &place[1], &place[2], &place[3], &trail[0], &trail[1], &trail[2],
                          &trail[3], &frame, &step, &writer->shapes, &PyTuple_Type, &leaves,
                          &PyTuple_Type, &columns, &method, &keyframes, &chain, &appender->streak,
                          &queue_bytes))
        goto failed;
    writer->marker = place[0], writer->segment = place[1];
    writer->offset = place[2], writer->structure = place[3];
    writer->changes = trail[0], writer->count = trail[1];
    writer->trail_step = trail[2], writer->revised = trail[3];
    writer->frame = appender->taken = frame;
    writer->step = step, writer->method = (TileMethod)method, writer->keyframes = keyframes;
    if (chain != Py_None && PyObject_GetBuffer(chain, &appender->chain, PyBUF_WRITABLE) < 0)
        goto failed;
    writer->chain = appender->chain.buf, writer->streak = appender->streak.buf;
    appender->described = Py_NewRef(leaves);
    Py_ssize_t leaf_count = PyTuple_Size(leaves);
    appender->leaves = calloc((size_t)leaf_count + 1, sizeof(Leaf));
    appender->views = calloc((size_t)leaf_count + 1, sizeof(Py_buffer));
    writer->columns = calloc((size_t)PyTuple_Size(columns) + 1, sizeof(Tiled));
    if (!appender->leaves || !appender->views || !writer->columns) {
        PyErr_NoMemory();
        goto failed;
    }
    appender->leaf_count = leaf_count;
    for (Py_ssize_t n = 0; n < leaf_count; n++)
        if (!start_leaf(&appender->leaves[n], PyTuple_GetItem(leaves, n))) goto failed;
    for (Py_ssize_t n = 0; n < PyTuple_Size(columns); n++)
        if (!start_column(appender, &writer->columns[writer->column_count++],
                          PyTuple_GetItem(columns, n)))
            goto failed;
    if (!lay_out_slot(appender)) goto failed;
    if (queue_bytes) appender->most_queued = (size_t)queue_bytes / (writer->frame_bytes + 256);
    if (queue_bytes && !appender->most_queued) appender->most_queued = 1;
    return (PyObject *)appender;
failed:
    Py_DECREF(appender);
    return NULL;
}

static void release_views(FastAppender *appender, Py_ssize_t count) {
    while (count--) PyBuffer_Release(&appender->views[count]);
    appender->is_busy = false;
}

static bool require_idle(const FastAppender *appender) {
    if (appender->is_busy)
        PyErr_SetString(PyExc_RuntimeError, "A write to this scene is under way.");
    return !appender->is_busy;
}

/* For a small leaf that is one piece of memory and has its form: a view of that, without axes. */
static bool view_plainly(const Leaf *leaf, PyObject *object, Py_buffer *view) {
    const NumpyArray *array = leaf->column ? NULL : as_numpy_array(object);
    if (!array || array->dtype != leaf->dtype || array->ndim != leaf->ndim ||
        !(array->flags & NUMPY_C_CONTIGUOUS))
        return false;
    for (int axis = 0; axis < leaf->ndim; axis++)
        if (array->shape[axis] != leaf->shape[axis]) return false;
    *view = (Py_buffer){.buf = array->data, .obj = Py_NewRef(object)};
    return true;
}

/* Gets the arrays' buffers. With `frames` above 0, each must have a first axis of that length.
 * Returns 1 if they have the leaves' shapes, and then release_views() must follow; else 0 or -1. */
static int take_views(FastAppender *appender, PyObject *arrays, Py_ssize_t frames) {
    if (!require_idle(appender)) return -1;
    if (!appender->most_queued && appender->is_closed) return 0;
    if (!PyList_CheckExact(arrays) || PyList_Size(arrays) != appender->leaf_count) return 0;
    appender->is_busy = true;
    int skip = frames > 0;
    for (Py_ssize_t n = 0; n < appender->leaf_count; n++) {
        Py_buffer *view = &appender->views[n];
        const Leaf *leaf = &appender->leaves[n];
        PyObject *array = PyList_GetItem(arrays, n);
        if (!skip && view_plainly(leaf, array, view)) continue;
        if (PyObject_GetBuffer(array, view, PyBUF_STRIDES) < 0) {
            release_views(appender, n);
            return -1;
        }
        bool fits = view->ndim == leaf->ndim + skip && (size_t)view->itemsize == leaf->item_size &&
                    (!skip || view->shape[0] == frames);
        for (int axis = skip; fits && axis < view->ndim; axis++)
            fits = view->shape[axis] == leaf->shape[axis - skip];
        if (!fits) {
            release_views(appender, n + 1);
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
static void gather(FastAppender *appender, Py_ssize_t frame, uint8_t *bytes, bool all) {
    int skip = frame >= 0;
    for (Py_ssize_t n = 0; n < appender->leaf_count; n++) {
        const Leaf *leaf = &appender->leaves[n];
        const Py_buffer *view = &appender->views[n];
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
static PyObject *store_now(FastAppender *appender, Py_ssize_t start, Py_ssize_t stop,
                           const double *times) {
    bool stored = true;
    PyThreadState *thread = PyEval_SaveThread();
    for (Py_ssize_t frame = start; stored && frame < stop; frame++) {
        gather(appender, frame, appender->pack, false);
        stored = writer_add(&appender->writer, appender->pack, times ? times[frame - start] : NAN);
    }
    stored = stored && writer_flush(&appender->writer);
    PyEval_RestoreThread(thread);
    release_views(appender, appender->leaf_count);
    if (stored) appender->taken = appender->writer.frame;
    else appender->is_closed = appender->has_failed = true;
    return stored ? Py_NewRef(Py_True) : raise_failure(&appender->writer);
}

/* Queues a copy of the views, and releases those. False if nobody serves the queue any more. */
static PyObject *store_later(FastAppender *appender, double time) {
    pthread_mutex_lock(&appender->mutex);
    bool is_slow = appender->queued >= appender->most_queued ||
                   appender->writer.frame_bytes >= COPIES_WITHOUT_GIL;
    PyThreadState *thread = is_slow ? PyEval_SaveThread() : NULL;
    while (appender->queued >= appender->most_queued && !appender->is_closed)
        pthread_cond_wait(&appender->changed, &appender->mutex);
    Slot *slot = appender->spare;
    if (slot) appender->spare = slot->next, appender->spares--;
    pthread_mutex_unlock(&appender->mutex);

    if (!slot) slot = malloc(sizeof(Slot) + appender->writer.frame_bytes);
    if (slot) {
        slot->next = NULL, slot->time = time;
        gather(appender, -1, slot->bytes, true);
    }
    pthread_mutex_lock(&appender->mutex);
    bool is_taken = slot && !appender->is_closed;
    if (is_taken) {
        *(appender->queued++ ? &appender->last->next : &appender->first) = slot;
        appender->last = slot;
        appender->taken += (int64_t)appender->writer.step;
    } else free(slot);
    if (appender->queued >= appender->most_queued) pthread_cond_broadcast(&appender->changed);
    pthread_mutex_unlock(&appender->mutex);
    if (thread) PyEval_RestoreThread(thread);
    release_views(appender, appender->leaf_count);
    return PyBool_FromLong(is_taken);
}

static PyObject *appender_add(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
    FastAppender *appender = (FastAppender *)self;
    if (count != 3) return PyErr_Format(PyExc_TypeError, "add takes arrays, a frame and a time");
    PyObject *frame = arguments[1], *given = arguments[2];
    int64_t step = (int64_t)appender->writer.step;
    int overflow;
    double time = PyFloat_Check(given) ? PyFloat_AsDouble(given) : NAN;
    if ((given != Py_None && !isfinite(time)) || appender->taken > MOST_FRAME - step)
        return Py_NewRef(Py_False);
    if (frame == Py_None
            ? step != 1
            : !PyLong_CheckExact(frame) ||
                  PyLong_AsLongLongAndOverflow(frame, &overflow) != appender->taken + step)
        return Py_NewRef(Py_False);
    int fits = take_views(appender, arguments[0], 0);
    if (fits <= 0) return fits ? NULL : Py_NewRef(Py_False);
    return appender->most_queued ? store_later(appender, time) : store_now(appender, -1, 0, &time);
}

static PyObject *appender_add_many(PyObject *self, PyObject *arguments) {
    FastAppender *appender = (FastAppender *)self;
    PyObject *stacks, *result = NULL;
    Py_ssize_t count;
    Py_buffer times;
    if (!PyArg_ParseTuple(arguments, "Onz*", &stacks, &count, &times)) return NULL;
    bool is_usable = count > 0 && !appender->most_queued && appender->writer.step == 1 &&
                     appender->taken <= MOST_FRAME - count &&
                     (!times.buf || times.len == 8 * count);
    int fits = is_usable ? take_views(appender, stacks, count) : 0;
    if (fits >= 0) result = fits ? store_now(appender, 0, count, times.buf) : Py_NewRef(Py_False);
    PyBuffer_Release(&times);
    return result;
}

/* With the mutex: waits for a slot. Returns false once the appender is closed or idle, and empty.
 */
static bool await_slot(FastAppender *appender) {
    for (int nap = 0; nap < IDLE_NAPS && !appender->queued && !appender->is_closed; nap++) {
        struct timespec deadline;
        clock_gettime(CLOCK_REALTIME, &deadline);
        deadline.tv_nsec += NAP_NANOSECONDS;
        deadline.tv_sec += deadline.tv_nsec / 1000000000L;
        deadline.tv_nsec %= 1000000000L;
        pthread_cond_timedwait(&appender->changed, &appender->mutex, &deadline);
    }
    return appender->queued;
}

static PyObject *appender_serve(PyObject *self, PyObject *Py_UNUSED(arguments)) {
    FastAppender *appender = (FastAppender *)self;
    Writer *writer = &appender->writer;
    bool stored = true;
    PyThreadState *thread = PyEval_SaveThread();
    pthread_mutex_lock(&appender->mutex);
    while (stored && await_slot(appender)) {
        Slot *slot = appender->first;
        pthread_mutex_unlock(&appender->mutex);
        for (const Leaf *leaf = appender->leaves; leaf < appender->leaves + appender->leaf_count;
             leaf++)
            if (leaf->column) leaf->column->box.data = slot->bytes + leaf->offset;
        stored = writer_add(writer, slot->bytes, slot->time) && writer_flush(writer);
        pthread_mutex_lock(&appender->mutex);
        if (!stored) break;
        appender->first = slot->next, appender->queued--;
        /* Freeing each copy would shrink the heap, and the solver would pay to regrow it. */
        if (appender->spares < SPARE_SLOTS)
            slot->next = appender->spare, appender->spare = slot, appender->spares++;
        else free(slot);
        pthread_cond_broadcast(&appender->changed);
    }
    appender->is_closed = true;
    appender->has_failed = !stored;
    pthread_cond_broadcast(&appender->changed);
    pthread_mutex_unlock(&appender->mutex);
    PyEval_RestoreThread(thread);
    return stored ? Py_NewRef(Py_None) : raise_failure(writer);
}

static PyObject *appender_close(PyObject *self, PyObject *Py_UNUSED(arguments)) {
    FastAppender *appender = (FastAppender *)self;
    pthread_mutex_lock(&appender->mutex);
    appender->is_closed = true;
    pthread_cond_broadcast(&appender->changed);
    pthread_mutex_unlock(&appender->mutex);
    return Py_NewRef(Py_None);
}

static PyObject *appender_collect(PyObject *self, PyObject *Py_UNUSED(arguments)) {
    FastAppender *appender = (FastAppender *)self;
    Writer *writer = &appender->writer;
    PyObject *rows = glue_bytes(writer->rows.data, writer->row_count * sizeof(Row));
    if (rows) writer->row_count = 0;
    return rows;
}

static PyObject *appender_progress(PyObject *self, PyObject *Py_UNUSED(arguments)) {
    FastAppender *appender = (FastAppender *)self;
    if (!appender->most_queued && !require_idle(appender)) return NULL;
    pthread_mutex_lock(&appender->mutex);
    bool has_failed = appender->has_failed;
    long long taken = appender->taken, queued = (long long)appender->queued;
    pthread_mutex_unlock(&appender->mutex);
    return Py_BuildValue("LLN", taken, queued, PyBool_FromLong(has_failed));
}

static PyMethodDef methods[] = {
    {"add", (PyCFunction)(void (*)(void))appender_add, METH_FASTCALL, NULL},
    {"add_many", appender_add_many, METH_VARARGS, NULL},
    {"serve", appender_serve, METH_NOARGS, NULL},
    {"close", appender_close, METH_NOARGS, NULL},
    {"collect", appender_collect, METH_NOARGS, NULL},
    {"progress", appender_progress, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

/* A slot holds a function as `void *`, which POSIX allows and ISO C does not. */
static PyType_Slot slots[] = {
    {Py_tp_new, __extension__(void *) appender_new},
    {Py_tp_dealloc, __extension__(void *) appender_free},
    {Py_tp_methods, methods},
    {0, NULL},
};

PyType_Spec fast_appender_spec = {
    .name = "simlog._codec._native.FastAppender",
    .basicsize = sizeof(FastAppender),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE,
    .slots = slots,
};
