// Include this after declaring `struct arguments`, to get `args` and GROUP. Define LARGE_ARGUMENTS
// first if, and only if, the struct has more than 120 bytes (IG_SH_PUSHED_BYTES).

#ifdef LARGE_ARGUMENTS
layout(buffer_reference, buffer_reference_align = 16, std430) restrict readonly buffer stored {
    arguments fields;
};
layout(push_constant) uniform pushed {
    uint first_group;
    layout(offset = 8) pointer stored_at;
};
#define args stored(stored_at).fields
#else
layout(push_constant) uniform pushed {
    uint first_group;
    layout(offset = 8) arguments args;
};
#endif

#define GROUP (first_group + gl_WorkGroupID.x)
