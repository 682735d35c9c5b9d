/* Prediction in space: turns a plane of integers into residuals, and back. */

/* A plane seen along one axis: `outer` blocks of `length` rows of `inner` values. */
typedef struct {
    size_t outer, length, inner;
} Along;

static Along along(const size_t axes[3], int axis) {
    Along view = {1, axes[axis], 1};
    for (int other = 0; other < axis; other++) view.outer *= axes[other];
    for (int other = axis + 1; other < 3; other++) view.inner *= axes[other];
    return view;
}

static inline void swap(Lane **first, Lane **second) {
    Lane *held = *first;
    *first = *second;
    *second = held;
}

/* The first or the second difference that ends at `value`. */
static inline Lane difference(const Lane *value, size_t inner, bool twice) {
    return twice ? *value - 2 * *(value - inner) + *(value - 2 * inner) : *value - *(value - inner);
}

/* Takes differences along an axis once or twice more, after `done` times. The first rows lack the
 * neighbours for the full order: the one numbered n ends with the order n. */
SPECIALISED void differentiate(Lane *restrict target, const Lane *restrict source, Along view,
                               size_t done, bool twice) {
    size_t inner = view.inner, block = view.length * inner, count = view.outer * block;
    size_t kept = (done + 1) * inner;
    for (size_t i = 2 * inner; i < count; i++) target[i] = difference(source + i, inner, twice);
    for (size_t i = 0; inner == 1 && i <= kept; i++)
        for (size_t at = i; at < count; at += block)
            target[at] = i < kept ? source[at] : difference(source + at, 1, false);
    for (size_t start = 0; inner > 1 && start < count; start += block) {
        copy_bytes(target + start, source + start, kept * sizeof(Lane));
        for (size_t i = start + kept; i < start + kept + inner; i++)
            target[i] = difference(source + i, inner, false);
    }
}

/* Takes the last one or two of `order` differences along the last axis. The first `order` columns
 * are larger than the rest and would widen a group in each row, so they go to the front. */
SPECIALISED void differentiate_rows(Lane *restrict target, const Lane *restrict source, Along view,
                                    size_t order, bool twice) {
    Lane *body = target + order * view.outer;
    for (size_t row = 0; row < view.outer; row++, source += view.length) {
        for (size_t i = 0; i < order; i++)
            target[i * view.outer + row] =
                source[i] - (twice && i + 1 == order ? source[i - 1] : 0);
        /* Whole groups need no slow ending, and the next row replaces the excess. */
        for (size_t start = 0; start < view.length - order; start += GROUP)
            FOR_GROUP(i) body[start + i] = difference(source + order + start + i, 1, twice);
        body += view.length - order;
    }
}

/* Takes in the residuals numbered `at` along an axis, and returns their values. `sums` has the
 * differences of each lower order so far. */
SPECIALISED Lanes accumulate(Lanes sums[], Lanes residuals, size_t at, size_t order) {
    if (at < order) sums[at] = residuals;
    EACH_DOWN(k, MIN(at, order)) residuals = sums[k] += residuals;
    return residuals;
}

/* Undoes accumulate(). */
SPECIALISED Lanes subtract(Lanes sums[], Lanes values, size_t at, size_t order) {
    EACH(k, MIN(at, order)) {
        Lanes before = sums[k];
        sums[k] = values;
        values -= before;
    }
    if (at < order) sums[at] = values;
    return values;
}

/* One of the two for a line of the cache, which is two vectors. */
SPECIALISED void pass_line(Lane *target, const Lane *source, Lanes sums[2][MOST_ORDER], size_t at,
                           size_t order, bool adds) {
    EACH(k, 2) {
        Lanes lanes = load(source + k * WIDE);
        lanes = adds ? accumulate(sums[k], lanes, at, order) : subtract(sums[k], lanes, at, order);
        store(target + k * WIDE, lanes);
    }
}

/* Takes `order` differences along one of the first two axes, or undoes them if it `adds`. It goes
 * in strips from the right, so that what spills over the end of a row is replaced. */
