/* The loops that compilers do not vectorise, in AVX2. Each does what its namesake in
 * portable.h does, to the bit. */

typedef __m256i Vector;

static inline Vector load(const void *source) { return _mm256_loadu_si256(source); }
static inline void store(void *target, Vector vector) { _mm256_storeu_si256(target, vector); }
static inline Vector all(uint32_t lane) { return _mm256_set1_epi32((int)lane); }

/* Transposes each half as 4 by 4 bytes. */
static inline Vector transposed(Vector vector) {
    __m128i order = _mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    return _mm256_shuffle_epi8(vector, _mm256_broadcastsi128_si256(order));
}

/* The sum of each lane and those before it. */
static inline Vector running_sums(Vector vector) {
    vector = _mm256_add_epi32(vector, _mm256_slli_epi64(vector, 32));
    vector = _mm256_add_epi32(
        vector, _mm256_shuffle_epi8(
                    vector, _mm256_setr_epi64x(-1, 0x0706050407060504, -1, 0x0706050407060504)));
    Vector halves = _mm256_shuffle_epi32(vector, 0xff);
    return _mm256_add_epi32(vector, _mm256_permute2x128_si256(halves, halves, 0x08));
}

/* The count of bits in whole bytes, of a group's `width`. */
static inline Vector whole_bits(Vector width) {
    return _mm256_add_epi32(width, all(UINT32_MAX)) & all(24);
}

static inline Vector low_ones(Vector count) { return ~_mm256_sllv_epi32(all(UINT32_MAX), count); }

static inline void put_group(uint8_t *target, const uint32_t *group, unsigned width) {
    Vector first = load(group), second = load(group + 8);
    Vector order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    Vector a = transposed(first), b = transposed(second);
    store(target, _mm256_permutevar8x32_epi32(_mm256_unpacklo_epi32(a, b), order));
    if (width > 24)
        store(target + 32, _mm256_permutevar8x32_epi32(_mm256_unpackhi_epi32(a, b), order));
    Vector shift = whole_bits(all(width)), rest = _mm256_sub_epi32(all(width), shift);
    Vector places = _mm256_mullo_epi16(rest, _mm256_setr_epi32(0, 1, 2, 3, 0, 1, 2, 3));
    first = _mm256_sllv_epi32(_mm256_srlv_epi32(first, shift) & low_ones(rest), places);
    second = _mm256_sllv_epi32(_mm256_srlv_epi32(second, shift) & low_ones(rest), places);
    Vector fours = _mm256_unpacklo_epi64(first, second) | _mm256_unpackhi_epi64(first, second);
    fours = _mm256_srli_epi64(fours | _mm256_slli_epi64(fours, 32), 32);
    fours = _mm256_sllv_epi64(fours, _mm256_mul_epu32(rest, _mm256_setr_epi64x(0, 0, 4, 4)));
    __m128i eights = _mm256_castsi256_si128(fours) | _mm256_extracti128_si256(fours, 1);
    unsigned whole = (width - 1) / 8;
    store_word(target + whole * GROUP, (uint64_t)eights[0]);
    store_word(target + whole * 8 + width, (uint64_t)eights[1]);
}

/* The byte numbered `byte` of eight values of a group, each in its place. */
static inline Vector byte_of_each(const uint8_t *source, unsigned byte) {
    Vector eight = _mm256_set1_epi64x((long long)load_word(source + byte * GROUP));
    Vector order = _mm256_slli_epi32(_mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7), 8 * (int)byte);
    return _mm256_shuffle_epi8(eight, order | all(~(0xffu << 8 * byte)));
}

