/* The kernels for lanes of 64 bits, on any processor. */
#define LANE_BITS 64
#define KERNELS kernels_64
#include "kernels/all.h"
