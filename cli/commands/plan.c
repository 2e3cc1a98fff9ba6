#include "command.h"
#include "training.h"

#include <inttypes.h>
#include <math.h>

static json_t *layout_json(ingot_trainer *trainer) {
    json_t *list = json_array();
    const ingot_plan *plan;
    const ingot_block_info *buffer;
    for (size_t p = 0; (plan = ingot_trainer_plan(trainer, p)); p++) {
        for (size_t i = 0; (buffer = ingot_plan_block(plan, i)); i++) {
            // clang-format off
            json_array_append_new(list, json_pack("{si ss ss si sI sI si si}",
                "plan", (int)p,
                "name", buffer->name,
                "arena", buffer->arena,
                "slab", buffer->slab,
                "offset", (json_int_t)buffer->offset,
                "bytes", (json_int_t)buffer->bytes,
                "first_launch", buffer->first_launch,
                "last_launch", buffer->last_launch));
            // clang-format on
        }
    }
    return list;
}

static void print_layout(const ingot_plan *plan, size_t number) {
    print("\nPlan %zu\n%-10s %4s %14s %14s %13s  %s", number, "arena", "slab", "offset", "bytes",
          "launches", "name");
    const ingot_block_info *buffer;
    for (size_t i = 0; (buffer = ingot_plan_block(plan, i)); i++) {
        char life[32] = "always";
        if (buffer->first_launch >= 0)
            snprintf(life, sizeof life, "%d-%d", buffer->first_launch, buffer->last_launch);
        print("%-10s %4d %14" PRIu64 " %14" PRIu64 " %13s  %s", buffer->arena, buffer->slab,
              buffer->offset, buffer->bytes, life, buffer->name);
    }
}

static outcome print_plan(const session *run, ingot_plan_memory memory) {
    const ingot_trainer_desc *settings = ingot_trainer_get_desc(run->trainer);
    if (run->flags.json.given) {
        static const char *const levels[] = {"nothing", "inputs", "optimizer", "gradients",
                                             "weights"};
        ingot_savings savings = ingot_trainer_get_savings(run->trainer);
        // clang-format off
        return print_json(json_pack("{sI sI sI sI sI sI sI sI sb sI sb sI sI sI ss so si so*}",
            "total_bytes", (json_int_t)memory.total_bytes,
            "weights_bytes", (json_int_t)memory.weights_bytes,
            "gradients_bytes", (json_int_t)memory.gradients_bytes,
            "optimizer_bytes", (json_int_t)memory.optimizer_bytes,
            "activations_bytes", (json_int_t)memory.activations_bytes,
            "budget_bytes", (json_int_t)settings->memory_bytes,
            "host_bytes", (json_int_t)memory.host_bytes,
            "host_budget_bytes", (json_int_t)settings->host_memory_bytes,
            "fits", memory.total_bytes <= settings->memory_bytes &&
                    memory.host_bytes <= settings->host_memory_bytes,
            "micro_tokens", (json_int_t)settings->micro_tokens,
            "recompute", settings->recompute != 0,
            "recomputed_layers", (json_int_t)savings.recomputed_layers,
            "recomputed_mlps", (json_int_t)savings.recomputed_mlps,
            "chunk_tokens", (json_int_t)savings.chunk_tokens,
            "offloaded", levels[savings.offloaded],
            "slowdown", isnan(savings.slowdown) ? json_null() : json_real(savings.slowdown),
            "ranks", ingot_cluster_get_info(run->cluster)->ranks,
            "layout", run->flags.layout.given ? layout_json(run->trainer) : NULL));
        // clang-format on
    }
    if (run->cluster)
        print("On each of %s:", counted((uint64_t)run->flags.ranks.whole, "rank").text);
    print("weights     %12s", bytes_text(memory.weights_bytes).text);
    print("gradients   %12s", bytes_text(memory.gradients_bytes).text);
    print("optimizer   %12s", bytes_text(memory.optimizer_bytes).text);
    print("activations %12s", bytes_text(memory.activations_bytes).text);
    print("total       %12s", bytes_text(memory.total_bytes).text);
    if (memory.host_bytes)
        print("on the host %12s", bytes_text(memory.host_bytes).text);
    const ingot_plan *plan;
    for (size_t i = 0; run->flags.layout.given && (plan = ingot_trainer_plan(run->trainer, i)); i++)
        print_layout(plan, i);
    return SUCCESS;
}

static outcome plan(session *run) {
    ingot_cluster_desc stand_in = {.stand_in_ranks = (int)MIN(run->flags.ranks.whole, INT32_MAX)};
    if (run->flags.ranks.given)
        TRY(check(ingot_cluster_open(&stand_in, &run->cluster)));
    TRY(prepare_trainer(run, true));
    ingot_plan_memory memory = ingot_trainer_get_memory(run->trainer);
    TRY(print_plan(run, memory));
    const ingot_trainer_desc *settings = ingot_trainer_get_desc(run->trainer);
    uint64_t budget = settings->memory_bytes;
    // Planning for another machine is no failure; missing a budget that was asked for is.
    if (memory.host_bytes > settings->host_memory_bytes) {
        note("%s: offloading needs %s of host memory and does not fit in %s",
             run->flags.host_memory.given ? "error" : "warning", bytes_text(memory.host_bytes).text,
             bytes_text(settings->host_memory_bytes).text);
        if (run->flags.host_memory.given)
            return FAILURE;
    }
    if (memory.total_bytes <= budget)
        return SUCCESS;
    bool asked = run->flags.memory.given;
    const ingot_model_info *model = ingot_model_get_info(run->model);
    const char *other = !model->lora_rank     ? ", or --lora 16"
                        : model->quantization ? ""
                                              : ", or --quantize nf4";
    note("%s: this run needs %s and does not fit in %s; try a smaller --max-length%s",
         asked ? "error" : "warning", bytes_text(memory.total_bytes).text, bytes_text(budget).text,
         other);
    return asked ? FAILURE : SUCCESS;
}

const command plan_command = {
    .name = "plan",
    .bit = PLAN,
    .summary = "Say how much device memory a training run needs",
    .details = "It takes train's flags, and neither downloads weights nor allocates. Without "
               "--data, it plans\nfor full batches of the longest examples.",
    .example = "--model HuggingFaceTB/SmolLM2-135M --batch-size 8 --max-length 512",
    .run = plan,
};
