// The LoRA adapters of sibling layers, as one thin matmul.
//
// Each sibling adds (s u) B' to its own columns of the joint result. Together they add U J', where
// U is the u side by side, and J has each s B on its diagonal. That can be the tail of the joint
// matmul, and its gradients take one matmul each for all siblings.
#include "ops/matmul.h"

#include "ops/adapters.k"

// Above this total rank, multiplying J's zeros costs more than separate matmuls do.
enum { MOST_JOINT_RANK = 128 };

// Where an input lies in J. The attributes are one of these for each.
typedef struct block {
    uint32_t row, rows, column, rank;
    float factor;
} block;

static void lower_joint(ig_node *node, ig_emitter *emitter) {
    const block *blocks = node->attributes;
    ig_rows joint = ig_rows_of(node->out[0]);
    for (int i = 0; i < node->in_count; i++) {
        const block *b = &blocks[i];
        ig_rows x = ig_rows_of(node->in[i]), y = ig_part(joint, b->row, b->rows, 0, joint.columns);
        if (!x.view.buffer) {
            ig_emit_fill(emitter, y, 0);
            continue;
        }
        ig_tiles tiles = ig_tile_blocks(y.rows, y.columns, 16, MOST_JOINT_RANK, 0);
        tiles.grid.span = 4 * tiles.tile_rows * tiles.tile_columns;
        ig_emit(emitter,
                IG_TILED_KERNEL(diagonal_block, tiles, .x = x.view, .y = y.view, .first = b->column,
                                .rank = b->rank, .x_stride = x.stride, .factor = b->factor));
    }
}

static void joint_gradient(ig_node *node, const ig_flow *flow) {
    const block *blocks = node->attributes;
    for (int i = 0; i < node->in_count; i++) {
        if (!flow->wanted[i])
            continue;
        ingot_tensor rows = ingot_slice(flow->out[0], 0, blocks[i].row, blocks[i].rows);
        flow->in[i] =
            ingot_scale(ingot_slice(rows, 1, blocks[i].column, blocks[i].rank), blocks[i].factor);
    }
}

static const ig_op joint_op = {"joint_adapter", .gradient = joint_gradient, .lower = lower_joint};

bool ig_is_joint_adapter(ingot_tensor x) {
    return ig_made_by(x, &joint_op) != NULL;
}

// The matmul that gives an addend, if it has an adapter's form.
static const ig_node *adapter_of(ingot_tensor addend) {
    const ig_node *thin = ig_sole_source(addend, &ig_matmul_op);
    if (!ig_is_plain_matmul(thin) || ig_present(thin->in[BIAS]) || !ig_param_of(thin->in[B]))
        return NULL;
    const ig_matmul_sizes *sizes = sizes_of(thin);
    return sizes->batch == 1 && sizes->transpose_b && !sizes->transpose_a && !sizes->tf32 &&
                   ig_count(thin->in[B]) > 0
               ? thin
               : NULL;
}

// The tensors side by side. If they are all the parts of a split, that is what it divided.
static ingot_tensor joined(const ingot_tensor *parts, int count) {
    const ig_node *split = ig_made_by(parts[0], &ig_split_op);
    bool whole =
        split && split->out_count == count && ig_row_count(split->in[0]) == ig_row_count(parts[0]);
    for (int i = 0; whole && i < count; i++)
        whole = ig_same(split->out[i], parts[i]);
    return whole ? split->in[0] : count == 1 ? parts[0] : ingot_concat(parts, (size_t)count, -1);
}

void ig_join_adapters(ig_node *matmul) {
    ingot_tensor thins[MOST_SIBLINGS], weights[MOST_SIBLINGS] = {0};
    block blocks[MOST_SIBLINGS] = {0};
    int count = matmul->in_count - ADDENDS, adapters = 0;
    uint32_t row = 0, rank = 0;
    for (int i = 0; i < count; i++) {
        ingot_tensor addend = matmul->in[ADDENDS + i];
        const ig_node *thin = adapter_of(addend);
        if (!thin && !ig_is_zero(addend))
            return;
        blocks[i] = (block){row, ig_column_count(addend), rank, thin ? sizes_of(thin)->k : 0, 1};
        row += blocks[i].rows;
        rank += blocks[i].rank;
        if (!thin)
            continue;
        const ig_node *scale = ig_sole_source(thin->in[A], &ig_scale_op);
        if (scale && ingot_tensor_dtype(scale->in[0]) != ingot_tensor_dtype(thin->in[A]))
            scale = NULL;
        blocks[i].factor = scale ? *(const float *)scale->attributes : 1;
        thins[adapters++] = scale ? scale->in[0] : thin->in[A];
        weights[i] = thin->in[B];
    }
    if (adapters == 0 || rank > MOST_JOINT_RANK || (count == 1 && blocks[0].factor == 1))
        return;

    ingot_tensor u = joined(thins, adapters);
    if (!ig_present(u))
        return;
    ig_type result = ig_type_of(matmul->out[0]);
    ig_type type = {ingot_tensor_dtype(u), INGOT_SHAPE(row, rank)};
    ingot_tensor joint =
        IG_RECORD(matmul->graph, &joint_op, weights, count, IG_OUT(type), .attributes = blocks,
                  .attribute_bytes = (size_t)count * sizeof *blocks);
    ig_matmul_sizes sizes = {1, ig_row_count(u), row, rank, .transpose_b = true};
    const ig_node *thin =
        ig_record_matmul((ingot_tensor[]){u, joint, INGOT_NONE}, ADDENDS, sizes, result);
    ingot_tensor in[] = {matmul->in[A], matmul->in[B], matmul->in[BIAS], ig_output(thin, 0)};
    ig_replace(matmul->out[0],
               ig_output(ig_record_matmul(in, ADDENDS + 1, *sizes_of(matmul), result), 0));
}
