/* Encodes and decodes one plane: a header, low bits, residuals and exceptions. */

/* The first byte of a header is the mapping and these. RUNS stands alone, for runs.h. */
enum {
    MAPPING_MASK = 3,
    HAS_LOW_BITS = 4,
    HAS_EXCEPTIONS = 8,
    USES_RICE = 16,
    INTERPOLATES = 32,
    RUNS = 64,
    HAS_LIMITS = 128
};

/* How hard the encoder works. */
typedef struct {
    Real step, bound;   /* of a lossy tile, or 0 */
    unsigned shift;     /* of a lossy tile, whose residuals count units of 2^shift steps */
    bool compact;       /* Rice codes, a larger sample, and zstd */
    size_t hint_values; /* for which a search holds */
} Effort;

/* Points `past` at a plane's earlier values, the newest first. Returns how many there are. */
static size_t find_past(const Lane *past[3], const Job *job, size_t plane) {
    const Geometry *geometry = &job->geometry;
    size_t history = job->context ? MIN(job->context->writes, geometry->most_history) : 0;
    for (size_t age = 0; age < history; age++) {
        size_t slot = (job->context->writes - 1 - age) % geometry->most_history;
        past[age] =
            (const Lane *)job->context->ring + (slot * geometry->planes + plane) * geometry->count;
    }
    return history;
}

/* Whether a plane of this geometry, with `history` earlier writes, can be predicted so. */
static bool is_possible(const Choice *choice, const Geometry *geometry, size_t history) {
    for (int axis = 0; axis < 3; axis++)
        if (choice->orders[axis] > (choice->interpolates ? 0 : MOST_ORDER) ||
            choice->orders[axis] >= geometry->axes[axis])
            return false;
    return choice->time < TIME_PREDICTORS && writes_needed(choice->time) <= history;
}

/* Whether the differences leave the offset in the first residual alone, which spares a pass. */
static bool cancels_offset(const Choice *choice, const Geometry *geometry) {
    for (int axis = 0; axis < 3; axis++)
        if (!choice->orders[axis] && geometry->axes[axis] > 1) return false;
    return !choice->time;
}

/* The greatest magnitude among a plane's finite floats. */
static Lane greatest_magnitude(const Survey *survey) {
    return MAX(survey->least & MAGNITUDE, survey->greatest & MAGNITUDE);
}

/* Sets the offset to the middle of the range, unless that is near zero. Plateaus are often zero,
 * and there it would cost a pass for nothing. */
static Scale centred(Scale scale, const Survey *survey) {
    Lane ends[2] = {survey->least, survey->greatest}, integers[2];
    to_integers(integers, ends, 2, scale);
    Lane span = integers[1] - integers[0];
    scale.offset = integers[0] + span - span / 2;
    if (scale.mapping != INTEGERS && zigzag(scale.offset) < span / 2) scale.offset = 0;
    return scale;
}

/* The scale for a plane's own bits. */
static Scale choose_integer_scale(const Survey *survey, bool is_float) {
    Lane stop = is_float ? MANTISSA + 1 : SIGN_BIT;
    unsigned shift = survey->nonfinite ? 0 : (unsigned)__builtin_ctzll(survey->any_bits | stop);
    return centred(integer_scale(shift, is_float), survey);
}

/* Whether the multiple of the step that is nearest to `value` lies beyond the scale's limits. */
static bool overshoots(Lane value, Scale scale) {
    Lane steps = nearest_steps(value, 1 / scale.step);
    return from_steps(steps, scale.step) != from_limited_steps(steps, scale);
}

/* The nearest float from `limit` on, upwards or downwards, that is not subnormal. Those would
 * mean something else to a thread that flushes them. */
static Real normal_limit(Lane limit, bool upwards) {
    Lane sign = limit & SIGN_BIT;
    if (limit & INFINITE || limit == sign) return as_real(limit);
    return as_real(!sign == upwards ? sign | (MANTISSA + 1) : sign);
}

