// Unrolling. glslang writes every `for` alike, with its blocks together and its variables in
// memory:
//
//              store the first value to the counter; branch to head
//     head:    loop merge; branch to test
//     test:    branch to body or to merge
//     body:    any blocks; branch to step
//     step:    store the next value to the counter; branch to head
//     merge:
//
// So a loop unrolls by repeating test, body and step with new ids, and the driver then finds the
// counter's values. They are worked out here only to know how many turns there are.
#include "device/webgpu/instructions.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_TURNS = 256 };

// What is known of one of the original ids.
typedef struct fact {
    uint32_t name; // its id in the copy being written
    bool known;
    uint32_t value; // of a constant, a counter in a loop being unrolled, or what follows from those
    const uint32_t *label;
} fact;

typedef struct pass {
    fact *facts;
    ig_spirv result;
    uint32_t bound;
} pass;

typedef struct loop {
    uint32_t counter;
    const uint32_t *head, *test, *fork, *step, *back, *merge;
} loop;

static const uint32_t *next(const uint32_t *instruction) {
    return instruction + length(instruction);
}

// Of an instruction inside a function: the word that has the id it defines, or 0.
static uint32_t result_word(const uint32_t *instruction) {
    uint32_t op = opcode(instruction);
    if (op == OP_LABEL)
        return 1;
    bool controls = op >= OP_LOOP_MERGE && op <= OP_UNREACHABLE;
    return controls || op == OP_STORE || op == OP_CONTROL_BARRIER || op == OP_MEMORY_BARRIER ? 0
                                                                                             : 2;
}

static bool is_literal(const uint32_t *instruction, uint32_t word) {
    switch (opcode(instruction)) {
    case OP_EXT_INST:
        return word == 4;
    case OP_SWITCH:
        return word >= 3 && word % 2 == 1;
    case OP_SELECTION_MERGE:
        return word >= 2;
    case OP_STORE:
    case OP_LOOP_MERGE:
        return word >= 3;
    case OP_LOAD:
    case OP_COMPOSITE_EXTRACT:
    case OP_BRANCH_CONDITIONAL:
        return word >= 4;
    case OP_VECTOR_SHUFFLE:
    case OP_COMPOSITE_INSERT:
        return word >= 5;
    default:
        return false;
    }
}

// Follows one instruction of a function, as far as counters go.
static void evaluate(const pass *p, const uint32_t *instruction) {
    uint32_t op = opcode(instruction);
    if (op == OP_STORE && p->facts[instruction[1]].known) {
        p->facts[instruction[1]].known = p->facts[instruction[2]].known;
        p->facts[instruction[1]].value = p->facts[instruction[2]].value;
    }
    if (result_word(instruction) != 2)
        return;
    fact *result = &p->facts[instruction[2]];
    uint32_t first = op == OP_EXT_INST ? 5 : 3;
    uint32_t operands[3] = {0};
    result->known = length(instruction) > first && length(instruction) <= first + 3;
    for (uint32_t word = first; result->known && word < length(instruction); word++) {
        result->known = !is_literal(instruction, word) && p->facts[instruction[word]].known;
        operands[word - first] = result->known ? p->facts[instruction[word]].value : 0;
    }
    if (op == OP_LOAD) {
        result->value = operands[0];
    } else if (op == OP_EXT_INST) {
        bool least = instruction[4] == GLSL_UNSIGNED_MIN;
        result->known &= least || instruction[4] == GLSL_UNSIGNED_MAX;
        result->value = (operands[0] < operands[1]) == least ? operands[0] : operands[1];
    } else {
        result->known &= fold(op, operands[0], operands[1], operands[2], &result->value);
    }
}

// Whether the body leaves the counter alone, and reaches the step and the merge only at its end.
static bool runs_straight(const loop *l) {
    for (const uint32_t *at = next(l->fork); next(at) < l->step; at = next(at))
        for (uint32_t word = 1; word < length(at); word++) {
            bool jumps = at[word] == l->step[1] || at[word] == l->merge[1];
            bool changes = at[word] == l->counter && opcode(at) != OP_LOAD;
            if (!is_literal(at, word) && (jumps || changes))
                return false;
        }
    return true;
}

static const uint32_t *end_of_block(const uint32_t *at) {
    while (opcode(at) < OP_BRANCH || opcode(at) > OP_UNREACHABLE)
        at = next(at);
    return at;
}

