/* The tile codec: one N-dimensional box of a leaf to bytes and back. docs/tiles.md has the format.
 *
 * Nothing here allocates, locks or knows Python. Threads may call at once, each with its own
 * scratch. Payloads are not trusted; boxes and the sizes of buffers are. */
#ifndef SIMLOG_TILE_H
#define SIMLOG_TILE_H

#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TILE_MOST_AXES 64
#define TILE_MOST_BYTES ((size_t)4 << 20)

/* Native-endian. Bool is TILE_UINT8. */
typedef enum {
    TILE_INT8,
    TILE_INT16,
    TILE_INT32,
    TILE_INT64,
    TILE_UINT8,
    TILE_UINT16,
    TILE_UINT32,
    TILE_UINT64,
    TILE_FLOAT32,
    TILE_FLOAT64,
    TILE_COMPLEX64,
    TILE_COMPLEX128
} TileType;

typedef enum { TILE_NONE, TILE_FAST, TILE_SMALL } TileMethod;

typedef enum {
    TILE_OK,
    TILE_BAD_BOX,       /* empty, over TILE_MOST_BYTES, or with too many axes */
    TILE_UNKNOWN_CODEC, /* the first byte is not 0, 5 to 8 or 10 */
    TILE_MALFORMED,
    TILE_NEEDS_CONTEXT, /* predicted from more writes than the context holds */
    TILE_ZSTD_FAILED    /* the callback is missing or returned -1 */
} TileStatus;

/* A box inside an array. Strides are in bytes, and may be negative; `data` may be unaligned. */
typedef struct {
    void *data;
    TileType type;
    int ndim;
    const ptrdiff_t *shape;
    const ptrdiff_t *strides;
} TileBox;

/* Turns `source` into at most `capacity` bytes at `target`, and returns their count. It returns 0
 * if they do not fit or `source` is malformed, and -1 for a failure of its own. */
typedef ptrdiff_t TileZstdCall(void *user, const uint8_t *source, size_t size, uint8_t *target,
                               size_t capacity);

/* What a thread lends to the codec for one call. */
typedef struct {
    void *scratch;            /* tile_scratch_size() bytes, of any alignment and content */
    TileZstdCall *compress;   /* to one frame that states its size; NULL to do without zstd */
    TileZstdCall *decompress; /* likewise from one frame */
    void *user;
} TileTools;

/* The encoder's recent choices for one leaf, which spare it most searches. Start it zeroed, and
 * give it to one thread at a time. Its content affects the size, and never the values. */
typedef struct {
    uint8_t choices[9][4][8];
} TileHint;

/* The member in use follows the type. */
typedef union {
    int64_t as_signed;
    uint64_t as_unsigned;
    double as_float;
} TileNumber;

/* `least` and `greatest` are of the finite values, and zero if there are none. Start it zeroed:
 * each call widens it. Complex numbers count as their two parts. */
typedef struct {
    TileNumber least, greatest;
    uint64_t finite, nonfinite;
} TileRange;

/* What a tile of float32 or float64 may lose. No value decodes to one beyond those of its plane.
 * Nor does one from `least` to `greatest` leave that range; the others are missing cells. */
typedef struct {
    double bound; /* the error allowed; 0 for none */
    double least, greatest;
} TileLoss;

static inline TileLoss tile_loss(double bound) { return (TileLoss){bound, -INFINITY, INFINITY}; }

/* Continues the CRC-32C `crc`, which is 0 at the start. */
uint32_t crc32c(uint32_t crc, const void *data, size_t size);

/* The CRCs of `count` pieces of `size` bytes that lie `apart`. */
void crc32c_each(uint32_t *crcs, size_t count, const uint8_t *data, size_t size, size_t apart);

/* Copies between two boxes of one shape that do not overlap. NULL strides mean C order. */
void box_copy(void *target, const ptrdiff_t *target_strides, const void *source,
              const ptrdiff_t *source_strides, const ptrdiff_t *shape, int ndim, size_t item_size);

size_t tile_item_size(TileType type);

/* Whether the box has data, which lies in C order without gaps. */
bool tile_is_dense(const TileBox *box);

/* The sizes for a box's type and shape, or 0 if it cannot be a tile. The scratch size is also
 * enough for every tile of the same type with no more items. */
size_t tile_raw_size(const TileBox *box);
size_t tile_scratch_size(const TileBox *box);
size_t tile_context_size(const TileBox *box);

/* Forgets the earlier writes: call it before a keyframe. A context belongs to one type and shape,
 * is aligned as by malloc, and must also be reset after a call with it has failed. */
void tile_context_reset(void *context);

/* Writes at most tile_raw_size() + 1 bytes to `payload`, and their count to `size`.
 * `loss` applies whatever the method.
 * `context`, `hint` and `range` may be NULL. `range` takes in the values as they were given. */
TileStatus tile_encode(const TileBox *box, TileMethod method, TileLoss loss, void *context,
                       TileHint *hint, const TileTools *tools, uint8_t *payload, size_t *size,
                       TileRange *range);

/* Fills the box. With `box->data` NULL it only moves the context on. `context` may be NULL. */
TileStatus tile_decode(const uint8_t *payload, size_t size, const TileBox *box, void *context,
                       const TileTools *tools);

/* Fills the box with the last write that `context` has taken in, of which there must be one. */
TileStatus tile_recall(const TileBox *box, void *context, const TileTools *tools);

/* Widens `range` by a box of any size. */
void tile_range(const TileBox *box, TileRange *range);

/* Widens `range` by another of the same type. */
void tile_range_merge(TileRange *range, const TileRange *other, TileType type);

/* A phrase for an error message. */
const char *tile_status_text(TileStatus status);

/* For tests: keeps all threads to the code that any processor runs. */
void tile_use_portable(bool portable);

#endif