/* Returns false for a plane of subnormal numbers. Limits are stored only if they change a value. */
static bool choose_lossy_scale(Scale *scale, const Survey *survey, const Effort *effort) {
    *scale = (Scale){.mapping = QUANTISED,
                     .shift = effort->shift,
                     .step = effort->step,
                     .least = normal_limit(survey->least, true),
                     .greatest = normal_limit(survey->greatest, false)};
    if (scale->least > scale->greatest) return false;
    scale->has_limits =
        scale->shift || overshoots(survey->least, *scale) || overshoots(survey->greatest, *scale);
    if (!scale->has_limits) scale->least = -INFINITY, scale->greatest = INFINITY;
    return true;
}

/* Fixed point has the step of the largest value's last bit. */
static Scale choose_scale(const Survey *survey, bool is_float, const Effort *effort) {
    Scale lossy;
    if (effort->step > 0)
        return choose_lossy_scale(&lossy, survey, effort) ? centred(lossy, survey)
                                                          : choose_integer_scale(survey, is_float);
    unsigned shift = (unsigned)__builtin_ctzll(survey->any_bits | (MANTISSA + 1));
    Lane step = (greatest_magnitude(survey) & INFINITE) - (MANTISSA_BITS - shift) * (MANTISSA + 1);
    if (!is_float || step < LEAST_STEP || step > GREATEST_STEP)
        return choose_integer_scale(survey, is_float);
    return centred((Scale){.mapping = FIXED_POINT, .shift = shift, .step = as_real(step)}, survey);
}

/* Marks the values that their integers do not decode to. */
static void mark_exceptions(Lane *restrict marks, const Lane *restrict values,
                            const Lane *restrict integers, size_t count, Scale scale) {
    if (scale.mapping == QUANTISED)
        for (size_t i = 0; i < count; i++)
            marks[i] = values[i] ^ from_limited_steps(integers[i], scale);
    else
        for (size_t i = 0; i < count; i++) marks[i] = values[i] & mask_if(!integers[i]);
}

/* Writes the places and the bits of the values whose `marks` are not zero. */
static void put_exceptions(const Job *job, Streams *streams, const Lane *values,
                           const Lane *marks) {
    Lane *gaps = job->work[0], *changes = job->work[1], previous = 0;
    uint32_t count = 0;
    for (size_t i = 0, next = 0; i < job->geometry.count; i++) {
        if (!marks[i]) continue;
        gaps[count] = (Lane)(i - next);
        changes[count++] = values[i] - previous;
        previous = values[i];
        next = i + 1;
    }
    put_bytes(&streams->control, &count, sizeof count);
    pack(streams, gaps, count, true, job->widths);
    pack(streams, changes, count, false, job->widths);
}

/* Undoes put_exceptions(). Returns false if they are malformed. */
static bool get_exceptions(const Job *job, Streams *streams, Lane *values) {
    Lane *gaps = job->work[0], *changes = job->work[1], previous = 0;
    uint32_t count;
    if (!get_bytes(&streams->control, &count, sizeof count) || count > job->geometry.count ||
        !unpack(streams, gaps, count, true, job->widths) ||
        !unpack(streams, changes, count, false, job->widths))
        return false;
    for (size_t i = 0, next = 0; i < count; i++, next++) {
        if (gaps[i] >= job->geometry.count - next) return false;
        next += gaps[i];
        values[next] = previous += changes[i];
    }
    return true;
}

/* The bytes of the Choice for a plane with `history` earlier writes, if there is a hint. */
static uint8_t *find_entry(TileHint *hint, size_t plane, size_t history) {
    return hint ? hint->choices[plane % MOST_COMPONENTS][history] : NULL;
}

/* Takes the hint's choice while it lasts, and otherwise searches. */
static Choice choose(const Job *job, size_t plane, const Survey *survey, Scale scale,
                     const Effort *effort, TileHint *hint) {
    const Geometry *geometry = &job->geometry;
    const Lane *values = (const Lane *)job->values + plane * geometry->count, *past[3] = {0};
    size_t history = find_past(past, job, plane);
    if (history && is_same(values, past[0], geometry->count))
        return (Choice){.time = 1, .as_integers = true};
    uint8_t *entry = find_entry(hint, plane, history);
    Choice choice = {0};
    if (entry) memcpy(&choice, entry, sizeof choice);
    bool suits = !choice.interpolates || scale.mapping == QUANTISED;
    if (choice.uses_left && suits && is_possible(&choice, geometry, history)) {
        choice.uses_left--;
    } else {
        Scale integers = choose_integer_scale(survey, geometry->is_float);
        choice = search(job, values, past, history, scale, integers, effort->compact);
        /* With the search, an odd count of tiles, so that the searches move round the leaf. */
        if (choice.uses_left)
            choice.uses_left = (uint8_t)(MIN(effort->hint_values / geometry->count, 40) / 2 * 2);
    }
    if (entry) memcpy(entry, &choice, sizeof choice);
    return choice;
}

