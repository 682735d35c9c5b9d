/* Stores a sequence of integers in groups of 16, each with as many bits as it needs. */

enum {
    GROUP = 16,
    FEW_GROUPS = 4, /* up to this many have their widths in plain bytes */
    WORD_BITS = 56  /* what one load is sure to reach from any bit of its first byte */
};

/* A place in a section of a payload. Loads and stores may run past `end` by less than MARGIN. */
typedef struct {
    uint8_t *at, *end;
} Cursor;

/* Bits that look like noise go to `bulk`, and those that zstd may shrink to `control`. */
typedef struct {
    Cursor bulk, control;
    Real step; /* of the last lossy plane in them, or 0 */
} Streams;

/* Appends bits, the lowest first. `at` is the byte that holds the `count` pending bits. */
typedef struct {
    uint8_t *at;
    uint64_t pending, count;
} BitWriter;

/* `length` is at most WORD_BITS. */
static inline void put_bits(BitWriter *writer, uint64_t bits, uint64_t length) {
    writer->pending |= bits << writer->count;
    store_word(writer->at, writer->pending);
    writer->count += length;
    writer->at += writer->count / 8;
    writer->pending >>= writer->count & 56;
    writer->count %= 8;
}

/* At least WORD_BITS bits, from the bit numbered `position` on. */
static inline uint64_t peek_bits(const uint8_t *start, size_t position) {
    return load_word(start + position / 8) >> position % 8;
}

static void put_bytes(Cursor *cursor, const void *source, size_t size) {
    memcpy(cursor->at, source, size);
    cursor->at += size;
}

/* Returns false if the section has fewer bytes left. */
static bool get_bytes(Cursor *cursor, void *target, size_t size) {
    if ((size_t)(cursor->end - cursor->at) < size) return false;
    memcpy(target, cursor->at, size);
    cursor->at += size;
    return true;
}

/* Masks for the lower halves of a word's fields of 16, 32 and 64 bits. */
static const uint64_t HALVES[3] = {0x00ff00ff00ff00ff, 0x0000ffff0000ffff, 0x00000000ffffffff};

/* Writes the low `width` bits of a group, in 2 * width bytes: whole bytes of all 16 values, and
 * then the last 1 to 8 bits of each, closed up. */
static inline void put_group(uint8_t *restrict target, const Lane *restrict group, unsigned width) {
    unsigned whole = (width - 1) / 8, rest = width - 8 * whole;
    uint8_t top[GROUP];
    for (unsigned byte = 0; byte < whole; byte++)
        for (unsigned i = 0; i < GROUP; i++)
            target[byte * GROUP + i] = (uint8_t)(group[i] >> 8 * byte);
    for (unsigned i = 0; i < GROUP; i++)
        top[i] = (uint8_t)(group[i] >> 8 * whole & ((1u << rest) - 1));
    for (unsigned half = 0; half < 2; half++) {
        uint64_t word = load_word(top + 8 * half);
        for (unsigned level = 0; level < 3; level++)
            word = (word & HALVES[level]) | (word & ~HALVES[level]) >> ((8 - rest) << level);
        store_word(target + whole * GROUP + half * rest, word);
    }
}

/* Undoes put_group(). */
static inline void get_group(Lane *restrict group, const uint8_t *restrict source, unsigned width) {
    unsigned whole = (width - 1) / 8, rest = width - 8 * whole;
    uint8_t top[GROUP];
    for (unsigned half = 0; half < 2; half++) {
        uint64_t word = load_word(source + whole * GROUP + half * rest);
        for (unsigned level = 3; level--;)
            word = (word & HALVES[level]) | (word << ((8 - rest) << level) & ~HALVES[level]);
        store_word(top + 8 * half, word);
    }
    for (unsigned i = 0; i < GROUP; i++) group[i] = top[i] & ((1u << rest) - 1);
    for (unsigned byte = whole; byte--;)
        for (unsigned i = 0; i < GROUP; i++) group[i] = group[i] << 8 | source[byte * GROUP + i];
}

/* Zigzags a group in place, and returns its width, which is 0 for a group of zeros. A Rice code's
 * width is 1 more than its low bits, and follows the mean: the high parts sum to less than 32. */
