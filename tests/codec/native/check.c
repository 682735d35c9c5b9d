/* Exercises the codec without Python, for sanitizers and for other processors.
 *
 *   check write FILE   round trips and damaged payloads; keeps the payloads and their values' sums
 *   check read FILE    decodes those payloads, and compares the sums
 *
 * Every buffer has exactly its promised size, so that a sanitizer sees a step beyond it. */
#include <math.h>
#include <stdio.h>

#include "tools.h"

enum { CHAINS = 400, MUTATIONS = 8 };

static uint64_t state = 1;

/* A seeded number below `limit`. */
static size_t pick(size_t limit) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (size_t)(state >> 33) % limit;
}

/* One tile's description. A file holds each, followed by its writes. */
typedef struct {
    ptrdiff_t shape[4];
    int32_t type, ndim, writes, unused;
} Chain;

static Chain pick_chain(void) {
    static const ptrdiff_t sides[] = {1, 2, 3, 4, 7, 10, 16, 17, 33, 64, 130, 1000};
    Chain chain = {.type = (int32_t)(pick(2) ? pick(12) : TILE_FLOAT32 + pick(2))};
    chain.ndim = 1 + (int32_t)pick(4);
    chain.writes = 1 + (int32_t)pick(5);
    for (ptrdiff_t axis = 0, size = 1; axis < chain.ndim; size *= chain.shape[axis++]) do
            chain.shape[axis] = sides[pick(12)];
        while (size * chain.shape[axis] > 6000);
    return chain;
}

/* Waves, with noise, plateaus, repeats, many magnitudes or stray bits, by `look`. */
static void fill(const TileBox *box, size_t look, int time) {
    size_t size = tile_item_size(box->type) / (box->type >= TILE_COMPLEX64 ? 2 : 1);
    for (size_t i = 0; i < tile_raw_size(box) / size; i++) {
        double wave = sin(0.02 * (double)(look == 1 ? i % 50 : i) + 0.05 * time);
        if (look == 2) wave += (double)pick(1000) / 1000;
        if (look == 3) wave = fmax(sin(40 * wave), 0.6);
        if (look == 4) wave = pow(wave, 61);
        float single = (float)wave;
        int64_t whole = (int64_t)(wave * 100);
        const void *bits = box->type < TILE_FLOAT32 ? (void *)&whole
                           : size == 4              ? (void *)&single
                                                    : (void *)&wave;
        uint8_t *value = memcpy((uint8_t *)box->data + i * size, bits, size);
        for (size_t byte = 0; look > 5 && byte < size && (look == 6 || i % 37 == 0); byte++)
            value[byte] = (uint8_t)(look == 6 || byte + 2 < size ? pick(256) : 255);
    }
}

static double real_at(const TileBox *box, size_t i) {
    return box->type == TILE_FLOAT32 ? ((float *)box->data)[i] : ((double *)box->data)[i];
}

static void compare(const TileBox *given, const TileBox *found, double bound) {
    size_t size = tile_item_size(given->type);
    bool lossy = bound > 0 && (given->type == TILE_FLOAT32 || given->type == TILE_FLOAT64);
    for (size_t i = 0; i < tile_raw_size(given) / size; i++)
        REQUIRE(!memcmp((char *)given->data + i * size, (char *)found->data + i * size, size) ||
                (lossy && fabs(real_at(given, i) - real_at(found, i)) <= bound));
}

/* Decodes damaged copies of a payload. They may give anything, but must stay in their buffers. */
static void decode_damaged(const uint8_t *payload, size_t size, const TileBox *box,
                           const void *context, const TileTools *tools) {
    for (int n = 0; n < MUTATIONS; n++) {
        size_t kept = pick(8) ? size : 1 + pick(size);
        uint8_t *damaged = copy_of(payload, kept);
        void *spare = copy_of(context, tile_context_size(box));
        size_t control = kept > 4 ? 5u + damaged[1] + 256u * damaged[2] : 0;
        damaged[(pick(2) ? control + pick(24) : pick(kept)) % kept] ^= (uint8_t)(1 + pick(255));
        tile_decode(damaged, kept, box, spare, tools);
        free(damaged);
        free(spare);
    }
}

/* Makes and checks a chain's writes and adds them to `file`, or checks those that are in it. */
static void run_chain(const Chain *chain, FILE *file, bool writing) {
    TileBox given = {NULL, (TileType)chain->type, chain->ndim, chain->shape, NULL}, found = given;
    size_t raw = tile_raw_size(&given), context_size = tile_context_size(&given), look = pick(8);
    given.data = malloc(raw);
    found.data = malloc(raw);
    uint8_t *room = malloc(raw + 1);
    void *contexts[2] = {calloc(1, context_size), calloc(1, context_size)};
    TileTools tools = plain_tools(&given);
    TileHint hint = {0};
    double bound = pick(3) ? 0 : 1e-3;
    for (int time = 0; time < chain->writes; time++) {
        uint32_t head[2]; /* the payload's size, and the checksum of its values */
        size_t size;
        if (writing) {
            TileRange fused = {0}, alone = {0};
            TileMethod method = pick(9) ? (TileMethod)(1 + pick(2)) : TILE_NONE;
            fill(&given, look, time);
            REQUIRE(tile_encode(&given, method, tile_loss(bound), contexts[0], &hint, &tools, room,
                                &size, &fused) == TILE_OK);
            tile_range(&given, &alone);
            REQUIRE(!memcmp(&fused, &alone, sizeof fused));
        } else {
            REQUIRE(fread(head, sizeof head, 1, file) && fread(room, size = head[0], 1, file));
        }
        uint8_t *payload = copy_of(room, size);
        if (writing) decode_damaged(payload, size, &found, contexts[1], &tools);
        REQUIRE(tile_decode(payload, size, &found, contexts[1], &tools) == TILE_OK);
        if (writing) {
            compare(&given, &found, bound);
            REQUIRE(!memcmp(contexts[0], contexts[1], context_size));
            head[0] = (uint32_t)size;
            head[1] = crc32c(0, found.data, raw);
            REQUIRE(fwrite(head, sizeof head, 1, file) && fwrite(payload, size, 1, file));
        }
        REQUIRE(head[1] == crc32c(0, found.data, raw));
        free(payload);
    }
    void *owned[] = {given.data, found.data, room, contexts[0], contexts[1], tools.scratch};
    for (size_t i = 0; i < sizeof owned / sizeof *owned; i++) free(owned[i]);
}

int main(int count, char **arguments) {
    REQUIRE(count == 3);
    bool writing = !strcmp(arguments[1], "write");
    FILE *file = fopen(arguments[2], writing ? "wb" : "rb");
    REQUIRE(file);
#ifdef __x86_64__
    /* Frameworks set their threads to flush subnormal numbers, which must change nothing. */
    if (!writing) __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040);
#endif
    for (int n = 0; n < CHAINS; n++) {
        Chain chain = pick_chain();
        REQUIRE(writing ? fwrite(&chain, sizeof chain, 1, file)
                        : fread(&chain, sizeof chain, 1, file));
        tile_use_portable(pick(2));
        run_chain(&chain, file, writing);
    }
    REQUIRE(!fclose(file));
    return 0;
}
