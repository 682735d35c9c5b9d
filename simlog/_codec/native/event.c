/* Appends the event of one scalar to a TensorBoard file. summary/_scalars.py has its layout. */
#include "log.h"

#include <errno.h>
#include <float.h>
#include <time.h>
#include <unistd.h>

enum { WALL_TIME_KEY = 0x09, STEP_KEY = 0x10, MOST_TAG_BYTES = 512 };

/* Returns the size of the record. */
static size_t put_event(uint8_t *record, long long step, const char *tag, size_t size,
                        float value) {
    struct timespec now;
    timespec_get(&now, TIME_UTC);
    double wall_time = (double)now.tv_sec + (double)now.tv_nsec / 1e9;
    uint8_t *payload = record + RECORD_HEAD, *at = payload;
    *at++ = WALL_TIME_KEY;
    memcpy(at, &wall_time, sizeof wall_time), at += sizeof wall_time;
    *at++ = STEP_KEY;
    for (; step >= 128; step >>= 7) *at++ = (uint8_t)(step | 128);
    *at++ = (uint8_t)step;
    memcpy(at, tag, size), at += size;
    memcpy(at, &value, sizeof value), at += sizeof value;
    record_frame(record, (size_t)(at - payload));
    return (size_t)(at - payload) + RECORD_OVERHEAD;
}

/* Returns 0, or the number of the error. */
static int write_all(int descriptor, const uint8_t *data, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t count = write(descriptor, data + done, size - done);
        if (count < 0 && errno != EINTR) return errno;
        done += count < 0 ? 0 : (size_t)count;
    }
    return 0;
}

/* Whether `step` comes after the last of `steps`, of which there must be one. */
static bool is_next(PyObject *steps, long long step) {
    Py_ssize_t count = PySequence_Size(steps);
    PyObject *last = count > 0 ? PySequence_GetItem(steps, count - 1) : NULL;
    bool found = last && step > PyLong_AsLongLong(last);
    Py_XDECREF(last);
    return found;
}

/* `curve` is a descriptor, the steps, their method that appends, and the tag's bytes. */
static PyObject *append_to(PyObject *curve, PyObject *given_value, PyObject *given_step) {
    PyObject *note = PyTuple_GetItem(curve, 2), *tag_bytes = PyTuple_GetItem(curve, 3);
    char *tag;
    Py_ssize_t size;
    if (!tag_bytes || PyBytes_AsStringAndSize(tag_bytes, &tag, &size) < 0) return NULL;
    int descriptor = (int)PyLong_AsLong(PyTuple_GetItem(curve, 0));
    double value = PyFloat_AsDouble(given_value);
    int overflows;
    long long step = PyLong_AsLongLongAndOverflow(given_step, &overflows); /* -1 if it does */
    bool suits = fabs(value) <= FLT_MAX && 0 < step && step < LLONG_MAX && size <= MOST_TAG_BYTES &&
                 is_next(PyTuple_GetItem(curve, 1), step);
    if (PyErr_Occurred()) return NULL;
    if (!suits) return Py_NewRef(Py_False);

    uint8_t record[RECORD_OVERHEAD + MOST_TAG_BYTES + 32];
    size_t length = put_event(record, step, tag, (size_t)size, (float)value);
    PyThreadState *thread = PyEval_SaveThread();
    int error = write_all(descriptor, record, length);
    PyEval_RestoreThread(thread);
    if (error) return errno = error, PyErr_SetFromErrno(PyExc_OSError);
    PyObject *noted = PyObject_CallFunctionObjArgs(note, given_step, NULL);
    Py_XDECREF(noted);
    return noted ? Py_NewRef(Py_True) : NULL;
}

/* It runs no bytecode, and so no signal handler comes between the write and its note. */
PyObject *native_append_scalar(PyObject *Py_UNUSED(module), PyObject *const *arguments,
                               Py_ssize_t count) {
    if (count != 4) return PyErr_Format(PyExc_TypeError, "append_scalar takes 4 arguments");
    if (!PyUnicode_CheckExact(arguments[1]) || !PyFloat_Check(arguments[2]) ||
        !PyLong_CheckExact(arguments[3]))
        return Py_NewRef(Py_False);
    PyObject *curve = Py_XNewRef(PyDict_GetItem(arguments[0], arguments[1]));
    if (!curve) return Py_NewRef(Py_False);
    PyObject *result = append_to(curve, arguments[2], arguments[3]);
    Py_DECREF(curve);
    return result;
}
