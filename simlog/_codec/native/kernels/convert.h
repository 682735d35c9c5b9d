/* Turns values into integers and back, and predicts those from earlier writes. */

typedef enum {
    CONSTANT,    /* every value has the bits of `offset` */
    INTEGERS,    /* the values' own bits, in the order of the values */
    FIXED_POINT, /* whole steps, and the bits below a step apart */
    QUANTISED    /* the nearest multiple of the step */
} Mapping;

typedef struct {
    Mapping mapping;
    unsigned shift; /* low bits that are zero in every value; for QUANTISED, in every residual */
    Lane flip;      /* for INTEGERS, the bits that change in a negative value */
    Real step;
    Lane offset; /* is the prediction where there is none from earlier writes */
    bool has_limits;
    Real least, greatest; /* for QUANTISED: what multiples beyond them decode to */
} Scale;

enum {
    FRACTION_BITS = 4, /* that earlier values keep until they are summed */
    TIME_PREDICTORS = 5
};

/* Within these, no subnormal number matters, so a thread that flushes them decodes the same. */
#define LEAST_STEP POWER_OF_TWO(7 - EXPONENT_BIAS)
#define GREATEST_STEP POWER_OF_TWO(EXPONENT_BIAS - 7)

/* The weights of the last three writes. The last row extends a line, as the third does, but with
 * less gain for the noise of rounding. */
static const int8_t TIME_WEIGHTS[TIME_PREDICTORS][3] = {
    {0, 0, 0}, {1, 0, 0}, {2, -1, 0}, {3, -3, 1}, {1, 1, -1}};

static size_t writes_needed(unsigned time) { return MIN(time, 3); }

static Scale integer_scale(unsigned shift, bool is_float) {
    return (Scale){.mapping = INTEGERS, .shift = shift, .flip = is_float ? MAGNITUDE >> shift : 0};
}

static inline Lane to_integer(Lane value, Scale scale) {
    return ordered(shift_down(value, scale.shift), 0, scale.flip);
}

static inline Lane from_steps(Lane steps, Real step) { return as_bits(nearest_real(steps) * step); }

static inline Lane limited(Lane value, Real least, Real greatest) {
    Real raised = as_real(value) < least ? least : as_real(value);
    return as_bits(raised > greatest ? greatest : raised);
}

static inline Lane from_limited_steps(Lane steps, Scale scale) {
    return limited(from_steps(steps, scale.step), scale.least, scale.greatest);
}

/* The nearest multiple. It need not be the same on all processors, as it is checked. */
static inline Lane nearest_steps(Lane value, Real inverse) {
    return truncated(as_real(value) * inverse + as_real((value & SIGN_BIT) | POWER_OF_TWO(-1)));
}

/* The values as integers. What has none, such as NaN, gives 0. */
static void to_integers(Lane *restrict integers, const Lane *restrict values, size_t count,
                        Scale scale) {
    Real inverse = scale.mapping == INTEGERS ? 1 : 1 / scale.step;
    if (scale.mapping == INTEGERS)
        for (size_t i = 0; i < count; i++) integers[i] = to_integer(values[i], scale);
    else if (scale.mapping == FIXED_POINT)
        for (size_t i = 0; i < count; i++) integers[i] = truncated(as_real(values[i]) * inverse);
    else
        for (size_t i = 0; i < count; i++) integers[i] = nearest_steps(values[i], inverse);
}

SPECIALISED void add_past_as(Lane *restrict integers, const Lane *const past[3], size_t count,
                             Scale scale, Mapping mapping, unsigned time, Lane negate) {
    const Lane *restrict writes[3] = {past[0], past[1], past[2]};
    Real inverse = mapping == INTEGERS ? 1 : (1 << FRACTION_BITS) / scale.step;
    for (size_t i = 0; i < count; i++) {
        Lane sum = 0;
        for (size_t age = 0; age < writes_needed(time); age++)
            sum += (Lane)TIME_WEIGHTS[time][age] *
                   (mapping == INTEGERS ? to_integer(writes[age][i], scale)
                                        : truncated(as_real(writes[age][i]) * inverse));
        /* The sum rounds as the values do, so that one which stays leaves no residual. */
        if (mapping == FIXED_POINT) sum = (Lane)((Signed)sum / (1 << FRACTION_BITS));
        if (mapping == QUANTISED) sum = shift_down(sum + (1 << FRACTION_BITS) / 2, FRACTION_BITS);
        integers[i] += (sum ^ negate) - negate;
    }
}

SPECIALISED void add_past(Lane *integers, const Lane *const past[3], size_t count, Scale scale,
                          Mapping mapping, unsigned time, Lane negate) {
    switch (time) {
    case 1: add_past_as(integers, past, count, scale, mapping, 1, negate); break;
    case 2: add_past_as(integers, past, count, scale, mapping, 2, negate); break;
    case 3: add_past_as(integers, past, count, scale, mapping, 3, negate); break;
    default: add_past_as(integers, past, count, scale, mapping, 4, negate);
    }
}

/* Adds what the `past` planes predict, or else the offset. Subtracts if `negate` is all ones. */
static void add_prediction(Lane *integers, const Lane *const past[3], size_t count, Scale scale,
                           unsigned time, Lane negate) {
    if (!time)
        for (size_t i = 0; scale.offset && i < count; i++)
            integers[i] += (scale.offset ^ negate) - negate;
    else if (scale.mapping == INTEGERS)
        add_past(integers, past, count, scale, INTEGERS, time, negate);
    else if (scale.mapping == FIXED_POINT)
        add_past(integers, past, count, scale, FIXED_POINT, time, negate);
    else add_past(integers, past, count, scale, QUANTISED, time, negate);
}

/* Replaces the values by what their integers decode to, each checked against `bound`. One that
 * fails stays. Returns whether there is such an exception. */
static bool settle(Lane *restrict values, const Lane *restrict integers, size_t count, Scale scale,
                   Real bound) {
    Lane all_good = ~(Lane)0;
    for (size_t i = 0; i < count; i++) {
        Lane decoded = from_limited_steps(integers[i], scale);
        Lane good = mask_below(as_bits(as_real(decoded) - as_real(values[i])), as_bits(bound));
        values[i] = (decoded & good) | (values[i] & ~good);
        all_good &= good;
    }
    return !all_good;
}

/* Undoes to_integers(), but for low bits and exceptions. */
static void from_integers(Lane *restrict values, const Lane *restrict integers, size_t count,
                          Scale scale) {
    if (scale.mapping == INTEGERS)
        for (size_t i = 0; i < count; i++)
            values[i] = ordered(integers[i], 0, scale.flip) << scale.shift;
    else if (scale.has_limits)
        for (size_t i = 0; i < count; i++) values[i] = from_limited_steps(integers[i], scale);
    else
        for (size_t i = 0; i < count; i++) values[i] = from_steps(integers[i], scale.step);
}
