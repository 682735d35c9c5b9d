/* CRC-32C, by the processor's instruction where it has one. */
#include "internal.h"

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

/* The remainder of each four bits, for the reflected polynomial 0x82f63b78. */
static const uint32_t REMAINDERS[16] = {
    0x00000000, 0x105ec76f, 0x20bd8ede, 0x30e349b1, 0x417b1dbc, 0x5125dad3, 0x61c69362, 0x7198540d,
    0x82f63b78, 0x92a8fc17, 0xa24bb5a6, 0xb21572c9, 0xc38d26c4, 0xd3d3e1ab, 0xe330a81a, 0xf36e6f75};

static uint32_t by_table(uint32_t crc, const uint8_t *data, size_t size) {
    for (size_t i = 0; i < size; i++) {
        crc ^= data[i];
        crc = crc >> 4 ^ REMAINDERS[crc & 15];
        crc = crc >> 4 ^ REMAINDERS[crc & 15];
    }
    return crc;
}

#if defined(__x86_64__)

#define WITH_CRC __attribute__((target("sse4.2,pclmul")))

/* STRIPE_FACTOR is x^(8 STRIPE - 33) modulo the polynomial, reflected. */
enum { STRIPE = 512, MOST_STRIPES = 8 };
#define STRIPE_FACTOR 0xdd7e3b0c

static bool has_instruction(void) {
    return __builtin_cpu_supports("sse4.2") && __builtin_cpu_supports("pclmul");
}

/* The state after STRIPE more bytes of zeros. */
WITH_CRC static uint64_t skip_stripe(uint64_t state) {
    __m128i product = _mm_clmulepi64_si128(_mm_cvtsi64_si128((long long)state),
                                           _mm_cvtsi64_si128(STRIPE_FACTOR), 0);
    return _mm_crc32_u64(0, (uint64_t)_mm_cvtsi128_si64(product));
}

/* Goes on through `count` stripes, which run side by side. */
WITH_CRC SPECIALISED uint64_t by_stripes(uint64_t state, const uint8_t *data, size_t count) {
    uint64_t states[MOST_STRIPES] = {state};
    for (size_t i = 0; i < STRIPE; i += 8) {
        _Pragma("GCC unroll 8") for (size_t k = 0; k < count; k++) {
            states[k] = _mm_crc32_u64(states[k], load_word(data + k * STRIPE + i));
        }
    }
    for (size_t k = 1; k < count; k++) states[0] = skip_stripe(states[0]) ^ states[k];
    return states[0];
}

#define WITH_FOLDING __attribute__((target("sse4.2,avx512f,vpclmulqdq")))

enum { LINE = 64, LINES = 4 };

static bool can_fold(void) {
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("vpclmulqdq");
}

/* A line with the same remainder as `line` and, `n` bytes after it, `next`. The factors are
 * x^(8 n + 31) and x^(8 n - 33) modulo the polynomial, reflected. */
WITH_FOLDING static inline __m512i fold(__m512i line, __m512i next, long long low, long long high) {
    __m512i factors = _mm512_broadcast_i32x4(_mm_set_epi64x(high, low));
    return _mm512_clmulepi64_epi128(line, factors, 0x00) ^
           _mm512_clmulepi64_epi128(line, factors, 0x11) ^ next;
}

/* Goes on through whole lines, of which there are at least LINES. */
WITH_FOLDING static uint64_t by_folding(uint64_t state, const uint8_t *data, size_t size) {
    __m512i lines[LINES];
    size_t at = 0;
    for (size_t k = 0; k < LINES; k++, at += LINE) lines[k] = _mm512_loadu_si512(data + at);
    lines[0] ^= _mm512_maskz_set1_epi64(1, (long long)state);
    while (at + LINES * LINE <= size)
        for (size_t k = 0; k < LINES; k++, at += LINE)
            lines[k] = fold(lines[k], _mm512_loadu_si512(data + at), 0xdcb17aa4, 0xb9e02b86);
    __m512i line = lines[0];
    for (size_t k = 1; k < LINES + (size - at) / LINE; k++) {
        __m512i next = k < LINES ? lines[k] : _mm512_loadu_si512(data + at + (k - LINES) * LINE);
        line = fold(line, next, 0x740eef02, 0x9e4addf8);
    }
    state = 0;
    for (size_t k = 0; k < LINE / 8; k++) state = _mm_crc32_u64(state, (uint64_t)line[k]);
    return state;
}

