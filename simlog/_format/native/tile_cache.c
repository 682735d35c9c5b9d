#include "tile_cache.h"

#include <stdatomic.h>

#include "log.h"

/* Both suffice for a frame of 64 MiB, whose contexts hold three writes. */
enum { SLOTS = 4096, MOST_BYTES = 200 << 20 };

struct TileCache {
    atomic_size_t bytes;
    _Atomic(CachedTile *) slots[SLOTS]; /* by the block's number, modulo their count */
};

static const char CAPSULE[] = "simlog._codec._native.TileCache";

static void drop(TileCache *cache, CachedTile *tile) {
    if (tile) cache->bytes -= tile->size;
    free(tile);
}

static void drop_all(TileCache *cache) {
    for (size_t n = 0; n < SLOTS; n++)
        if (cache->slots[n]) drop(cache, atomic_exchange(&cache->slots[n], NULL));
}

static void free_capsule(PyObject *capsule) {
    TileCache *cache = PyCapsule_GetPointer(capsule, CAPSULE);
    drop_all(cache);
    free(cache);
}

PyObject *native_new_tile_cache(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    TileCache *cache = calloc(1, sizeof(TileCache));
    if (!cache) return PyErr_NoMemory();
    PyObject *capsule = PyCapsule_New(cache, CAPSULE, free_capsule);
    if (!capsule) free(cache);
    return capsule;
}

bool tile_cache_of(PyObject *capsule, TileCache **cache) {
    *cache = capsule == Py_None ? NULL : PyCapsule_GetPointer(capsule, CAPSULE);
    return *cache || capsule == Py_None;
}

CachedTile *tile_cache_take(TileCache *cache, uint64_t block, size_t size) {
    CachedTile *tile = atomic_exchange(&cache->slots[block % SLOTS], NULL);
    if (tile && tile->size == size) return tile;
    drop(cache, tile);
    if (cache->bytes + size > MOST_BYTES) drop_all(cache);
    if (!(tile = malloc(sizeof(CachedTile) + size))) return NULL;
    tile->reached = (TileId){0};
    tile->size = size;
    cache->bytes += size;
    return tile;
}

void tile_cache_put(TileCache *cache, uint64_t block, CachedTile *tile) {
    drop(cache, atomic_exchange(&cache->slots[block % SLOTS], tile));
}
