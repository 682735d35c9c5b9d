/* The bits of exact floats that lie below the step. Their count differs from value to value, so
 * they go to 8 strings in turn, each of which a lane of a vector follows. A string takes its next
 * word when it runs short. The writer works backwards, to know in which order that happens. */

enum { STRINGS = 8, COUNT_BITS = LANE_BITS == 32 ? 5 : 6 };

/* The first bits of each string, which do not fill a word. */
typedef struct {
    Lane bits[STRINGS], counts[STRINGS];
} Heads;

static const Lane COUNT_LENGTHS[STRINGS] = {COUNT_BITS, COUNT_BITS, COUNT_BITS, COUNT_BITS,
                                            COUNT_BITS, COUNT_BITS, COUNT_BITS, COUNT_BITS};

/* The biased exponent of the values that have no bits below the step. */
static inline Lane top_exponent(Scale scale) {
    return (as_bits(scale.step) >> MANTISSA_BITS) + MANTISSA_BITS - scale.shift;
}

/* Fills `integers` with whole steps, and writes the bits below those, unless all are zero.
 * Returns whether there is an exception: a value other than 0.0 whose integer is 0. */
static bool split_low_bits(Streams *streams, Lane *restrict integers, const Lane *restrict values,
                           size_t count, Scale scale, bool *has_low_bits) {
    uint8_t *words = streams->bulk.at;
    Lanes held[STRINGS / WIDE] = {{0}}, counts[STRINGS / WIDE] = {{0}};
    Lanes exceptions = {0}, any_bits = {0}, shift = all(scale.shift);
    Lane last[STRINGS] = {0}, top = top_exponent(scale);
    size_t start = (count - 1) / STRINGS * STRINGS;
    uintptr_t ahead = streams->ahead;
    memcpy(last, values + start, (count - start) * sizeof(Lane));
    for (const Lane *source = last;; source = values + (start -= STRINGS)) {
        EACH(k, STRINGS / WIDE) {
            Lanes value = load(source + k * WIDE), negative = less(value, all(0));
            Lanes length = top - ((value + value) >> (MANTISSA_BITS + 1));
            Lanes fits = (Lanes)(length <= MANTISSA_BITS - scale.shift); /* and so is finite */
            Lanes digits = shift_right(((value & MANTISSA) | (MANTISSA + 1)) & fits, shift);
            length &= fits;
            store(integers + start + k * WIDE, (shift_right(digits, length) ^ negative) - negative);
            Lanes low = digits & low_ones(length);
            any_bits |= low;
            exceptions |= value & ~fits;

            Lanes word = shift_left(held[k], LANE_BITS - counts[k]);
            Lanes full = less(all(LANE_BITS - 1), counts[k] + length);
            counts[k] = (counts[k] + length) % LANE_BITS;
            store_chosen(words, word | shift_right(low, counts[k]), full);
            words += size_of_chosen(full);
            held[k] = shift_left(held[k], length) | low;
        }
        fetch_ahead(&ahead, sizeof last);
        if (!start) break;
    }
    streams->ahead = ahead;
    if ((*has_low_bits = has_ones(any_bits))) {
        Heads heads;
        EACH(k, STRINGS / WIDE) store(heads.bits + k * WIDE, held[k]);
        EACH(k, STRINGS / WIDE) store(heads.counts + k * WIDE, counts[k]);
        uint32_t size = (uint32_t)(words - streams->bulk.at);
        streams->bulk.at = words;
        put_bytes(&streams->control, &size, sizeof size);
        put_fields(&streams->control, heads.counts, COUNT_LENGTHS, STRINGS);
        put_fields(&streams->control, heads.bits, heads.counts, STRINGS);
    }
    return has_ones(exceptions);
}

/* Reads the heads, and sets the words aside. Returns false if bytes are missing. */
static bool find_low_bits(Streams *streams, Heads *heads, Cursor *words) {
    uint32_t size;
    if (!get_bytes(&streams->control, &size, sizeof size) ||
        size > (size_t)(streams->bulk.end - streams->bulk.at))
        return false;
    *words = (Cursor){streams->bulk.at, streams->bulk.at + size};
    streams->bulk.at = words->end;
    return get_fields(&streams->control, heads->counts, COUNT_LENGTHS, STRINGS) &&
           get_fields(&streams->control, heads->bits, heads->counts, STRINGS);
}

/* Undoes split_low_bits(), in whole eights. Returns false unless that takes all the bits. */
static bool join_low_bits(const Heads *heads, Cursor words, Lane *restrict values,
                          Lane *restrict integers, size_t count, Scale scale,
                          uintptr_t *restrict ahead) {
    Lanes held[STRINGS / WIDE], counts[STRINGS / WIDE], unused = {0}, shift = all(scale.shift);
    Lane top = top_exponent(scale);
    uintptr_t next = *ahead;
    ptrdiff_t left = words.end - words.at;
    EACH(k, STRINGS / WIDE) held[k] = load(heads->bits + k * WIDE);
    EACH(k, STRINGS / WIDE) counts[k] = load(heads->counts + k * WIDE);
    memset(integers + count, 0, STRINGS * sizeof(Lane));
    for (size_t start = 0; start < count; start += STRINGS, fetch_ahead(&next, sizeof heads->bits))
        EACH_DOWN(k, STRINGS / WIDE) {
            Lanes steps = load(integers + start + k * WIDE);
            Lanes value = (Lanes)(nearest_reals(steps) * scale.step);
            Lanes length = (top - (value >> MANTISSA_BITS)) % LANE_BITS & ~(Lanes)(steps == 0);
            Lanes runs_short = less(counts[k], length);
            if ((left -= (ptrdiff_t)size_of_chosen(runs_short)) < 0) return false;
            Lanes word = load_chosen(words.at + left, runs_short);
            Lanes low = (held[k] | shift_left(word, counts[k])) & low_ones(length);
            store(values + start + k * WIDE, value | shift_left(low, shift));
            held[k] = shift_right(held[k], length) | shift_right(word, length - counts[k]);
            counts[k] = (counts[k] - length) % LANE_BITS;
        }
    EACH(k, STRINGS / WIDE) unused |= counts[k];
    *ahead = next;
    return !left && !has_ones(unused);
}
