/* Encodes and decodes a whole tile, and chooses its codec. */

enum { PLANES_HEAD = 5 }; /* the codec, and the size of the bulk */
enum { MOST_LOSSY_SHIFT = 7 };

/* Where the job's context keeps the next write. */
static Lane *next_slot(const Job *job) {
    const Geometry *geometry = &job->geometry;
    size_t slot = job->context->writes % geometry->most_history;
    return (Lane *)job->context->ring + slot * geometry->planes * geometry->count;
}

/* Adds the job's values to its context, if it has one. `step` is 0 for an exact tile. */
static void remember(const Job *job, Real step) {
    Context *context = job->context;
    if (!context) return;
    size_t lanes = job->geometry.planes * job->geometry.count;
    if (job->values != next_slot(job))
        copy_bytes(next_slot(job), job->values, lanes * sizeof(Lane));
    context->writes++;
    context->step = step;
}

/* Whether the tile has zeros or plateaus. These stay such only if each value is rounded alone. */
static bool has_flats(const Job *job) {
    const Lane *values = job->values;
    size_t count = job->geometry.count;
    for (size_t plane = 0; plane < job->geometry.planes; plane++, values += count) {
        if (is_same(values, values + 1, count - 1)) continue; /* It is stored exactly. */
        Lane zeros = 0;
        for (size_t i = 0; i < count; i++) zeros |= mask_if(!(values[i] & MAGNITUDE));
        if (zeros || has_plateaus(values, count)) return true;
    }
    return false;
}

/* Sets the effort for `bound`, unless it is too fine for the values' own precision. */
static void choose_step(Effort *effort, const Job *job, const Survey surveys[], double bound) {
    Lane greatest = 0;
    for (size_t plane = 0; plane < job->geometry.planes; plane++)
        greatest = MAX(greatest, greatest_magnitude(&surveys[plane]));
    /* The margin covers the rounding of the check, and the slack that of the arithmetic. */
    double limit = MIN(bound, (double)as_real(GREATEST_STEP) / 2) * (1 - 0x1p-20);
    double slack = 2 * (double)as_real(POWER_OF_TWO(-MANTISSA_BITS)) * (double)as_real(greatest);
    if (slack > limit / 2 || limit < 2 * (double)as_real(LEAST_STEP)) return;
    double step = 2 * (limit - slack);
    /* With steps that are far finer than the bound, a value may stay wherever it is predicted. They
     * must be no finer than the values themselves. Values then depend on earlier writes' choices,
     * which a restart forgets, so that is only for tiles that depend on those writes anyway. */
    unsigned shift = job->context && !has_flats(job) ? MOST_LOSSY_SHIFT : 0;
    double finest = MAX(slack, 2 * (double)as_real(LEAST_STEP));
    while (shift && step < finest * (1 << shift)) shift--;
    if (shift) step /= (1 << shift) + 1; /* The bound covers half a unit and half a step. */
    if (job->context) {
        /* Values that rest cost nothing while the step stays, so leave the bound room to move. */
        double last = job->context->step;
        step = last <= step && last > 0.9 * step ? last : 0.985 * step;
    }
    *effort = (Effort){(Real)step, (Real)limit, shift, .compact = true, .hint_values = 300000};
}

/* Writes the planes to the job's streams. Returns their payload's size, or any above the raw. */
static size_t encode_planes(const Job *job, Streams *streams, const Survey surveys[],
                            const Effort *effort, TileHint *hint) {
    /* The next tile most likely follows this one. */
    uintptr_t ahead = tile_is_dense(job->box) ? (uintptr_t)job->box->data + job->geometry.raw_size
                                              : (uintptr_t)job->values;
    const Streams start = {
        .bulk.at = job->streams[0], .control.at = job->streams[1], .ahead = ahead};
    size_t size = 0;
    *streams = start;
    for (size_t plane = 0; plane < job->geometry.planes && size <= job->geometry.raw_size;
         plane++) {
        encode_component(job, streams, plane, &surveys[plane], effort, hint);
        size = PLANES_HEAD + bytes_between(&start, streams);
    }
    return size;
}

