// What fuses into a matmul: an activation as its epilogue, another matmul to add, an NF4 weight's
// codes, a small embedding table, and its siblings, which are the linear layers on the same input.
#include "ops/matmul.h"

bool ig_is_plain_matmul(const ig_node *matmul) {
    return matmul && !sizes_of(matmul)->activation && matmul->in_count == ADDENDS;
}

void ig_fuse_epilogue(ig_node *activation, ingot_activation function) {
    const ig_node *matmul = ig_sole_source(activation->in[0], &ig_matmul_op);
    ig_type result = ig_type_of(activation->out[0]);
    if (!ig_is_plain_matmul(matmul) || result.dtype != ingot_tensor_dtype(matmul->out[0]) ||
        (function != INGOT_RELU && function != INGOT_GELU_TANH))
        return;
    ig_matmul_sizes sizes = *sizes_of(matmul);
    sizes.activation = function;
    ig_replace(activation->out[0],
               ig_output(ig_record_matmul(matmul->in, ADDENDS, sizes, result), 0));
}

// The deeper matmul does the adding, since it has the time to read the other's result.
void ig_fuse_matmul_sum(ig_node *add) {
    const ig_node *deep = ig_sole_source(add->in[0], &ig_matmul_op);
    const ig_node *other = ig_sole_source(add->in[1], &ig_matmul_op);
    if (!deep || !other) {
        ig_fuse_grouped_sum(add);
        return;
    }
    if (!ig_is_plain_matmul(deep) ||
        (ig_is_plain_matmul(other) && sizes_of(other)->k > sizes_of(deep)->k)) {
        const ig_node *first = deep;
        deep = other;
        other = first;
    }
    ig_type result = ig_type_of(add->out[0]);
    if (!ig_is_plain_matmul(deep) || !ig_plain_sum_of(add->out[0]) ||
        ingot_tensor_dtype(deep->out[0]) != result.dtype ||
        ingot_tensor_dtype(other->out[0]) != result.dtype)
        return;
    ingot_tensor in[] = {deep->in[A], deep->in[B], deep->in[BIAS], other->out[0]};
    ig_replace(add->out[0],
               ig_output(ig_record_matmul(in, ADDENDS + 1, *sizes_of(deep), result), 0));
}

void ig_defer_weight(ig_node *node) {
    ingot_tensor weight = ig_is_plain_matmul(node) ? ig_nf4_defer(node->in[B]) : INGOT_NONE;
    if (!ig_present(weight))
        return;
    ingot_tensor in[] = {node->in[A], weight, node->in[BIAS]};
    ig_type result = ig_type_of(node->out[0]);
    ig_replace(node->out[0], ig_output(ig_record_matmul(in, ADDENDS, *sizes_of(node), result), 0));
}

// An embedding lookup followed by a matmul, when there are at least four times as many tokens as
// table rows. The table is multiplied instead, and the rows are gathered from the result.
void ig_multiply_table(ig_node *node) {
    enum { REPEATS_TO_REPAY = 4 };
    ig_matmul_sizes sizes = *sizes_of(node);
    const ig_node *gather = ig_movable_gather(node->in[A]);
    if (!gather || sizes.batch != 1 || sizes.transpose_a ||
        (sizes.activation && ig_get(node->out[1])->uses > 0) ||
        ig_row_count(gather->in[0]) > sizes.m / REPEATS_TO_REPAY)
        return;
    sizes.m = ig_row_count(gather->in[0]);
    ingot_tensor in[] = {gather->in[0], node->in[B], node->in[BIAS]};
    ig_type table = {INGOT_F32, INGOT_SHAPE(sizes.m, sizes.n)};
    ig_replace(node->out[0],
               ig_gather(ig_output(ig_record_matmul(in, ADDENDS, sizes, table), 0), gather->in[1]));
}

// Siblings.

static bool is_linear(const ig_node *node) {
    if (node->op != &ig_matmul_op || node->dead)
        return false;
    const ig_matmul_sizes *sizes = sizes_of(node);
    return sizes->transpose_b && !sizes->transpose_a && !sizes->activation &&
           ingot_tensor_shape(node->in[B]).rank == 2;
}

// Whether two linear layers read one input, and both have a bias or neither has.
static bool are_siblings(const ig_node *one, const ig_node *other) {
    return is_linear(one) && is_linear(other) && ig_same(one->in[A], other->in[A]) &&
           sizes_of(one)->tf32 == sizes_of(other)->tf32 &&
           ig_present(one->in[BIAS]) == ig_present(other->in[BIAS]);
}

// The weight of a linear layer, through any cast; NULL unless it and any bias are parameters.
static ig_param *weight_of(const ig_node *node) {
    if (!is_linear(node) || (ig_present(node->in[BIAS]) && !ig_param_of(node->in[BIAS])))
        return NULL;
    const ig_node *cast = ig_made_by(node->in[B], &ig_cast_op);
    return ig_param_of(cast ? cast->in[0] : node->in[B]);
}

void ig_join_siblings(const ig_node *node) {
    size_t start = ig_get(node->in[A])->node->number;
    for (size_t i = node->number; weight_of(node) && i > start; i--) {
        const ig_node *elder = node->graph->nodes.items[i - 1];
        if (!are_siblings(elder, node) || !weight_of(elder) ||
            weight_of(elder)->desc.role != weight_of(node)->desc.role)
            continue;
        ig_params_join(weight_of(elder), weight_of(node));
        if (ig_present(node->in[BIAS]))
            ig_params_join(ig_param_of(elder->in[BIAS]), ig_param_of(node->in[BIAS]));
        return;
    }
}

