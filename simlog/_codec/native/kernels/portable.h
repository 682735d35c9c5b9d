/* The steps that compilers do not vectorise, in plain C. avx2.h replaces some. */

#ifndef WITH_AVX2

/* Each lane by its own count. One of LANE_BITS or more gives 0. */
static inline Lanes shift_left(Lanes lanes, Lanes counts) {
    return lanes << counts % LANE_BITS & (Lanes)(counts < LANE_BITS);
}

static inline Lanes shift_right(Lanes lanes, Lanes counts) {
    return lanes >> counts % LANE_BITS & (Lanes)(counts < LANE_BITS);
}

/* The count of bytes in the lanes that have a mask. */
static inline size_t size_of_chosen(Lanes masks) {
    size_t size = 0;
    for (int i = 0; i < WIDE; i++) size += masks[i] & sizeof(Lane);
    return size;
}

/* Writes the lanes that have a mask, closed up. It may write a whole vector. */
static inline void store_chosen(uint8_t *target, Lanes lanes, Lanes masks) {
    for (int i = 0; i < WIDE; target += masks[i++] & sizeof(Lane))
        memcpy(target, &(Lane){lanes[i]}, sizeof(Lane));
}

/* Undoes store_chosen(), with 0 in the other lanes. */
static inline Lanes load_chosen(const uint8_t *source, Lanes masks) {
    Lane lanes[WIDE];
    for (int i = 0; i < WIDE; source += masks[i++] & sizeof(Lane))
        memcpy(&lanes[i], source, sizeof(Lane));
    return load(lanes) & masks;
}

/* The first SPAN columns of WIDE rows that lie `step` apart. */
static inline void load_columns(Lanes columns[SPAN], const Lane *source, size_t step) {
    Lane turned[SPAN][WIDE];
    for (size_t row = 0; row < WIDE; row++)
        for (size_t i = 0; i < SPAN; i++) turned[i][row] = source[row * step + i];
    memcpy(columns, turned, sizeof turned);
}

/* Undoes load_columns(). Where rows overlap, the later one wins. */
static inline void store_columns(Lane *target, size_t step, const Lanes columns[SPAN]) {
    for (size_t row = 0; row < WIDE; row++)
        for (size_t i = 0; i < SPAN; i++) target[row * step + i] = columns[i][row];
}

/* Writes the low byte of each lane. */
static inline void store_bytes(uint8_t *target, Lanes lanes) {
    for (int i = 0; i < WIDE; i++) target[i] = (uint8_t)lanes[i];
}

/* The zeros before each of WIDE ones, given their places and that of the one before them. */
static inline Lanes load_gaps(const uint8_t *places) {
    Lane gaps[WIDE];
    for (int i = 0; i < WIDE; i++) gaps[i] = (uint8_t)(places[i] - places[i - 1] - 1);
    return load(gaps);
}

#endif
#if !defined(WITH_AVX2) || LANE_BITS == 64

/* A bit for each value of a group that differs from the one before. */
static inline unsigned find_changes(const Lane *group) {
    const Lane *before = group - 1;
    unsigned mask = 0;
    FOR_GROUP(i) mask |= (unsigned)(group[i] != before[i]) << i;
    return mask;
}

/* Copies the values of a group that have a bit in `mask`, and returns their count. It may write
 * a whole group. */
static inline size_t keep_marked(Lane *target, const Lane *group, unsigned mask) {
    size_t count = 0;
    for (; mask; mask &= mask - 1) target[count++] = group[__builtin_ctz(mask)];
    return count;
}

/* Fills a group from `source`, moving on by one at each bit in `mask`. Returns their count. */
static inline size_t repeat_marked(Lane *group, const Lane *source, unsigned mask) {
    size_t count = 0;
    for (size_t i = 0; i < GROUP; i++) group[i] = source[count += mask >> i & 1];
    return count;
}

#endif