/* Joins the streams into a payload. Tries zstd on the control section if `squeeze`. */
static TileStatus put_planes(const Job *job, const Streams *streams, bool squeeze, uint8_t *payload,
                             size_t *size) {
    uint32_t bulk = (uint32_t)(streams->bulk.at - job->streams[0]);
    size_t control = (size_t)(streams->control.at - job->streams[1]);
    uint8_t *tail = payload + PLANES_HEAD + bulk;
    ptrdiff_t squeezed = 0;
    /* It must gain enough to pay for the reader's call. */
    size_t gain = 16 + (bulk + control) / 128;
    /* From about 2 bits a value on, the high parts of Rice codes are noise as well. */
    bool is_sparse = 17 * control < 4 * job->geometry.count * job->geometry.planes;
    if (squeeze && is_sparse && job->tools->compress && control > 64 + gain)
        squeezed =
            job->tools->compress(job->tools->user, job->streams[1], control, tail, control - gain);
    if (squeezed < 0) return TILE_ZSTD_FAILED;
    if (!squeezed) copy_bytes(tail, job->streams[1], control);
    payload[0] = squeezed ? CODEC_PLANES_ZSTD : CODEC_PLANES;
    memcpy(payload + 1, &bulk, sizeof bulk);
    copy_bytes(payload + PLANES_HEAD, job->streams[0], bulk);
    *size = PLANES_HEAD + bulk + (squeezed ? (size_t)squeezed : control);
    return TILE_OK;
}

/* Writes the first bytes of all the planes' values, then their second bytes, and so on. */
static void shuffle(uint8_t *restrict target, const Lane *restrict values,
                    const Geometry *geometry) {
    size_t count = geometry->count * geometry->planes;
    for (unsigned byte = 0; byte < geometry->value_size; byte++, target += count)
        for (size_t i = 0; i < count; i++) target[i] = (uint8_t)(values[i] >> 8 * byte);
}

/* Undoes shuffle(), but for the signs of narrow values. */
static void unshuffle(Lane *restrict values, const uint8_t *restrict source,
                      const Geometry *geometry) {
    size_t count = geometry->count * geometry->planes;
    for (size_t i = 0; i < count; i++) values[i] = source[i];
    for (unsigned byte = 1; byte < geometry->value_size; byte++)
        for (size_t i = 0; i < count; i++) values[i] |= (Lane)source[byte * count + i] << 8 * byte;
}

SPECIALISED void xor_row(uint8_t *restrict row, const uint8_t *restrict before, size_t length) {
    for (size_t i = 0; i < length; i++) row[i] ^= before[i];
}

/* Replaces shuffled bytes by their changes from the row before, or, if not `forward`, back. */
static void change_rows(uint8_t *bytes, const Geometry *geometry, bool forward) {
    size_t length = geometry->axes[2], size = geometry->raw_size;
    for (size_t at = length; at < size; at += length) {
        uint8_t *row = bytes + (forward ? size - at : at);
        xor_row(row, row - length, length);
    }
}

/* About how many bytes of the floats differ from the same byte of one of the three before them,
 * which is what is left when runs are taken out. Looks at one part in `every`. */
static size_t bytes_outside_runs(const Lane *values, size_t count, size_t every) {
    enum { PART = 128 };
    size_t found = 0, seen = 1;
    for (size_t start = 3; start + PART <= count; start += every * PART, seen += PART) {
        const uint8_t *bytes = (const uint8_t *)(values + start), *one = bytes - sizeof(Lane);
        const uint8_t *two = one - sizeof(Lane), *three = two - sizeof(Lane);
        uint16_t differ = 0;
        for (size_t i = 0; i < PART * sizeof(Lane); i++)
            differ +=
                (uint16_t)((bytes[i] != one[i]) | (bytes[i] != two[i]) | (bytes[i] != three[i]));
        found += differ;
    }
    return (size_t)((uint64_t)found * count / seen);
}

/* Whether one of a few floats, taken from slopes and not round, occurs twice. In a simulated field
 * none does. */
