/* Copies between strided boxes. */
#include "internal.h"

/* Stands on the first row. Returns false for an empty box. NULL strides mean C order. */
bool rows_start(Rows *rows, const ptrdiff_t *first_strides, const ptrdiff_t *second_strides,
                const ptrdiff_t *shape, int ndim, size_t item_size) {
    ptrdiff_t dense = (ptrdiff_t)item_size;
    int last = 0;
    rows->axes[0].length = 1;
    rows->axes[0].stride[0] = rows->axes[0].stride[1] = dense;
    for (int axis = ndim - 1; axis >= 0; dense *= shape[axis--]) {
        if (shape[axis] <= 0) return false;
        if (shape[axis] == 1) continue;
        ptrdiff_t first = first_strides ? first_strides[axis] : dense;
        ptrdiff_t second = second_strides ? second_strides[axis] : dense;
        ptrdiff_t length = rows->axes[last].length;
        if (first == length * rows->axes[last].stride[0] &&
            second == length * rows->axes[last].stride[1]) {
            rows->axes[last].length *= shape[axis];
            continue;
        }
        last += length > 1;
        rows->axes[last].length = shape[axis];
        rows->axes[last].index = 0;
        rows->axes[last].stride[0] = first;
        rows->axes[last].stride[1] = second;
    }
    rows->ndim = last + 1;
    rows->length = (size_t)rows->axes[0].length;
    for (int side = 0; side < 2; side++) {
        rows->step[side] = rows->axes[0].stride[side];
        rows->offset[side] = 0;
    }
    return true;
}

SPECIALISED void copy_items(uint8_t *target, ptrdiff_t target_step, const uint8_t *source,
                            ptrdiff_t source_step, size_t length, size_t item_size) {
    for (ptrdiff_t i = 0; i < (ptrdiff_t)length; i++)
        memcpy(target + i * target_step, source + i * source_step, item_size);
}

/* Copies `length` items that lie at even steps. */
void row_copy(uint8_t *target, ptrdiff_t target_step, const uint8_t *source, ptrdiff_t source_step,
              size_t length, size_t item_size) {
    if (target_step == (ptrdiff_t)item_size && source_step == target_step) {
        copy_bytes(target, source, length * item_size);
        return;
    }
    switch (item_size) {
    case 1: copy_items(target, target_step, source, source_step, length, 1); break;
    case 2: copy_items(target, target_step, source, source_step, length, 2); break;
    case 4: copy_items(target, target_step, source, source_step, length, 4); break;
    case 8: copy_items(target, target_step, source, source_step, length, 8); break;
    default: copy_items(target, target_step, source, source_step, length, item_size);
    }
}

void box_copy(void *target, const ptrdiff_t *target_strides, const void *source,
              const ptrdiff_t *source_strides, const ptrdiff_t *shape, int ndim, size_t item_size) {
    Rows rows;
    if (!rows_start(&rows, target_strides, source_strides, shape, ndim, item_size)) return;
    do {
        row_copy((uint8_t *)target + rows.offset[0], rows.step[0],
                 (const uint8_t *)source + rows.offset[1], rows.step[1], rows.length, item_size);
    } while (rows_next(&rows));
}
