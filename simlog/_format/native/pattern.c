/* Takes the arrays out of a state that is shaped like an earlier one, which spares the walk in
 * Python. A pattern is (type, convert, detail, children):
 *
 *   an array         convert is None, and detail is its dtype
 *   another leaf     convert gives its array or None
 *   a list or tuple  detail is None
 *   any other struct detail is its keys, and convert, unless it is a dict, gives one or None */
#include "log.h"

/* Each returns 1 for a match, 0 for none, and -1 on an exception. */
static int match(PyObject *pattern, PyObject *value, PyObject *arrays);

static int match_sequence(PyObject *children, PyObject *sequence, PyObject *arrays) {
    bool is_list = PyList_Check(sequence);
    Py_ssize_t count = Py_SIZE(children);
    int found = 1;
    for (Py_ssize_t n = 0; found == 1; n++) {
        /* A child's `convert` may have changed the sequence. */
        if (Py_SIZE(sequence) != count) return 0;
        if (n == count) break;
        PyObject *child =
            Py_NewRef(is_list ? PyList_GetItem(sequence, n) : PyTuple_GetItem(sequence, n));
        found = match(PyTuple_GetItem(children, n), child, arrays);
        Py_DECREF(child);
    }
    return found;
}

static int match_dict(PyObject *keys, PyObject *children, PyObject *dict, PyObject *arrays) {
    Py_ssize_t count = Py_SIZE(keys), position = 0;
    int found = PyDict_CheckExact(dict) && PyDict_Size(dict) == count;
    for (Py_ssize_t n = 0; found == 1 && n < count; n++) {
        PyObject *key, *child, *known = PyTuple_GetItem(keys, n);
        if (!PyDict_Next(dict, &position, &key, &child) || Py_TYPE(key) != Py_TYPE(known)) return 0;
        Py_INCREF(child);
        found = key == known ? 1 : PyObject_RichCompareBool(key, known, Py_EQ);
        if (found == 1) found = match(PyTuple_GetItem(children, n), child, arrays);
        Py_DECREF(child);
    }
    return found;
}

static int match_array(PyObject *dtype, PyObject *array, PyObject *arrays) {
    const NumpyArray *own = as_numpy_array(array);
    int found = own && own->dtype == dtype;
    /* They are needed next, and each would be a wait for memory of its own. */
    if (found) __builtin_prefetch(own->data), __builtin_prefetch(own->shape);
    return found && PyList_Append(arrays, array) < 0 ? -1 : found;
}

static int match(PyObject *pattern, PyObject *value, PyObject *arrays) {
    if ((PyObject *)Py_TYPE(value) != PyTuple_GetItem(pattern, 0)) return 0;
    PyObject *convert = PyTuple_GetItem(pattern, 1), *detail = PyTuple_GetItem(pattern, 2);
    PyObject *children = PyTuple_GetItem(pattern, 3);
    value =
        convert == Py_None ? Py_NewRef(value) : PyObject_CallFunctionObjArgs(convert, value, NULL);
    if (!value) return -1;
    int found = value == Py_None      ? 0
                : children == Py_None ? match_array(detail, value, arrays)
                : detail == Py_None   ? match_sequence(children, value, arrays)
                                      : match_dict(detail, children, value, arrays);
    Py_DECREF(value);
    return found;
}

PyObject *native_match(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count) {
    if (count != 2 || !PyTuple_CheckExact(arguments[0]))
        return PyErr_Format(PyExc_TypeError, "match takes a pattern and a state");
    PyObject *arrays = PyList_New(0);
    int found = arrays ? match(arguments[0], arguments[1], arrays) : -1;
    if (found == 1) return arrays;
    Py_XDECREF(arrays);
    return found ? NULL : Py_NewRef(Py_None);
}