/* Returns the residuals of the lossy integers in work[0], which become those that they decode to.
 */
static Lane *quantise(const Job *job, const Lane *const past[3], Scale scale,
                      const Choice *choice) {
    const size_t *axes = job->geometry.axes, count = job->geometry.count;
    Lane *integers = job->work[0], *residuals = job->work[1], *spare = job->work[2];
    if (choice->interpolates) {
        add_prediction(integers, past, count, scale, choice->time, ~(Lane)0);
        to_levels(residuals, integers, spare, axes, scale.shift);
        add_prediction(integers, past, count, scale, choice->time, 0);
        return residuals;
    }
    copy_bytes(residuals, integers, count * sizeof(Lane));
    add_prediction(residuals, past, count, scale, choice->time, ~(Lane)0);
    for (size_t i = 0; scale.shift && i < count; i++) {
        Lane units = to_units(residuals[i], scale.shift);
        integers[i] += (units << scale.shift) - residuals[i];
        residuals[i] = units;
    }
    return to_differences(residuals, spare, axes, choice->orders);
}

/* Appends a plane to the streams. A lossy plane's values become those that it decodes to. */
static void encode_plane(const Job *job, Streams *streams, size_t plane, const Survey *survey,
                         const Effort *effort, TileHint *hint) {
    const Geometry *geometry = &job->geometry;
    size_t count = geometry->count;
    Lane *values = (Lane *)job->values + plane * count, *integers = job->work[0];
    if (is_same(values, values + 1, count - 1)) {
        *streams->control.at++ = CONSTANT;
        put_bytes(&streams->control, values, sizeof(Lane));
        return;
    }
    Scale scale = choose_scale(survey, geometry->is_float, effort);
    Choice choice = choose(job, plane, survey, scale, effort, hint);
    if (choice.as_integers && scale.mapping == FIXED_POINT)
        scale = choose_integer_scale(survey, geometry->is_float);

    uint8_t *flags = streams->control.at;
    uint8_t header[4] = {(uint8_t)((int)scale.mapping | (effort->compact ? USES_RICE : 0) |
                                   (choice.interpolates ? INTERPOLATES : 0) |
                                   (scale.has_limits ? HAS_LIMITS : 0)),
                         (uint8_t)scale.shift, (uint8_t)(choice.time | choice.orders[0] << 4),
                         (uint8_t)(choice.orders[1] | choice.orders[2] << 4)};
    put_bytes(&streams->control, header, sizeof header);
    if (scale.mapping != INTEGERS) put_bytes(&streams->control, &scale.step, sizeof(Real));
    if (scale.has_limits) {
        put_bytes(&streams->control, &scale.least, sizeof(Real));
        put_bytes(&streams->control, &scale.greatest, sizeof(Real));
    }
    if (!choice.time) put_bytes(&streams->control, &scale.offset, sizeof(Lane));

    const Lane *past[3] = {0};
    find_past(past, job, plane);
    Lane *residuals = job->work[1], *marks = job->work[2];
    bool exceptions = false, low_bits = false;
    if (scale.mapping == FIXED_POINT)
        exceptions = split_low_bits(streams, integers, values, count, scale, &low_bits);
    else to_integers(integers, values, count, scale);
    if (scale.mapping == QUANTISED) {
        residuals = quantise(job, past, scale, &choice);
        exceptions = settle(values, integers, count, scale, effort->bound);
        streams->step = scale.step;
    } else {
        if (exceptions) mark_exceptions(marks, values, integers, count, scale);
        bool cancels = cancels_offset(&choice, geometry);
        if (!cancels) add_prediction(integers, past, count, scale, choice.time, ~(Lane)0);
        residuals = to_differences(integers, residuals, geometry->axes, choice.orders);
        if (cancels) residuals[0] -= scale.offset;
    }
    *flags |= (low_bits ? HAS_LOW_BITS : 0) | (exceptions ? HAS_EXCEPTIONS : 0);
    pack(streams, residuals, count, effort->compact, job->widths);
    /* Only now, since lossy residuals may lie where the marks go. */
    if (exceptions && scale.mapping == QUANTISED)
        mark_exceptions(marks, values, integers, count, scale);
    if (exceptions) put_exceptions(job, streams, values, marks);
}