static bool values_recur(const Lane *values, size_t count) {
    enum { PROBES = 3 };
    Lane probes[PROBES], matches = 0;
    for (size_t k = 0; k < PROBES; k++) {
        size_t at = count * (2 * k + 1) / (2 * PROBES) + 5 * k, tries = 0;
        for (; tries < count / 8; tries++, at += 7) {
            if (at + 1 >= count) at = 1 + at % 7;
            if (values[at] & 0xff && values[at] != values[at - 1] && values[at] != values[at + 1])
                break;
        }
        if (tries == count / 8) return true;
        probes[k] = values[at];
    }
    Lanes counts = {0};
    for (size_t i = 0; i + GROUP <= count; i += GROUP) {
        EACH(part, PARTS) {
            EACH(k, PROBES) counts -= (Lanes)(load(values + i + part * WIDE) == probes[k]);
        }
    }
    for (int i = 0; i < WIDE; i++) matches += counts[i];
    return matches > PROBES;
}

/* A quick look for signs that repeated bytes might beat planes of `size` bytes. */
static bool may_repeat(const Job *job, size_t size) {
    const Geometry *geometry = &job->geometry;
    size_t count = geometry->count, left = 0;
    if (size < 16 + geometry->raw_size / 512) return false;
    if (!geometry->is_float || count < 256) return true;
    for (size_t plane = 0; plane < geometry->planes; plane++) {
        const Lane *values = (const Lane *)job->values + plane * count;
        if (is_same(values, values + 1, count - 1)) continue;
        if (values_recur(values, count)) return true;
        left += bytes_outside_runs(values, count,
                                   size > geometry->raw_size / 3    ? 15
                                   : size > geometry->raw_size / 16 ? 5
                                                                    : 1);
    }
    /* Planes that are far smaller come from a ramp, whose low bytes may run in a cycle. */
    return left < size || (size < left / 4 && !(job->context && job->context->writes));
}

/* Replaces the payload by `codec` with a zstd frame of `source`, if that is smaller. */
static TileStatus try_zstd(const Job *job, uint8_t codec, const uint8_t *source, uint8_t *payload,
                           size_t *size) {
    ptrdiff_t squeezed = job->tools->compress(job->tools->user, source, job->geometry.raw_size,
                                              job->work[1], *size - 2);
    if (squeezed <= 0) return squeezed ? TILE_ZSTD_FAILED : TILE_OK;
    payload[0] = codec;
    memcpy(payload + 1, job->work[1], (size_t)squeezed);
    *size = (size_t)squeezed + 1;
    return TILE_OK;
}

/* Replaces the payload by zstd of the tile's bytes, if that promises to be smaller and is.
 * Sets `called` if it came to zstd. */
static TileStatus try_repeats(const Job *job, bool compact, uint8_t *payload, size_t *size,
                              bool *called) {
    size_t raw = job->geometry.raw_size;
    if (!job->tools->compress || !may_repeat(job, *size)) return TILE_OK;
    size_t enough = MIN(*size + *size / (compact ? 2 : 8), raw - raw / 128);
    uint8_t *flat = job->flat, *shuffled = job->work[0];
    join(flat, job->values, job->geometry.count, &job->geometry);
    shuffle(shuffled, job->values, &job->geometry);
    size_t by_byte = estimate_lz(shuffled, raw, enough), by_value = SIZE_MAX;
    if (raw > job->geometry.count && (job->geometry.is_float || compact || by_byte < enough))
        by_value = estimate_lz(flat, raw, MIN(MAX(by_byte, raw / 32), enough));
    if (MIN(by_byte, by_value) >= enough) return TILE_OK;
    /* Where nearly everything repeats, shuffling only breaks each match into several. */
    bool shuffles = by_byte <= by_value && by_value > MIN(raw / 32, 2 * by_byte);
    *called = true;
    TileStatus status = shuffles ? try_zstd(job, CODEC_SHUFFLED_ZSTD, shuffled, payload, size)
                                 : try_zstd(job, CODEC_ZSTD, flat, payload, size);
    /* In the pattern of a mask, zstd settles for short matches and misses the row before. */
    if (status != TILE_OK || *size > raw / 8 || *size < 32 + raw / 256) return status;
    change_rows(shuffled, &job->geometry, true);
    if (estimate_lz(shuffled, raw, *size + raw / 256) >= *size + raw / 256) return TILE_OK;
    return try_zstd(job, CODEC_CHANGES_ZSTD, shuffled, payload, size);
}

