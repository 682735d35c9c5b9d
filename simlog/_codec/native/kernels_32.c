/* The kernels for lanes of 32 bits, on any processor. */
#define LANE_BITS 32
#define KERNELS kernels_32
#include "kernels/all.h"
