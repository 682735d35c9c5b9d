/* The kernels for lanes of 32 bits, on x86-64 with AVX2. */
#include "internal.h"

#ifdef __x86_64__
#define LANE_BITS 32
#define KERNELS kernels_32_avx2
#define WITH_AVX2
#include "kernels/all.h"
#endif
