// The list of objectives, and what several of them use.
#include "objective/objective.h"

#include "model/blocks/blocks.h"

// Where a record suits none, the first that may be chosen for the model says what is missing.
static const ig_schema *const schemas[] = {
    &ig_sft.schema, &ig_dpo.schema, &ig_grpo.schema, &ig_classify.schema, &ig_embed.schema, NULL,
};

ingot_status ingot_dataset_new(const ingot_tokenizer *tokenizer, const ingot_dataset_desc *desc,
                               ingot_dataset **dataset) {
    if (dataset)
        *dataset = NULL;
    ingot_dataset_desc asked = desc ? *desc : (ingot_dataset_desc){0};
    if (asked.purpose == INGOT_FOR_GENERATION && !asked.objective)
        return ig_dataset_new(tokenizer, (ig_reading){&ig_sft.schema, desc}, dataset);
    unsigned model = asked.encoder ? IG_FOR_ENCODERS : IG_FOR_DECODERS;
    for (const ig_schema *const *schema = schemas; *schema; schema++)
        if (asked.objective ? (*schema)->objective == asked.objective
                            : ((*schema)->chosen_for & model) != 0)
            return ig_dataset_new(
                tokenizer, (ig_reading){*schema, desc, asked.objective ? NULL : schemas}, dataset);
    return ig_fail(INGOT_ERROR_ARGUMENT, "%d is not an ingot_objective", (int)asked.objective);
}

// In a depth-first layout, a row is an ancestor of the rows from itself up to its end.
ingot_tensor ig_slot_rows(ig_slots slots) {
    ingot_tensor rows = ig_every_id(slots.ends.graph, ingot_tensor_shape(slots.ends).dims[0]);
    ingot_tensor lasts = ingot_reshape(slots.lasts, INGOT_SHAPE(-1, 1));
    return ingot_mul(
        ingot_compare(ingot_reshape(rows, INGOT_SHAPE(1, -1)), INGOT_LESS_EQUAL, lasts),
        ingot_compare(lasts, INGOT_LESS, slots.ends));
}

ingot_tensor ig_pool_by_head(const ig_forward *pass, const ingot_model *model, ingot_tensor hidden,
                             ig_slots slots) {
    (void)model;
    return ig_network_pool(pass, hidden,
                           (ig_text_rows){slots.firsts, slots.lasts, ig_slot_rows(slots)});
}

// A matmul would round the values to 16 bits.
ingot_tensor ig_slot_sums(ig_slots slots, ingot_tensor values) {
    return ingot_sum(ingot_mul(ig_slot_rows(slots), values), INGOT_KEPT_AXES(1));
}
