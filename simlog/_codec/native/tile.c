/* The entry points: they work out a tile's geometry, share out the scratch, and pick the kernels.
 */
#include "internal.h"

atomic_bool portable_only;

void tile_use_portable(bool portable) { portable_only = portable; }

/* The fastest kernels that this processor runs. */
static const Kernels *kernels_for(const Geometry *geometry) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi") &&
        __builtin_cpu_supports("bmi2") && !is_portable())
        return geometry->lane_size == 4 ? &kernels_32_avx2 : &kernels_64_avx2;
#endif
    return geometry->lane_size == 4 ? &kernels_32 : &kernels_64;
}

size_t tile_item_size(TileType type) {
    static const uint8_t sizes[] = {1, 2, 4, 8, 1, 2, 4, 8, 4, 8, 8, 16};
    return sizes[type];
}

/* The geometry of a single item. */
static Geometry item_geometry(TileType type) {
    Geometry geometry = {.axes = {1, 1, 1}, .count = 1, .raw_size = tile_item_size(type)};
    geometry.planes = type >= TILE_COMPLEX64 ? 2 : 1;
    geometry.value_size = geometry.raw_size / geometry.planes;
    geometry.lane_size = MAX(geometry.value_size, 4);
    geometry.most_history = geometry.value_size < 4 ? 1 : 3;
    geometry.is_float = type >= TILE_FLOAT32;
    geometry.is_signed = type <= TILE_INT64;
    return geometry;
}

size_t tile_raw_size(const TileBox *box) {
    uint64_t size = tile_item_size(box->type);
    if (box->ndim < 0 || box->ndim > TILE_MOST_AXES) return 0;
    for (int axis = 0; axis < box->ndim; axis++) {
        if ((size_t)box->shape[axis] > TILE_MOST_BYTES) return 0;
        size *= (uint64_t)box->shape[axis];
        if (size > TILE_MOST_BYTES) return 0;
    }
    return (size_t)size;
}

bool tile_is_dense(const TileBox *box) {
    ptrdiff_t stride = (ptrdiff_t)tile_item_size(box->type);
    for (int axis = box->ndim - 1; box->strides && axis >= 0; stride *= box->shape[axis--])
        if (box->shape[axis] > 1 && box->strides[axis] != stride) return false;
    return box->data;
}

/* Returns false if the box cannot be a tile. */
static bool find_geometry(const TileBox *box, Geometry *geometry) {
    *geometry = item_geometry(box->type);
    size_t left = tile_raw_size(box) / geometry->raw_size, components = 1, found = 0;
    if (!left) return false;
    geometry->raw_size *= left;
    for (int axis = box->ndim - 1; axis >= 0; axis--) {
        size_t length = (size_t)box->shape[axis];
        if (length == 1) continue;
        left /= length;
        if (!found && left > 1 && components * length <= MOST_COMPONENTS) {
            components *= length;
        } else {
            geometry->axes[2 - MIN(found, 2)] *= length;
            geometry->count *= length;
            found++;
        }
    }
    geometry->planes *= components;
    return true;
}

/* Takes the next `size` bytes, and a margin. The parts start at different places in a page, so
 * that loops over several do not fight for the same lines of the cache. */
static void *take(uint8_t *scratch, size_t *used, size_t size) {
    size_t start = *used;
    *used += (size + MARGIN + 63) / 64 * 64 + 320;
    return scratch ? scratch + start : NULL;
}

/* Points the job's buffers into `scratch`, unless that is NULL. Returns the bytes needed. */
static size_t share_out(Job *job, uint8_t *scratch) {
    const Geometry *geometry = &job->geometry;
    size_t lanes = geometry->count * geometry->planes * geometry->lane_size;
    size_t used = -(uintptr_t)scratch % 64;
    job->values = take(scratch, &used, lanes);
    for (int i = 0; i < 4; i++) job->work[i] = take(scratch, &used, lanes);
    job->widths = take(scratch, &used, lanes / 2);
    job->flat = take(scratch, &used, geometry->raw_size);
    /* The encoder stops after the plane that takes it past the raw size. A plane has a residual,
     * low bits, and at worst the place and the bits of an exception, for each value. It may be
     * tried twice. */
    job->streams[0] = take(scratch, &used, geometry->raw_size + 8 * lanes + 2 * MARGIN);
    job->streams[1] = take(scratch, &used, geometry->raw_size + 2 * lanes + MARGIN);
    for (int i = 0; i < 4; i++)
        job->sample[i] = take(scratch, &used, MOST_SAMPLE * geometry->lane_size);
    return used + 64;
}

