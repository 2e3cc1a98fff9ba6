// Graphs from the inside: what an op is, and how ops record nodes.
#ifndef IG_GRAPH_GRAPH_H
#define IG_GRAPH_GRAPH_H

#include "ingot/graph.h"
#include "store/params.h"

typedef struct ig_node ig_node;
typedef struct ig_emitter ig_emitter;

// What the passes may assume of an op.
enum {
    IG_OP_SHARED = 1 << 0,     // equal nodes are recorded once; its attributes have no padding
    IG_OP_ANY_TYPE = 1 << 1,   // it writes output 0 in whichever floating type that is given
    IG_OP_TWO_TYPES = 1 << 2,  // if used, its last output is output 0 again, in any floating type
    IG_OP_STRIDED = 1 << 3,    // it can write strided outputs
    IG_OP_STORED = 1 << 4,     // its output is memory of the store
    IG_OP_EFFECT = 1 << 5,     // it changes the store, so it runs even if nothing uses it
    IG_OP_OVERWRITES = 1 << 6, // it changes input 0, so it runs after that value's other readers
    IG_OP_CONSTANT = 1 << 7,   // no gradient flows through it
    IG_OP_ANY_SIZE = 1 << 8,   // its output may be fused away, and has a limit only if it is not
};

// The ops' rules rewrite the whole graph in rounds. Those from IG_ROUND_TYPES on are the fusions,
// which run before autodiff and again after it.
typedef enum ig_round {
    IG_ROUND_RESOLVE,  // an op whose meaning depends on what the plan needs settles that
    IG_ROUND_UNFUSE,   // only in a debug plan, which wants to see inside an op
    IG_ROUND_TYPES,    // casts and permutations disappear, so that later rounds see through them
    IG_ROUND_PATTERNS, // several ops become one
    IG_ROUND_LEFTOVER, // what must not stand in the way of those
    IG_ROUND_ALGEBRA,  // what no rule took is rearranged, where that is less arithmetic
    IG_ROUND_FINAL,    // what autodiff could not work through; runs only after it
    IG_ROUND_FP8,      // no fusion: in any plan of an FP8 store, matmuls get rounded operands
    IG_ROUND_COUNT,
} ig_round;

// The gradients on both sides of a node. A gradient has its value's shape and any floating type.
typedef struct ig_flow {
    const ingot_tensor *out; // absent where none flows, but not all are
    const bool *wanted;      // for each input
    ingot_tensor *in;        // for the rule to fill
} ig_flow;

// Every hook is optional.
typedef struct ig_op {
    const char *name;
    unsigned flags;
    unsigned adds; // a bit for each output that it can add to the f32 sum already in its memory
    // Records the nodes that compute its inputs' gradients.
    void (*gradient)(ig_node *node, const ig_flow *flow);
    // For a trained parameter: whether it takes gradients now, and adding one to the store's.
    bool (*wants)(const ig_node *node);
    void (*collect)(ig_node *node, ingot_tensor gradient);
    // Records better nodes, and calls ig_replace.
    void (*rules[IG_ROUND_COUNT])(ig_node *node);
    // Called from the last node to the first: may choose the memory that an input is written to.
    void (*claim)(ig_node *node);
    // Then from the first to the last: may put an output in memory that exists.
    void (*place)(ig_node *node, ig_emitter *emitter);
    // Emits its launches. Not called if every output is empty.
    void (*lower)(ig_node *node, ig_emitter *emitter);
} ig_op;

typedef struct ig_value {
    ingot_shape shape;
    ingot_dtype dtype;
    ig_node *node;
    int index;        // among the node's outputs
    const char *name; // or NULL
    bool mutable;     // an assignment may change its memory
    int32_t assigned; // the id of what that assignment gives; 0 while there is none

    // The rest serves compiling, which works on a copy of the graph.
    int uses;              // by live nodes and by the plan
    ingot_tensor gradient; // of `minimize`
    bool output;
    bool enters_region; // of recomputation
    struct ig_value *replacement;
    // Its memory is `first` elements into `parent`'s, or into `memory`, which is otherwise made.
    struct ig_value *parent;
    ig_view memory;
    uint64_t first;
    bool parent_rows; // each of its rows lies in one of the parent's
    bool hosts;       // an operand that others read too is written in its memory
    bool adds;        // `memory` holds a sum to add to
} ig_value;

enum { IG_BACKWARD = -1 };

struct ig_node {
    const ig_op *op;
    ingot_graph *graph;
    ingot_tensor *in, *out; // an input may be absent
    int in_count, out_count;
    const void *attributes;
    size_t attribute_bytes;
    size_t number; // its place in the graph's list
    size_t order;  // nodes run in this order, as far as their inputs allow
    int region;    // of recomputation; 0 for none, IG_BACKWARD for a node of the backward pass
    // A weight of the layer that it counts toward: one that it reads, or else its latest input's.
    const ig_param *owner;
    bool weight; // it is a weight, or is computed from weights alone
    // A `claim` hook may join two nodes for lowering: the host emits the launches of both.
    ig_node *host, *guest;
    bool dead;
    unsigned visit;
};

typedef enum ig_check_kind {
    IG_CHECK_IDS,       // nothing more
    IG_CHECK_LABELS,    // INGOT_IGNORE_LABEL is allowed too
    IG_CHECK_RISING,    // none is below the one before
    IG_CHECK_COUNTING,  // each is 0, or one more than the one before
    IG_CHECK_BRANCHING, // each is at most one more than the one before, and the first is 0
} ig_check_kind;

