/* Each function here does what its namesake in portable.h does, to the bit. */

typedef __m256i Vector;

#if LANE_BITS == 32
#define FOR_LANES(name) _mm256_##name##_epi32
#else
#define FOR_LANES(name) _mm256_##name##_epi64
#endif

/* For each bit of a byte, the count of ones below it, in a byte each. */
#define RANK(byte, bit) ((uint64_t)ONES_BELOW(byte, bit) << 8 * bit)
static const uint64_t RANKS[256] = TABLE(RANK);

static inline Lanes shift_left(Lanes lanes, Lanes counts) {
    return (Lanes)FOR_LANES(sllv)((Vector)lanes, (Vector)counts);
}

static inline Lanes shift_right(Lanes lanes, Lanes counts) {
    return (Lanes)FOR_LANES(srlv)((Vector)lanes, (Vector)counts);
}

/* A bit for each 4 bytes. */
static inline unsigned mask_bits(Lanes masks) {
    return (unsigned)_mm256_movemask_ps((__m256)masks);
}

/* Each 4 bytes come from the place that a byte of `order` gives. */
static inline Lanes permuted(Lanes lanes, const uint64_t *order) {
    Vector places = _mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)order));
    return (Lanes)_mm256_permutevar8x32_epi32((Vector)lanes, places);
}

static inline size_t size_of_chosen(Lanes masks) {
    return 4 * (size_t)_mm_popcnt_u64(mask_bits(masks));
}

static inline void store_chosen(uint8_t *target, Lanes lanes, Lanes masks) {
    store(target, permuted(lanes, &PLACES[mask_bits(masks)]));
}

static inline Lanes load_chosen(const uint8_t *source, Lanes masks) {
    return permuted(load(source), &RANKS[mask_bits(masks)]) & masks;
}

static inline __m128i upper_half(Vector vector) { return _mm256_extracti128_si256(vector, 1); }

/* Transposes the square in each half of SPAN vectors. */
static inline void transpose(Vector rows[SPAN]) {
    UNROLLED for (int round = 1; round < SPAN; round *= 2) {
        Vector mixed[SPAN];
        EACH(i, SPAN / 2) {
            mixed[2 * i] = FOR_LANES(unpacklo)(rows[i], rows[i + SPAN / 2]);
            mixed[2 * i + 1] = FOR_LANES(unpackhi)(rows[i], rows[i + SPAN / 2]);
        }
        EACH(i, SPAN) rows[i] = mixed[i];
    }
}

static inline void load_columns(Lanes columns[SPAN], const Lane *source, size_t step) {
    Vector rows[SPAN];
    EACH(i, SPAN) {
        rows[i] = _mm256_loadu2_m128i((const void *)(source + (SPAN + i) * step),
                                      (const void *)(source + i * step));
    }
    transpose(rows);
    EACH(i, SPAN) columns[i] = (Lanes)rows[i];
}

static inline void store_columns(Lane *target, size_t step, const Lanes columns[SPAN]) {
    Vector rows[SPAN];
    EACH(i, SPAN) rows[i] = (Vector)columns[i];
    transpose(rows);
    EACH(i, SPAN) _mm_storeu_si128((void *)target, _mm256_castsi256_si128(rows[i])), target += step;
    EACH(i, SPAN) _mm_storeu_si128((void *)(target + i * step), upper_half(rows[i]));
}

static inline void store_bytes(uint8_t *target, Lanes lanes) {
    Vector order = _mm256_set1_epi32(LANE_BITS == 32 ? 0x0c080400 : 0x0800);
    Lanes halves = (Lanes)_mm256_shuffle_epi8((Vector)lanes, order);
    memcpy(target, &(Lane){halves[0]}, SPAN);
    memcpy(target + SPAN, &(Lane){halves[SPAN]}, SPAN);
}

static inline Lanes load_gaps(const uint8_t *places) {
    __m128i before = _mm_loadu_si128((const void *)(places - 1));
    return (Lanes)FOR_LANES(cvtepu8)(_mm_add_epi8(_mm_loadu_si128((const void *)places), ~before));
}

#if LANE_BITS == 32

static inline unsigned find_changes(const Lane *group) {
    unsigned same = 0;
    for (unsigned half = 0; half < GROUP; half += 8)
        same |= mask_bits((Lanes)(load(group + half) == load(group + half - 1))) << half;
    return same ^ 0xffff;
}

static inline size_t keep_marked(Lane *target, const Lane *group, unsigned mask) {
    size_t count = 0;
    for (unsigned half = 0; half < GROUP; half += 8, mask >>= 8) {
        store(target + count, permuted(load(group + half), &PLACES[mask & 0xff]));
        count += count_ones((uint8_t)mask);
    }
    return count;
}

static inline size_t repeat_marked(Lane *group, const Lane *source, unsigned mask) {
    size_t count = 0;
    for (unsigned half = 0; half < GROUP; half += 8, mask >>= 8) {
        /* Counting from the first value that is used keeps every index below 8. */
        store(group + half, permuted(load(source + count + (mask & 1)), &RANKS[mask >> 1 & 0x7f]));
        count += count_ones((uint8_t)mask);
    }
    return count;
}

#endif
