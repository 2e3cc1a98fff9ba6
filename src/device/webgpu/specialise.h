// Fixing a SPIR-V module's specialisation constants. WebGPU cannot size an array or a workgroup by
// them, and counts a binding as used even in a branch that they rule out.
#ifndef IG_DEVICE_WEBGPU_SPECIALISE_H
#define IG_DEVICE_WEBGPU_SPECIALISE_H

#include "base/memory.h"

typedef IG_ARRAY(uint32_t) ig_spirv;

// `code` is glslang's, and has no constant id of `count` or more. free() the result's items, even
// after a failure.
ingot_status ig_spirv_specialise(const uint32_t *code, size_t words, const uint32_t *constants,
                                 size_t count, ig_spirv *result);

#endif
