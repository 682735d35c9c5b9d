/* Stores a sequence of integers in groups of 16, each with as many bits as it needs. */

enum {
    FEW_GROUPS = 4, /* Up to this many have their widths in plain bytes. */
    ROW = GROUP * sizeof(Lane)
};

/* The sums of WIDE vectors, or else their unions, each in a lane. */
SPECIALISED Lanes fold(const Lane *vectors, bool adds) {
    Lanes columns[SPAN], folded = {0};
    EACH(part, WIDE / SPAN) {
        load_columns(columns, vectors + part * SPAN, WIDE);
        EACH(i, SPAN) folded = adds ? folded + columns[i] : folded | columns[i];
    }
    return folded;
}

static inline Lanes zigzags(Lanes lanes) { return (lanes + lanes) ^ less(lanes, all(0)); }

/* Finds the widths of WIDE groups at a time, and so of a few too many. A Rice code's follows the
 * mean, so that the high parts sum to under 40. It stays while it is nearly as good, since a change
 * costs bits too. */
SPECIALISED void find_widths(Lane *restrict widths, const Lane *values, size_t groups, bool rice) {
    Lane *sums = widths + groups + WIDE, last = 0;
    for (size_t g = 0; g < groups; g += WIDE) {
        Lane wholes[WIDE * WIDE], sixteenths[WIDE * WIDE];
        UNROLLED for (size_t i = 0; i < WIDE; i++, values += GROUP) {
            Lanes whole = {0}, sixteenth = {0};
            EACH(k, PARTS) {
                Lanes lanes = load(values + k * WIDE);
                whole = rice ? whole + zigzags(lanes) : whole | (lanes ^ (lanes + lanes));
                sixteenth += zigzags(lanes) / GROUP;
            }
            store(wholes + i * WIDE, whole);
            if (rice) store(sixteenths + i * WIDE, sixteenth);
        }
        Lanes folded = fold(wholes, rice);
        if (rice) {
            /* The sum may have wrapped round, but not what it has beyond the sixteenths. */
            Lanes mean = fold(sixteenths, true);
            mean += (folded - mean * GROUP) / GROUP;
            store(sums + g, folded & (Lanes)(mean >> (LANE_BITS - 4) == 0));
            folded = mean | ((Lanes)(folded != 0) & 1);
        }
        store(widths + g, folded);
    }
    PARTLY_UNROLLED for (size_t g = 0; g < groups; g++) {
        Lane stays = mask_if(rice && ((uint64_t)sums[g] >> (last - 1) % 64) - 11 < 40 - 11);
        widths[g] = last = (last & stays) | (bit_length(widths[g]) & ~stays);
    }
}

/* Writes each of `count` bytes, in whole groups, as that many zeros and a one. */
static void put_unary(Cursor *cursor, const uint8_t *highs, size_t count) {
    enum { BATCH = 256 };
    BitWriter writer = {cursor->at, 0, 0};
    for (size_t start = 0; start < count; start += BATCH) {
        size_t size = MIN(count - start, BATCH);
        uint64_t codes[BATCH / 8];
        for (size_t i = 0; i < size; i += sizeof(Words)) {
            Words zeros = (Words)load(highs + start + i), ones = {0};
            EACH(k, 3) zeros += zeros << (8 << k); /* Each byte takes in those before it. */
            EACH(k, 8) ones |= ((Words){0} + (1u << k)) << (zeros >> 8 * k & 63);
            store(codes + i / 8, (Lanes)ones);
        }
        for (size_t i = 0; i < size / 8; i += 2) {
            uint64_t code = codes[i] | codes[i + 1] << bit_length(codes[i]);
            put_bits(&writer, code, bit_length(code));
        }
    }
    cursor->at = writer.at + (writer.count > 0);
}

static inline Lanes low_ones(Lanes counts) { return ~shift_left(all(~(Lane)0), counts); }

/* What a packed value gains so as not to be negative: half of its range. */
static inline Lanes bias_of(Lanes ones) { return ones ^ ones >> 1; }

/* Writes the groups. Each place in a group has a string of bits, and a row has a word of each. */
SPECIALISED void put_groups(Streams *streams, const Lane *values, Lane *widths, size_t groups,
                            bool rice) {
    uint8_t *start = streams->bulk.at, *highs = (uint8_t *)(widths + groups), *high = highs;
    Lanes held[PARTS] = {{0}}, used = {0};
    size_t position = 0;
    uintptr_t ahead = streams->ahead;
    for (size_t g = 0; g < groups; g++, values += GROUP) {
        if (rice) fetch_ahead(&ahead, ROW);
        if (rice && !widths[g]) continue;
        uint8_t *row = start + position / LANE_BITS * ROW;
        Lanes low = all(widths[g] - rice), ones = low_ones(low);
        Lanes room = LANE_BITS - used, stays = less(low, room);
        position += widths[g] - rice;
        EACH(k, PARTS) {
            Lanes bits = load(values + k * WIDE);
            if (rice) store_bytes(high, shift_right(zigzags(bits), low)), high += WIDE;
            bits = rice ? zigzags(bits) & ones : bits + bias_of(ones);
            store(row + k * sizeof(Lanes), held[k] |= shift_left(bits, used));
            held[k] = (held[k] & stays) | shift_right(bits, room);
        }
        used = (used + low) % LANE_BITS;
    }
    streams->ahead = ahead;
    Lane rest[GROUP], lengths[GROUP];
    EACH(k, PARTS) store(rest + k * WIDE, held[k]);
    FOR_GROUP(i) lengths[i] = position % LANE_BITS;
    streams->bulk.at += position / LANE_BITS * ROW;
    put_fields(&streams->bulk, rest, lengths, GROUP);
    if (rice) put_unary(&streams->control, highs, (size_t)(high - highs));
}