/* The instruction takes three cycles, and from one to three can start in each. */
WITH_CRC static uint32_t by_instruction(uint32_t crc, const uint8_t *data, size_t size) {
    uint64_t state = crc;
    if (size >= LINES * LINE && can_fold()) {
        state = by_folding(state, data, size - size % LINE);
        data += size - size % LINE, size %= LINE;
    }
    for (; size >= MOST_STRIPES * STRIPE;
         size -= MOST_STRIPES * STRIPE, data += MOST_STRIPES * STRIPE)
        state = by_stripes(state, data, MOST_STRIPES);
    for (; size >= 3 * STRIPE; size -= 3 * STRIPE, data += 3 * STRIPE)
        state = by_stripes(state, data, 3);
    for (; size >= 8; size -= 8, data += 8) state = _mm_crc32_u64(state, load_word(data));
    if (size >= 4) {
        uint32_t half;
        memcpy(&half, data, 4);
        state = _mm_crc32_u32((uint32_t)state, half), size -= 4, data += 4;
    }
    for (; size; size--) state = _mm_crc32_u8((uint32_t)state, *data++);
    return (uint32_t)state;
}

#elif defined(__aarch64__) && (defined(__linux__) || defined(__ARM_FEATURE_CRC32))

static bool has_instruction(void) {
#ifdef __ARM_FEATURE_CRC32
    return true;
#else
    return getauxval(AT_HWCAP) & HWCAP_CRC32;
#endif
}

/* Assembly, because compilers disagree on how one function may use the intrinsics. */
static uint32_t by_instruction(uint32_t crc, const uint8_t *data, size_t size) {
    for (; size >= 8; size -= 8, data += 8)
        __asm__(".arch_extension crc\ncrc32cx %w0, %w0, %x1" : "+r"(crc) : "r"(load_word(data)));
    for (; size; size--, data++)
        __asm__(".arch_extension crc\ncrc32cb %w0, %w0, %w1" : "+r"(crc) : "r"((uint32_t)*data));
    return crc;
}

#else

#define has_instruction() false
#define by_instruction by_table

#endif

#ifdef WITH_CRC

/* Tiny pieces go four at a time, which keeps the instruction busy and shares the loop. */
WITH_CRC static size_t some_by_instruction(uint32_t *crcs, size_t count, const uint8_t *data,
                                           size_t size, size_t apart) {
    enum { TOGETHER = 4 };
    size_t done = 0, words = size / 8 * 8;
    for (; done + TOGETHER <= count; done += TOGETHER, data += TOGETHER * apart) {
        uint64_t states[TOGETHER] = {~0u, ~0u, ~0u, ~0u};
        for (size_t at = 0; at < words; at += 8)
            for (size_t n = 0; n < TOGETHER; n++)
                states[n] = _mm_crc32_u64(states[n], load_word(data + n * apart + at));
        for (size_t at = words; at < size; at++)
            for (size_t n = 0; n < TOGETHER; n++)
                states[n] = _mm_crc32_u8((uint32_t)states[n], data[n * apart + at]);
        for (size_t n = 0; n < TOGETHER; n++) crcs[done + n] = ~(uint32_t)states[n];
    }
    return done;
}

#else

#define some_by_instruction(...) 0

#endif

void crc32c_each(uint32_t *crcs, size_t count, const uint8_t *data, size_t size, size_t apart) {
    size_t done = 0;
    if (has_instruction() && !is_portable())
        done = some_by_instruction(crcs, count, data, size, apart);
    for (; done < count; done++) crcs[done] = crc32c(0, data + done * apart, size);
}

uint32_t crc32c(uint32_t crc, const void *data, size_t size) {
    if (has_instruction() && !is_portable()) return ~by_instruction(~crc, data, size);
    return ~by_table(~crc, data, size);
}
