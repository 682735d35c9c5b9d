/* Moves a tile between its box and its planes of lanes, and finds the range of a plane. */

SPECIALISED void weave_as(Lane *restrict values, uint8_t *restrict flat, size_t points,
                          size_t stride, size_t planes, size_t value_size, Lane sign,
                          bool to_planes) {
    for (size_t i = 0; i < points; i++)
        for (size_t plane = 0; plane < planes; plane++) {
            uint8_t *place = flat + (i * planes + plane) * value_size;
            Lane lane = to_planes ? 0 : values[plane * stride + i];
            uint16_t half = (uint16_t)lane;
            if (to_planes) {
                if (value_size == 1) lane = *place;
                else if (value_size == 2) lane = (memcpy(&half, place, 2), half);
                else memcpy(&lane, place, sizeof lane);
                values[plane * stride + i] = (lane ^ sign) - sign;
            } else if (value_size == 1) *place = (uint8_t)lane;
            else if (value_size == 2) memcpy(place, &half, 2);
            else memcpy(place, &lane, sizeof lane);
        }
}

/* As weave_as(), for whole lanes that are aligned, at least WIDE points and at least SPAN planes.
 */
SPECIALISED void transpose_planes(Lane *values, Lane *flat, size_t points, size_t stride,
                                  size_t planes, bool to_planes) {
    for (size_t point = 0; point < points; point += WIDE)
        for (size_t plane = 0; plane < planes; plane += SPAN) {
            point = MIN(point, points - WIDE), plane = MIN(plane, planes - SPAN);
            Lane *apart = values + plane * stride + point, *woven = flat + point * planes + plane;
            Lanes columns[SPAN];
            if (to_planes) {
                load_columns(columns, woven, planes);
                EACH(i, SPAN) store(apart + i * stride, columns[i]);
            } else {
                EACH(i, SPAN) columns[i] = load(apart + i * stride);
                store_columns(woven, planes, columns);
            }
        }
}

/* Moves the values of some points from `flat`, where they are in C order, to planes, or back. */
SPECIALISED void weave(Lane *values, uint8_t *flat, size_t points, const Geometry *geometry,
                       bool to_planes) {
    size_t size = geometry->value_size, stride = geometry->count, planes = geometry->planes;
    Lane sign = (Lane)geometry->is_signed << (8 * size - 1);
    if (size < sizeof(Lane)) {
        if (planes > 1) weave_as(values, flat, points, stride, planes, size, sign, to_planes);
        else if (size == 1) weave_as(values, flat, points, stride, 1, 1, sign, to_planes);
        else weave_as(values, flat, points, stride, 1, 2, sign, to_planes);
        return;
    }
    switch (planes) {
    case 1:
        if (to_planes) copy_bytes(values, flat, points * sizeof(Lane));
        else copy_bytes(flat, values, points * sizeof(Lane));
        break;
    case 2: weave_as(values, flat, points, stride, 2, sizeof(Lane), 0, to_planes); break;
    case 3: weave_as(values, flat, points, stride, 3, sizeof(Lane), 0, to_planes); break;
    case 4: weave_as(values, flat, points, stride, 4, sizeof(Lane), 0, to_planes); break;
    default:
        if (points < WIDE || (uintptr_t)flat % sizeof(Lane))
            weave_as(values, flat, points, stride, planes, sizeof(Lane), 0, to_planes);
        else transpose_planes(values, (void *)flat, points, stride, planes, to_planes);
    }
}

static void split(Lane *values, const uint8_t *flat, size_t points, const Geometry *geometry) {
    weave(values, (uint8_t *)flat, points, geometry, true);
}

static void join(uint8_t *flat, const Lane *values, size_t points, const Geometry *geometry) {
    weave((Lane *)values, flat, points, geometry, false);
}

/* Copies the box to `flat`, in C order. */
static void read_box(void *flat, const TileBox *box) {
    box_copy(flat, NULL, box->data, box->strides, box->shape, box->ndim, tile_item_size(box->type));
}

/* Copies `flat` to the box. */
static void write_box(const TileBox *box, const void *flat) {
    box_copy(box->data, box->strides, flat, NULL, box->shape, box->ndim, tile_item_size(box->type));
}

