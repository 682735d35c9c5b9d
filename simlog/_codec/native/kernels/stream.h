/* The sections of a payload, as bytes and as bits. */

enum {
    GROUP = 16,
    CHUNK = 256, /* values whose low bits are moved together */
    MOST_ORDER = 8,
    OVERSHOOT = GROUP * sizeof(Lane) + 16,
    WORD_BITS = 56 /* what one load is sure to reach from any bit of its first byte */
};

/* A place in a section of a payload. Loads and stores may run OVERSHOOT bytes past `end`. */
typedef struct {
    uint8_t *at, *end;
} Cursor;

/* Bits that look like noise go to `bulk`, and those that zstd may shrink to `control`. */
typedef struct {
    Cursor bulk, control;
    Real step; /* of the last lossy plane in them, or 0 */
} Streams;

static size_t bytes_between(const Streams *earlier, const Streams *later) {
    return (size_t)(later->bulk.at - earlier->bulk.at + (later->control.at - earlier->control.at));
}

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

/* For each byte, the places of its ones, in a byte each. */
#define PLACE(byte, bit)                                                                           \
    ((uint64_t)((byte) >> bit & 1) * bit << 8 * __builtin_popcount((byte) % (1 << bit)))
#define PLACES_1(b)                                                                                \
    (PLACE(b, 1) | PLACE(b, 2) | PLACE(b, 3) | PLACE(b, 4) | PLACE(b, 5) | PLACE(b, 6) |           \
     PLACE(b, 7))
#define PLACES_4(b) PLACES_1(b), PLACES_1(b + 1), PLACES_1(b + 2), PLACES_1(b + 3)
#define PLACES_16(b) PLACES_4(b), PLACES_4(b + 4), PLACES_4(b + 8), PLACES_4(b + 12)
#define PLACES_64(b) PLACES_16(b), PLACES_16(b + 16), PLACES_16(b + 32), PLACES_16(b + 48)
static const uint64_t PLACES[256] = {PLACES_64(0), PLACES_64(64), PLACES_64(128), PLACES_64(192)};

static inline size_t count_ones(uint8_t byte) {
#if defined(WITH_AVX2) || !defined(__x86_64__)
    return (size_t)__builtin_popcount(byte);
#else /* Without the instruction, that is a call. */
    return (byte * 0x08040201u >> 3 & 0x11111111) * 0x11111111 >> 28;
#endif
}

/* Loops over a group. Unless it is told not to, GCC unrolls them before it would vectorise them. */
#ifdef __clang__
#define FOR_GROUP(i) for (size_t i = 0; i < GROUP; i++)
#else
#define FOR_GROUP(i) _Pragma("GCC unroll 4") for (size_t i = 0; i < GROUP; i++)
#endif
