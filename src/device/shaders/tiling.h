// Choosing the shader and the tiles for a matmul.
#ifndef IG_DEVICE_SHADERS_TILING_H
#define IG_DEVICE_SHADERS_TILING_H

#include "device/launch.h"
#include "device/shaders/capabilities.h"

typedef enum ig_sh_method {
    IG_SH_PLAIN,
    IG_SH_THIN,
    IG_SH_KHR,
} ig_sh_method;

// matmul/common.glsl says what the sizes mean.
typedef struct ig_sh_tiling {
    ig_sh_method method;
    uint32_t lanes, m, n, k, part_m, part_n, stages;
    uint32_t splits; // along k; at most so many
    bool general; // the least code, for any size and alignment, even if a faster variant would do
} ig_sh_tiling;

ig_sh_tiling ig_sh_choose_tiling(const ig_sh_features *features, const ig_launch *launch);

uint32_t ig_sh_tiling_shared_bytes(const ig_sh_tiling *tiling, ig_sh_matrix_shape shape);

#endif