size_t tile_scratch_size(const TileBox *box) {
    Job job;
    return find_geometry(box, &job.geometry) ? share_out(&job, NULL) : 0;
}

size_t tile_context_size(const TileBox *box) {
    Geometry geometry;
    if (!find_geometry(box, &geometry)) return 0;
    return sizeof(Context) +
           geometry.most_history * geometry.planes * geometry.count * geometry.lane_size;
}

void tile_context_reset(void *context) { memset(context, 0, sizeof(Context)); }

/* Returns false if the box cannot be a tile. */
static bool start_job(Job *job, const TileBox *box, void *context, const TileTools *tools) {
    if (!find_geometry(box, &job->geometry)) return false;
    job->box = box;
    job->tools = tools;
    job->context = context;
    share_out(job, tools->scratch);
    return true;
}

TileStatus tile_encode(const TileBox *box, TileMethod method, TileLoss loss, void *context,
                       TileHint *hint, const TileTools *tools, uint8_t *payload, size_t *size,
                       TileRange *range) {
    Job job;
    if (!start_job(&job, box, context, tools)) return TILE_BAD_BOX;
    if (!(loss.bound > 0) || (box->type != TILE_FLOAT32 && box->type != TILE_FLOAT64))
        loss.bound = 0;
    return kernels_for(&job.geometry)->encode(&job, method, loss, hint, payload, size, range);
}

TileStatus tile_decode(const uint8_t *payload, size_t size, const TileBox *box, void *context,
                       const TileTools *tools) {
    Job job;
    if (!start_job(&job, box, context, tools)) return TILE_BAD_BOX;
    if (!size || size > job.geometry.raw_size + 1) return TILE_MALFORMED;
    return kernels_for(&job.geometry)->decode(&job, payload, size);
}

TileStatus tile_recall(const TileBox *box, void *context, const TileTools *tools) {
    Job job;
    if (!start_job(&job, box, context, tools)) return TILE_BAD_BOX;
    kernels_for(&job.geometry)->recall(&job);
    return TILE_OK;
}

void tile_range(const TileBox *box, TileRange *range) {
    Geometry geometry = item_geometry(box->type);
    kernels_for(&geometry)->range(box, &geometry, range);
}

/* Puts -0.0 before 0.0, so that a range does not depend on the order of its parts. */
static bool is_less(TileNumber a, TileNumber b, TileType type) {
    if (type <= TILE_INT64 || (type >= TILE_FLOAT32 && a.as_float == b.as_float))
        return a.as_signed < b.as_signed;
    return type >= TILE_FLOAT32 ? a.as_float < b.as_float : a.as_unsigned < b.as_unsigned;
}

void tile_range_merge(TileRange *range, const TileRange *other, TileType type) {
    if (other->finite) {
        if (!range->finite || is_less(other->least, range->least, type))
            range->least = other->least;
        if (!range->finite || is_less(range->greatest, other->greatest, type))
            range->greatest = other->greatest;
    }
    range->finite += other->finite;
    range->nonfinite += other->nonfinite;
}

const char *tile_status_text(TileStatus status) {
    static const char *const texts[] = {
        [TILE_OK] = "a tile is sound",
        [TILE_BAD_BOX] = "a tile is empty or larger than 4 MiB",
        [TILE_UNKNOWN_CODEC] = "a tile's codec is unknown",
        [TILE_MALFORMED] = "a tile is malformed",
        [TILE_NEEDS_CONTEXT] = "a tile is predicted from a write that is missing",
        [TILE_ZSTD_FAILED] = "zstd could not be called",
    };
    return texts[status];
}