// Whether a loop of the form above starts with this store.
static bool find_loop(const pass *p, const uint32_t *store, loop *l) {
    if (opcode(store) != OP_STORE || !p->facts[store[2]].known || opcode(next(store)) != OP_BRANCH)
        return false;
    const uint32_t *head = next(next(store));
    const uint32_t *control = next(head);
    if (head[1] != next(store)[1] || opcode(control) != OP_LOOP_MERGE ||
        !(control[3] & LOOP_UNROLL) || opcode(next(control)) != OP_BRANCH)
        return false;
    *l = (loop){
        .counter = store[1],
        .head = head,
        .test = next(next(control)),
        .step = p->facts[control[2]].label,
        .merge = p->facts[control[1]].label,
    };
    l->fork = end_of_block(l->test);
    l->back = end_of_block(l->step);
    return opcode(l->fork) == OP_BRANCH_CONDITIONAL && l->fork[3] == l->merge[1] &&
           opcode(l->back) == OP_BRANCH && next(l->back) == l->merge && runs_straight(l);
}

// Gives -1 if that is not known, or is too many.
static int count_turns(const pass *p, const loop *l, uint32_t first) {
    fact *counter = &p->facts[l->counter];
    const fact *goes_on = &p->facts[l->fork[1]];
    counter->known = true;
    counter->value = first;
    for (uint32_t turns = 0; turns <= MOST_TURNS; turns++) {
        for (const uint32_t *at = l->test; at < l->fork; at = next(at))
            evaluate(p, at);
        if (!goes_on->known)
            break;
        if (!goes_on->value) {
            counter->known = true;
            counter->value = first;
            return (int)turns;
        }
        for (const uint32_t *at = l->step; at < l->back; at = next(at))
            evaluate(p, at);
    }
    counter->known = false;
    return -1;
}

static ingot_status copy(pass *p, const uint32_t *instruction) {
    IG_TRY(IG_RESERVE(&p->result, length(instruction)));
    for (uint32_t word = 0; word < length(instruction); word++)
        p->result.items[p->result.count++] = word == 0 || is_literal(instruction, word)
                                                 ? instruction[word]
                                                 : p->facts[instruction[word]].name;
    evaluate(p, instruction);
    return INGOT_OK;
}

static ingot_status branch(pass *p, uint32_t label) {
    return copy(p, (uint32_t[]){2 << 16 | OP_BRANCH, label});
}

// It recurses as deep as loops nest.
// NOLINTNEXTLINE(misc-no-recursion)
static ingot_status expand(pass *p, const uint32_t *at, const uint32_t *end) {
    while (at < end) {
        loop l;
        IG_TRY(copy(p, at));
        int turns = find_loop(p, at, &l) ? count_turns(p, &l, p->facts[at[2]].value) : -1;
        at = next(at);
        if (turns < 0)
            continue;
        IG_TRY(copy(p, at));
        IG_TRY(copy(p, l.head));
        for (int turn = 0; turn < turns; turn++) {
            for (at = l.test; at < l.merge; at = next(at))
                if (result_word(at))
                    p->facts[at[result_word(at)]].name = p->bound++;
            IG_TRY(branch(p, l.test[1]));
            IG_TRY(expand(p, l.test, l.fork));
            IG_TRY(branch(p, l.fork[2]));
            IG_TRY(expand(p, next(l.fork), l.back));
        }
        IG_TRY(branch(p, l.merge[1]));
        p->facts[l.counter].known = false;
        at = l.merge;
    }
    return INGOT_OK;
}

// Declarations are copied as they are, and the blocks of each function expanded.
static ingot_status expand_all(pass *p, const uint32_t *code, const uint32_t *end) {
    for (uint32_t id = 0; id < p->bound; id++)
        p->facts[id].name = id;
    for (const uint32_t *at = code + HEADER_WORDS; at < end; at = next(at)) {
        if (opcode(at) == OP_LABEL)
            p->facts[at[1]].label = at;
        if (opcode(at) == OP_CONSTANT)
            p->facts[at[2]] = (fact){at[2], true, at[3]};
    }
    const uint32_t *kept = code;
    const uint32_t *at = code + HEADER_WORDS;
    do {
        while (at < end && opcode(at) != OP_LABEL)
            at = next(at);
        while (at < end && (opcode(at) == OP_LABEL || opcode(at) == OP_VARIABLE))
            at = next(at);
        IG_TRY(IG_RESERVE(&p->result, (size_t)(at - kept)));
        memcpy(p->result.items + p->result.count, kept, (size_t)(at - kept) * sizeof *code);
        p->result.count += (size_t)(at - kept);
        const uint32_t *first = at;
        while (at < end && opcode(at) != OP_FUNCTION_END)
            at = next(at);
        IG_TRY(expand(p, first, at));
        kept = at;
    } while (kept < end);
    p->result.items[HEADER_BOUND] = p->bound;
    return INGOT_OK;
}

ingot_status ig_spirv_unroll(ig_spirv *code) {
    uint32_t bound = code->items[HEADER_BOUND];
    pass p = {ig_allocate(bound, sizeof(fact)), .bound = bound};
    ingot_status status =
        p.facts ? expand_all(&p, code->items, code->items + code->count) : INGOT_ERROR_MEMORY;
    free(p.facts);
    free(code->items);
    *code = p.result;
    return status;
}
