/* Moves a tile between its box and its planes of lanes, and finds the range of a plane. */

SPECIALISED void split_as(Lane *restrict values, const uint8_t *restrict flat, size_t count,
                          size_t planes, size_t value_size, Lane sign) {
    for (size_t i = 0; i < count; i++)
        for (size_t plane = 0; plane < planes; plane++) {
            const uint8_t *source = flat + (i * planes + plane) * value_size;
            uint16_t half;
            Lane lane = *source;
            if (value_size == 2) lane = (memcpy(&half, source, 2), half);
            if (value_size > 2) memcpy(&lane, source, sizeof lane);
            values[plane * count + i] = (lane ^ sign) - sign;
        }
}

SPECIALISED void join_as(uint8_t *restrict flat, const Lane *restrict values, size_t count,
                         size_t planes, size_t value_size) {
    for (size_t i = 0; i < count; i++)
        for (size_t plane = 0; plane < planes; plane++) {
            uint8_t *target = flat + (i * planes + plane) * value_size;
            Lane lane = values[plane * count + i];
            uint16_t half = (uint16_t)lane;
            if (value_size == 1) *target = (uint8_t)lane;
            if (value_size == 2) memcpy(target, &half, 2);
            if (value_size > 2) memcpy(target, &lane, sizeof lane);
        }
}

/* Turns values in C order into planes, and widens them. */
static void split(Lane *values, const uint8_t *flat, size_t count, size_t planes,
                  const Geometry *geometry) {
    size_t size = geometry->value_size;
    Lane sign = (Lane)geometry->is_signed << (8 * size - 1);
    if (size == 1 && planes == 1) split_as(values, flat, count, 1, 1, sign);
    else if (size == 2 && planes == 1) split_as(values, flat, count, 1, 2, sign);
    else if (size < sizeof(Lane)) split_as(values, flat, count, planes, size, sign);
    else if (planes == 1) memcpy(values, flat, count * size);
    else if (planes == 2) split_as(values, flat, count, 2, sizeof(Lane), 0);
    else if (planes == 3) split_as(values, flat, count, 3, sizeof(Lane), 0);
    else if (planes == 4) split_as(values, flat, count, 4, sizeof(Lane), 0);
    else split_as(values, flat, count, planes, sizeof(Lane), 0);
}

/* Undoes split(). */
static void join(uint8_t *flat, const Lane *values, const Geometry *geometry) {
    size_t size = geometry->value_size, count = geometry->count, planes = geometry->planes;
    if (size == 1 && planes == 1) join_as(flat, values, count, 1, 1);
    else if (size == 2 && planes == 1) join_as(flat, values, count, 1, 2);
    else if (size < sizeof(Lane)) join_as(flat, values, count, planes, size);
    else if (planes == 2) join_as(flat, values, count, 2, sizeof(Lane));
    else if (planes == 3) join_as(flat, values, count, 3, sizeof(Lane));
    else if (planes == 4) join_as(flat, values, count, 4, sizeof(Lane));
    else join_as(flat, values, count, planes, sizeof(Lane));
}

/* Whether the planes are the same bytes as the tile in C order. */
static bool is_planar(const Geometry *geometry) {
    return geometry->planes == 1 && geometry->value_size == sizeof(Lane);
}

/* Copies the box to `flat`, in C order. */
static void read_box(void *flat, const TileBox *box) {
    box_copy(flat, NULL, box->data, box->strides, box->shape, box->ndim, tile_item_size(box->type));
}

/* Copies `flat` to the box, if that has a place. */
static void write_box(const TileBox *box, const void *flat) {
    if (!box->data) return;
    box_copy(box->data, box->strides, flat, NULL, box->shape, box->ndim, tile_item_size(box->type));
}

/* Fills the job's planes from its box. Returns the tile in C order. */
static const uint8_t *gather(const Job *job) {
    const Geometry *geometry = &job->geometry;
    uint8_t *flat = is_planar(geometry) ? job->values : job->flat;
    read_box(flat, job->box);
    if (flat == job->flat) split(job->values, flat, geometry->count, geometry->planes, geometry);
    return flat;
}

