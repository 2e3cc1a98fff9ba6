// What the files about matmuls share.
#ifndef IG_OPS_MATMUL_H
#define IG_OPS_MATMUL_H

#include "ops/nf4.h"

// A matmul's inputs. Any from ADDENDS on lie side by side in the result's shape, and are added to
// it: they are written where it goes, and the matmul accumulates.
enum { A, B, BIAS, ADDENDS };

// The deepest addend that is offered to the device as a tail.
enum { MOST_TAIL = 256 };
// The most linear layers that run as one matmul.
enum { MOST_SIBLINGS = 16 };

static inline const ig_matmul_sizes *sizes_of(const ig_node *node) {
    return node->attributes;
}

ig_node *ig_record_matmul(const ingot_tensor *in, int in_count, ig_matmul_sizes sizes,
                          ig_type result);

// The matmul, grouped or not, that gives `x`, if `x` has one use; else NULL.
ig_node *ig_sole_matmul(ingot_tensor x);
// For a `claim` hook: makes `host` emit the matmul that gives `x`, and tells whether it could. It
// must be that result's only reader.
bool ig_host_matmul(ig_node *host, ingot_tensor x);
// The call for a matmul node, once its addends are in C. Its B is left out if that is in NF4.
ig_matmul_call ig_call_of(ig_emitter *emitter, const ig_node *matmul);
void ig_emit_call(ig_emitter *emitter, const ig_node *matmul, ig_matmul_call call);

// grouped_matmul.c: ig_call_of and ig_emit_call for a node whose sizes are `grouped`.

ig_matmul_call ig_grouped_call_of(ig_emitter *emitter, const ig_node *node);
void ig_emit_grouped_call(ig_emitter *emitter, const ig_node *node, ig_matmul_call call);
// The fusion rule of add: of two grouped matmuls, a thin one becomes the other's tail.
void ig_fuse_grouped_sum(ig_node *add);

// matmul_calls.c

ig_launch ig_matmul_launch(const ig_matmul_call *call);
// Emits a call's tail as a matmul of its own, and gives the call that adds the rest to that.
ig_matmul_call ig_emit_tail(ig_emitter *emitter, ig_matmul_call call);

// One of the later forms of a matmul's epilogue, in the terms of ig_matmul.
typedef struct ig_epilogue_call {
    ig_epilogue_form form;
    ingot_activation function;
    ig_rows c, before, again;
    ig_view partials;
    uint32_t run;
} ig_epilogue_call;

// False, with nothing emitted, if the device declines it. The call's B is `weight` if that is
// given.
bool ig_try_epilogue(ig_emitter *emitter, ig_matmul_call call, ingot_tensor weight,
                     const ig_epilogue_call *epilogue);

// activation.c: emits a matmul's call together with the gated activation that is its guest.
void ig_emit_call_and_gate(ig_emitter *emitter, const ig_node *matmul, ig_matmul_call call);

// matmul_fusion.c

// Asks the store to put a linear layer's parameters after those of the last on the same input.
void ig_join_siblings(const ig_node *node);
// The rules of ig_matmul_op.
void ig_defer_weight(ig_node *node);
void ig_merge_siblings(ig_node *node);
void ig_multiply_table(ig_node *node);

// adapters.c

// The rule that turns the LoRA adapters of sibling layers into one addend.
void ig_join_adapters(ig_node *matmul);
// Whether `x` is that addend's weight.
bool ig_is_joint_adapter(ingot_tensor x);

// fp8.c

// The rule that gives a large matmul FP8 codes in place of its A and B.
void ig_round_operands(ig_node *matmul);
// If it has those, completes a call whose `a` is set, and gives true.
bool ig_read_fp8_operands(const ig_node *matmul, ig_matmul_call *call);
// Turns such a call into one on bf16 copies, which hold the same numbers exactly.
void ig_widen_fp8_operands(ig_emitter *emitter, ig_matmul_call *call);

#endif
