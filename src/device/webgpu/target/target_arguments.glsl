// Include this after declaring `struct arguments`, to get `args` and GROUP. A uniform block would
// lay the struct out in its own way, so the build reads its fields and defines UNPACK_ARGUMENTS to
// fill them from plain words, which programs.c writes.

layout(binding = 0) uniform passed {
    uvec4 passed_quads[16];
};
// Four bits a tensor: its binding, or 0 if it is absent.
layout(constant_id = 40) const uint FIRST_BINDINGS = 0u;
layout(constant_id = 41) const uint LAST_BINDINGS = 0u;

#define PASSED(i) passed_quads[(i) / 4][(i) % 4]
#define GROUP (PASSED(0) + gl_WorkGroupID.x)
#define TAKE_pointer(i)                                                                            \
    pointer(PASSED(1 + i), (i < 8 ? FIRST_BINDINGS : LAST_BINDINGS) >> 4 * (i % 8) & 15u)
#define TAKE_uint(i) PASSED(1 + i)
#define TAKE_int(i) int(PASSED(1 + i))
#define TAKE_float(i) uintBitsToFloat(PASSED(1 + i))

arguments args;

void shader_main();

void main() {
    UNPACK_ARGUMENTS;
    shader_main();
}

#define main shader_main
