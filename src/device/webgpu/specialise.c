// Fixing a module's specialisation constants, and dropping the branches that they rule out.
#include "device/webgpu/instructions.h"

#include <stdlib.h>
#include <string.h>

// What is known of one id.
typedef struct fact {
    bool is_bool_type, is_constant;
    uint32_t value;
    const uint32_t *definition; // of a composite or a label
    uint32_t resume;            // for the label of a dead branch: the label that follows it
    uint32_t merge;             // and the one that it leads to
} fact;

typedef struct pass {
    fact *facts;
    const uint32_t *constants;
    size_t count;
    uint32_t workgroup_size; // the id
    size_t local_size;       // where the result has it
    ig_spirv *result;
} pass;

// The result has room for everything.
static void emit(const pass *p, uint32_t op, const uint32_t *operands, uint32_t count) {
    p->result->items[p->result->count++] = (count + 1) << 16 | op;
    memcpy(p->result->items + p->result->count, operands, count * sizeof *operands);
    p->result->count += count;
}

static void emit_constant(const pass *p, const uint32_t *instruction, uint32_t value) {
    uint32_t type = instruction[1], id = instruction[2];
    bool is_bool = p->facts[type].is_bool_type;
    p->facts[id] = (fact){.is_constant = true, .value = is_bool ? value != 0 : value};
    if (is_bool)
        emit(p, value ? OP_CONSTANT_TRUE : OP_CONSTANT_FALSE, (uint32_t[]){type, id}, 2);
    else
        emit(p, OP_CONSTANT, (uint32_t[]){type, id, value}, 3);
}

static ingot_status fold_operation(const pass *p, const uint32_t *instruction) {
    uint32_t operands[3] = {0};
    uint32_t op = instruction[3], value = 0;
    if (op == OP_COMPOSITE_EXTRACT) {
        emit_constant(p, instruction,
                      p->facts[p->facts[instruction[4]].definition[3 + instruction[5]]].value);
        return INGOT_OK;
    }
    bool scalar = length(instruction) <= 7;
    for (uint32_t i = 0; scalar && 4 + i < length(instruction); i++) {
        scalar = p->facts[instruction[4 + i]].is_constant;
        operands[i] = p->facts[instruction[4 + i]].value;
    }
    if (!scalar || !fold(op, operands[0], operands[1], operands[2], &value))
        return ig_fail(INGOT_ERROR_UNSUPPORTED,
                       "a constant comes from SPIR-V's operation %u, which is not folded", op);
    emit_constant(p, instruction, value);
    return INGOT_OK;
}

// Tells whether the decoration has served its purpose.
static bool take_decoration(pass *p, const uint32_t *instruction) {
    if (instruction[2] == DECORATION_SPEC_ID && instruction[3] < p->count) {
        p->facts[instruction[1]] = (fact){.value = p->constants[instruction[3]]};
        return true;
    }
    if (instruction[2] != DECORATION_BUILT_IN || instruction[3] != BUILT_IN_WORKGROUP_SIZE)
        return false;
    p->workgroup_size = instruction[1];
    return true;
}

// glslang writes the blocks of an `if` together: those of each branch, and then the merge. The one
// that cannot run is to become empty, unless the merge depends on its blocks.
static void mark_dead_branch(const pass *p, const uint32_t *selection) {
    const uint32_t *branch = selection + length(selection);
    if (opcode(branch) != OP_BRANCH_CONDITIONAL || !p->facts[branch[1]].is_constant)
        return;
    uint32_t merge = selection[1];
    const uint32_t *after = p->facts[merge].definition + length(p->facts[merge].definition);
    bool holds = p->facts[branch[1]].value;
    uint32_t dead = holds ? branch[3] : branch[2];
    if (dead != merge && opcode(after) != OP_PHI && opcode(after) != OP_UNREACHABLE) {
        p->facts[dead].resume = holds ? merge : branch[3];
        p->facts[dead].merge = merge;
    }
}

// Moves `*at` past what it has handled.
static ingot_status rewrite(pass *p, const uint32_t **at) {
    const uint32_t *instruction = *at;
    uint32_t op = opcode(instruction);
    *at += length(instruction);
    if (op == OP_DECORATE && take_decoration(p, instruction))
        return INGOT_OK;
    if (op == OP_SPEC_CONSTANT_OP)
        return fold_operation(p, instruction);
    if (op == OP_SPEC_CONSTANT || op == OP_SPEC_CONSTANT_TRUE || op == OP_SPEC_CONSTANT_FALSE) {
        emit_constant(p, instruction, p->facts[instruction[2]].value);
        return INGOT_OK;
    }
    if (op == OP_SPEC_CONSTANT_COMPOSITE)
        op = OP_CONSTANT_COMPOSITE;
    emit(p, op, instruction + 1, length(instruction) - 1);
    if (op == OP_TYPE_BOOL)
        p->facts[instruction[1]].is_bool_type = true;
    if (op == OP_CONSTANT || op == OP_CONSTANT_TRUE || op == OP_CONSTANT_FALSE)
        p->facts[instruction[2]] =
            (fact){.is_constant = true,
                   .value = op == OP_CONSTANT ? instruction[3] : op == OP_CONSTANT_TRUE};
    if (op == OP_CONSTANT_COMPOSITE)
        p->facts[instruction[2]].definition = instruction;
    if (op == OP_EXECUTION_MODE && instruction[2] == MODE_LOCAL_SIZE)
        p->local_size = p->result->count - 3;
    if (op == OP_SELECTION_MERGE)
        mark_dead_branch(p, instruction);
    if (op == OP_LABEL && p->facts[instruction[1]].resume) {
        emit(p, OP_BRANCH, &p->facts[instruction[1]].merge, 1);
        *at = p->facts[p->facts[instruction[1]].resume].definition;
    }
    return INGOT_OK;
}

static ingot_status rewrite_all(pass *p, const uint32_t *code, size_t words) {
    // An emptied branch may be a word longer than it was, of which there are few.
    IG_TRY(IG_RESERVE(p->result, 2 * words));
    memcpy(p->result->items, code, HEADER_WORDS * sizeof *code);
    p->result->count = HEADER_WORDS;
    for (const uint32_t *at = code + HEADER_WORDS; at < code + words; at += length(at))
        if (opcode(at) == OP_LABEL)
            p->facts[at[1]].definition = at;
    for (const uint32_t *at = code + HEADER_WORDS; at < code + words;)
        IG_TRY(rewrite(p, &at));
    for (size_t axis = 0; p->workgroup_size && axis < 3; axis++)
        p->result->items[p->local_size + axis] =
            p->facts[p->facts[p->workgroup_size].definition[3 + axis]].value;
    return INGOT_OK;
}

ingot_status ig_spirv_specialise(const uint32_t *code, size_t words, const uint32_t *constants,
                                 size_t count, ig_spirv *result) {
    pass p = {ig_allocate(code[HEADER_BOUND], sizeof(fact)), constants, count, .result = result};
    ingot_status status = p.facts ? rewrite_all(&p, code, words) : INGOT_ERROR_MEMORY;
    free(p.facts);
    return status;
}