static inline void get_group(uint32_t *group, const uint8_t *source, unsigned width) {
    Vector shift = whole_bits(all(width)), rest = _mm256_sub_epi32(all(width), shift);
    Vector to_four = _mm256_mul_epu32(rest, _mm256_setr_epi64x(0, 0, 4, 4));
    Vector to_lane = _mm256_mullo_epi16(rest, _mm256_setr_epi32(0, 1, 2, 3, 0, 1, 2, 3));
    unsigned whole = (width - 1) / 8;
    for (unsigned half = 0; half < 2; half++) {
        const uint8_t *bytes = source + 8 * half;
        Vector top = _mm256_set1_epi64x(
            (long long)load_word(source + whole * GROUP + half * (width - 8 * whole)));
        top = _mm256_srlv_epi32(_mm256_shuffle_epi32(_mm256_srlv_epi64(top, to_four), 0), to_lane);
        Vector low = byte_of_each(bytes, 0) | byte_of_each(bytes, 1);
        if (width > 24) low |= byte_of_each(bytes, 2);
        store(group + 8 * half,
              (low & low_ones(shift)) | _mm256_sllv_epi32(top & low_ones(rest), shift));
    }
}

#if LANE_BITS == 32

static inline void put_unary(BitWriter *writer, const Lane *group, unsigned low) {
    /* The second half of the group rides in the upper 16 bits. */
    Vector highs = _mm256_srlv_epi32(load(group), all(low)) |
                   _mm256_slli_epi32(_mm256_srlv_epi32(load(group + 8), all(low)), 16);
    Vector ends = running_sums(_mm256_add_epi32(highs, all(0x10001)));
    ends = _mm256_add_epi32(ends, _mm256_slli_epi32(_mm256_permutevar8x32_epi32(ends, all(7)), 16));
    Vector bits = all(0), one = _mm256_set1_epi64x(1), field = _mm256_set1_epi64x(0xffff);
    for (int shift = 0; shift < 64; shift += 16)
        bits |= _mm256_sllv_epi64(one, _mm256_srli_epi64(ends, shift) & field);
    __m128i half = _mm256_castsi256_si128(bits) | _mm256_extracti128_si256(bits, 1);
    put_bits(writer, (uint64_t)(half[0] | half[1]) >> 1, (uint64_t)ends[3] >> 48);
}

static inline void add_gaps(Lane *group, const uint8_t *places, unsigned low) {
    __m128i before = _mm_loadu_si128((const void *)(places - 1));
    __m128i gaps = _mm_add_epi8(_mm_loadu_si128((const void *)places), ~before);
    for (unsigned half = 0; half < GROUP; half += 8, gaps = _mm_srli_si128(gaps, 8))
        store(group + half,
              load(group + half) | _mm256_sllv_epi32(_mm256_cvtepu8_epi32(gaps), all(low)));
}

/* Joins the fields in each 64 bits, and their lengths. */
static inline Vector join_pairs(Vector fields, Vector *lengths) {
    Vector lower = _mm256_set1_epi64x(UINT32_MAX), first = *lengths & lower;
    *lengths = _mm256_add_epi64(first, _mm256_srli_epi64(*lengths, 32));
    return (fields & lower) | _mm256_sllv_epi64(_mm256_srli_epi64(fields, 32), first);
}

static inline void put_fields(BitWriter *writer, const Lane *fields, const Lane *lengths,
                              size_t count) {
    uint64_t fours[CHUNK / 4], totals[CHUNK / 4];
    for (size_t i = 0; i < count; i += GROUP) {
        Vector sizes[2] = {load(lengths + i), load(lengths + i + 8)};
        Vector a = join_pairs(load(fields + i), &sizes[0]),
               b = join_pairs(load(fields + i + 8), &sizes[1]);
        Vector first = _mm256_unpacklo_epi64(sizes[0], sizes[1]);
        store(totals + i / 4, _mm256_add_epi64(first, _mm256_unpackhi_epi64(sizes[0], sizes[1])));
        store(fours + i / 4,
              _mm256_unpacklo_epi64(a, b) | _mm256_sllv_epi64(_mm256_unpackhi_epi64(a, b), first));
    }
    for (size_t i = 0; i < count; i += GROUP) {
        const uint64_t *bits = fours + i / 4, *total = totals + i / 4;
        /* The unpacking has swapped the middle two. */
        uint64_t first = total[0] + total[2], second = total[1] + total[3];
        if (first <= WORD_BITS && second <= WORD_BITS) {
            put_bits(writer, bits[0] | bits[2] << total[0], first);
            put_bits(writer, bits[1] | bits[3] << total[1], second);
        } else {
            for (size_t k = i; k < i + GROUP; k += 2)
                put_bits(writer, fields[k] | (uint64_t)fields[k + 1] << lengths[k],
                         lengths[k] + lengths[k + 1]);
        }
    }
}

