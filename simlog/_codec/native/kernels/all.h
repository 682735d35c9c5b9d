/* The kernels are written once, and compiled for each LANE_BITS, with and without WITH_AVX2.
 * Each file here uses those above it in this list. */
#include "../internal.h"

#ifdef WITH_AVX2
#include <immintrin.h>
#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,bmi,bmi2,lzcnt,popcnt"))),                \
                             apply_to = function)
#else
#pragma GCC target("avx2,bmi,bmi2,lzcnt,popcnt")
#endif
#endif

// clang-format off
#include "lane.h"     /* the integer and float types */
#include "stream.h"   /* bytes and bits */
#include "portable.h" /* the steps that compilers do not vectorise */
#ifdef WITH_AVX2
#include "avx2.h"     /* the same in AVX2 */
#endif
#include "gather.h"   /* a box to planes of lanes, and their range */
#include "pack.h"     /* small integers to bits */
#include "predict.h"  /* integers to small integers */
#include "convert.h"  /* values to integers */
#include "low_bits.h" /* what fixed point leaves out */
#include "search.h"   /* the choice of a predictor */
#include "plane.h"    /* one component */
#include "runs.h"     /* one component that is mostly plateaus */
#include "payload.h"  /* one tile, and the choice of a codec */
// clang-format on

#if defined(WITH_AVX2) && defined(__clang__)
#pragma clang attribute pop
#endif

const Kernels KERNELS = {encode_tile, decode_tile, recall_tile, box_range};
