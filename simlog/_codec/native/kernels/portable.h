/* The innermost loops, in plain C. avx2.h replaces some. */

#ifndef WITH_AVX2

/* Masks for the lower halves of a word's fields of 16, 32 and 64 bits. */
static const uint64_t HALVES[3] = {0x00ff00ff00ff00ff, 0x0000ffff0000ffff, 0x00000000ffffffff};

/* Writes the low `width` bits of a group, in 2 * width bytes: whole bytes of all 16 values, and
 * then the last 1 to 8 bits of each, closed up. */
static inline void put_group(uint8_t *restrict target, const uint32_t *restrict group,
                             unsigned width) {
    unsigned whole = (width - 1) / 8, rest = width - 8 * whole;
    uint8_t top[GROUP];
    for (unsigned byte = 0; byte < whole; byte++) FOR_GROUP(i)
    target[byte * GROUP + i] = (uint8_t)(group[i] >> 8 * byte);
    FOR_GROUP(i)
    top[i] = (uint8_t)(group[i] >> 8 * whole & ((1u << rest) - 1));
    for (unsigned half = 0; half < 2; half++) {
        uint64_t word = load_word(top + 8 * half);
        for (unsigned level = 0; level < 3; level++)
            word = (word & HALVES[level]) | (word & ~HALVES[level]) >> ((8 - rest) << level);
        store_word(target + whole * GROUP + half * rest, word);
    }
}

/* Undoes put_group(). */
static inline void get_group(uint32_t *restrict group, const uint8_t *restrict source,
                             unsigned width) {
    unsigned whole = (width - 1) / 8, rest = width - 8 * whole;
    uint8_t top[GROUP];
    for (unsigned half = 0; half < 2; half++) {
        uint64_t word = load_word(source + whole * GROUP + half * rest);
        for (unsigned level = 3; level--;)
            word = (word & HALVES[level]) | (word << ((8 - rest) << level) & ~HALVES[level]);
        store_word(top + 8 * half, word);
    }
    FOR_GROUP(i) group[i] = top[i] & ((1u << rest) - 1);
    for (unsigned byte = whole; byte--;)
        FOR_GROUP(i) group[i] = group[i] << 8 | source[byte * GROUP + i];
}

#endif
#if !defined(WITH_AVX2) || LANE_BITS == 64

/* Writes what lies above the `low` bits of each value as that many zeros and a one. */
static inline void put_unary(BitWriter *writer, const Lane *group, unsigned low) {
    uint64_t bits = 0, length = 0;
    for (unsigned i = 0; i < GROUP; i++) {
        length += group[i] >> low;
        bits |= (uint64_t)1 << i << length;
    }
    put_bits(writer, bits, length + GROUP);
}

/* Undoes put_unary(), given the places of the ones, and that of the one before them. */
static inline void add_gaps(Lane *restrict group, const uint8_t *restrict places, unsigned low) {
    const uint8_t *before = places - 1;
    FOR_GROUP(i) group[i] |= (Lane)(uint8_t)(places[i] - before[i] - 1) << low;
}

/* Appends up to CHUNK fields, which have no bits beyond their `lengths`. It may take whole groups.
 */
static inline void put_fields(BitWriter *writer, const Lane *fields, const Lane *lengths,
                              size_t count) {
    for (size_t i = 0; i < count; i++) put_bits(writer, fields[i], lengths[i]);
}

/* Undoes put_fields(), from the bit numbered `position` on. */
static inline void get_fields(Lane *fields, const Lane *lengths, size_t count,
                              const uint8_t *source, size_t position) {
    for (size_t i = 0; i < count; position += lengths[i++])
        fields[i] = (Lane)peek_bits(source, position) & (((Lane)1 << lengths[i]) - 1);
}

/* Undoes `order` differences, given those of each lower order before the row, which it spoils.
 * It may write a few lanes too many. */
SPECIALISED void sum_row(Lane *target, const Lane *source, size_t count, Lane *sums, size_t order) {
    for (size_t i = 0; i < count; i++) {
        Lane sum = source[i];
        for (size_t k = order; k--;) sum = sums[k] += sum;
        target[i] = sum;
    }
}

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
