// Turns on cooperative matrices of `element`, which is ELEMENT at run time: bf16 if the build
// defines MATRIX_BF16, else f16. Include it before any declaration.
#ifndef MATRIX_GLSL
#define MATRIX_GLSL

#pragma use_vulkan_memory_model
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require

#ifdef MATRIX_NV2
#extension GL_NV_cooperative_matrix2 : require
#endif

#ifdef MATRIX_BF16
#extension GL_EXT_bfloat16 : require
#define element bfloat16_t
#define ELEMENT BF16
#else
#define element float16_t
#define ELEMENT F16
#endif

#include "device/shaders/common/joined.glsl"
#include "device/shaders/common/tensor.glsl"

// lavapipe takes a subgroup's barrier for its whole group's, but runs a subgroup in lockstep.
void subgroup_barrier() {
    if (EMULATED)
        subgroupMemoryBarrierShared();
    else
        controlBarrier(gl_ScopeSubgroup, gl_ScopeSubgroup, gl_StorageSemanticsShared,
                       gl_SemanticsAcquireRelease);
}

#endif
