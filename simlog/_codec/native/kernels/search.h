/* Chooses how to predict a plane, by trials on a few boxes from it. */

/* One entry of a TileHint. */
typedef struct {
    uint8_t orders[3];
    uint8_t time;
    uint8_t interpolates;
    uint8_t as_integers; /* for floats: their own bits do better than fixed point */
    uint8_t uses_left;   /* before the next search */
    uint8_t runs_rest;   /* tiles before runs are tried again */
} Choice;

/* Boxes of the shape `axes`, one after another. */
typedef struct {
    size_t axes[3], boxes, count;
} Sample;

/* Costs are in bits, times this. */
enum { BIT = 256 };

/* The boxes are about as long as wide, with odd sides for the sake of interpolation. */
static Sample plan_sample(const Geometry *geometry, bool thorough) {
    static const uint16_t sides[2][3] = {{256, 16, 8}, {1025, 33, 13}};
    size_t ndim = 1u + (geometry->axes[0] > 1) + (geometry->axes[1] > 1), size = 1;
    Sample sample;
    for (int axis = 0; axis < 3; axis++)
        size *= sample.axes[axis] = MIN(geometry->axes[axis], sides[thorough][ndim - 1]);
    sample.boxes = MIN(MIN((thorough ? MOST_SAMPLE : 1024) / size, geometry->count / size), 4);
    sample.count = sample.boxes * size;
    return sample;
}

/* Copies the boxes, which lie along the plane's diagonal. */
static void take_sample(Lane *target, const Lane *plane, const size_t axes[3], Sample sample) {
    for (size_t box = 0; box < sample.boxes; box++) {
        size_t corner = 0;
        for (int axis = 0; axis < 3; axis++)
            corner = corner * axes[axis] +
                     (axes[axis] - sample.axes[axis]) * (2 * box + 1) / (2 * sample.boxes);
        for (size_t z = 0; z < sample.axes[0]; z++)
            for (size_t y = 0; y < sample.axes[1]; y++, target += sample.axes[2])
                memcpy(target, plane + corner + (z * axes[1] + y) * axes[2],
                       sample.axes[2] * sizeof(Lane));
    }
}

/* About the bits that residuals take. A float's bits are close to its logarithm. */
static size_t cost_of(const Lane *residuals, size_t count) {
    Lane cost = 0;
    for (size_t i = 0; i < count; i++) {
        Real size = as_real(as_bits(nearest_real(residuals[i])) & MAGNITUDE) + 1;
        cost += (as_bits(size) - POWER_OF_TWO(0)) / ((MANTISSA + 1) / BIT);
    }
    return cost;
}

/* Raises the order of the axis that gains most, while one does. Spoils all three buffers. */
static size_t choose_orders(uint8_t orders[3], Lane *values, Lane *best, Lane *trial,
                            Sample sample) {
    size_t cost = cost_of(values, sample.count);
    bool spent[3] = {false, false, false};
    for (;;) {
        size_t before = cost;
        int chosen = -1;
        for (int axis = 0; axis < 3; axis++) {
            if (spent[axis] || orders[axis] >= MIN(sample.axes[axis] - 1, MOST_ORDER)) continue;
            Along view = along(sample.axes, axis);
            view.outer *= sample.boxes;
            differentiate(trial, values, view, orders[axis], false);
            size_t trial_cost = cost_of(trial, sample.count);
            spent[axis] = trial_cost >= before;
            if (trial_cost >= cost) continue;
            cost = trial_cost;
            chosen = axis;
            swap(&best, &trial);
        }
        if (chosen < 0) return cost;
        orders[chosen]++;
        swap(&values, &best);
    }
}

/* The cost of what a scale leaves out of the integers: low bits and exceptions. */
static size_t cost_apart(const Lane *integers, const Lane *values, size_t count, Scale scale) {
    Lane bits = 0;
    for (size_t i = 0; scale.mapping == FIXED_POINT && i < count; i++) {
        Lane low = (top_exponent(scale) - (values[i] >> MANTISSA_BITS)) % LANE_BITS;
        Lane whole =
            mask_if(values[i] != 0) & mask_below(values[i], INFINITE) & (LANE_BITS - scale.shift);
        bits += integers[i] ? low : whole;
    }
    return bits * BIT;
}

/* Tries each predictor in time with its best in space, first under `scale`, and then under
 * `integers` if fixed point leaves many bits unpredicted, as in a field of many magnitudes,
 * or if those are most of the cost, as in one that repeats its rows. */
static Choice search(const Job *job, const Lane *plane, const Lane *const past[3], size_t history,
                     Scale scale, Scale integers, bool thorough) {
    Sample sample = plan_sample(&job->geometry, thorough);
    size_t count = sample.count, box_size = count / sample.boxes, least = SIZE_MAX;
    Lane *values = job->sample[0], *first = job->work[0], *second = job->work[1];
    const Lane *const earlier[3] = {job->sample[1], job->sample[2], job->sample[3]};
    Choice best = {0};
    take_sample(values, plane, job->geometry.axes, sample);
    for (size_t age = 0; age < history; age++)
        take_sample(job->sample[age + 1], past[age], job->geometry.axes, sample);
    for (uint8_t as_integers = 0; as_integers < 2; as_integers++, scale = integers) {
        to_integers(first, values, count, scale);
        bool is_lossy = scale.mapping == QUANTISED;
        size_t apart = cost_apart(first, values, count, scale);
        for (uint8_t time = 0; time < TIME_PREDICTORS && writes_needed(time) <= history; time++)
            for (uint8_t interpolates = 0; interpolates <= is_lossy; interpolates++) {
                Choice choice = {.time = time, .interpolates = interpolates};
                choice.as_integers = as_integers;
                to_integers(first, values, count, scale);
                add_prediction(first, earlier, count, scale, time, ~(Lane)0);
                for (size_t i = 0; is_lossy && !interpolates && i < count; i++)
                    first[i] = to_units(first[i], scale.shift);
                for (size_t start = 0; interpolates && start < count; start += box_size)
                    to_levels(second + start, first + start, job->work[2], sample.axes,
                              scale.shift);
                size_t cost = interpolates ? cost_of(second, count)
                                           : choose_orders(choice.orders, first, second,
                                                           job->work[2], sample);
                if (apart + cost < least) least = apart + cost, best = choice;
            }
        if (apart < 3 * BIT * count && (thorough || history || 2 * apart <= least)) break;
    }
    /* Boxes that are flat say nothing of the rest, for which differences are the safer guess. */
    if (is_same(values, values + 1, count - 1))
        return (Choice){.orders = {0, job->geometry.axes[1] > 1, job->geometry.axes[2] > 1}};
    best.uses_left = 1;
    return best;
}
