// Keeping ids, indices and labels in range. Those of an input are checked on the host, where the
// message can name the element; any others on the device.
#include "ops/ops.h"

#include "device/kernel_args.h"

#include "ops/ids.k"

#include <stdio.h>

typedef struct id_range {
    uint32_t limit;
    int32_t skipped;
    char rule[120];
} id_range;

static void lower_check(ig_node *node, ig_emitter *emitter) {
    const id_range *range = node->attributes;
    uint32_t count = ig_count(node->in[0]);
    ig_grid grid = {(uint32_t)ig_divide_up(count, IDS_A_GROUP), IDS_A_GROUP};
    ig_view ids = ig_dense(emitter, node->in[0]);
    ig_view fault = ig_new_fault(emitter, INGOT_ERROR_ARGUMENT, "a run computed the id {}, but %s",
                                 range->rule);
    ig_emit(emitter, IG_KERNEL(check_ids, grid, .ids = ids, .fault = fault, .count = count,
                               .limit = range->limit, .skipped = range->skipped));
    ig_lower_view(node, emitter);
}

static const ig_op check_op = {"check_ids", IG_OP_SHARED, .place = ig_place_view,
                               .lower = lower_check};

static size_t find_stray_id(const int32_t *ids, size_t count, int64_t limit) {
    size_t i = 0;
    while (i < count && ids[i] >= 0 && ids[i] < limit)
        i++;
    return i;
}

static size_t find_stray_label(const int32_t *labels, size_t count, int64_t limit) {
    size_t i = 0;
    while (i < count && (labels[i] == INGOT_IGNORE_LABEL || (labels[i] >= 0 && labels[i] < limit)))
        i++;
    return i;
}

ingot_tensor ig_checked_ids(ingot_tensor ids, int64_t limit, bool labels, const char *rule, ...) {
    id_range range = {(uint32_t)limit, labels ? INGOT_IGNORE_LABEL : 0};
    va_list arguments;
    va_start(arguments, rule);
    vsnprintf(range.rule, sizeof range.rule, rule, arguments);
    va_end(arguments);
    if (ig_check_on_write(ids, labels ? find_stray_label : find_stray_id, limit, "%s", range.rule))
        return ids;
    return IG_RECORD(NULL, &check_op, IG_IN(ids), IG_OUT(ig_type_of(ids)), IG_ATTRIBUTES(range));
}
