#include "graph/loan.h"

#include "base/sizes.h"
#include "device/buffer.h"
#include "graph/plan.h"

#include <stdlib.h>

// Buffers are cut from the ends of the lender's slabs, and plans borrow the starts. The loan holds
// its own record of each slab, so no plan that gives one back frees its memory.
struct ig_loan {
    ingot_plan rest; // has only what compiling reads of a lender
    ig_slab *slabs;
};

ingot_status ingot_private_loan_new(const ingot_plan *lender, ig_loan **loan) {
    ig_loan *made = *loan = ig_allocate(1, sizeof *made);
    if (!made)
        return INGOT_ERROR_MEMORY;
    size_t count = lender->scratch.slabs.count;
    made->rest = (ingot_plan){.params = lender->params, .program = lender->program};
    made->slabs = ig_allocate(count, sizeof *made->slabs);
    ingot_status status = made->slabs ? INGOT_OK : INGOT_ERROR_MEMORY;
    for (size_t i = 0; !status && i < count; i++) {
        made->slabs[i] = *lender->scratch.slabs.items[i];
        made->slabs[i].holds = 1;
        status = IG_PUSH(&made->rest.scratch.slabs, &made->slabs[i]);
    }
    if (status) {
        ingot_private_loan_free(made);
        *loan = NULL;
    }
    return status;
}

void ingot_private_loan_free(ig_loan *loan) {
    if (!loan)
        return;
    free(loan->rest.scratch.slabs.items);
    free(loan->slabs);
    free(loan);
}

// Alignment wastes a little, and the ends of several slabs waste more.
uint64_t ingot_private_loan_bytes(const ig_loan *loan) {
    uint64_t bytes = ig_arena_bytes(&loan->rest.scratch);
    return bytes - bytes / (loan->rest.scratch.slabs.count > 1 ? 4 : 32);
}

ingot_status ingot_private_loan_buffer(ig_loan *loan, ingot_device *device,
                                       const ingot_buffer_desc *desc, ingot_buffer **buffer) {
    uint64_t bytes = (uint64_t)ingot_shape_count(desc->shape) * ingot_dtype_size(desc->dtype);
    for (size_t i = loan ? loan->rest.scratch.slabs.count : 0; i-- > 0;) {
        ig_slab *slab = &loan->slabs[i];
        if (slab->bytes < bytes)
            continue;
        slab->bytes = (slab->bytes - bytes) / IG_ALIGNMENT * IG_ALIGNMENT;
        return ig_buffer_within(device, desc, slab->buffer, slab->bytes, buffer);
    }
    return ingot_buffer_new(device, desc, buffer);
}

const ingot_plan *ingot_private_loan_rest(const ig_loan *loan) {
    return loan ? &loan->rest : NULL;
}
