/* Stores a sequence of integers in groups of 16, each with as many bits as it needs. */

enum { FEW_GROUPS = 4 }; /* Up to this many have their widths in plain bytes. */

/* Zigzags a group in place, and returns its width, which is 0 for a group of zeros. A Rice code's
 * width is 1 more than its low bits, and follows the mean so that the high parts sum to under 40.
 * It stays at `last` while that is nearly as good, since a change costs bits too. */
SPECIALISED Lane measure_group(Lane *group, bool rice, Lane last) {
    Lane any_bits = 0, sixteenths = 0, remainders = 0;
    FOR_GROUP(i) {
        group[i] = zigzag(group[i]);
        any_bits |= group[i];
        sixteenths += group[i] / GROUP;
        remainders += group[i] % GROUP;
    }
    if (!rice) return bit_length(any_bits);
    Lane mean = sixteenths + remainders / GROUP;
    uint64_t sum = (uint64_t)mean * GROUP + remainders % GROUP, highs = sum >> (last - 1) % 64;
    Lane stays =
        mask_if((last != 0) & (mean >> (LANE_BITS - 4) == 0) & (highs >= 11) & (highs < 40));
    return (last & stays) | (bit_length(mean | (remainders != 0)) & ~stays);
}

/* Writes the low `width` bits of a group, if any, 32 at a time. */
static inline void put_lanes(uint8_t *target, const Lane *group, unsigned width) {
#if LANE_BITS == 32
    if (width) put_group(target, group, width);
#else
    _Alignas(64) uint32_t low[GROUP], high[GROUP];
    FOR_GROUP(i) low[i] = (uint32_t)group[i], high[i] = (uint32_t)(group[i] >> 32);
    if (width) put_group(target, low, MIN(width, 32));
    if (width > 32) put_group(target + sizeof low, high, width - 32);
#endif
}

/* Undoes put_lanes(). */
static inline void get_lanes(Lane *group, const uint8_t *source, unsigned width) {
#if LANE_BITS == 32
    if (width) get_group(group, source, width);
    else FOR_GROUP(i) group[i] = 0;
#else
    _Alignas(64) uint32_t low[GROUP] = {0}, high[GROUP] = {0};
    if (width) get_group(low, source, MIN(width, 32));
    if (width > 32) get_group(high, source + sizeof low, width - 32);
    FOR_GROUP(i) group[i] = low[i] | (Lane)high[i] << 32;
#endif
}

/* Lists the places of the next `count` ones, modulo 256. Returns false if there are fewer. */
static bool find_ones(Cursor *cursor, uint8_t *restrict places, size_t count) {
    const uint8_t *start = cursor->at;
    size_t size = (size_t)(cursor->end - start), used = 0, found = 0;
    for (; found < count && used < size; used++) {
        uint8_t byte = start[used];
        store_word(places + found, PLACES[byte] + (uint8_t)(8 * used) * (UINT64_MAX / 255));
        found += count_ones(byte);
    }
    cursor->at += used;
    return found >= count;
}

/* Writes `count` signed integers, and spoils them. `widths` is room to work in. */
static void pack(Streams *streams, Lane *values, size_t count, bool rice, Lane *widths) {
    size_t groups = (count + GROUP - 1) / GROUP;
    memset(values + count, 0, (groups * GROUP - count) * sizeof(Lane));
    for (size_t g = 0, last = 0; g < groups; g++)
        last = widths[g] = rice ? measure_group(values + g * GROUP, true, (Lane)last)
                                : measure_group(values + g * GROUP, false, 0);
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
        put_lanes(bulk, values + g * GROUP, low);
        if (rice) put_unary(&unary, values + g * GROUP, low);
        bulk += 2 * low;
    }
    streams->bulk.at = bulk;
    streams->control.at = unary.at + (unary.count > 0);
}

/* Reads the groups whose widths change by `changes`. Returns false if they are malformed. */
SPECIALISED bool get_groups(Streams *streams, Lane *restrict values, Lane *changes, size_t groups,
                            bool rice) {
    uint8_t *bulk = streams->bulk.at, *places = (uint8_t *)(changes + groups + 1);
    size_t used_groups = 0, low_bits = 0;
    Lane width = 0, *widths = changes;
    for (size_t g = 0; g < groups; g++) {
        widths[g] = width += changes[g];
        if (width > LANE_BITS) return false;
        used_groups += rice && width;
        low_bits += width;
    }
    if (2 * (low_bits - used_groups) > (size_t)(streams->bulk.end - bulk)) return false;
    if (rice && !find_ones(&streams->control, places, used_groups * GROUP)) return false;
    places[-1] = UINT8_MAX;
    for (size_t g = 0; g < groups; g++, values += GROUP) {
        if (!widths[g]) {
            FOR_GROUP(i) values[i] = 0;
            continue;
        }
        unsigned low = (unsigned)widths[g] - rice;
        _Alignas(64) Lane group[GROUP];
        get_lanes(group, bulk, low);
        bulk += 2 * low;
        if (rice) add_gaps(group, places, low), places += GROUP;
        FOR_GROUP(i) values[i] = unzigzag(group[i]);
    }
    streams->bulk.at = bulk;
    return true;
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
    return rice ? get_groups(streams, values, widths, groups, true)
                : get_groups(streams, values, widths, groups, false);
}