// What is written to an i32 input must be at least 0 and below `limit`, and whatever `kind` adds.
typedef struct ig_check {
    ig_check_kind kind;
    int64_t limit;
    int32_t input;
    char rule[120]; // for the message
} ig_check;

typedef IG_ARRAY(ingot_buffer *) ig_buffers;

// A tensor that has been evaluated.
typedef struct ig_result {
    int32_t id;
    ingot_buffer *buffer;
} ig_result;

struct ingot_graph {
    ingot_params *params;
    uint32_t serial;
    IG_ARRAY(ig_node *) nodes;
    IG_ARRAY(ig_value *) values;
    IG_ARRAY(int32_t) inputs;
    IG_ARRAY(ig_check) checks;
    IG_ARRAY(void *) allocations;
    ig_buffers buffers; // that it reads, each with a hold
    IG_ARRAY(ig_result) results;
    const ig_node *rewriting; // new nodes take its order and region
    const ig_node *reversing; // new nodes are its gradient
    int region;               // of new nodes otherwise
    int regions;              // begun so far
    bool awaits_autodiff;     // a plan's backward pass is yet to be recorded
    uint32_t random_ops;      // recorded so far
    unsigned visits;
    ingot_status status;
    char message[IG_MESSAGE_SIZE];
};

typedef struct ig_type {
    ingot_dtype dtype;
    ingot_shape shape;
} ig_type;

typedef struct ig_node_desc {
    const ig_op *op;
    const ingot_tensor *in;
    int in_count;
    const ig_type *out;
    int out_count;
    const void *attributes;
    size_t attribute_bytes;
} ig_node_desc;

// Fields of an ig_node_desc.
#define IG_LIST_(type, ...)                                                                        \
    (const type[]){__VA_ARGS__}, (int)(sizeof((const type[]){__VA_ARGS__}) / sizeof(type))
#define IG_IN(...) .in = IG_LIST_(ingot_tensor, __VA_ARGS__)
#define IG_OUT(...) .out = IG_LIST_(ig_type, __VA_ARGS__)
#define IG_ATTRIBUTES(object) .attributes = &(object), .attribute_bytes = sizeof(object)
#define IG_ATTRIBUTES_OF(node)                                                                     \
    .attributes = (node)->attributes, .attribute_bytes = (node)->attribute_bytes

// Adds a node, on the graph of its inputs if `graph` is NULL. NULL once the graph has failed.
ig_node *ig_record(ingot_graph *graph, const ig_node_desc *desc);
// Adds a checked node even if it has a twin.
ig_node *ig_record_anew(ingot_graph *graph, const ig_node_desc *desc);
// ig_record with the desc's fields as arguments. IG_RECORD gives the node's first output.
#define IG_NODE(graph, ...) ig_record(graph, &(ig_node_desc){__VA_ARGS__})
#define IG_RECORD(graph, ...) ig_output(IG_NODE(graph, __VA_ARGS__), 0)

// An op starts here: the graph of its operands, of which the first `required` must be present.
// NULL, with any new mistake recorded, if the op is to give up and return INGOT_NONE.
ingot_graph *ig_enter(const char *op, int required, const ingot_tensor *operands, int count);
#define IG_ENTER(op, required, ...) ig_enter(op, required, IG_LIST_(ingot_tensor, __VA_ARGS__))

// Records an error as "op: message", unless there is one already. Gives INGOT_NONE.
ingot_tensor ig_refuse(ingot_graph *graph, const char *op, const char *format, ...) IG_PRINTF(3, 4);
// Records a failure whose message is set, and tells whether the graph is still good.
bool ig_note(ingot_graph *graph, ingot_status status);
// Whether there is a good graph, and `desc` is NULL or has zeros in its reserved words.
#define IG_CHECK_DESC(graph, type, desc) ((graph) && ig_note(graph, IG_CHECK_RESERVED(type, desc)))
// Zeroed memory that lasts as long as the graph; NULL, with the failure recorded, if there is none.
void *ig_graph_allocate(ingot_graph *graph, size_t count, size_t size);

// Gives up the holds, and frees the list.
void ig_buffers_free(const ig_buffers *buffers);
// "LAYER.PART", which lasts as long as the graph; NULL, with the failure recorded, without memory.
const char *ig_part_name(ingot_graph *graph, const char *layer, const char *part);

static inline bool ig_present(ingot_tensor x) {
    return x.graph != NULL;
}

static inline ingot_tensor ig_output(const ig_node *node, int index) {
    return node ? node->out[index] : INGOT_NONE;
}

bool ig_is_tensor_of(const ingot_graph *graph, ingot_tensor x);
// The value of a present tensor, after any replacements.
ig_value *ig_get(ingot_tensor x);
// `x`, or if it has been assigned to, what the last assignment recorded so far gives.
ingot_tensor ig_latest(ingot_tensor x);
// Notes that `assigned`, if present, is the next value of its node's first input. Returns it.
ingot_tensor ig_succeed(ingot_tensor assigned);
// Whether both are absent, or both are one value.
bool ig_same(ingot_tensor a, ingot_tensor b);
// The node that computes `x`, if that is an `op` and `x` is its first output; else NULL.
ig_node *ig_made_by(ingot_tensor x, const ig_op *op);
ig_type ig_type_of(ingot_tensor x);
// Every tensor counts as rows of its last axis. A single number is one row of one column.
uint32_t ig_count(ingot_tensor x);
uint32_t ig_row_count(ingot_tensor x);
uint32_t ig_column_count(ingot_tensor x);

#endif