/* Whether the job's box can serve as its plane. It has no room for the excess of a last group. */
static bool is_plane(const Job *job) {
    const Geometry *geometry = &job->geometry;
    return geometry->planes == 1 && geometry->value_size == sizeof(Lane) &&
           geometry->count % GROUP == 0 && tile_is_dense(job->box) &&
           (uintptr_t)job->box->data % sizeof(Lane) == 0;
}

/* Copies the rows of a box to one plane, or back. A volume's rows are short and far apart, so the
 * loop is tight enough for many to be on their way at once, with those of the next tile. */
SPECIALISED void copy_rows(Lane *values, uint8_t *box, Rows *rows, bool to_plane) {
    size_t size = rows->length * sizeof(Lane);
    ptrdiff_t count = rows->ndim > 1 ? rows->axes[1].length : 1;
    ptrdiff_t stride = rows->ndim > 1 ? rows->axes[1].stride[0] : 0;
    rows->axes[1].length = 1, rows->axes[1].index = 0;
    do {
        uint8_t *row = box + rows->offset[0];
        for (ptrdiff_t i = 0; i < count; i++, values += rows->length) {
            uint8_t *place = row + i * stride;
            __builtin_prefetch((const void *)((uintptr_t)place + 2 * size - 1), 0, 2);
            for (size_t at = 0; at < size; at += sizeof(Lanes)) {
                at = MIN(at, size - sizeof(Lanes));
                if (to_plane) store((uint8_t *)values + at, load(place + at));
                else store(place + at, load((uint8_t *)values + at));
            }
        }
    } while (rows_next(rows));
}

/* Fills the job's planes from its box, or its box from its planes. */
static void transfer(const Job *job, bool to_planes) {
    const Geometry *geometry = &job->geometry;
    const TileBox *box = job->box;
    size_t item_size = tile_item_size(box->type);
    size_t point_size = geometry->planes * geometry->value_size;
    Lane *values = job->values;
    Rows rows;
    rows_start(&rows, box->strides, NULL, box->shape, box->ndim, item_size);
    size_t points = rows.length * item_size / point_size;
    bool has_rows = rows.step[0] == (ptrdiff_t)item_size && points >= 8;
    if (has_rows && point_size == sizeof(Lane) && geometry->planes == 1) {
        if (to_planes) copy_rows(values, box->data, &rows, true);
        else copy_rows(values, box->data, &rows, false);
    } else if (has_rows) {
        do {
            uint8_t *row = (uint8_t *)box->data + rows.offset[0];
            if (to_planes) split(values, row, points, geometry);
            else join(row, values, points, geometry);
            values += points;
        } while (rows_next(&rows));
    } else if (geometry->planes == 1 && rows.ndim == 2 &&
               rows.axes[1].stride[0] == (ptrdiff_t)item_size &&
               rows.step[0] == rows.axes[1].length * (ptrdiff_t)item_size) {
        /* The rows of a transposed table are woven together as components are. */
        Geometry table = *geometry;
        table.planes = (size_t)rows.axes[1].length;
        table.count = rows.length;
        if (to_planes) split(values, box->data, rows.length, &table);
        else join(box->data, values, rows.length, &table);
    } else if (to_planes) {
        read_box(job->flat, box);
        split(values, job->flat, geometry->count, geometry);
    } else {
        join(job->flat, values, geometry->count, geometry);
        write_box(box, job->flat);
    }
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
        const uint8_t *start =
            (const uint8_t *)box->data + rows.offset[0] + (ptrdiff_t)done * rows.step[0];
        bool in_place = !widens && taken == PIECE && rows.step[0] == (ptrdiff_t)size &&
                        (uintptr_t)start % sizeof(Lane) == 0;
        if (!in_place)
            row_copy(flat + held * size, (ptrdiff_t)size, start, rows.step[0], taken, size);
        held += taken;
        done = done + taken < rows.length ? done + taken : 0;
        more = done || rows_next(&rows);
        if (held < PIECE && more) continue;
        if (widens) split(values, flat, held, item);
        Survey survey =
            survey_plane(in_place ? (const void *)start : values, held * item->planes, item);
        widen_range(range, &survey, held * item->planes, item, box->type);
        held = 0;
    }
}
