// A loan of a plan's scratch memory to work that takes turns with that plan, as generation does
// with training. Whatever is kept in it is lost each time that the plan runs.
#ifndef IG_GRAPH_LOAN_H
#define IG_GRAPH_LOAN_H

#include "ingot/buffer.h"
#include "ingot/plan.h"

typedef struct ig_loan ig_loan;

// Free the buffers and plans that use the loan first, then the loan, and then `lender`.
INGOT_API ingot_status ingot_private_loan_new(const ingot_plan *lender, ig_loan **loan);
INGOT_API void ingot_private_loan_free(ig_loan *loan);

// About how much it can hold, where no buffer is a large part of that.
INGOT_API uint64_t ingot_private_loan_bytes(const ig_loan *loan);
// As ingot_buffer_new, which it is if `loan` is NULL or has no room. Its contents are not set.
INGOT_API ingot_status ingot_private_loan_buffer(ig_loan *loan, ingot_device *device,
                                                 const ingot_buffer_desc *desc,
                                                 ingot_buffer **buffer);
// For `share_scratch`, once all the buffers are made: what they have left. NULL gives NULL.
INGOT_API const ingot_plan *ingot_private_loan_rest(const ig_loan *loan);

#endif