/* Fills the job's box from its planes. */
static void scatter(const Job *job) {
    if (!job->box->data) return;
    if (!is_planar(&job->geometry)) join(job->flat, job->values, &job->geometry);
    write_box(job->box, is_planar(&job->geometry) ? job->values : job->flat);
}

typedef struct {
    Lane least, greatest; /* of the finite values; zero if there are none */
    Lane any_bits;        /* set in some finite value */
    size_t nonfinite;
} Survey;

/* Maps values to signed integers in the same order, and back. */
static inline Lane ordered(Lane lane, Lane flip_always, Lane flip_negative) {
    return lane ^ flip_always ^ (sign_mask(lane) & flip_negative);
}

SPECIALISED Survey survey_as(const Lane *values, size_t count, Lane flip_always, Lane flip_negative,
                             bool only_finite) {
    Signed least = (Signed)MAGNITUDE, greatest = (Signed)SIGN_BIT;
    Lane any_bits = 0, nonfinite = 0;
    for (size_t i = 0; i < count; i++) {
        Lane skip = only_finite ? ~mask_below(values[i], INFINITE) : 0;
        Lane key = ordered(values[i], flip_always, flip_negative) & ~skip;
        Signed low = (Signed)(key | (skip & MAGNITUDE)), high = (Signed)(key | (skip & SIGN_BIT));
        least = MIN(least, low);
        greatest = MAX(greatest, high);
        any_bits |= values[i] & ~skip;
        nonfinite -= skip;
    }
    if (nonfinite == count) return (Survey){.nonfinite = count};
    return (Survey){ordered((Lane)least, flip_always, flip_negative),
                    ordered((Lane)greatest, flip_always, flip_negative), any_bits, nonfinite};
}

/* Looks over a plane. Non-finite values are rare, so a second pass leaves them out. */
static Survey survey_plane(const Lane *values, size_t count, const Geometry *geometry) {
    if (!geometry->is_float)
        return survey_as(values, count, geometry->is_signed ? 0 : SIGN_BIT, 0, false);
    Survey survey = survey_as(values, count, 0, MAGNITUDE, false);
    if (mask_below(survey.least, INFINITE) && mask_below(survey.greatest, INFINITE)) return survey;
    return survey_as(values, count, 0, MAGNITUDE, true);
}

static TileNumber as_number(Lane lane, const Geometry *geometry) {
    if (geometry->is_float) return (TileNumber){.as_float = as_real(lane)};
    if (geometry->is_signed) return (TileNumber){.as_signed = (Signed)lane};
    return (TileNumber){.as_unsigned = lane};
}

/* Takes the survey of `count` values into `range`. */
static void widen_range(TileRange *range, const Survey *survey, size_t count,
                        const Geometry *geometry, TileType type) {
    TileRange part = {as_number(survey->least, geometry), as_number(survey->greatest, geometry),
                      count - survey->nonfinite, survey->nonfinite};
    tile_range_merge(range, &part, type);
}

/* Widens `range` by a box of any size, in pieces that fit the stack. `item` describes one item. */
static void box_range(const TileBox *box, const Geometry *item, TileRange *range) {
    enum { PIECE = 1024 };
    _Alignas(64) Lane values[2 * PIECE], narrow[PIECE];
    size_t size = item->raw_size, held = 0;
    bool widens = item->value_size < sizeof(Lane);
    uint8_t *flat = (uint8_t *)(widens ? narrow : values);
    Rows rows;
    bool more = rows_start(&rows, box->strides, box->strides, box->shape, box->ndim, size);
    for (size_t done = 0; more;) {
        size_t taken = MIN(rows.length - done, PIECE - held);
        const uint8_t *row = (const uint8_t *)box->data + rows.offset[0];
        row_copy(flat + held * size, (ptrdiff_t)size, row + (ptrdiff_t)done * rows.step[0],
                 rows.step[0], taken, size);
        held += taken;
        done = done + taken < rows.length ? done + taken : 0;
        more = done || rows_next(&rows);
        if (held < PIECE && more) continue;
        if (widens) split(values, flat, held, 1, item);
        Survey survey = survey_plane(values, held * item->planes, item);
        widen_range(range, &survey, held * item->planes, item, box->type);
        held = 0;
    }
}