SPECIALISED void pass_down(Lane *target, const Lane *source, Along view, size_t order, bool adds) {
    size_t inner = view.inner, block = view.length * inner;
    for (size_t start = 0; start < view.outer * block; start += block)
        for (size_t strip = (inner + 2 * WIDE - 1) / (2 * WIDE); strip--;) {
            Lanes sums[2][MOST_ORDER];
            size_t at = start + strip * 2 * WIDE;
            EACH(row, order)
            pass_line(target + at, source + at, sums, row, order, adds), at += inner;
            for (; at < start + block; at += inner)
                pass_line(target + at, source + at, sums, order, order, adds);
        }
}

/* Goes on along WIDE rows, each in a lane, for `count` columns and up to the end of a span.
 * Without a `target` it only moves the sums on. */
SPECIALISED void sum_rows(Lane *target, size_t target_step, const Lane *source, size_t source_step,
                          size_t count, Lanes sums[], size_t order) {
    for (size_t at = 0; at < count; at += SPAN) {
        Lanes columns[SPAN];
        load_columns(columns, source + at, source_step);
        EACH(i, SPAN) columns[i] = accumulate(sums, columns[i], order, order);
        if (target) store_columns(target + at, target_step, columns);
    }
}

/* Undoes differentiate_rows() for at least WIDE rows. */
SPECIALISED void integrate_rows(Lane *target, const Lane *source, Along view, size_t order) {
    size_t step = view.length - order, first = (order + SPAN - 1) / SPAN * SPAN;
    for (size_t row = 0; row < view.outer; row += WIDE) {
        row = MIN(row, view.outer - WIDE);
        const Lane *body = source + order * view.outer + row * step - order;
        Lane *rows = target + row * view.length;
        Lanes sums[MOST_ORDER], columns[MOST_ORDER];
        EACH(i, first) {
            if (i == order / SPAN * SPAN) load_columns(columns + i, body + i, step);
            if (i < order) columns[i] = load(source + i * view.outer + row);
            columns[i] = accumulate(sums, columns[i], i, order);
        }
        sum_rows(rows + first, view.length, body + first, step,
                 view.length - MIN(first, view.length), sums, order);
        /* The first span goes last, as it replaces what spills over the end of the row before. */
        EACH_DOWN(i, first / SPAN) store_columns(rows + i * SPAN, view.length, columns + i * SPAN);
    }
}

/* The same for a few rows, whose pieces then share a vector. A first pass finds what each piece
 * adds to the sums. The sums before a piece grow across it by binomial coefficients. */
SPECIALISED void integrate_pieces(Lane *target, const Lane *source, Along view, size_t order) {
    enum { LONGEST_PIECE = 128 };
    for (size_t row = 0; row < view.outer; row++, target += view.length) {
        const Lane *body = source + order * view.outer + row * (view.length - order) - order;
        Lane before[MOST_ORDER], starts[MOST_ORDER][WIDE];
        for (size_t i = 0; i < order; i++) {
            before[i] = source[i * view.outer + row];
            for (size_t k = i; k--;) before[k] += before[k + 1];
            target[i] = before[0];
        }
        for (size_t at = order; at < view.length; at += WIDE * LONGEST_PIECE) {
            size_t size = MIN(((view.length - at - 1) / (WIDE * SPAN) + 1) * SPAN, LONGEST_PIECE);
            uint64_t growth[MOST_ORDER] = {1};
            Lanes sums[MOST_ORDER] = {{0}};
            EACH(k, order - 1) growth[k + 1] = growth[k] * (size + k) / (k + 1);
            sum_rows(NULL, 0, body + at, size, size, sums, order);
            EACH(k, order) store(starts[k], sums[k]);
            for (size_t piece = 0; piece < WIDE; piece++) {
                EACH(k, order) {
                    Lane after = starts[k][piece];
                    EACH(j, order - k) after += (Lane)growth[j] * before[k + j];
                    starts[k][piece] = before[k];
                    before[k] = after;
                }
            }
            EACH(k, order) sums[k] = load(starts[k]);
            sum_rows(target + at, size, body + at, size, size, sums, order);
        }
    }
}