/* Lists the places of the next `count` ones, modulo 256. Returns false if there are fewer. */
static bool find_ones(Cursor *cursor, uint8_t *restrict places, size_t count) {
    const uint8_t *start = cursor->at;
    size_t size = (size_t)(cursor->end - start), used = 0, found = 0;
    for (; found < count && used < size; used += 8) {
        uint64_t first = (uint8_t)(8 * used) * (UINT64_MAX / 255);
        UNROLLED for (size_t i = 0; i < 8; i++, first += 8 * (UINT64_MAX / 255)) {
            uint8_t byte = start[used + i];
            store_word(places + found, PLACES[byte] + first);
            found += count_ones(byte);
        }
    }
    while (used && found - count_ones(start[used - 1]) >= count) found -= count_ones(start[--used]);
    cursor->at += MIN(used, size);
    return found >= count && used <= size;
}

/* Writes `count` signed integers, whose last group it fills up. `widths` is room to work in. */
static void pack(Streams *streams, Lane *values, size_t count, bool rice, Lane *widths) {
    size_t groups = (count + GROUP - 1) / GROUP;
    memset(values + count, 0, (groups * GROUP - count) * sizeof(Lane));
    if (rice) find_widths(widths, values, groups, true);
    else find_widths(widths, values, groups, false);
    if (groups <= FEW_GROUPS) {
        for (size_t g = 0; g < groups; g++) *streams->control.at++ = (uint8_t)widths[g];
    } else {
        Lane *changes = widths + groups;
        changes[0] = widths[0];
        for (size_t g = 1; g < groups; g++) changes[g] = widths[g] - widths[g - 1];
        pack(streams, changes, groups, rice, changes + groups + GROUP);
    }
    if (rice) put_groups(streams, values, widths, groups, true);
    else put_groups(streams, values, widths, groups, false);
}

/* Reads the groups whose widths change by `changes`. Returns false if they are malformed. */
SPECIALISED bool get_groups(Streams *streams, Lane *restrict values, Lane *changes, size_t groups,
                            bool rice) {
    uint8_t *places = (uint8_t *)(changes + groups + 1);
    Lane width = 0, *widths = changes, widest = 0, total = 0, coded = 0;
    PARTLY_UNROLLED for (size_t g = 0; g < groups; g++) widths[g] = width += changes[g];
    for (size_t g = 0; g < groups; g++) {
        widest = MAX(widest, widths[g]);
        coded += rice && widths[g];
        total += widths[g];
    }
    size_t rows = (total -= coded) / LANE_BITS;
    const uint8_t *row = streams->bulk.at;
    if (widest > LANE_BITS || rows > (size_t)(streams->bulk.end - row) / ROW) return false;
    if (rice && !find_ones(&streams->control, places, coded * GROUP)) return false;
    places[-1] = UINT8_MAX;

    /* A group may reach into the next row. So the last whole one moves here, before the rest. */
    Lane ending[3][GROUP], lengths[GROUP];
    FOR_GROUP(i) lengths[i] = total % LANE_BITS;
    streams->bulk.at += rows * ROW;
    const uint8_t *last = rows ? streams->bulk.at - ROW : row;
    if (rows) copy_bytes(ending[0], last, ROW);
    if (!get_fields(&streams->bulk, ending[rows > 0], lengths, GROUP)) return false;
    EACH(k, PARTS) store(ending[1 + (rows > 0)] + k * WIDE, all(0));

    Lanes start = {0};
    for (size_t g = 0, used = 0; g < groups; g++, values += GROUP) {
        if (row == last) row = (const uint8_t *)ending;
        if (rice && !widths[g]) {
            EACH(k, PARTS) store(values + k * WIDE, all(0));
            continue;
        }
        Lanes low = all(widths[g] - rice), ones = low_ones(low);
        used += widths[g] - rice;
        EACH(k, PARTS) {
            const uint8_t *words = row + k * sizeof(Lanes);
            Lanes bits =
                shift_right(load(words), start) | shift_left(load(words + ROW), LANE_BITS - start);
            bits &= ones;
            if (rice) bits |= shift_left(load_gaps(places + k * WIDE), low);
            store(values + k * WIDE, rice ? bits >> 1 ^ -(bits & 1) : bits - bias_of(ones));
        }
        places += rice ? GROUP : 0;
        start = (start + low) % LANE_BITS;
        row += used / LANE_BITS * ROW;
        used %= LANE_BITS;
    }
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