/* Writes the smallest of the exact codecs that the method allows. */
static TileStatus encode_exactly(const Job *job, const Survey surveys[], TileMethod method,
                                 TileHint *hint, uint8_t *payload, size_t *size) {
    size_t raw = job->geometry.raw_size;
    bool compact = method == TILE_SMALL, called = false;
    Streams streams;
    payload[0] = CODEC_RAW;
    *size = raw + 1;
    if (method != TILE_NONE) {
        Effort effort = {.compact = compact, .hint_values = compact ? 16000 : 200000};
        size_t planes = encode_planes(job, &streams, surveys, &effort, hint);
        if (planes < raw - raw / 128) payload[0] = CODEC_PLANES, *size = planes;
        TileStatus status = try_repeats(job, compact, payload, size, &called);
        if (status != TILE_OK) return status;
    }
    if (payload[0] == CODEC_RAW)
        join(payload + 1, job->values, job->geometry.count, &job->geometry);
    if (payload[0] != CODEC_PLANES) return TILE_OK;
    return put_planes(job, &streams, compact && !called, payload, size);
}

/* Leaves missing cells out of a plane's range. They then become exceptions. */
static Survey without_missing(Survey survey, TileLoss loss) {
    survey.least = limited(survey.least, (Real)loss.least, (Real)loss.greatest);
    survey.greatest = limited(survey.greatest, (Real)loss.least, (Real)loss.greatest);
    return survey;
}

/* See tile_encode(). The bound is 0 unless the type may be lossy. */
static TileStatus encode_tile(const Job *job, TileMethod method, TileLoss loss, TileHint *hint,
                              uint8_t *payload, size_t *size, TileRange *range) {
    const Geometry *geometry = &job->geometry;
    if (method == TILE_NONE && loss.bound == 0 && !job->context) {
        payload[0] = CODEC_RAW;
        *size = geometry->raw_size + 1;
        read_box(payload + 1, job->box);
        if (range) tile_range(job->box, range);
        return TILE_OK;
    }
    Job in_place = *job;
    in_place.values = job->box->data;
    /* With a context, an array that changes meanwhile would spoil the later writes too. */
    if (loss.bound == 0 && !job->context && is_plane(job)) job = &in_place;
    else transfer(job, true);
    Survey surveys[2 * MOST_COMPONENTS];
    for (size_t plane = 0; plane < geometry->planes; plane++) {
        const Lane *values = (const Lane *)job->values + plane * geometry->count;
        surveys[plane] = survey_plane(values, geometry->count, geometry);
        if (range) widen_range(range, &surveys[plane], geometry->count, geometry, job->box->type);
    }
    Effort lossy = {0};
    Survey present[2 * MOST_COMPONENTS];
    if (loss.bound > 0) {
        for (size_t plane = 0; plane < geometry->planes; plane++)
            present[plane] = without_missing(surveys[plane], loss);
        choose_step(&lossy, job, present, loss.bound);
    }
    if (lossy.step > 0) {
        Streams streams;
        if (encode_planes(job, &streams, present, &lossy, hint) <= geometry->raw_size) {
            remember(job, streams.step);
            return put_planes(job, &streams, true, payload, size);
        }
        transfer(job, true);
    }
    TileStatus status = encode_exactly(job, surveys, method, hint, payload, size);
    remember(job, 0);
    return status;
}

/* Decompresses to at most `*size` bytes, and sets `*size` to their count. */
static TileStatus expand(const Job *job, const uint8_t *source, size_t source_size, uint8_t *target,
                         size_t *size) {
    const TileTools *tools = job->tools;
    if (!tools->decompress) return TILE_ZSTD_FAILED;
    ptrdiff_t found = tools->decompress(tools->user, source, source_size, target, *size);
    if (found <= 0) return found ? TILE_ZSTD_FAILED : TILE_MALFORMED;
    *size = (size_t)found;
    return TILE_OK;
}

