// Making and freeing a store.
#include "store/replicas.h"

#include "base/dtype.h"
#include "base/system.h"

#include <stdlib.h>

static ingot_dtype compute_dtype(const ingot_device *device, ingot_precision precision) {
    const ingot_device_info *info = ingot_device_get_info(device);
    bool automatic = precision == INGOT_PRECISION_AUTO && !info->software;
    if (precision == INGOT_PRECISION_BF16 || precision == INGOT_PRECISION_FP8 ||
        (automatic && info->matrix_bf16))
        return INGOT_BF16;
    if (precision == INGOT_PRECISION_F16 || (automatic && info->matrix_f16))
        return INGOT_F16;
    return INGOT_F32;
}

// Checks that the device can compute in FP8, and gives the size from which a matmul does.
static ingot_status prepare_fp8(const ingot_device *device, uint32_t *threshold) {
    enum { USUAL_THRESHOLD = 768 }; // see docs/internals/fp8.md
    const ingot_device_info *info = ingot_device_get_info(device);
    if (!info->matrix_fp8 && strcmp(info->backend, "cpu") != 0)
        return ig_fail(
            INGOT_ERROR_UNSUPPORTED,
            "%s (%s) cannot compute in fp8, which needs the cuda back end and an NVIDIA "
            "GPU of compute capability 8.9 or later; use another precision, such as bf16",
            info->name, info->backend);
    const char *text = ig_environment("INGOT_FP8_THRESHOLD");
    if (text && (strlen(text) > 9 || text[strspn(text, "0123456789")]))
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "INGOT_FP8_THRESHOLD is \"%s\"; it must be a whole number, such as %d", text,
                       USUAL_THRESHOLD);
    *threshold = text ? (uint32_t)strtoul(text, NULL, 10) : USUAL_THRESHOLD;
    return INGOT_OK;
}

ingot_status ingot_params_new(ingot_device *device, const ingot_params_desc *desc,
                              ingot_params **made) {
    if (made)
        *made = NULL;
    if (!device || !made)
        return ig_fail(INGOT_ERROR_ARGUMENT, "ingot_params_new: `device` or `params` is NULL");
    IG_TRY(IG_CHECK_RESERVED(ingot_params_desc, desc));
    ingot_params_desc options = desc ? *desc : (ingot_params_desc){0};
    if ((unsigned)options.precision > INGOT_PRECISION_FP8)
        return ig_fail(INGOT_ERROR_ARGUMENT, "ingot_params_new: %d is not an ingot_precision",
                       options.precision);
    bool fp8 = options.precision == INGOT_PRECISION_FP8;
    uint32_t fp8_threshold = 0;
    if (fp8)
        IG_TRY(prepare_fp8(device, &fp8_threshold));
    ingot_params *params = ig_allocate(1, sizeof *params);
    if (!params)
        return INGOT_ERROR_MEMORY;
    static _Atomic unsigned serials;
    ingot_dtype compute = compute_dtype(device, options.precision);
    *params = (ingot_params){
        ingot_device_hold(device),
        compute,
        options.tf32,
        fp8,
        fp8_threshold,
        options.seed,
        .serial = ++serials,
        .holds = 1,
        .slots = {
            {"weights"}, {"gradients"}, [IG_SLOT_COPY16] = {"weights16", compute}, {"masters"}}};
    if (options.stochastic_rounding)
        params->dropped = ig_dropped_mask(compute);
    ig_params_declare_state(params, NULL, 0);
    params->loss_scale.stand_in.bytes = params->compute == INGOT_F16 ? IG_ALIGNMENT : 0;
    *made = params;
    return INGOT_OK;
}

void ingot_params_free(ingot_params *params) {
    if (!params || --params->holds > 0)
        return;
    ig_replicas_leave(params, true);
    for (size_t i = 0; i < params->segments.count; i++) {
        for (int slot = 0; slot < IG_SLOT_COUNT; slot++)
            ig_params_free_block(params, &params->segments.items[i]->arrays[slot]);
        free(params->segments.items[i]->snapshot);
        free(params->segments.items[i]);
    }
    for (size_t i = 0; i < params->params.count; i++) {
        if (!params->params.items[i]->before)
            free(params->params.items[i]->run);
        free(params->params.items[i]->name);
        free(params->params.items[i]);
    }
    ig_params_free_block(params, &params->loss_scale);
    ig_program_free(params->device, params->blend.program);
    ig_buffer_free(params->device, params->blend.shares);
    free(params->segments.items);
    free(params->params.items);
    ingot_device_close(params->device);
    free(params);
}

ingot_device *ingot_params_device(const ingot_params *params) {
    return params ? params->device : NULL;
}

ingot_dtype ingot_params_get_compute_dtype(const ingot_params *params) {
    return params ? params->compute : INGOT_F32;
}

const char *ingot_params_get_precision_name(const ingot_params *params) {
    return params && params->fp8 ? "fp8" : ingot_dtype_name(ingot_params_get_compute_dtype(params));
}