static bool have_same_types(const ig_node *one, const ig_node *other) {
    return ingot_tensor_dtype(other->in[B]) == ingot_tensor_dtype(one->in[B]) &&
           ingot_tensor_dtype(other->out[0]) == ingot_tensor_dtype(one->out[0]);
}

// The parameter that the store holds right after, or right before, this one. NULL also if only one
// of them is frozen, since a joint matmul would give both a gradient.
static const ig_param *beside(const ig_param *param, bool after) {
    const ig_param *other = !param ? NULL : after ? param->after : param->before;
    return other && other->frozen == param->frozen ? other : NULL;
}

// The sibling whose parameters lie beside this layer's.
static const ig_node *neighbour(const ig_node *node, bool after) {
    const ig_param *bias = ig_param_of(node->in[BIAS]);
    const ig_param *wanted = beside(ig_param_of(node->in[B]), after);
    for (size_t i = 0; wanted && i < node->graph->nodes.count; i++) {
        const ig_node *other = node->graph->nodes.items[i];
        if (weight_of(other) == wanted && ig_param_of(other->in[B]) && are_siblings(node, other) &&
            have_same_types(node, other) &&
            (!bias || ig_param_of(other->in[BIAS]) == beside(bias, after)))
            return other;
    }
    return NULL;
}

// Siblings that are to be one matmul, in the order of their columns.
typedef struct family {
    const ig_node *members[MOST_SIBLINGS];
    int64_t widths[MOST_SIBLINGS];
    size_t count;
    uint64_t width;
} family;

// The joint result must fit a buffer. One sibling may need another, through its bias or an addend.
static bool admit(family *f, const ig_node *node) {
    const ig_matmul_sizes *sizes = sizes_of(node);
    uint64_t width = f->width + sizes->n;
    uint64_t bytes = sizes->m * width * ingot_dtype_size(ingot_tensor_dtype(node->out[0]));
    if (f->count == MOST_SIBLINGS || node->in_count > ADDENDS + 1 ||
        IG_MAX(sizes->m, sizes->k) * width > IG_MAX_ELEMENTS ||
        bytes > ig_device_max_buffer_bytes(node->graph->params->device))
        return false;
    for (size_t i = 0; i < f->count; i++)
        if (ig_needs(node->out[0], f->members[i]) || ig_needs(f->members[i]->out[0], node))
            return false;
    f->members[f->count] = node;
    f->widths[f->count++] = sizes->n;
    f->width = width;
    return true;
}

// Their results become views of one matmul's.
static void merge(const family *f, ingot_tensor weight, ingot_tensor bias) {
    const ig_node *first = f->members[0];
    ingot_tensor in[ADDENDS + MOST_SIBLINGS] = {first->in[A], weight, bias};
    int in_count = ADDENDS;
    for (size_t i = 0; i < f->count; i++)
        if (f->members[i]->in_count > ADDENDS)
            in_count = ADDENDS + (int)f->count;
    for (int i = ADDENDS; i < in_count; i++) {
        const ig_node *member = f->members[i - ADDENDS];
        in[i] = member->in_count > ADDENDS ? member->in[ADDENDS]
                                           : ig_fill(first->graph, ig_type_of(member->out[0]), 0);
    }
    ig_matmul_sizes sizes = *sizes_of(first);
    sizes.n = (uint32_t)f->width;
    ig_type result = ig_type_of(first->out[0]);
    result.shape.dims[result.shape.rank - 1] = sizes.n;
    ingot_tensor parts[MOST_SIBLINGS];
    ingot_split(ig_output(ig_record_matmul(in, in_count, sizes, result), 0), -1, f->widths,
                f->count, parts);
    for (size_t i = 0; i < f->count; i++)
        ig_replace(f->members[i]->out[0], parts[i]);
}

static void merge_adjacent(const ig_node *first) {
    family f = {0};
    const ig_node *next = first;
    while (next && admit(&f, next))
        next = neighbour(next, true);
    if (f.count < 2)
        return;
    const ig_node *last = f.members[f.count - 1];
    ingot_tensor bias = first->in[BIAS];
    merge(&f, ig_param_span(first->in[B], last->in[B]),
          ig_present(bias) ? ig_param_span(bias, last->in[BIAS]) : bias);
}

// Of the node and its siblings with deferred weights, the first that was written after `last`.
static const ig_node *next_deferred(const ig_node *node, const ig_node *last) {
    const ig_node *next = NULL;
    for (size_t i = 0; i < node->graph->nodes.count; i++) {
        const ig_node *other = node->graph->nodes.items[i];
        if (are_siblings(node, other) && have_same_types(node, other) &&
            ig_nf4_is_deferred(other->in[B]) && (!last || other->order > last->order) &&
            (!next || other->order < next->order))
            next = other;
    }
    return next;
}

// NF4 weights need not be adjacent in the store: they are expanded side by side.
static void merge_deferred(const ig_node *node) {
    family f = {0};
    const ig_node *next = next_deferred(node, NULL);
    while (next && admit(&f, next))
        next = next_deferred(node, next);
    if (f.count < 2)
        return;
    ingot_tensor weight = f.members[0]->in[B];
    ingot_tensor biases[MOST_SIBLINGS] = {f.members[0]->in[BIAS]};
    for (size_t i = 1; i < f.count; i++) {
        weight = ig_nf4_stack(weight, f.members[i]->in[B]);
        biases[i] = f.members[i]->in[BIAS];
    }
    merge(&f, weight, ig_present(biases[0]) ? ingot_concat(biases, f.count, 0) : INGOT_NONE);
}

void ig_merge_siblings(ig_node *node) {
    if (is_linear(node) && ig_nf4_is_deferred(node->in[B]))
        merge_deferred(node);
    else if (weight_of(node) && !neighbour(node, false))
        merge_adjacent(node);
}
