// What the shaders of paged attention share. A group takes one piece of a range of keys. If there
// are several pieces, it leaves f32 [queries, heads, pieces] records for merge.comp.
#include "device/shaders/attention/common.glsl"

layout(constant_id = 4) const uint ACROSS = 16u; // a power of two, at least QUADS
layout(constant_id = 5) const bool PAGED = true; // there are runs and a table

struct arguments {
    pointer q, k, v, ranges, runs, table, sinks, outputs, records;
    uint q_stride, output_stride, page_stride, head_stride, key_stride;
    uint key_heads, sharing, pages, pieces;
    float scale;
};
#include "target_arguments.glsl"

const uint PAGE = 16u;
const uint QUADS = (HEAD_SIZE + 3u) / 4u;
const uint RECORD_QUADS = QUADS + 1u; // the unscaled output; then the maximum and the sum

// Where one head of a page starts in K and V. `list` is the start of its sequence in the table.
uint page_start(uint list, uint index, uint key_head) {
    uint page = index;
    if (PAGED)
        page = min(load_word(args.table, list + index), args.pages - 1u);
    return page * args.page_stride + key_head * args.head_stride;
}

uint record_of(uint query, uint head, uint piece) {
    return ((query * args.key_heads * args.sharing + head) * args.pieces + piece) * RECORD_QUADS;
}

void store_output(uint query, uint head, uint quad, vec4 total, float maximum, float sum) {
    if (!is_null(args.sinks)) // the bound keeps the sum finite
        sum += exp2(min(load1(args.sinks, F32, head) * LOG2_E - maximum, 100.0));
    store_head(args.outputs, TYPE, query * args.output_stride + head * HEAD_SIZE, 4u * quad,
               total * inverse_of(sum));
}

// Writes four elements of a piece's weighted sum, whose weights are relative to `maximum`.
void finish_piece(uint query, uint head, uint piece, uint quad, vec4 total, float maximum,
                  float sum) {
    if (args.pieces == 1u) {
        store_output(query, head, quad, total, maximum, sum);
        return;
    }
    uint record = record_of(query, head, piece);
    store4(args.records, F32, 4u * (record + quad), total);
    if (quad == 0u)
        store4(args.records, F32, 4u * (record + QUADS), vec4(maximum, sum, 0.0, 0.0));
}
