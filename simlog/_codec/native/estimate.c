/* Tells whether bytes repeat enough to be worth a call to zstd. */
#include "internal.h"

enum { TABLE_BITS = 12, SHORTEST_MATCH = 4, MATCH_COST = 3 };

/* The size after a greedy search for repeats, with no entropy coding, which is about LZ4's.
 * It gives up, with some larger number, once that is sure to exceed `enough`. */
size_t estimate_lz(const uint8_t *data, size_t size, size_t enough) {
    uint32_t last_seen[1 << TABLE_BITS] = {0};
    size_t cost = 0, covered = 0, misses = 0;
    for (size_t at = 1; at + 8 <= size && cost + (at - covered) / 2 <= enough;) {
        uint64_t word = load_word(data + at);
        uint32_t *slot = &last_seen[(word << 24) * 0x9e3779b97f4a7c15u >> (64 - TABLE_BITS)];
        size_t distance = at - *slot;
        *slot = (uint32_t)at;
        if ((uint32_t)word != (uint32_t)load_word(data + at - distance)) {
            at += 1 + misses++ / 64; /* Noise is crossed in growing steps. */
            continue;
        }
        size_t start = at, end = at + SHORTEST_MATCH;
        while (start > MAX(covered, distance) && data[start - 1] == data[start - 1 - distance])
            start--;
        while (end + 8 <= size && load_word(data + end) == load_word(data + end - distance))
            end += 8;
        while (end < size && data[end] == data[end - distance]) end++;
        cost += start - covered + MATCH_COST + (end - start) / 256;
        at = covered = end;
        misses = 0;
    }
    return cost + size - covered;
}
