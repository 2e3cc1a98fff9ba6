#include "train/ranks.h"

#include "base/dtype.h"
#include "base/sizes.h"
#include "cluster/cluster.h"
#include "train/record.h"

#include <stdlib.h>
#include <string.h>

// Gives rank 0's `own`.
static ingot_status fetch_first(ingot_cluster *cluster, const json_t *own, json_t **first) {
    char *text = NULL;
    ingot_status status = ingot_cluster_agree(cluster, ig_json_text(own, JSON_COMPACT, &text));
    size_t bytes = text ? strlen(text) + 1 : 0;
    if (!status)
        status = ingot_cluster_broadcast(cluster, &bytes, sizeof bytes);
    if (!status && ingot_cluster_get_info(cluster)->rank != 0) {
        free(text);
        text = ig_allocate(bytes, 1);
        status = text ? INGOT_OK : INGOT_ERROR_MEMORY;
    }
    if (!status)
        status = ingot_cluster_broadcast(cluster, text, bytes);
    if (!status)
        status = ig_json_parse(text, first);
    free(text);
    return status;
}

ingot_status ig_ranks_compare(const ingot_model *model, const ingot_dataset *data,
                              const ingot_trainer_desc *settings) {
    if (!settings->cluster)
        return INGOT_OK;
    json_t *own = ig_run_record_of_rank(model, data, settings), *first = NULL;
    ingot_status status = fetch_first(settings->cluster, own, &first);
    if (!status)
        status = ingot_cluster_agree(settings->cluster, ig_run_record_compare_ranks(first, own));
    json_decref(own);
    json_decref(first);
    return status;
}

ingot_status ig_ranks_decide(ingot_cluster *cluster, bool any, bool *flag) {
    double votes = *flag && (any || ingot_cluster_get_info(cluster)->rank == 0);
    IG_TRY(ingot_cluster_sum(cluster, &votes, 1));
    *flag = votes > 0;
    return INGOT_OK;
}

ingot_status ig_ranks_match_fit(ingot_cluster *cluster, ig_fit *fit) {
    int rank = ingot_cluster_get_info(cluster)->rank;
    double budget = (double)fit->budget;
    IG_TRY(ingot_private_cluster_least(cluster, &budget, 1));
    double chosen = budget == (double)fit->budget ? (double)rank : INFINITY;
    IG_TRY(ingot_private_cluster_least(cluster, &chosen, 1));
    ingot_savings *savings = &fit->savings;
    double common[] = {(double)fit->limit,
                       (double)savings->recomputed_layers,
                       (double)savings->recomputed_mlps,
                       (double)savings->chunk_tokens,
                       savings->slowdown,
                       savings->offloaded};
    if (chosen != rank)
        memset(common, 0, sizeof common);
    IG_TRY(ingot_cluster_sum(cluster, common, IG_COUNT(common)));
    fit->limit = (size_t)common[0];
    *savings = (ingot_savings){(int64_t)common[1], (int64_t)common[2], (int64_t)common[3],
                               common[4], (ingot_offloaded)(int)common[5]};
    return INGOT_OK;
}

ingot_status ig_ranks_match_passes(ingot_cluster *cluster, ig_packed_step *step,
                                   ig_pass_sizes *rows) {
    for (rows->count = 0;;) {
        double negated = rows->count < step->pass_count ? -(double)step->pass_rows[rows->count] : 0;
        IG_TRY(ingot_private_cluster_least(cluster, &negated, 1));
        if (negated == 0)
            break;
        IG_TRY(IG_PUSH(rows, (size_t)-negated));
    }
    step->pass_rows = rows->items;
    step->pass_count = rows->count;
    return INGOT_OK;
}

ingot_status ig_ranks_write(ingot_cluster *cluster, ingot_params *params, const char *name,
                            ingot_slot slot, ingot_shape shape, const ig_stored_tensor *tensor) {
    size_t count = (size_t)ingot_shape_count(shape);
    if (tensor && !cluster)
        return ingot_params_write(params, name, slot, tensor->dtype, tensor->data, count);
    float *values = ig_allocate(count, sizeof *values);
    if (values && tensor)
        ig_convert(values, INGOT_F32, tensor->data, tensor->dtype, count);
    ingot_status status = ingot_cluster_agree(cluster, values ? INGOT_OK : INGOT_ERROR_MEMORY);
    if (!status)
        status = ingot_cluster_broadcast(cluster, values, count * sizeof *values);
    if (!status)
        status = ingot_params_write(params, name, slot, INGOT_F32, values, count);
    free(values);
    return status;
}

ingot_status ig_ranks_attend(ingot_cluster *cluster, ingot_params *params, ingot_status status) {
    IG_TRY(ingot_params_serve(params));
    return ingot_cluster_agree(cluster, status);
}
