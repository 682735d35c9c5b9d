/* The kernels for lanes of 64 bits, on x86-64 with AVX2. */
#include "internal.h"

#ifdef __x86_64__
#define LANE_BITS 64
#define KERNELS kernels_64_avx2
#define WITH_AVX2
#include "kernels/all.h"
#endif