static inline void get_fields(Lane *fields, const Lane *lengths, size_t count,
                              const uint8_t *source, size_t position) {
    Lane starts[CHUNK];
    Vector total = all(position % 8);
    source += position / 8;
    for (size_t i = 0; i < count; i += 8) {
        Vector sizes = load(lengths + i), ends = running_sums(sizes);
        store(starts + i, _mm256_add_epi32(_mm256_sub_epi32(ends, sizes), total));
        total = _mm256_add_epi32(total, _mm256_permutevar8x32_epi32(ends, all(7)));
    }
    /* Four fields lie within the 16 bytes from the first one's, and each within 4 bytes. */
    Vector spread =
        _mm256_broadcastsi128_si256(_mm_setr_epi32(0, 0x04040404, 0x08080808, 0x0c0c0c0c));
    for (size_t i = 0; i < count; i += 8) {
        Vector bytes = _mm256_loadu2_m128i((const void *)(source + starts[i + 4] / 8),
                                           (const void *)(source + starts[i] / 8));
        Vector first = _mm256_srli_epi32(load(starts + i), 3);
        first =
            _mm256_shuffle_epi8(_mm256_sub_epi32(first, _mm256_shuffle_epi32(first, 0)), spread);
        Vector words = _mm256_shuffle_epi8(bytes, _mm256_add_epi32(first, all(0x03020100)));
        store(fields + i,
              _mm256_srlv_epi32(words, load(starts + i) & all(7)) & low_ones(load(lengths + i)));
    }
}

SPECIALISED void sum_row(Lane *target, const Lane *source, size_t count, Lane *sums, size_t order) {
    Vector carries[MOST_ORDER];
    for (size_t k = 0; k < order; k++) carries[k] = all(sums[k]);
    for (size_t i = 0; i < count; i += 8) {
        Vector vector = load(source + i);
        for (size_t k = order; k--;) {
            Vector within = running_sums(vector);
            vector = _mm256_add_epi32(within, carries[k]);
            carries[k] = _mm256_add_epi32(carries[k], _mm256_permutevar8x32_epi32(within, all(7)));
        }
        store(target + i, vector);
    }
}

static inline unsigned find_changes(const Lane *group) {
    unsigned same = 0;
    for (unsigned half = 0; half < GROUP; half += 8) {
        Vector equal = _mm256_cmpeq_epi32(load(group + half), load(group + half - 1));
        same |= (unsigned)_mm256_movemask_ps((__m256)equal) << half;
    }
    return same ^ 0xffff;
}

static inline size_t keep_marked(Lane *target, const Lane *group, unsigned mask) {
    size_t count = 0;
    for (unsigned half = 0; half < GROUP; half += 8, mask >>= 8) {
        Vector places = _mm256_cvtepu8_epi32(_mm_cvtsi64_si128((long long)PLACES[mask & 0xff]));
        store(target + count, _mm256_permutevar8x32_epi32(load(group + half), places));
        count += count_ones((uint8_t)mask);
    }
    return count;
}

static inline size_t repeat_marked(Lane *group, const Lane *source, unsigned mask) {
    size_t count = 0;
    for (unsigned half = 0; half < GROUP; half += 8, mask >>= 8) {
        /* Counting from the first value that is used keeps every index below 8. */
        Vector bits =
            _mm256_srlv_epi32(all(mask & 0xfe), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
        Vector values = load(source + count + (mask & 1));
        store(group + half, _mm256_permutevar8x32_epi32(values, running_sums(bits & all(1))));
        count += count_ones((uint8_t)mask);
    }
    return count;
}

#endif
