#include "train/pooling.h"

#include <stdlib.h>
#include <string.h>

static const ig_objective *objective_of(const ig_pooling *pooling) {
    return ig_objective_of(pooling->batches->data);
}

// The slots of one example.
static size_t each(const ig_pooling *pooling) {
    return ig_dataset_examples(pooling->batches->data)->most_sequences;
}

static size_t slot_count(const ig_pooling *pooling) {
    return pooling->batches->batch_size * each(pooling);
}

static size_t slot_of(const ig_pooling *pooling, size_t sequence) {
    ig_place_in_step member = pooling->batches->packer.members.items[sequence];
    return member.example * each(pooling) + member.sequence;
}

ingot_tensor ig_pooling_build(ig_pooling *pooling, const ig_forward *pass, ingot_tensor labels,
                              ig_pooled_pass *tensors, ingot_tensor *measures) {
    const ig_objective *objective = objective_of(pooling);
    ingot_graph *graph = pass->graph;
    int64_t examples = (int64_t)pooling->batches->batch_size, slots = (int64_t)slot_count(pooling);
    tensors->slots =
        (ig_slots){labels, ingot_input(graph, "ends", INGOT_I32, ingot_tensor_shape(labels)),
                   ingot_input(graph, "firsts", INGOT_I32, INGOT_SHAPE(slots)),
                   ingot_input(graph, "lasts", INGOT_I32, INGOT_SHAPE(slots))};
    ig_forward typed = *pass;
    typed.type_marks = labels;
    ig_forward start = *pass;
    start.from_start = true;
    start.recomputed_layers = start.recomputed_mlps = 0;
    start.load = NULL;
    ig_slots slots_of_pass = tensors->slots;
    slots_of_pass.start = objective->weigh && pooling->settings->beta > 0 ? &start : NULL;
    tensors->values =
        objective->pool(pass, pooling->model, ig_network_hidden(&typed), slots_of_pass);
    int64_t width = ingot_tensor_shape(tensors->values).dims[1];
    pooling->width = (size_t)width;

    ingot_shape table = INGOT_SHAPE(examples, slots / examples, width);
    tensors->here = ingot_input(graph, "here", INGOT_F32, INGOT_SHAPE(slots, 1));
    tensors->known = ingot_input(graph, "known", INGOT_F32, INGOT_SHAPE(slots, width));
    tensors->present =
        ingot_input(graph, "present", INGOT_F32, INGOT_SHAPE(examples, slots / examples));
    tensors->counted = ingot_input(graph, "counted", INGOT_F32, INGOT_SHAPE(examples));
    tensors->numbers = ingot_input(graph, "numbers", INGOT_F32, INGOT_SHAPE(examples));
    tensors->reference = ingot_input(graph, "reference", INGOT_F32, table);
    ig_pooled_step step = {
        pooling->model,
        pooling->settings,
        ingot_reshape(ingot_where(tensors->here, tensors->values, tensors->known), table),
        tensors->present,
        tensors->numbers,
        tensors->reference};
    objective->score(&step, measures);
    ingot_tensor loss = ingot_dot(measures[0], ingot_max(step.present, INGOT_AXES(1)));
    for (size_t i = 0; i < ig_measure_count(objective); i++)
        measures[i] = ingot_dot(measures[i], tensors->counted);
    return loss;
}

ingot_status ig_pooling_allocate(ig_pooling *pooling) {
    size_t slots = slot_count(pooling), values = slots * pooling->width;
    pooling->passes = ig_allocate(slots, 3 * sizeof(int32_t));
    pooling->known = ig_allocate(3 * values + 2 * slots, sizeof(float));
    pooling->sums = ig_allocate(values, sizeof(double));
    if (!pooling->passes || !pooling->known || !pooling->sums)
        return INGOT_ERROR_MEMORY;
    pooling->rows = pooling->passes + slots;
    pooling->scratch = pooling->known + values;
    pooling->reference = pooling->scratch + values;
    pooling->present = pooling->reference + values;
    pooling->numbers = pooling->present + slots;
    return INGOT_OK;
}

void ig_pooling_free(ig_pooling *pooling) {
    free(pooling->passes);
    free(pooling->known);
    free(pooling->sums);
}

bool ig_pooling_may_sweep(const ig_pooling *pooling) {
    const ig_objective *objective = objective_of(pooling);
    return objective->couples_examples || objective->has_reference || objective->weigh ||
           each(pooling) > 1;
}

