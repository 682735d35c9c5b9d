/* The sections of a payload, as bytes and as bits. */

enum {
    GROUP = 16,
    PARTS = GROUP / WIDE,     /* vectors in a group */
    SPAN = 16 / sizeof(Lane), /* columns that are transposed together */
    MOST_ORDER = 8,
    OVERSHOOT = 32,
    WORD_BITS = 56 /* what one load is sure to reach from any bit of its first byte */
};

/* A place in a section of a payload. Loads may run OVERSHOOT bytes past `end`. */
typedef struct {
    uint8_t *at, *end;
} Cursor;

/* Bits that look like noise go to `bulk`, and those that zstd may shrink to `control`. */
typedef struct {
    Cursor bulk, control;
    Real step;       /* of the last lossy plane in them, or 0 */
    uintptr_t ahead; /* memory that will soon be needed, which the slowest loops fetch meanwhile */
} Streams;

static inline void fetch_ahead(uintptr_t *ahead, size_t size) {
    __builtin_prefetch((const void *)*ahead, 0, 2);
    *ahead += size;
}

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

/* Appends the low bits of `count` lanes, closed up, and fills the last byte. */
static inline void put_fields(Cursor *cursor, const Lane *fields, const Lane *lengths,
                              size_t count) {
    BitWriter writer = {cursor->at, 0, 0};
    for (size_t i = 0; i < count; i++) {
        uint64_t field = fields[i] & (((uint64_t)1 << lengths[i]) - 1);
        unsigned first = LANE_BITS > WORD_BITS ? (unsigned)lengths[i] / 2 : 0;
        if (first) put_bits(&writer, field & (((uint64_t)1 << first) - 1), first);
        put_bits(&writer, field >> first, lengths[i] - first);
    }
    cursor->at = writer.at + (writer.count > 0);
}

/* Undoes put_fields(), whose lengths are below LANE_BITS. Returns false if bytes are missing. */
static inline bool get_fields(Cursor *cursor, Lane *fields, const Lane *lengths, size_t count) {
    size_t total = 0;
    for (size_t i = 0; i < count; i++) total += lengths[i];
    if ((total + 7) / 8 > (size_t)(cursor->end - cursor->at)) return false;
    for (size_t i = 0, position = 0; i < count; position += lengths[i++]) {
        uint64_t bits = peek_bits(cursor->at, position);
        if (LANE_BITS > WORD_BITS) bits |= peek_bits(cursor->at + 4, position) << 32;
        fields[i] = (Lane)(bits & (((uint64_t)1 << lengths[i]) - 1));
    }
    cursor->at += (total + 7) / 8;
    return true;
}

/* A table with a word for each byte: the union of `f` over the byte's bits above the lowest. */
#define ENTRY(f, b) (f(b, 1) | f(b, 2) | f(b, 3) | f(b, 4) | f(b, 5) | f(b, 6) | f(b, 7))
#define TABLE_4(f, b) ENTRY(f, b), ENTRY(f, b + 1), ENTRY(f, b + 2), ENTRY(f, b + 3)
#define TABLE_16(f, b) TABLE_4(f, b), TABLE_4(f, b + 4), TABLE_4(f, b + 8), TABLE_4(f, b + 12)
#define TABLE_64(f, b) TABLE_16(f, b), TABLE_16(f, b + 16), TABLE_16(f, b + 32), TABLE_16(f, b + 48)
#define TABLE(f) {TABLE_64(f, 0), TABLE_64(f, 64), TABLE_64(f, 128), TABLE_64(f, 192)}
#define ONES_BELOW(byte, bit) __builtin_popcount((byte) % (1 << bit))

/* The places of a byte's ones, in a byte each. */
#define PLACE(byte, bit) ((uint64_t)((byte) >> bit & 1) * bit << 8 * ONES_BELOW(byte, bit))
static const uint64_t PLACES[256] = TABLE(PLACE);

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
