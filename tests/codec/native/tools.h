/* What check.c and the fuzzer lend to the codec. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tile.h"

#define REQUIRE(condition)                                                                         \
    ((condition)                                                                                   \
         ? (void)0                                                                                 \
         : (fprintf(stderr, "%s:%d: not so: %s\n", __FILE__, __LINE__, #condition), abort()))

/* Stands in for zstd, which the cross compiler lacks: a byte and its count, for each run. */
static ptrdiff_t to_runs(void *user, const uint8_t *source, size_t size, uint8_t *target,
                         size_t capacity) {
    (void)user;
    size_t used = 0;
    for (size_t at = 0; at < size; at++) {
        if (used && target[used - 2] == source[at] && target[used - 1] < 255) {
            target[used - 1]++;
            continue;
        }
        if (used + 2 > capacity) return 0;
        target[used++] = source[at];
        target[used++] = 1;
    }
    return (ptrdiff_t)used;
}

static ptrdiff_t from_runs(void *user, const uint8_t *source, size_t size, uint8_t *target,
                           size_t capacity) {
    (void)user;
    size_t used = 0;
    for (size_t at = 0; at + 1 < size; at += 2) {
        if (source[at + 1] > capacity - used) return 0;
        memset(target + used, source[at], source[at + 1]);
        used += source[at + 1];
    }
    return (ptrdiff_t)used;
}

/* The caller frees the scratch. */
static TileTools plain_tools(const TileBox *box) {
    return (TileTools){malloc(tile_scratch_size(box)), to_runs, from_runs, NULL};
}

static void *copy_of(const void *source, size_t size) { return memcpy(malloc(size), source, size); }
