/* What joins the codec to CPython, for all the files of the extension. */
#ifndef SIMLOG_GLUE_H
#define SIMLOG_GLUE_H

/* setup.py asks for the limited API of Python 3.11. Use neither Py_RETURN_NONE and its like nor
 * formats with '#': compiled with the headers of a later Python, they go wrong on 3.11. */
#include <Python.h>
#include <stdlib.h>

#include "tile.h"

/* Imports what the functions below need. Call it once, with the GIL. Returns -1 on an exception. */
int glue_start(void);

/* The type for a NumPy dtype's `kind` and `itemsize`, which must be native-endian.
 * Returns false if the codec has none. */
bool glue_type(char kind, size_t item_size, TileType *type);

/* Describes a buffer that was got with PyBUF_RECORDS or PyBUF_RECORDS_RO, and lives as long as it.
 * Returns false, with an exception set, if the codec does not take its format. */
bool glue_box(const Py_buffer *view, TileBox *box);

/* With the GIL: a copy of the data, as `bytes`. */
PyObject *glue_bytes(const uint8_t *data, size_t size);

/* Tools whose zstd callbacks take the GIL, from any thread. If one fails, its exception goes to
 * `*failure`, which must start as NULL, for glue_raise(). */
TileTools glue_tools(void *scratch, PyObject **failure);

/* With the GIL: raises `failure` and releases it, or if that is NULL, raises Malformed with the
 * status's text. Returns NULL. */
PyObject *glue_raise(TileStatus status, PyObject *failure);

/* With the GIL: (least, greatest, nonfinite), the first two None if no value is finite. */
PyObject *glue_range(const TileRange *range, TileType type);

PyObject *native_append_scalar(PyObject *module, PyObject *const *arguments, Py_ssize_t count);

#endif
