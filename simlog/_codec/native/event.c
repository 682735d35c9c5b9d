/* Appends the event of one scalar to a TensorBoard file. summary/_scalars.py has its layout. */
#include "log.h"

#include <errno.h>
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
    PyObject *last = PySequence_Size(steps) > 0 ? PySequence_GetItem(steps, -1) : NULL;
    bool found = last && step > PyLong_AsLongLong(last);
    Py_XDECREF(last);
    return found;
}

/* It runs no bytecode, and so no signal handler comes between the write and its note. */
PyObject *native_append_scalar(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *curves, *tag, *steps, *tag_bytes;
    double value;
    long long step;
    int descriptor;
    if (!PyArg_ParseTuple(arguments, "O!UdL", &PyDict_Type, &curves, &tag, &value, &step))
        return NULL;
    PyObject *curve = PyDict_GetItem(curves, tag);
    if (!curve) return Py_NewRef(Py_False);
    if (!PyArg_ParseTuple(curve, "iOS", &descriptor, &steps, &tag_bytes)) return NULL;
    size_t size = (size_t)PyBytes_Size(tag_bytes);
    if (step < 1 || size > MOST_TAG_BYTES || !is_next(steps, step))
        return PyErr_Occurred() ? NULL : Py_NewRef(Py_False);

    uint8_t record[RECORD_OVERHEAD + MOST_TAG_BYTES + 32];
    size = put_event(record, step, PyBytes_AsString(tag_bytes), size, (float)value);
    Py_INCREF(steps);
    PyThreadState *thread = PyEval_SaveThread();
    int error = write_all(descriptor, record, size);
    PyEval_RestoreThread(thread);
    PyObject *noted = error ? NULL : PyObject_CallMethod(steps, "append", "L", step);
    Py_DECREF(steps);
    if (error) return errno = error, PyErr_SetFromErrno(PyExc_OSError);
    Py_XDECREF(noted);
    return noted ? Py_NewRef(Py_True) : NULL;
}