/* Reads the rest of a header that starts with `flags`. Returns false if it is malformed. */
static bool get_header(Cursor *control, uint8_t flags, const Geometry *geometry, Scale *scale,
                       Choice *choice) {
    uint8_t header[3];
    if (flags & RUNS || !get_bytes(control, header, sizeof header)) return false;
    *choice = (Choice){.orders = {header[1] >> 4, header[2] & 15, header[2] >> 4},
                       .time = header[1] & 15,
                       .interpolates = flags & INTERPOLATES};
    if (header[0] > (geometry->is_float ? MANTISSA_BITS : LANE_BITS - 1)) return false;
    *scale = integer_scale(header[0], geometry->is_float);
    scale->mapping = flags & MAPPING_MASK;
    if (scale->mapping != INTEGERS) {
        if (!geometry->is_float || !get_bytes(control, &scale->step, sizeof(Real))) return false;
        if (as_bits(scale->step) < LEAST_STEP || as_bits(scale->step) > GREATEST_STEP) return false;
    }
    scale->has_limits = flags & HAS_LIMITS;
    if (scale->has_limits &&
        (scale->mapping != QUANTISED || !get_bytes(control, &scale->least, sizeof(Real)) ||
         !get_bytes(control, &scale->greatest, sizeof(Real))))
        return false;
    return scale->mapping != CONSTANT &&
           (scale->mapping == FIXED_POINT || !(flags & HAS_LOW_BITS)) &&
           (choice->time || get_bytes(control, &scale->offset, sizeof(Lane))) &&
           is_possible(choice, geometry, geometry->most_history);
}

/* Reads the next plane of the streams into the job's values. */
static TileStatus decode_plane(const Job *job, Streams *streams, size_t plane) {
    const Geometry *geometry = &job->geometry;
    size_t count = geometry->count;
    Lane *values = (Lane *)job->values + plane * count;
    uint8_t flags;
    if (!get_bytes(&streams->control, &flags, 1)) return TILE_MALFORMED;
    if (flags == CONSTANT) {
        Lane value;
        if (!get_bytes(&streams->control, &value, sizeof value)) return TILE_MALFORMED;
        for (size_t i = 0; i < count; i++) values[i] = value;
        return TILE_OK;
    }
    Scale scale;
    Choice choice;
    const Lane *past[3] = {0};
    if (!get_header(&streams->control, flags, geometry, &scale, &choice)) return TILE_MALFORMED;
    if (writes_needed(choice.time) > find_past(past, job, plane)) return TILE_NEEDS_CONTEXT;
    if (scale.mapping == QUANTISED) streams->step = scale.step;

    Heads heads;
    Cursor words = {0};
    if (flags & HAS_LOW_BITS && !find_low_bits(streams, &heads, &words)) return TILE_MALFORMED;

    Lane *residuals = job->work[0], *integers = job->work[1];
    if (!unpack(streams, residuals, count, flags & USES_RICE, job->widths)) return TILE_MALFORMED;
    if (scale.mapping == QUANTISED && scale.shift)
        for (size_t i = 0; i < count; i++) residuals[i] <<= scale.shift;
    bool cancels = cancels_offset(&choice, geometry);
    if (cancels) residuals[0] += scale.offset;
    if (choice.interpolates) from_levels(integers, residuals, geometry->axes);
    else integers = from_differences(residuals, integers, geometry->axes, choice.orders);
    if (!cancels) add_prediction(integers, past, count, scale, choice.time, 0);
    if (!(flags & HAS_LOW_BITS)) from_integers(values, integers, count, scale);
    else if (!join_low_bits(&heads, words, values, integers, count, scale, &streams->ahead))
        return TILE_MALFORMED;
    if (flags & HAS_EXCEPTIONS && !get_exceptions(job, streams, values)) return TILE_MALFORMED;
    return TILE_OK;
}
