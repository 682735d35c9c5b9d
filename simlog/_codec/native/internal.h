/* What the codec's files share among themselves. */
#ifndef SIMLOG_INTERNAL_H
#define SIMLOG_INTERNAL_H

#include <float.h>
#include <math.h>
#include <stdatomic.h>
#include <string.h>

#include "tile.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__ || FLT_EVAL_METHOD == 2 || defined(__FAST_MATH__)
#error "The codec needs a little-endian processor and strict IEEE 754 arithmetic."
#endif

/* For functions whose callers pass constants, from which the compiler makes special loops. */
#define SPECIALISED static inline __attribute__((always_inline))

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

enum {
    CODEC_RAW = 0,
    CODEC_PLANES = 5,
    CODEC_PLANES_ZSTD,
    CODEC_ZSTD,
    CODEC_SHUFFLED_ZSTD,
    CODEC_CHANGES_ZSTD = 10 /* In a log, 9 begins an entry. */
};

enum {
    MOST_COMPONENTS = 9,
    MOST_SAMPLE = 4608, /* values on which predictors are tried */
    MARGIN = 1024       /* bytes after each buffer, for loops that work in whole groups */
};

/* A tile as the codec sees it: a plane for each component, with three axes. */
typedef struct {
    size_t axes[3];
    size_t count; /* values in a plane */
    size_t planes;
    size_t value_size; /* half the item's for complex numbers */
    size_t lane_size;  /* values are widened to 4 or 8 bytes */
    size_t raw_size;
    size_t most_history;
    bool is_float, is_signed;
} Geometry;

/* The last writes of a tile as they decode, in a ring. Each is its planes, widened to lanes. */
typedef struct {
    uint64_t writes; /* since the keyframe */
    double step;     /* of the last lossy plane, or 0 */
    uint64_t ring[];
} Context;

/* One call's arguments, and its parts of the scratch. */
typedef struct {
    Geometry geometry;
    const TileBox *box;
    const TileTools *tools;
    Context *context;
    void *values;        /* all planes */
    void *work[4];       /* a plane each */
    void *widths;        /* for a plane's groups, their groups and so on, and a byte a value */
    void *sample[4];     /* MOST_SAMPLE lanes each */
    uint8_t *flat;       /* the tile's bytes in C order */
    uint8_t *streams[2]; /* a payload's two sections, or other bytes of a tile's size */
} Job;

/* The kernels/ folder, compiled for one lane size and one kind of processor. */
typedef struct {
    TileStatus (*encode)(const Job *job, TileMethod method, TileLoss loss, TileHint *hint,
                         uint8_t *payload, size_t *size, TileRange *range);
    TileStatus (*decode)(const Job *job, const uint8_t *payload, size_t size);
    void (*recall)(const Job *job);
    void (*range)(const TileBox *box, const Geometry *geometry, TileRange *range);
} Kernels;

extern const Kernels kernels_32, kernels_64, kernels_32_avx2, kernels_64_avx2;

/* Walks two boxes of one shape row by row. Axes are joined where both boxes allow it. */
typedef struct {
    size_t length;       /* items in a row */
    ptrdiff_t step[2];   /* between the items of a row */
    ptrdiff_t offset[2]; /* of the current row */
    int ndim;
    struct {
        ptrdiff_t length, index, stride[2];
    } axes[TILE_MOST_AXES + 1]; /* the innermost first */
} Rows;

bool rows_start(Rows *rows, const ptrdiff_t *first_strides, const ptrdiff_t *second_strides,
                const ptrdiff_t *shape, int ndim, size_t item_size);

/* Moves to the next row, if there is one. */
static inline bool rows_next(Rows *rows) {
    for (int axis = 1; axis < rows->ndim; axis++) {
        bool wraps = ++rows->axes[axis].index == rows->axes[axis].length;
        ptrdiff_t move = wraps ? 1 - rows->axes[axis].length : 1;
        rows->offset[0] += move * rows->axes[axis].stride[0];
        rows->offset[1] += move * rows->axes[axis].stride[1];
        if (!wraps) return true;
        rows->axes[axis].index = 0;
    }
    return false;
}

void row_copy(uint8_t *target, ptrdiff_t target_step, const uint8_t *source, ptrdiff_t source_step,
              size_t length, size_t item_size);

size_t estimate_lz(const uint8_t *data, size_t size, size_t enough);

extern atomic_bool portable_only;

static inline bool is_portable(void) {
    return atomic_load_explicit(&portable_only, memory_order_relaxed);
}

/* A memcpy() for rows and tiles. The C library's uses `rep movsb` from 2 KiB on, which AMD's
 * processors run several times slower at some distances between the two. */
SPECIALISED void copy_bytes(void *target, const void *source, size_t size) {
    typedef uint8_t Piece __attribute__((vector_size(32), aligned(1), may_alias));
    if (size < sizeof(Piece) || size >= 1 << 20) {
        memcpy(target, source, size);
        return;
    }
    uint8_t *to = target;
    const uint8_t *from = source;
    size_t last = size - sizeof(Piece);
    _Pragma("GCC unroll 4") for (size_t at = 0; at < last; at += sizeof(Piece)) *
        (Piece *)(to + at) = *(const Piece *)(from + at);
    *(Piece *)(to + last) = *(const Piece *)(from + last);
}

static inline uint64_t load_word(const void *source) {
    uint64_t word;
    memcpy(&word, source, sizeof word);
    return word;
}

static inline void store_word(void *target, uint64_t word) { memcpy(target, &word, sizeof word); }

#endif
