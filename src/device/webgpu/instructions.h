// As much of SPIR-V as specialise.c and unroll.c need to know.
#ifndef IG_DEVICE_WEBGPU_INSTRUCTIONS_H
#define IG_DEVICE_WEBGPU_INSTRUCTIONS_H

#include "device/webgpu/spirv.h"

// From the SPIR-V specification.
enum {
    HEADER_WORDS = 5,
    HEADER_BOUND = 3,
    OP_EXT_INST = 12,
    OP_EXECUTION_MODE = 16,
    OP_TYPE_BOOL = 20,
    OP_CONSTANT_TRUE = 41,
    OP_CONSTANT_FALSE = 42,
    OP_CONSTANT = 43,
    OP_CONSTANT_COMPOSITE = 44,
    OP_SPEC_CONSTANT_TRUE = 48,
    OP_SPEC_CONSTANT_FALSE = 49,
    OP_SPEC_CONSTANT = 50,
    OP_SPEC_CONSTANT_COMPOSITE = 51,
    OP_SPEC_CONSTANT_OP = 52,
    OP_FUNCTION_END = 56,
    OP_VARIABLE = 59,
    OP_LOAD = 61,
    OP_STORE = 62,
    OP_DECORATE = 71,
    OP_VECTOR_SHUFFLE = 79,
    OP_COMPOSITE_EXTRACT = 81,
    OP_COMPOSITE_INSERT = 82,
    OP_ADD = 128,
    OP_SUBTRACT = 130,
    OP_MULTIPLY = 132,
    OP_DIVIDE = 134,
    OP_MODULO = 137,
    OP_LOGICAL_EQUAL = 164,
    OP_LOGICAL_NOT_EQUAL = 165,
    OP_LOGICAL_OR = 166,
    OP_LOGICAL_AND = 167,
    OP_LOGICAL_NOT = 168,
    OP_SELECT = 169,
    OP_EQUAL = 170,
    OP_NOT_EQUAL = 171,
    OP_GREATER = 172,
    OP_GREATER_EQUAL = 174,
    OP_LESS = 176,
    OP_LESS_EQUAL = 178,
    OP_SHIFT_RIGHT = 194,
    OP_SHIFT_LEFT = 196,
    OP_OR = 197,
    OP_XOR = 198,
    OP_AND = 199,
    OP_NOT = 200,
    OP_CONTROL_BARRIER = 224,
    OP_MEMORY_BARRIER = 225,
    OP_PHI = 245,
    OP_LOOP_MERGE = 246,
    OP_SELECTION_MERGE = 247,
    OP_LABEL = 248,
    OP_BRANCH = 249,
    OP_BRANCH_CONDITIONAL = 250,
    OP_SWITCH = 251,
    OP_UNREACHABLE = 255,
    GLSL_UNSIGNED_MIN = 38,
    GLSL_UNSIGNED_MAX = 41,
    LOOP_UNROLL = 1,
    MODE_LOCAL_SIZE = 17,
    DECORATION_SPEC_ID = 1,
    DECORATION_BUILT_IN = 11,
    BUILT_IN_WORKGROUP_SIZE = 25,
};

static inline uint32_t opcode(const uint32_t *instruction) {
    return instruction[0] & 0xffff;
}

static inline uint32_t length(const uint32_t *instruction) {
    return instruction[0] >> 16;
}

// Of unsigned integers and booleans; false if `op` is no such operation. A constant that
// a variant does not use may divide by zero.
static inline bool fold(uint32_t op, uint32_t a, uint32_t b, uint32_t c, uint32_t *value) {
    const struct {
        uint32_t op, value;
    } results[] = {
        {OP_ADD, a + b},
        {OP_SUBTRACT, a - b},
        {OP_MULTIPLY, a * b},
        {OP_DIVIDE, b ? a / b : 0},
        {OP_MODULO, b ? a % b : 0},
        {OP_LOGICAL_EQUAL, a == b},
        {OP_LOGICAL_NOT_EQUAL, a != b},
        {OP_LOGICAL_OR, a || b},
        {OP_LOGICAL_AND, a && b},
        {OP_LOGICAL_NOT, !a},
        {OP_SELECT, a ? b : c},
        {OP_EQUAL, a == b},
        {OP_NOT_EQUAL, a != b},
        {OP_GREATER, a > b},
        {OP_GREATER_EQUAL, a >= b},
        {OP_LESS, a < b},
        {OP_LESS_EQUAL, a <= b},
        {OP_SHIFT_RIGHT, a >> (b & 31)},
        {OP_SHIFT_LEFT, a << (b & 31)},
        {OP_OR, a | b},
        {OP_XOR, a ^ b},
        {OP_AND, a & b},
        {OP_NOT, ~a},
    };
    for (size_t i = 0; i < sizeof results / sizeof *results; i++) {
        *value = results[i].value;
        if (results[i].op == op)
            return true;
    }
    return false;
}

#endif