ingot_status ig_pooling_start(ig_pooling *pooling) {
    const ig_batches *batches = pooling->batches;
    const ig_packer *packer = &batches->packer;
    size_t slots = slot_count(pooling), row = each(pooling) * pooling->width;
    memset(pooling->known, 0, (3 * slots * pooling->width + 2 * slots) * sizeof(float));
    for (size_t slot = 0; slot < slots; slot++)
        pooling->passes[slot] = -1;
    for (size_t i = 0; i < packer->members.count; i++)
        pooling->present[slot_of(pooling, i)] = 1;
    for (size_t i = 0; i < packer->leaves.count; i++)
        pooling->passes[slot_of(pooling, packer->leaves.items[i].source)] =
            (int32_t)packer->leaves.items[i].bin;
    for (size_t i = 0; i < packer->indices.count; i++) {
        size_t index = packer->indices.items[i];
        if (batches->reference)
            memcpy(pooling->reference + i * row, batches->reference + index * row,
                   row * sizeof(float));
        if (objective_of(pooling)->number)
            IG_TRY(objective_of(pooling)->number(pooling->model, batches->data, index,
                                                 &pooling->numbers[i]));
    }
    return INGOT_OK;
}

bool ig_pooling_is_needed(const ig_pooling *pooling, size_t pass) {
    size_t slots = slot_count(pooling);
    size_t group = objective_of(pooling)->couples_examples ? slots : each(pooling);
    for (size_t first = 0; first < slots; first += group) {
        bool inside = false, outside = false;
        for (size_t slot = first; slot < first + group; slot++) {
            inside |= pooling->passes[slot] == (int32_t)pass;
            outside |= pooling->passes[slot] != (int32_t)pass && pooling->present[slot] != 0;
        }
        if (inside && outside)
            return true;
    }
    return false;
}

ingot_status ig_pooling_write_slots(ig_pooling *pooling, ingot_plan *plan,
                                    const ig_pooled_pass *tensors, const ig_pass_rows *rows,
                                    size_t pass) {
    size_t slots = slot_count(pooling);
    int32_t *firsts = pooling->rows, *lasts = firsts + slots;
    memset(firsts, 0, 2 * slots * sizeof *firsts);
    for (size_t i = 0; i < pooling->batches->packer.members.count; i++) {
        size_t slot = slot_of(pooling, i);
        if (pooling->passes[slot] != (int32_t)pass)
            continue;
        firsts[slot] = lasts[slot] = rows->lasts[i];
        while (rows->positions[firsts[slot]] > 0)
            firsts[slot]--;
    }
    IG_TRY(ingot_write(plan, tensors->slots.ends, rows->ends, rows->count * sizeof(int32_t)));
    IG_TRY(ingot_write(plan, tensors->slots.firsts, firsts, slots * sizeof *firsts));
    return ingot_write(plan, tensors->slots.lasts, lasts, slots * sizeof *lasts);
}

// The pass that has an example's first sequence answers for its measures.
ingot_status ig_pooling_write_step(ig_pooling *pooling, ingot_plan *plan,
                                   const ig_pooled_pass *tensors, size_t pass) {
    size_t slots = slot_count(pooling), examples = pooling->batches->batch_size;
    size_t table_bytes = slots * pooling->width * sizeof(float);
    float *flags = pooling->scratch;
    for (size_t slot = 0; slot < slots; slot++)
        flags[slot] = pooling->passes[slot] == (int32_t)pass;
    IG_TRY(ingot_write(plan, tensors->here, flags, slots * sizeof *flags));
    for (size_t example = 0; example < examples; example++)
        flags[example] = flags[example * each(pooling)];
    IG_TRY(ingot_write(plan, tensors->counted, flags, examples * sizeof *flags));
    IG_TRY(ingot_write(plan, tensors->present, pooling->present, slots * sizeof(float)));
    IG_TRY(ingot_write(plan, tensors->numbers, pooling->numbers, examples * sizeof(float)));
    IG_TRY(ingot_write(plan, tensors->reference, pooling->reference, table_bytes));
    return ingot_write(plan, tensors->known, pooling->known, table_bytes);
}

ingot_status ig_pooling_read(ig_pooling *pooling, ingot_plan *plan, const ig_pooled_pass *tensors,
                             size_t pass) {
    size_t slots = slot_count(pooling), width = pooling->width;
    IG_TRY(ingot_read(plan, tensors->values, pooling->scratch, slots * width * sizeof(float)));
    for (size_t slot = 0; slot < slots; slot++)
        if (pooling->passes[slot] == (int32_t)pass)
            memcpy(pooling->known + slot * width, pooling->scratch + slot * width,
                   width * sizeof(float));
    return INGOT_OK;
}

ingot_status ig_pooling_share(ig_pooling *pooling) {
    if (!pooling->batches->cluster)
        return INGOT_OK;
    size_t count = slot_count(pooling) * pooling->width;
    for (size_t i = 0; i < count; i++)
        pooling->sums[i] = pooling->known[i];
    IG_TRY(ingot_cluster_sum(pooling->batches->cluster, pooling->sums, count));
    for (size_t i = 0; i < count; i++)
        pooling->known[i] = (float)pooling->sums[i];
    return INGOT_OK;
}
