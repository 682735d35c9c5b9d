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
        memcpy(target + start, source + start, kept * sizeof(Lane));
        for (size_t i = start + kept; i < start + kept + inner; i++)
            target[i] = difference(source + i, inner, false);
    }
}

/* Undoes a first difference, or a second if there is an `earlier` row. */
SPECIALISED void add_rows(Lane *restrict row, const Lane *restrict previous,
                          const Lane *restrict earlier, size_t length, bool twice) {
    for (size_t i = 0; i < length; i++)
        row[i] += twice ? 2 * previous[i] - earlier[i] : previous[i];
}

/* Undoes `order` differences along one of the first two axes, in place. */
static void integrate(Lane *values, Along view, size_t order) {
    size_t inner = view.inner, block = view.length * inner;
    for (Lane *end = values + view.outer * block; values < end; values += block)
        for (size_t left = order; left;) {
            bool twice = left >= 2;
            left -= 1u + twice;
            Lane *row = values + (left + 1) * inner;
            add_rows(row, row - inner, NULL, inner, false);
            while ((row += inner) < values + block)
                if (twice) add_rows(row, row - inner, row - 2 * inner, inner, true);
                else add_rows(row, row - inner, NULL, inner, false);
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

SPECIALISED void integrate_rows_as(Lane *restrict target, const Lane *restrict source, Along view,
                                   size_t order) {
    const Lane *body = source + order * view.outer;
    for (size_t row = 0; row < view.outer; row++, target += view.length) {
        Lane sums[MOST_ORDER] = {0}; /* the differences of each order at the current column */
        for (size_t i = 0; i < order; i++) {
            sums[i] = source[i * view.outer + row];
            for (size_t k = i; k--;) sums[k] += sums[k + 1];
            target[i] = sums[0];
        }
        sum_row(target + order, body, view.length - order, sums, order);
        body += view.length - order;
    }
}

/* Undoes `order` differences along the last axis, and the move of the first columns. */
static void integrate_rows(Lane *target, const Lane *source, Along view, size_t order) {
    switch (order) {
    case 1: integrate_rows_as(target, source, view, 1); break;
    case 2: integrate_rows_as(target, source, view, 2); break;
    case 3: integrate_rows_as(target, source, view, 3); break;
    case 4: integrate_rows_as(target, source, view, 4); break;
    case 5: integrate_rows_as(target, source, view, 5); break;
    case 6: integrate_rows_as(target, source, view, 6); break;
    case 7: integrate_rows_as(target, source, view, 7); break;
    default: integrate_rows_as(target, source, view, MOST_ORDER);
    }
}

/* Takes the differences of `orders` along the axes. Returns the buffer that holds the result. */
static Lane *to_differences(Lane *values, Lane *spare, const size_t axes[3],
                            const uint8_t orders[3]) {
    for (int axis = 0; axis < 3; axis++) {
        Along view = along(axes, axis);
        size_t order = orders[axis];
        for (size_t done = 0; done < order; done += 2, swap(&values, &spare)) {
            if (axis == 2 && done + 2 == order)
                differentiate_rows(spare, values, view, order, true);
            else if (done + 2 <= order) differentiate(spare, values, view, done, true);
            else if (axis == 2) differentiate_rows(spare, values, view, order, false);
            else differentiate(spare, values, view, done, false);
        }
    }
    return values;
}

/* Undoes to_differences(). */
static Lane *from_differences(Lane *values, Lane *spare, const size_t axes[3],
                              const uint8_t orders[3]) {
    if (orders[2]) {
        integrate_rows(spare, values, along(axes, 2), orders[2]);
        values = spare;
    }
    integrate(values, along(axes, 1), orders[1]);
    integrate(values, along(axes, 0), orders[0]);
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
            memcpy(forward ? *half : whole, forward ? whole : *half, inner * sizeof(Lane));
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

/* Fills `residuals` with the errors of interpolation from coarse to fine, and spoils `values`.
 * Differences multiply the noise of rounding, which is most of a smooth lossy plane. This does not.
 */
static void to_levels(Lane *residuals, Lane *values, const size_t axes[3]) {
    Along levels[32];
    size_t count = plan_levels(levels, axes);
    residuals[0] = values[0];
    for (const Along *level = levels; level < levels + count; level++) {
        if (level > levels)
            memcpy(values, residuals, level->outer * level->length * level->inner * sizeof(Lane));
        deal(values, residuals, *level, true);
        interpolate(residuals, *level, ~(Lane)0);
    }
}

/* Undoes to_levels(), and spoils `residuals`. */
static void from_levels(Lane *values, Lane *residuals, const size_t axes[3]) {
    Along levels[32];
    values[0] = residuals[0];
    for (size_t left = plan_levels(levels, axes); left; left--) {
        const Along *level = &levels[left - 1];
        interpolate(residuals, *level, 0);
        deal(values, residuals, *level, false);
        if (level > levels)
            memcpy(residuals, values, level->outer * level->length * level->inner * sizeof(Lane));
    }
}