SPECIALISED void pass_as(Lane *target, const Lane *source, Along view, size_t order, bool adds) {
    if (!adds) pass_down(target, source, view, order, false);
    else if (view.inner > 1) pass_down(target, source, view, order, true);
    else if (view.outer >= WIDE) integrate_rows(target, source, view, order);
    else integrate_pieces(target, source, view, order);
}

/* Undoes `order` differences along an axis if it `adds`, and otherwise takes them along one of the
 * first two. It may write a few vectors too many. */
static void pass(Lane *restrict target, const Lane *restrict source, Along view, size_t order,
                 bool adds) {
    switch (order) {
    case 1: pass_as(target, source, view, 1, adds); break;
    case 2: pass_as(target, source, view, 2, adds); break;
    case 3: pass_as(target, source, view, 3, adds); break;
    case 4: pass_as(target, source, view, 4, adds); break;
    case 5: pass_as(target, source, view, 5, adds); break;
    case 6: pass_as(target, source, view, 6, adds); break;
    case 7: pass_as(target, source, view, 7, adds); break;
    default: pass_as(target, source, view, MOST_ORDER, adds);
    }
}

/* Takes the differences of `orders` along the axes. Returns the buffer that holds the result. */
static Lane *to_differences(Lane *values, Lane *spare, const size_t axes[3],
                            const uint8_t orders[3]) {
    for (int axis = 0; axis < 2; axis++) {
        if (!orders[axis]) continue;
        pass(spare, values, along(axes, axis), orders[axis], false);
        swap(&values, &spare);
    }
    Along view = along(axes, 2);
    for (size_t order = orders[2], done = 0; done < order; done += 2, swap(&values, &spare)) {
        if (done + 2 < order) differentiate(spare, values, view, done, true);
        else if (done + 2 == order) differentiate_rows(spare, values, view, order, true);
        else differentiate_rows(spare, values, view, order, false);
    }
    return values;
}

/* Undoes to_differences(). */
static Lane *from_differences(Lane *values, Lane *spare, const size_t axes[3],
                              const uint8_t orders[3]) {
    for (int axis = 2; axis >= 0; axis--) {
        if (!orders[axis]) continue;
        pass(spare, values, along(axes, axis), orders[axis], true);
        swap(&values, &spare);
    }
    return values;
}

/* Sixteenths of the even rows 3 and 1 before an odd row, and 1 and 3 after it; by whether the
 * first exists, and by how many of the last two do. */
static const int8_t INTERPOLANTS[2][3][4] = {{{0, 16, 0, 0}, {0, 8, 8, 0}, {0, 6, 12, -2}},
                                             {{-8, 24, 0, 0}, {-2, 12, 6, 0}, {-1, 9, 9, -1}}};

SPECIALISED void interpolate_run(Lane *restrict odd, const Lane *restrict even, size_t count,
                                 size_t inner, size_t before, size_t after, Lane negate) {
    const int8_t *weights = INTERPOLANTS[before][after];
    const Lane *first = even - before * inner, *third = even + MIN(after, 1) * inner;
    const Lane *fourth = even + after * inner;
    for (size_t i = 0; i < count; i++) {
        Lane sum = (Lane)weights[0] * first[i] + (Lane)weights[1] * even[i] +
                   (Lane)weights[2] * third[i] + (Lane)weights[3] * fourth[i];
        odd[i] += (shift_down(sum + 8, 4) ^ negate) - negate;
    }
}

/* `halves` has the even rows of all blocks, and then the odd rows. Adds to each odd row what the
 * even ones predict, or subtracts it if `negate` is all ones. */
