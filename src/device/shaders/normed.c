#include "device/shaders/normed.h"

#include "device/kernel_args.h"

#include "ops/norm.k"

#include <string.h>

enum { MOST_ROWS = 2 }; // since each takes twice its usual shared memory

// Places in thin.comp's arguments and constants.
enum { EPSILON = 9, ID_NORM = 4 };

static uint32_t type_if_present(ig_view view) {
    return view.buffer ? (uint32_t)view.dtype : INGOT_I32;
}

static bool reads_result(const ig_launch *launch, const norm_args *norm, uint32_t rows) {
    const ig_matmul *p = &launch->matmul;
    ig_view a = launch->views[IG_MATMUL_A];
    return launch->kind == IG_LAUNCH_MATMUL && a.buffer == norm->y.buffer &&
           a.offset == norm->y.offset && a.dtype == norm->y.dtype && p->batch == 1 &&
           p->m == rows && p->k == norm->columns && (rows == 1 || p->a.row == p->k) && !p->tail.k &&
           !p->grouped.count && p->form <= IG_GATED;
}

bool ig_sh_normed_recipe(const ig_sh_features *features, const ig_launch pair[2],
                         ig_sh_recipe *recipe) {
    if (pair->kind != IG_LAUNCH_KERNEL || pair->kernel.id != IG_KERNEL_norm ||
        pair->kernel.grid.groups > MOST_ROWS)
        return false;
    norm_args norm;
    size_t view_bytes = offsetof(norm_args, columns);
    memcpy(&norm, pair->views, view_bytes);
    memcpy((char *)&norm + view_bytes, pair->kernel.scalars, sizeof norm - view_bytes);
    if (norm.centre || norm.bias.buffer || norm.columns % 8 ||
        (norm.residual.offset | norm.gain.offset) % 16 ||
        !reads_result(&pair[1], &norm, pair->kernel.grid.groups))
        return false;
    ig_launch matmul = pair[1];
    matmul.views[IG_MATMUL_A] = norm.x;
    matmul.views[IG_MATMUL_A_TAIL] = norm.residual;
    matmul.views[IG_MATMUL_B_TAIL] = norm.gain;
    *recipe = (ig_sh_recipe){0};
    ig_sh_dispatch *thin = recipe->dispatches;
    if (ig_launch_depends(&matmul, pair) || !ig_sh_matmul_recipe(features, &matmul, recipe) ||
        recipe->count > 1 || thin->variant.shader != IG_SHADER_matmul_thin)
        return false;
    thin->variant.constants[ID_NORM] =
        1 | type_if_present(norm.residual) << 8 | type_if_present(norm.gain) << 16;
    memcpy(&thin->scalars[EPSILON], &norm.eps, sizeof norm.eps);
    return true;
}
