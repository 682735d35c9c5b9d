/* A libFuzzer target for the tile codec. fuzz-tiles builds and runs it.
 *
 * An input's head gives a type, a shape and options. The rest is decoded as a payload. It is also
 * taken as a tile's values and encoded, and that payload is decoded whole and then damaged, which
 * reaches the depths that random payloads seldom do. */
#include "tools.h"

enum { HEAD = 10 };

/* Decodes on both paths, which must agree, and moves `context` on. */
static TileStatus decode_twice(const uint8_t *payload, size_t size, const TileBox *box,
                               void *context, const TileTools *tools) {
    uint8_t *exact = copy_of(payload, size);
    void *spare = copy_of(context, tile_context_size(box));
    TileBox other = *box;
    other.data = malloc(tile_raw_size(box));
    tile_use_portable(true);
    TileStatus status = tile_decode(exact, size, &other, spare, tools);
    tile_use_portable(false);
    REQUIRE(tile_decode(exact, size, box, context, tools) == status);
    REQUIRE(status != TILE_OK || !memcmp(box->data, other.data, tile_raw_size(box)));
    free(exact);
    free(spare);
    free(other.data);
    return status;
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size) {
    if (size <= HEAD) return 0;
    const uint8_t *body = input + HEAD;
    size -= HEAD;
    ptrdiff_t shape[4] = {1 + input[1] % 4, 1 + input[2] % 20, 1 + input[3] % 40, 1 + input[4] % 3};
    TileBox given = {NULL, (TileType)(input[0] % 12), 4, shape, NULL}, found = given;
    size_t raw = tile_raw_size(&given), context_size = tile_context_size(&given), used;
    uint8_t *values = given.data = malloc(raw), *payload = malloc(raw + 1);
    found.data = malloc(raw);
    void *encoder = calloc(1, context_size), *decoder = calloc(1, context_size);
    TileTools tools = plain_tools(&given);
    double bound = input[5] & 1 ? 1.0 / (1 << input[5] / 16) : 0;
    TileMethod method = input[5] & 2 ? TILE_FAST : TILE_SMALL;
    for (size_t time = 0; time <= input[5] / 4 % 4u; time++) {
        for (size_t i = 0; i < raw; i++)
            values[i] = (uint8_t)(body[i % size] + (i % 4 == 1) * (time + i / size));
        REQUIRE(tile_encode(&given, method, tile_loss(bound), encoder, NULL, &tools, payload, &used,
                            NULL) == TILE_OK);
        REQUIRE(decode_twice(payload, used, &found, decoder, &tools) == TILE_OK);
        REQUIRE(bound > 0 || !memcmp(values, found.data, raw));
        REQUIRE(!memcmp(encoder, decoder, context_size));
    }
    payload[used - 1 - (input[6] + 256u * input[7]) % used] ^= input[8];
    decode_twice(payload, used - input[9] % used, &found, encoder, &tools);
    decode_twice(body, size, &found, decoder, &tools);
    void *owned[] = {values, payload, found.data, encoder, decoder, tools.scratch};
    for (size_t i = 0; i < sizeof owned / sizeof *owned; i++) free(owned[i]);
    return 0;
}
