// The step of an optimizer whose state is on the host. Its ranges are cut into pieces, which pass
// through a ring on the device: while one is updated, the next is fetched and the last sent back.
// A kernel could work on host memory in place, but gets a quarter of the bus's speed.
#include "optim/optimizer.h"

#include "graph/staging.h"
#include "optim/tables.h"

#include <stdlib.h>

enum {
    STAGES = 3,
    FEWEST_PIECES = 32, // so that the ring is small beside the state
    SMALLEST_PIECE = 2 * CHUNK_ELEMENTS,
    LARGEST_PIECE = 4 << 20, // its transfers take far longer than starting them does
};

// The elements of a piece; 0 if the step works in place.
static uint64_t piece_elements(const ingot_optimizer *optimizer) {
    const ingot_params *params = optimizer->params;
    uint64_t total = 0;
    for (size_t i = 0; i < params->segments.count; i++) {
        const ig_segment *segment = params->segments.items[i];
        if (segment->arrays[IG_SLOT_STATE].on_host && segment->arrays[IG_SLOT_STATE].stand_in.bytes)
            total += segment->sharded ? segment->shard_count : segment->count;
    }
    uint64_t piece = IG_MIN(total / FEWEST_PIECES, (uint64_t)LARGEST_PIECE);
    // A method with more to do than its ranges works on whole matrices.
    return piece >= SMALLEST_PIECE && !optimizer->method->finish ? piece : 0;
}

// Pieces end where chunks do, so the gradients' norm adds up the same sums as without them.
ig_range ig_first_piece(const ingot_optimizer *optimizer, ig_range range) {
    uint64_t most = piece_elements(optimizer), end = range.first;
    if (most == 0 || range.count <= most)
        return range;
    for (size_t i = 0; i < optimizer->params->params.count; i++) {
        const ig_param *param = optimizer->params->params.items[i];
        ig_range own =
            ig_overlap((ig_range){range.segment, range.first, most}, param, 0, param->count);
        if (own.count > 0)
            end = IG_MAX(end, own.first + (own.count - 1) / CHUNK_ELEMENTS * CHUNK_ELEMENTS);
    }
    range.count = end > range.first ? end - range.first : range.count;
    return range;
}

static bool is_on_host(ig_view view) {
    return view.buffer && ig_block_of(view)->on_host;
}

// What an update's launch needs of a stage; 0 for any other.
static uint64_t staged_bytes(const ingot_optimizer *optimizer, const ig_launch *launch) {
    uint64_t bytes = 0;
    bool of_piece = false;
    for (int i = 0; i < IG_MAX_VIEWS; i++) {
        ig_view view = launch->views[i];
        of_piece |= ig_views_overlap(view, optimizer->chunks);
        bytes += is_on_host(view) ? ig_round_up(view.bytes, IG_ALIGNMENT) : 0;
    }
    return of_piece ? bytes : 0;
}

// The launch, on copies in `stage` of its views of the host.
static ig_launch on_stage(ig_launch launch, ig_view stage) {
    for (ig_view *view = launch.views; view < launch.views + IG_MAX_VIEWS; view++) {
        if (!is_on_host(*view))
            continue;
        view->buffer = stage.buffer;
        view->offset = stage.offset;
        stage.offset += ig_round_up(view->bytes, IG_ALIGNMENT);
    }
    return launch;
}

// What a kernel writes is fetched too, since a step that is skipped leaves it as it was.
static ingot_status add_transfers(const ig_launch *launch, ig_view stage, bool outward,
                                  ig_launches *list) {
    ig_launch staged = on_stage(*launch, stage);
    for (int i = 0; i < IG_MAX_VIEWS; i++)
        if (is_on_host(launch->views[i]) && (!outward || ig_launch_access(launch, i) & IG_WRITE))
            IG_TRY(IG_PUSH(list, ig_transfer_launch(outward, launch->views[i], staged.views[i])));
    return INGOT_OK;
}

static ingot_status stream(const ingot_optimizer *optimizer, const ig_view *ring,
                           ig_launches *list) {
    const ig_launch *launches = optimizer->launches.items;
    size_t count = optimizer->launches.count;
    bool fetched = false;
    for (size_t i = 0; i < count; i++) {
        if (staged_bytes(optimizer, &launches[i]) == 0) {
            IG_TRY(IG_PUSH(list, launches[i]));
            continue;
        }
        ig_view stage = ring[i % STAGES];
        if (!fetched)
            IG_TRY(add_transfers(&launches[i], stage, false, list));
        fetched = i + 1 < count && staged_bytes(optimizer, &launches[i + 1]) > 0 &&
                  !ig_launch_depends(&launches[i + 1], &launches[i]);
        if (fetched)
            IG_TRY(add_transfers(&launches[i + 1], ring[(i + 1) % STAGES], false, list));
        IG_TRY(IG_PUSH(list, on_stage(launches[i], stage)));
        IG_TRY(add_transfers(&launches[i], stage, true, list));
    }
    return INGOT_OK;
}

ingot_status ig_stream_pieces(ingot_optimizer *optimizer) {
    if (piece_elements(optimizer) == 0)
        return INGOT_OK;
    uint64_t bytes = 0;
    for (size_t i = 0; i < optimizer->launches.count; i++)
        bytes = IG_MAX(bytes, staged_bytes(optimizer, &optimizer->launches.items[i]));
    ig_view ring[STAGES];
    for (int i = 0; i < STAGES; i++)
        ring[i] = ig_optimizer_take(optimizer, INGOT_F32, bytes / sizeof(float));
    ig_launches list = {0};
    ingot_status status = stream(optimizer, ring, &list);
    free(optimizer->launches.items);
    optimizer->launches = list;
    return status;
}
