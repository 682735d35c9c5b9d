/* The contexts of tiles that have been read, so that a later write needs no keyframe again.
 *
 * Each says itself which tile of which write it has reached, so none can be used for another.
 * Threads may share a cache without the GIL: a context is out of it while it is in use. */
#ifndef SIMLOG_TILE_CACHE_H
#define SIMLOG_TILE_CACHE_H

#include "glue.h"

/* One tile of one write. All zeros is none. */
typedef struct {
    uint64_t marker, offset, seal, block;
} TileId;

typedef struct {
    TileId reached;
    size_t size;
    _Alignas(16) uint8_t context[];
} CachedTile;

typedef struct TileCache TileCache;

/* The cache in a capsule from new_tile_cache(), or NULL for None. Returns false on an exception. */
bool tile_cache_of(PyObject *capsule, TileCache **cache);

/* Takes out a context of `size` bytes: the one that was last put back for this block, or else one
 * that has reached nothing. NULL without memory. */
CachedTile *tile_cache_take(TileCache *cache, uint64_t block, size_t size);
void tile_cache_put(TileCache *cache, uint64_t block, CachedTile *tile);

#endif