SPECIALISED Lane measure_group(Lane *group, bool rice) {
    Lane any_bits = 0, sixteenths = 0, remainders = 0;
    for (unsigned i = 0; i < GROUP; i++) {
        group[i] = zigzag(group[i]);
        any_bits |= group[i];
        sixteenths += group[i] / GROUP;
        remainders += group[i] % GROUP;
    }
    if (!rice) return bit_length(any_bits);
    return bit_length((sixteenths + remainders / GROUP) | (sixteenths || remainders));
}

/* Writes what lies above the `low` bits of each value as that many zeros and a one. */
static inline void put_unary(BitWriter *writer, const Lane *group, unsigned low) {
    uint64_t bits = 0, length = 0;
    for (unsigned i = 0; i < GROUP; i++) {
        length += group[i] >> low;
        bits |= (uint64_t)1 << i << length;
    }
    put_bits(writer, bits, length + GROUP);
}

/* Undoes put_unary(). Returns the bits used, which are over WORD_BITS if they are malformed. */
static inline size_t get_unary(Lane *group, uint64_t bits, unsigned low) {
    Lane ends[GROUP + 1] = {0};
    for (unsigned i = 0; i < GROUP; i++) {
        ends[i + 1] = (Lane)__builtin_ctzll(bits | (uint64_t)1 << WORD_BITS) + 1;
        bits &= bits - 1;
    }
    for (unsigned i = 0; i < GROUP; i++) group[i] |= (ends[i + 1] - ends[i] - 1) << low;
    return ends[GROUP];
}

/* Writes `count` signed integers, and spoils them. `widths` is room to work in. */
static void pack(Streams *streams, Lane *values, size_t count, bool rice, Lane *widths) {
    size_t groups = (count + GROUP - 1) / GROUP;
    memset(values + count, 0, (groups * GROUP - count) * sizeof(Lane));
    for (size_t g = 0; g < groups; g++)
        widths[g] = rice ? measure_group(values + g * GROUP, true)
                         : measure_group(values + g * GROUP, false);
    if (groups <= FEW_GROUPS) {
        for (size_t g = 0; g < groups; g++) *streams->control.at++ = (uint8_t)widths[g];
    } else {
        Lane *changes = widths + groups;
        changes[0] = widths[0];
        for (size_t g = 1; g < groups; g++) changes[g] = widths[g] - widths[g - 1];
        pack(streams, changes, groups, rice, changes + groups + GROUP);
    }
    uint8_t *bulk = streams->bulk.at;
    BitWriter unary = {streams->control.at, 0, 0};
    for (size_t g = 0; g < groups; g++) {
        if (!widths[g]) continue;
        unsigned low = (unsigned)widths[g] - rice;
        if (low) put_group(bulk, values + g * GROUP, low);
        if (rice) put_unary(&unary, values + g * GROUP, low);
        bulk += 2 * low;
    }
    streams->bulk.at = bulk;
    streams->control.at = unary.at + (unary.count > 0);
}

/* Undoes pack(), and fills whole groups. Returns false if the streams are malformed. */
static bool unpack(Streams *streams, Lane *values, size_t count, bool rice, Lane *widths) {
    size_t groups = (count + GROUP - 1) / GROUP;
    if (groups <= FEW_GROUPS) {
        uint8_t bytes[FEW_GROUPS];
        if (!get_bytes(&streams->control, bytes, groups)) return false;
        for (size_t g = 0; g < groups; g++) widths[g] = bytes[g] - (Lane)(g ? bytes[g - 1] : 0);
    } else if (!unpack(streams, widths, groups, rice, widths + groups + GROUP)) {
        return false;
    }
    Cursor bulk = streams->bulk, unary = streams->control;
    size_t position = 0, unary_bits = 8 * (size_t)(unary.end - unary.at);
    Lane width = 0;
    for (size_t g = 0; g < groups; g++) {
        Lane group[GROUP] = {0};
        width += widths[g];
        if (width > LANE_BITS) return false;
        if (width) {
            unsigned low = (unsigned)width - rice;
            if (low) get_group(group, bulk.at, low);
            size_t used = rice ? get_unary(group, peek_bits(unary.at, position), low) : 0;
            bulk.at += 2 * low;
            position += used;
            if (bulk.at > bulk.end || used > WORD_BITS || position > unary_bits) return false;
        }
        for (unsigned i = 0; i < GROUP; i++) values[g * GROUP + i] = unzigzag(group[i]);
    }
    streams->bulk = bulk;
    streams->control.at += (position + 7) / 8;
    return true;
}
