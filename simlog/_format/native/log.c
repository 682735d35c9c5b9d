/* Records, seals, and the memory that reading and writing work in. */
#include "log.h"

#include <pthread.h>

/* A room that has grown beyond this is not kept between calls. */
#define KEPT_BYTES ((size_t)2 << 20)

uint8_t *room_take(Room *room, size_t size) {
    if (room->data && size <= room->capacity) return room->data;
    size_t capacity = size + size / 4 + 64;
    uint8_t *data = realloc(room->data, capacity);
    if (data) *room = (Room){data, capacity};
    return data;
}

/* Frees the rooms that are larger than `most`. */
static void workspace_trim(Workspace *workspace, size_t most) {
    Room *rooms[] = {&workspace->window, &workspace->record,  &workspace->pack,
                     &workspace->tile,   &workspace->context, &workspace->scratch};
    for (size_t n = 0; n < sizeof rooms / sizeof *rooms; n++)
        if (rooms[n]->capacity > most) {
            free(rooms[n]->data);
            *rooms[n] = (Room){0};
        }
}

static void workspace_free(void *workspace) {
    workspace_trim(workspace, 0);
    free(workspace);
}

static pthread_key_t workspace_key;
static bool has_key;

static void make_key(void) { has_key = !pthread_key_create(&workspace_key, workspace_free); }

Workspace *workspace_borrow(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_key);
    Workspace *workspace = has_key ? pthread_getspecific(workspace_key) : NULL;
    if (workspace) pthread_setspecific(workspace_key, NULL);
    return workspace ? workspace : calloc(1, sizeof(Workspace));
}

void workspace_return(Workspace *workspace) {
    workspace_trim(workspace, KEPT_BYTES);
    if (!has_key || pthread_getspecific(workspace_key) ||
        pthread_setspecific(workspace_key, workspace))
        workspace_free(workspace);
}

/* TFRecord's masked CRC-32C. */
static uint32_t checksum(const uint8_t *data, size_t size) { return masked(crc32c(0, data, size)); }

void record_frame(uint8_t *record, size_t size) {
    uint64_t length = size;
    memcpy(record, &length, 8);
    uint32_t head = checksum(record, 8), tail = checksum(record + RECORD_HEAD, size);
    memcpy(record + 8, &head, 4);
    memcpy(record + RECORD_HEAD + size, &tail, 4);
}

bool record_is_sound(const uint8_t *record, size_t size, RecordHead *last) {
    uint64_t length;
    uint32_t head, tail;
    memcpy(&length, record, 8);
    memcpy(&head, record + 8, 4);
    memcpy(&tail, record + RECORD_HEAD + size, 4);
    if (length != last->length || !length) *last = (RecordHead){length, checksum(record, 8)};
    return length == size && head == last->checksum && tail == checksum(record + RECORD_HEAD, size);
}

uint32_t entry_seal(uint64_t marker, uint64_t offset, int64_t frame, uint64_t structure) {
    uint64_t fields[] = {marker, offset, (uint64_t)frame, structure};
    return crc32c(0, fields, sizeof fields);
}

void c_strides(ptrdiff_t *strides, const ptrdiff_t *shape, int ndim, size_t item_size) {
    ptrdiff_t stride = (ptrdiff_t)item_size;
    for (int axis = ndim - 1; axis >= 0; axis--) {
        strides[axis] = stride;
        stride *= shape[axis];
    }
}

size_t context_stride(const TileBox *tile) { return (tile_context_size(tile) + 63) / 64 * 64; }

const NumpyArray *as_numpy_array(PyObject *object) {
    static PyObject *type;
    if (!type) {
        PyObject *numpy = PyImport_ImportModule("numpy");
        type = numpy ? PyObject_GetAttrString(numpy, "ndarray") : NULL;
        Py_XDECREF(numpy);
        PyErr_Clear();
    }
    return (PyObject *)Py_TYPE(object) == type ? (const NumpyArray *)object : NULL;
}

int glue_sizes(PyObject *tuple, ptrdiff_t *sizes) {
    if (!PyTuple_Check(tuple) || PyTuple_Size(tuple) > TILE_MOST_AXES) {
        PyErr_SetString(PyExc_TypeError, "a shape must be a tuple of at most 64 sizes");
        return -1;
    }
    for (Py_ssize_t axis = 0; axis < PyTuple_Size(tuple); axis++)
        sizes[axis] = PyLong_AsSsize_t(PyTuple_GetItem(tuple, axis));
    return PyErr_Occurred() ? -1 : (int)PyTuple_Size(tuple);
}