static void interpolate(Lane *halves, Along view, Lane negate) {
    size_t evens = (view.length + 1) / 2, odds = view.length / 2, inner = view.inner;
    for (size_t block = 0; block < view.outer; block++) {
        const Lane *even = halves + block * evens * inner;
        Lane *odd = halves + (view.outer * evens + block * odds) * inner;
        if (evens > 2) interpolate_run(odd, even, inner, inner, 0, 2, negate);
        if (evens > 3)
            interpolate_run(odd + inner, even + inner, (evens - 3) * inner, inner, 1, 2, negate);
        for (size_t row = MAX(evens, 2) - 2; row < odds; row++)
            interpolate_run(odd + row * inner, even + row * inner, inner, inner, row > 0,
                            evens - 1 - row, negate);
    }
}

/* Sorts the rows of `whole` into `halves`, or, if not `forward`, back. */
SPECIALISED void deal(Lane *restrict whole, Lane *restrict halves, Along view, bool forward) {
    size_t inner = view.inner;
    Lane *even = halves, *odd = halves + view.outer * ((view.length + 1) / 2) * inner;
    for (size_t block = 0; block < view.outer; block++) {
        size_t pairs = inner == 1 ? view.length / 2 : 0;
        for (size_t i = 0; i < pairs; i++) {
            if (forward) even[i] = whole[2 * i], odd[i] = whole[2 * i + 1];
            else whole[2 * i] = even[i], whole[2 * i + 1] = odd[i];
        }
        whole += 2 * pairs, even += pairs, odd += pairs;
        for (size_t row = 2 * pairs; row < view.length; row++, whole += inner) {
            Lane **half = row % 2 ? &odd : &even;
            copy_bytes(forward ? *half : whole, forward ? whole : *half, inner * sizeof(Lane));
            *half += inner;
        }
    }
}

/* Halves the axes in turn until one value is left. Returns the count of steps, at most 24. */
static size_t plan_levels(Along levels[], const size_t axes[3]) {
    size_t left[3] = {axes[0], axes[1], axes[2]}, count = 0;
    for (int axis = 0; left[0] * left[1] * left[2] > 1; axis = (axis + 1) % 3) {
        if (left[axis] > 1) levels[count++] = along(left, axis);
        left[axis] = (left[axis] + 1) / 2;
    }
    return count;
}

/* The nearest count of units of 2^shift. */
static inline Lane to_units(Lane lane, unsigned shift) {
    return shift_down(lane + ((Lane)1 << shift >> 1), shift);
}

static inline size_t size_of(Along view) { return view.outer * view.length * view.inner; }

/* Fills `residuals` with the errors of interpolation from coarse to fine, in units of 2^shift.
 * Each level is predicted from the coarser ones as they will decode, and `values` end as that.
 * Differences multiply the noise of rounding, which is most of a smooth lossy plane. This damps it.
 */
static void to_levels(Lane *restrict residuals, Lane *restrict values, Lane *restrict spare,
                      const size_t axes[3], unsigned shift) {
    Along levels[32];
    size_t count = plan_levels(levels, axes), done = 1;
    residuals[0] = values[0];
    for (const Along *level = levels; level < levels + count; level++) {
        if (level > levels) copy_bytes(values, residuals, size_of(*level) * sizeof(Lane));
        deal(values, residuals, *level, true);
    }
    residuals[0] = to_units(residuals[0], shift);
    values[0] = residuals[0] << shift;
    while (count--) {
        size_t size = size_of(levels[count]);
        copy_bytes(spare, values, done * sizeof(Lane));
        memset(spare + done, 0, (size - done) * sizeof(Lane));
        interpolate(spare, levels[count], 0);
        for (; done < size; done++) {
            residuals[done] = to_units(residuals[done] - spare[done], shift);
            spare[done] += residuals[done] << shift;
        }
        deal(values, spare, levels[count], false);
    }
}

/* Undoes to_levels(), given whole steps in place of units. It spoils `residuals`. */
static void from_levels(Lane *values, Lane *residuals, const size_t axes[3]) {
    Along levels[32];
    values[0] = residuals[0];
    for (size_t left = plan_levels(levels, axes); left; left--) {
        const Along *level = &levels[left - 1];
        interpolate(residuals, *level, 0);
        deal(values, residuals, *level, false);
        if (level > levels) copy_bytes(residuals, values, size_of(*level) * sizeof(Lane));
    }
}