/* Hands the job's decoded planes to its context and its box. */
static TileStatus deliver(const Job *job, Real step) {
    const Geometry *geometry = &job->geometry;
    if (job->context && geometry->value_size < sizeof(Lane)) {
        /* The context holds a narrow value as the encoder widened it. */
        join(job->flat, job->values, geometry->count, geometry);
        split(job->values, job->flat, geometry->count, geometry);
    }
    remember(job, step);
    if (job->box->data && job->box->data != job->values) transfer(job, false);
    return TILE_OK;
}

/* Decodes codecs 5 and 6. A section is copied where its readers might load past the payload. */
static TileStatus decode_planes(const Job *job, const uint8_t *payload, size_t size) {
    uint32_t bulk_size;
    if (size < PLANES_HEAD) return TILE_MALFORMED;
    memcpy(&bulk_size, payload + 1, sizeof bulk_size);
    if (bulk_size > size - PLANES_HEAD) return TILE_MALFORMED;
    uint8_t *bulk = (uint8_t *)payload + PLANES_HEAD, *control = job->streams[1];
    size_t stored = size - PLANES_HEAD - bulk_size, control_size = job->geometry.raw_size;
    TileStatus status = TILE_OK;
    if (payload[0] == CODEC_PLANES) copy_bytes(control, bulk + bulk_size, control_size = stored);
    else status = expand(job, bulk + bulk_size, stored, control, &control_size);
    if (stored < OVERSHOOT) copy_bytes(job->streams[0], bulk, bulk_size), bulk = job->streams[0];
    Streams streams = {{bulk, bulk + bulk_size},
                       {control, control + control_size},
                       0,
                       (uintptr_t)(tile_is_dense(job->box) ? job->box->data : job->values)};
    for (size_t plane = 0; plane < job->geometry.planes && status == TILE_OK; plane++)
        status = decode_component(job, &streams, plane);
    if (status != TILE_OK) return status;
    if (streams.bulk.at != streams.bulk.end || streams.control.at != streams.control.end)
        return TILE_MALFORMED;
    return deliver(job, streams.step);
}

/* See tile_decode(). `size` is at least 1, and at most 1 more than the raw size. */
static TileStatus decode_tile(const Job *job, const uint8_t *payload, size_t size) {
    const Geometry *geometry = &job->geometry;
    const uint8_t codec = payload[0], *flat = payload + 1;
    size_t found = size - 1;
    if (codec == CODEC_PLANES || codec == CODEC_PLANES_ZSTD) {
        Job placed = *job;
        /* A plane is done with the oldest write before it takes its place. */
        if (job->context && geometry->count % GROUP == 0) placed.values = next_slot(job);
        else if (is_plane(job)) placed.values = job->box->data;
        return decode_planes(&placed, payload, size);
    }
    if (codec == CODEC_ZSTD || codec == CODEC_SHUFFLED_ZSTD || codec == CODEC_CHANGES_ZSTD) {
        flat = job->flat;
        found = geometry->raw_size;
        TileStatus status = expand(job, payload + 1, size - 1, job->flat, &found);
        if (status != TILE_OK) return status;
    } else if (codec != CODEC_RAW) {
        return TILE_UNKNOWN_CODEC;
    }
    if (found != geometry->raw_size) return TILE_MALFORMED;
    if (codec == CODEC_CHANGES_ZSTD) change_rows(job->flat, geometry, false);
    if (codec >= CODEC_SHUFFLED_ZSTD) {
        unshuffle(job->values, flat, geometry);
        return deliver(job, 0);
    }
    if (job->context) split(job->values, flat, geometry->count, geometry);
    remember(job, 0);
    if (job->box->data) write_box(job->box, flat);
    return TILE_OK;
}

/* See tile_recall(). */
static void recall_tile(const Job *job) {
    const Lane *past[3] = {0};
    find_past(past, job, 0);
    Job last = *job;
    last.values = (Lane *)past[0];
    transfer(&last, false);
}
