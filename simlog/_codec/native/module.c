/* The module simlog._codec._native. _native.pyi describes its functions. */
#include "log.h"

/* A tile's buffer, and the memory that one call on it needs. */
typedef struct {
    Py_buffer view, context;
    TileBox box;
    void *scratch;
} Call;

static void end_call(Call *call) {
    PyBuffer_Release(&call->view);
    PyBuffer_Release(&call->context);
    free(call->scratch);
}

/* Gets a writable, aligned buffer of `size` bytes, or leaves `view` empty for None. */
static bool get_state(PyObject *object, Py_buffer *view, size_t size, const char *name) {
    if (object == Py_None) return true;
    if (PyObject_GetBuffer(object, view, PyBUF_WRITABLE) < 0) return false;
    if ((size_t)view->len == size && (uintptr_t)view->buf % 8 == 0) return true;
    PyErr_Format(PyExc_ValueError, "the %s must be %zu aligned bytes", name, size);
    return false;
}

/* Fills a zeroed call. Returns false on an exception. Either way, end_call() must follow. */
static bool start_call(Call *call, PyObject *tile, int flags, PyObject *context) {
    if (PyObject_GetBuffer(tile, &call->view, flags) < 0 || !glue_box(&call->view, &call->box))
        return false;
    if (!tile_raw_size(&call->box)) {
        PyErr_SetString(PyExc_ValueError, tile_status_text(TILE_BAD_BOX));
        return false;
    }
    if (!get_state(context, &call->context, tile_context_size(&call->box), "context")) return false;
    call->scratch = malloc(tile_scratch_size(&call->box));
    return call->scratch || PyErr_NoMemory();
}

static PyObject *native_crc32c(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer data;
    unsigned int crc = 0;
    if (!PyArg_ParseTuple(arguments, "y*|I", &data, &crc)) return NULL;
    /* Winning the GIL back can take longer than a short checksum. */
    PyThreadState *thread = data.len > 32768 ? PyEval_SaveThread() : NULL;
    crc = crc32c(crc, data.buf, (size_t)data.len);
    if (thread) PyEval_RestoreThread(thread);
    PyBuffer_Release(&data);
    return PyLong_FromUnsignedLong(crc);
}

static PyObject *native_context_size(PyObject *Py_UNUSED(module), PyObject *tile) {
    Call call = {0};
    bool started = start_call(&call, tile, PyBUF_RECORDS_RO, Py_None);
    PyObject *size = started ? PyLong_FromSize_t(tile_context_size(&call.box)) : NULL;
    end_call(&call);
    return size;
}

static PyObject *native_encode_tile(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *tile, *context = Py_None, *hint_object = Py_None, *payload = NULL, *result = NULL;
    int method;
    double bound = 0;
    if (!PyArg_ParseTuple(arguments, "Oi|dOO", &tile, &method, &bound, &context, &hint_object))
        return NULL;
    if (method < TILE_NONE || method > TILE_SMALL)
        return PyErr_Format(PyExc_ValueError, "the method %d is unknown", method);
    Call call = {0};
    Py_buffer hint = {0};
    if (start_call(&call, tile, PyBUF_RECORDS_RO, context) &&
        get_state(hint_object, &hint, sizeof(TileHint), "hint") &&
        (payload = PyBytes_FromStringAndSize(NULL, call.view.len + 1))) {
        PyObject *failure = NULL;
        TileTools tools = glue_tools(call.scratch, &failure);
        TileRange range = {0};
        uint8_t *target = (uint8_t *)PyBytes_AsString(payload);
        size_t size;
        PyThreadState *thread = PyEval_SaveThread();
        TileStatus status = tile_encode(&call.box, (TileMethod)method, tile_loss(bound),
                                        call.context.buf, hint.buf, &tools, target, &size, &range);
        PyEval_RestoreThread(thread);
        result = status != TILE_OK ? glue_raise(status, failure)
                                   : Py_BuildValue("NN", glue_bytes(target, size),
                                                   glue_range(&range, call.box.type));
    }
    Py_XDECREF(payload);
    PyBuffer_Release(&hint);
    end_call(&call);
    return result;
}

static PyObject *native_decode_tile(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *out, *context = Py_None, *result = NULL;
    Py_buffer payload;
    int fill = 1;
    if (!PyArg_ParseTuple(arguments, "y*O|Op", &payload, &out, &context, &fill)) return NULL;
    Call call = {0};
    if (start_call(&call, out, fill ? PyBUF_RECORDS : PyBUF_RECORDS_RO, context)) {
        PyObject *failure = NULL;
        TileTools tools = glue_tools(call.scratch, &failure);
        if (!fill) call.box.data = NULL;
        PyThreadState *thread = PyEval_SaveThread();
        TileStatus status =
            tile_decode(payload.buf, (size_t)payload.len, &call.box, call.context.buf, &tools);
        PyEval_RestoreThread(thread);
        result = status != TILE_OK ? glue_raise(status, failure) : Py_NewRef(Py_None);
    }
    PyBuffer_Release(&payload);
    end_call(&call);
    return result;
}

static PyObject *native_value_range(PyObject *Py_UNUSED(module), PyObject *array) {
    Py_buffer view;
    TileBox box;
    PyObject *result = NULL;
    if (PyObject_GetBuffer(array, &view, PyBUF_RECORDS_RO) < 0) return NULL;
    if (glue_box(&view, &box)) {
        TileRange range = {0};
        PyThreadState *thread = PyEval_SaveThread();
        tile_range(&box, &range);
        PyEval_RestoreThread(thread);
        result = glue_range(&range, box.type);
    }
    PyBuffer_Release(&view);
    return result;
}

static PyObject *native_use_portable(PyObject *Py_UNUSED(module), PyObject *portable) {
    int truth = PyObject_IsTrue(portable);
    if (truth < 0) return NULL;
    tile_use_portable(truth);
    return Py_NewRef(Py_None);
}

static PyMethodDef functions[] = {
    {"crc32c", native_crc32c, METH_VARARGS, NULL},
    {"context_size", native_context_size, METH_O, NULL},
    {"encode_tile", native_encode_tile, METH_VARARGS, NULL},
    {"decode_tile", native_decode_tile, METH_VARARGS, NULL},
    {"value_range", native_value_range, METH_O, NULL},
    {"encode_tiles", native_encode_tiles, METH_VARARGS, NULL},
    {"read_writes", native_read_writes, METH_VARARGS, NULL},
    {"new_tile_cache", native_new_tile_cache, METH_NOARGS, NULL},
    {"are_alike", native_are_alike, METH_O, NULL},
    {"read_region", native_read_region, METH_VARARGS, NULL},
    {"match", (PyCFunction)(void (*)(void))native_match, METH_FASTCALL, NULL},
    {"append_scalar", (PyCFunction)(void (*)(void))native_append_scalar, METH_FASTCALL, NULL},
    {"use_portable", native_use_portable, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "simlog._codec._native",
                                 .m_size = -1, .m_methods = functions};

PyMODINIT_FUNC PyInit__native(void) {
    PyObject *module = glue_start() < 0 ? NULL : PyModule_Create(&definition);
    PyObject *appender_type = module ? PyType_FromSpec(&fast_appender_spec) : NULL;
    if (!appender_type || PyModule_AddObjectRef(module, "FastAppender", appender_type) < 0 ||
        PyModule_AddIntConstant(module, "HINT_SIZE", sizeof(TileHint)) < 0)
        Py_CLEAR(module);
    Py_XDECREF(appender_type);
    return module;
}
