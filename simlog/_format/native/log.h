/* The log, as far as its hot paths need it. docs/format.md has the bytes.
 *
 * The Python in simlog/_format/log reads and writes all of it. reader.c and writer.c do the common
 * cases again, quickly and without the GIL, and leave the rest and every report of damage to it. */
#ifndef SIMLOG_LOG_H
#define SIMLOG_LOG_H

#include "glue.h"

#include <string.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "The compiled core is for little-endian machines."
#endif

enum { RECORD_HEAD = 12, RECORD_OVERHEAD = 16, MOST_KEYFRAMES = 1024, MOST_ENTRY_BYTES = 1 << 26 };

/* The bits of a write entry's first byte. */
enum {
    ENTRY_TIMED = 1,
    ENTRY_FULL = 2,
    ENTRY_SHAPED = 4,
    ENTRY_TILED = 8,
    ENTRY_CHAINED = 16,
    ENTRY_PARTED = 32,
    ENTRY_TABLE = 64,
    ENTRY_WRITE = 0x80
};

/* A row of a table is a pack, perhaps a time, and a check. */
enum { TABLE_ROWS = 1024, TIME_BYTES = 8, CHECK_BYTES = 4 };

/* A row's check is the CRC-32C of the bytes before it, plus this. */
static inline uint32_t row_salt(uint64_t marker, uint64_t offset, int64_t frame,
                                uint64_t structure) {
    return (uint32_t)(marker + offset + (uint64_t)frame + structure);
}

/* How an object of exactly the type `numpy.ndarray` begins. NumPy's own macros compile these
 * places into every extension, so they are part of its binary interface. To ask for a buffer
 * instead takes longer than to store a tiny leaf. */
typedef struct {
    PyObject_HEAD char *data;
    int ndim;
    Py_ssize_t *shape, *strides;
    PyObject *base, *dtype;
    int flags;
} NumpyArray;

enum { NUMPY_C_CONTIGUOUS = 1 };

/* With the GIL: NULL for an object of any other type. */
const NumpyArray *as_numpy_array(PyObject *object);

/* The bits of a column's first byte. */
enum { COLUMN_RANGED = 1, COLUMN_LOSSY = 2, COLUMN_LIMITED = 8, COLUMN_RESERVED = 0xF4 };

/* A row of the index, laid out as the catalog keeps it. */
typedef struct {
    int64_t frame;
    uint64_t structure, segment, offset, length, blocks;
    double time;
} Row;

/* Memory that grows on demand. Start it zeroed, and free() its data. */
typedef struct {
    uint8_t *data;
    size_t capacity;
} Room;

/* Makes the room at least `size` bytes and keeps what it holds. Returns NULL without memory. */
uint8_t *room_take(Room *room, size_t size);

/* What one call works in. Fresh pages cost more than coding a tile, so each thread keeps one. */
typedef struct {
    Room window, record, pack, tile, context, scratch;
} Workspace;

/* Returns NULL without memory. A call that interrupts another gets a workspace of its own. */
Workspace *workspace_borrow(void);
void workspace_return(Workspace *workspace);

/* A record's checksum, from the CRC-32C. */
static inline uint32_t masked(uint32_t crc) { return ((crc >> 15) | (crc << 17)) + 0xA282EAD8u; }

/* Writes the framing around the `size` bytes at `record + RECORD_HEAD`. */
void record_frame(uint8_t *record, size_t size);

/* A length and its checksum. Start it zeroed. */
typedef struct {
    uint64_t length;
    uint32_t checksum;
} RecordHead;

/* Whether `record` is one sound record with `size` bytes of payload. Successive records often have
 * one length, whose checksum is kept in `last`. */
bool record_is_sound(const uint8_t *record, size_t size, RecordHead *last);

/* What ties a write entry to its segment, its place, its frame and its structure. */
uint32_t entry_seal(uint64_t marker, uint64_t offset, int64_t frame, uint64_t structure);

/* The strides of an array in C order. */
void c_strides(ptrdiff_t *strides, const ptrdiff_t *shape, int ndim, size_t item_size);

/* The distance between the contexts of a leaf's tiles, given its largest tile. */
size_t context_stride(const TileBox *tile);

/* Reads a tuple of at most TILE_MOST_AXES sizes. Returns its length, or -1 on an exception. */
int glue_sizes(PyObject *tuple, ptrdiff_t *sizes);

/* The parts of the module. _native.pyi describes them. */
PyObject *native_read_writes(PyObject *module, PyObject *arguments);
PyObject *native_read_region(PyObject *module, PyObject *arguments);
PyObject *native_new_tile_cache(PyObject *module, PyObject *arguments);
PyObject *native_are_alike(PyObject *module, PyObject *rows);
PyObject *native_encode_tiles(PyObject *module, PyObject *arguments);
PyObject *native_match(PyObject *module, PyObject *const *arguments, Py_ssize_t count);
extern PyType_Spec fast_appender_spec;

#endif
