#include "glue.h"

#include <string.h>

/* Set once, and kept for the life of the process. */
static PyObject *zstd_contexts, *zstd_decompress, *malformed;

/* Returns NULL on an exception. */
static PyObject *import_from(const char *module_name, const char *name) {
    PyObject *module = PyImport_ImportModule(module_name);
    PyObject *found = module ? PyObject_GetAttrString(module, name) : NULL;
    Py_XDECREF(module);
    return found;
}

int glue_start(void) {
    bool found = (zstd_contexts = import_from("simlog._codec._zstd", "_contexts")) &&
                 (zstd_decompress = import_from("simlog._codec._zstd", "decompress")) &&
                 (malformed = import_from("simlog.errors", "Malformed"));
    return found ? 0 : -1;
}

bool glue_type(char kind, size_t item_size, TileType *type) {
    static const char kinds[] = "iiiiuuuuffcc";
    for (*type = TILE_INT8; *type <= TILE_COMPLEX128; (*type)++)
        if (kinds[*type] == (kind == 'b' ? 'u' : kind) && tile_item_size(*type) == item_size)
            return true;
    return false;
}

bool glue_box(const Py_buffer *view, TileBox *box) {
    const char *format = view->format + strspn(view->format, "@=<");
    char kind = 0;
    if (!strcmp(format, "Zf") || !strcmp(format, "Zd")) kind = 'c';
    else if (strlen(format) != 1) kind = 0;
    else if (strchr("fd", *format)) kind = 'f';
    else if (strchr("bhilq", *format)) kind = 'i';
    else if (strchr("?BHILQ", *format)) kind = 'u';
    *box = (TileBox){view->buf, TILE_UINT8, view->ndim, view->shape, view->strides};
    if (glue_type(kind, (size_t)view->itemsize, &box->type)) return true;
    PyErr_Format(PyExc_TypeError, "tiles cannot hold items of the format '%s'", view->format);
    return false;
}

PyObject *glue_bytes(const uint8_t *data, size_t size) {
    return PyBytes_FromStringAndSize((const char *)data, (Py_ssize_t)size);
}

/* Moves the current exception to `*failure`, which keeps only the first. */
static void keep_failure(PyObject **failure) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    if (traceback) PyException_SetTraceback(value, traceback);
    if (!*failure) *failure = Py_NewRef(value);
    Py_XDECREF(type);
    Py_XDECREF(value);
    Py_XDECREF(traceback);
}

/* It runs no bytecode, and so no signal handler, which would find an appender in mid-write. */
static PyObject *compressed(const uint8_t *source, size_t size) {
    PyObject *compressor = PyObject_GetAttrString(zstd_contexts, "compressor");
    PyObject *result =
        compressor ? PyObject_CallMethod(compressor, "compress", "N", glue_bytes(source, size))
                   : NULL;
    Py_XDECREF(compressor);
    return result;
}

/* The source is copied, as a traceback may outlive it. */
static ptrdiff_t call_zstd(bool compresses, PyObject **failure, const uint8_t *source, size_t size,
                           uint8_t *target, size_t capacity) {
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *result = compresses
                           ? compressed(source, size)
                           : PyObject_CallFunction(zstd_decompress, "Nn", glue_bytes(source, size),
                                                   (Py_ssize_t)capacity);
    Py_ssize_t found = result ? PyBytes_Size(result) : -1;
    if (found < 0) keep_failure(failure);
    else if ((size_t)found > capacity) found = 0;
    else memcpy(target, PyBytes_AsString(result), (size_t)found);
    Py_XDECREF(result);
    PyGILState_Release(state);
    return found;
}

static ptrdiff_t compress(void *user, const uint8_t *source, size_t size, uint8_t *target,
                          size_t capacity) {
    return call_zstd(true, user, source, size, target, capacity);
}

static ptrdiff_t decompress(void *user, const uint8_t *source, size_t size, uint8_t *target,
                            size_t capacity) {
    return call_zstd(false, user, source, size, target, capacity);
}

TileTools glue_tools(void *scratch, PyObject **failure) {
    return (TileTools){scratch, compress, decompress, failure};
}

PyObject *glue_raise(TileStatus status, PyObject *failure) {
    if (failure) PyErr_SetObject((PyObject *)Py_TYPE(failure), failure);
    else PyErr_SetString(malformed, tile_status_text(status));
    Py_XDECREF(failure);
    return NULL;
}

PyObject *glue_range(const TileRange *range, TileType type) {
    unsigned long long nonfinite = range->nonfinite;
    TileNumber least = range->least, greatest = range->greatest;
    if (!range->finite) return Py_BuildValue("OOK", Py_None, Py_None, nonfinite);
    if (type >= TILE_FLOAT32)
        return Py_BuildValue("ddK", least.as_float, greatest.as_float, nonfinite);
    if (type <= TILE_INT64)
        return Py_BuildValue("LLK", (long long)least.as_signed, (long long)greatest.as_signed,
                             nonfinite);
    return Py_BuildValue("KKK", (unsigned long long)least.as_unsigned,
                         (unsigned long long)greatest.as_unsigned, nonfinite);
}
