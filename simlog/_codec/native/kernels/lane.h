/* A lane holds one value's bits. Arithmetic on lanes wraps round, so every step can be undone. */

#if LANE_BITS == 32
typedef uint32_t Lane;
typedef int32_t Signed;
typedef float Real;
enum { MANTISSA_BITS = 23, EXPONENT_BIAS = 127 };
#else
typedef uint64_t Lane;
typedef int64_t Signed;
typedef double Real;
enum { MANTISSA_BITS = 52, EXPONENT_BIAS = 1023 };
#endif

#define SIGN_BIT ((Lane)1 << (LANE_BITS - 1))
#define MAGNITUDE (SIGN_BIT - 1)
#define MANTISSA (((Lane)1 << MANTISSA_BITS) - 1)
#define INFINITE (MAGNITUDE - MANTISSA)

/* The bits of the float 2^exponent. */
#define POWER_OF_TWO(exponent) ((Lane)(EXPONENT_BIAS + (exponent)) << MANTISSA_BITS)

static inline Real as_real(Lane bits) {
    Real real;
    memcpy(&real, &bits, sizeof real);
    return real;
}

static inline Lane as_bits(Real real) {
    Lane bits;
    memcpy(&bits, &real, sizeof bits);
    return bits;
}

/* Shifts right, and keeps the sign. */
static inline Lane shift_down(Lane lane, unsigned bits) { return (Lane)((Signed)lane >> bits); }

/* All ones for a negative lane, and otherwise zero. */
static inline Lane sign_mask(Lane lane) { return shift_down(lane, LANE_BITS - 1); }

/* All ones if the condition holds. Compilers vectorise masks more readily than branches. */
static inline Lane mask_if(bool condition) { return -(Lane)condition; }

/* All ones if a float's magnitude is less than that with the bits `limit`, and so not for NaN. */
static inline Lane mask_below(Lane bits, Lane limit) {
    return mask_if((Signed)(bits & MAGNITUDE) < (Signed)limit);
}

/* Rounds towards zero. What does not fit gives 0, where C would leave it to the processor. */
static inline Lane truncated(Real real) {
    Lane bits = as_bits(real);
    return (Lane)(Signed)as_real(bits & mask_below(bits, POWER_OF_TWO(LANE_BITS - 1)));
}

/* The nearest float to a signed lane. */
static inline Real nearest_real(Lane lane) {
#if defined(WITH_AVX2) && LANE_BITS == 64
    /* AVX2 lacks this conversion. Each half is exact in a mantissa, and only their sum rounds. */
    Real high = as_real(POWER_OF_TWO(84) | (lane ^ SIGN_BIT) >> 32) - (0x1p84 + 0x1p63 + 0x1p52);
    return high + as_real(POWER_OF_TWO(52) | (lane & UINT32_MAX));
#else
    return (Real)(Signed)lane;
#endif
}

/* Orders integers as 0, -1, 1, -2, ..., so that small ones have no high bits. */
static inline Lane zigzag(Lane lane) { return lane << 1 ^ sign_mask(lane); }

static inline Lane unzigzag(Lane lane) { return lane >> 1 ^ -(lane & 1); }

static inline unsigned bit_length(uint64_t word) {
#ifdef WITH_AVX2
    return (unsigned)(64 - _lzcnt_u64(word));
#else
    return (unsigned)(64 - __builtin_clzll(word | 1)) - !word;
#endif
}

static inline bool is_same(const Lane *first, const Lane *second, size_t count) {
    return !memcmp(first, second, count * sizeof(Lane));
}

/* As many lanes as a register holds. C's operators work on each, and a comparison gives masks. */
#ifdef WITH_AVX2
#define VECTOR __attribute__((vector_size(32)))
#else
#define VECTOR __attribute__((vector_size(16)))
#endif
typedef Lane Lanes VECTOR;
typedef Signed SignedLanes VECTOR;
typedef Real Reals VECTOR;
typedef uint64_t Words VECTOR;
typedef Lanes UnalignedLanes __attribute__((aligned(1), may_alias));

enum { WIDE = sizeof(Lanes) / sizeof(Lane) };

/* Short loops over vectors, which stay in registers only if the loop is unrolled. Clang sees to
 * that itself, and takes minutes under sanitizers if it is told to. */
#ifdef __clang__
#define UNROLLED
#else
#define UNROLLED _Pragma("GCC unroll 16")
#endif
#define EACH(i, count) UNROLLED for (size_t i = 0; i < (count); i++)
#define EACH_DOWN(i, count) UNROLLED for (size_t i = (count) - 1; i < (count); i--)
#define PARTLY_UNROLLED _Pragma("GCC unroll 4")

static inline Lanes load(const void *source) { return *(const UnalignedLanes *)source; }
static inline void store(void *target, Lanes lanes) { *(UnalignedLanes *)target = lanes; }
static inline Lanes all(Lane lane) { return (Lanes){0} + lane; }

/* All ones where `first` is the less, as a signed lane. */
static inline Lanes less(Lanes first, Lanes second) {
    return (Lanes)((SignedLanes)first < (SignedLanes)second);
}

static inline bool has_ones(Lanes lanes) {
    Lane any_bits = 0;
    for (int i = 0; i < WIDE; i++) any_bits |= lanes[i];
    return any_bits;
}

static inline Reals nearest_reals(Lanes lanes) {
#if defined(WITH_AVX2) && LANE_BITS == 64
    Reals high =
        (Reals)(POWER_OF_TWO(84) ^ SIGN_BIT >> 32 ^ lanes >> 32) - (0x1p84 + 0x1p63 + 0x1p52);
    return high + (Reals)(POWER_OF_TWO(52) | (lanes & UINT32_MAX));
#else
    return __builtin_convertvector((SignedLanes)lanes, Reals);
#endif
}
