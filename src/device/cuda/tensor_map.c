#include "device/cuda/tensor_map.h"

#include <string.h>

_Static_assert(sizeof(CUtensorMap) == sizeof(ig_cuda_map), "kernels take the driver's map");

bool ig_cuda_can_map(ig_view view, uint32_t stride) {
    return (view.offset | stride * ingot_dtype_size(view.dtype)) % 16 == 0;
}

static ingot_status encode(ig_cuda_map *map, const ig_cuda_boxes *boxes, cuuint32_t rank,
                           const cuuint64_t *sizes, const cuuint64_t *strides,
                           const cuuint32_t *box) {
    bool bytes = boxes->element_bytes == 1;
    cuuint32_t steps[] = {1, 1, 1};
    CUtensorMap made;
    IG_TRY(IG_CUDA(cuTensorMapEncodeTiled, &made,
                   bytes ? CU_TENSOR_MAP_DATA_TYPE_UINT8 : CU_TENSOR_MAP_DATA_TYPE_UINT16, rank,
                   ig_cuda_pointer(boxes->address), sizes, strides, box, steps,
                   CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                   CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
    memcpy(map, &made, sizeof made);
    return INGOT_OK;
}

ingot_status ig_cuda_map_matrix(ig_cuda_map *map, const ig_cuda_boxes *boxes) {
    cuuint64_t sizes[] = {boxes->columns, boxes->rows}, strides[] = {boxes->stride_bytes};
    cuuint32_t box[] = {IG_CUDA_BOX_BYTES / boxes->element_bytes, boxes->box_rows};
    return encode(map, boxes, 2, sizes, strides, box);
}

ingot_status ig_cuda_map_heads(ig_cuda_map *map, const ig_cuda_boxes *boxes, uint32_t heads) {
    cuuint64_t sizes[] = {boxes->columns, heads, boxes->rows};
    cuuint64_t strides[] = {(cuuint64_t)boxes->columns * boxes->element_bytes, boxes->stride_bytes};
    cuuint32_t box[] = {IG_CUDA_BOX_BYTES / boxes->element_bytes, 1, boxes->box_rows};
    return encode(map, boxes, 3, sizes, strides, box);
}
