// What no shader may ask of a GPU, read from the SPIR-V of every one, whether or not a test runs
// it.
#include "support/check.h"

#include <string.h>

#define IG_VK_SHADER_ENTRY(name)                                                                   \
    extern const unsigned char ig_vk_spirv_##name[];                                               \
    extern const size_t ig_vk_spirv_##name##_size;
#include "shader_list.h"
#undef IG_VK_SHADER_ENTRY

typedef struct shader {
    const char *name;
    const unsigned char *code;
    const size_t *bytes;
} shader;

static const shader shaders[] = {
#define IG_VK_SHADER_ENTRY(name) {#name, ig_vk_spirv_##name, &ig_vk_spirv_##name##_size},
#include "shader_list.h"
#undef IG_VK_SHADER_ENTRY
};

enum { SHADERS = sizeof shaders / sizeof *shaders };

// From the specifications of SPIR-V and of GLSL.std.450.
enum {
    OP_EXTENDED = 12,
    OP_CAPABILITY = 17,
    OP_DECORATE = 71,
    SHADER = 1,
    FLOAT16 = 9,
    FLOAT64 = 10,
    INT64 = 11,
    INT16 = 22,
    INT8 = 39,
    SUBGROUPS = 61,
    MATRICES = 6022,
    SINE = 13,
    LAST_HYPERBOLIC = 24,
    RELAXED_PRECISION = 0,
};

static uint32_t word(const shader *s, size_t index) {
    uint32_t value;
    memcpy(&value, s->code + 4 * index, sizeof value);
    return value;
}

// Whether some instruction has this opcode, and this value so many words on.
static bool has(const shader *s, uint32_t opcode, size_t place, uint32_t value) {
    for (size_t at = 5; at < *s->bytes / 4; at += word(s, at) >> 16)
        if ((word(s, at) & 0xffff) == opcode && word(s, at + place) == value)
            return true;
    return false;
}

static bool needs(const shader *s, uint32_t capability) {
    return has(s, OP_CAPABILITY, 1, capability);
}

static void plain_shaders_compute_in_32_bits_alone(void **state) {
    (void)state;
    for (const shader *s = shaders; s < shaders + SHADERS; s++) {
        require(needs(s, SHADER), "%s could not be read", s->name);
        require(!needs(s, INT64) && !needs(s, FLOAT64) && !needs(s, INT16) && !needs(s, INT8),
                "%s needs integers or floats of another width", s->name);
        // A subgroup's built-in numbers are relaxed, and small.
        require(needs(s, SUBGROUPS) || !has(s, OP_DECORATE, 2, RELAXED_PRECISION),
                "%s relaxes its precision", s->name);
        require(needs(s, MATRICES) || !needs(s, FLOAT16), "%s needs 16-bit arithmetic", s->name);
    }
}

static void only_shaders_that_are_pinned_use_subgroups(void **state) {
    (void)state;
    for (const shader *s = shaders; s < shaders + SHADERS; s++) {
        bool pinned = needs(s, MATRICES) || strncmp(s->name, "subgroup_", 9) == 0;
        require(pinned || !needs(s, SUBGROUPS), "%s relies on subgroups", s->name);
    }
}

// Some drivers overflow tanh to NaN, and none promises sin and cos to more than 11 bits.
static void no_shader_trusts_a_drivers_trigonometry(void **state) {
    (void)state;
    for (const shader *s = shaders; s < shaders + SHADERS; s++)
        for (uint32_t function = SINE; function <= LAST_HYPERBOLIC; function++)
            require(!has(s, OP_EXTENDED, 4, function), "%s calls function %u", s->name, function);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(plain_shaders_compute_in_32_bits_alone),
        cmocka_unit_test(only_shaders_that_are_pinned_use_subgroups),
        cmocka_unit_test(no_shader_trusts_a_drivers_trigonometry),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
