// Programs: launches turned into dispatches, recorded once in command buffers and then replayed.
#include "device/vulkan/context.h"

#include "base/sizes.h"
#include "device/shaders/normed.h"

#include <stdlib.h>
#include <string.h>

enum { STORED_ALIGNMENT = 16 };

// One dispatch, with its arguments as the shader reads them.
typedef struct step {
    size_t launch, pipeline;
    const char *label;
    bool barrier;
    uint32_t groups;
    double work;
    uint32_t argument_bytes;
    uint32_t arguments[2 * IG_MAX_VIEWS + IG_SH_MAX_SCALARS];
} step;

// Command buffers that are submitted one by one, each with a bounded amount of work.
typedef IG_ARRAY(VkCommandBuffer) segments;

struct ig_recording {
    size_t launch_count;
    IG_ARRAY(step) steps;
    ig_vk_buffer stored; // the arguments that are too large to push
    segments segments;
};

// ---- From launches to steps

static void pack_arguments(const ig_sh_dispatch *dispatch, step *made) {
    uint32_t *word = made->arguments;
    for (uint32_t i = 0; i < dispatch->tensor_count; i++) {
        const ig_view *view = &dispatch->tensors[i];
        uint64_t at = view->buffer ? ((ig_vk_buffer *)view->buffer)->address + view->offset : 0;
        *word++ = (uint32_t)at;
        *word++ = (uint32_t)(at >> 32);
    }
    memcpy(word, dispatch->scalars, dispatch->scalar_count * sizeof *word);
    made->argument_bytes = 8 * dispatch->tensor_count + 4 * dispatch->scalar_count;
}

// `barrier` is one that is still owed, since a launch may have no groups to carry it.
static ingot_status add_launch(ig_vk_context *context, ig_recording *program,
                               const ig_launch *launch, bool *barrier) {
    const ig_sh_features *features = &context->adapter.features;
    ig_sh_recipe recipe;
    // The launches' own barriers assume one between such a pair, so it gets one on each side.
    bool joins_norm =
        program->launch_count > 0 && ig_sh_normed_recipe(features, launch - 1, &recipe);
    if (joins_norm)
        program->steps.items[program->steps.count - 1].barrier = true;
    else
        IG_TRY(ig_sh_need_recipe(features, launch, &recipe));
    *barrier |= launch->barrier && !joins_norm;
    double work = ig_sh_work(launch);
    for (uint32_t i = 0; i < recipe.count; i++) {
        const ig_sh_dispatch *dispatch = &recipe.dispatches[i];
        *barrier |= dispatch->barrier;
        if (dispatch->groups == 0)
            continue;
        step made = {.launch = program->launch_count,
                     .label = launch->label ? launch->label : "",
                     .barrier = *barrier,
                     .groups = dispatch->groups,
                     .work = work};
        *barrier = false;
        pack_arguments(dispatch, &made);
        IG_TRY(ig_vk_find_pipeline(context, &dispatch->variant, &made.pipeline));
        IG_TRY(IG_PUSH(&program->steps, made));
    }
    *barrier |= joins_norm;
    program->launch_count++;
    return INGOT_OK;
}

static uint64_t stored_bytes(const step *one) {
    return one->argument_bytes > IG_SH_PUSHED_BYTES
               ? ig_round_up(one->argument_bytes, STORED_ALIGNMENT)
               : 0;
}

// Moves large arguments to the device, and leaves their address in their place.
static ingot_status store_arguments(ig_vk_context *context, ig_recording *program) {
    uint64_t total = 0, used = 0;
    for (size_t i = 0; i < program->steps.count; i++)
        total += stored_bytes(&program->steps.items[i]);
    if (total == 0)
        return INGOT_OK;
    IG_TRY(ig_vk_allocate(context, total, false, &program->stored));
    char *all = ig_allocate(total, 1);
    if (!all)
        return INGOT_ERROR_MEMORY;
    for (size_t i = 0; i < program->steps.count; i++) {
        step *one = &program->steps.items[i];
        uint64_t bytes = stored_bytes(one), address = program->stored.address + used;
        if (bytes == 0)
            continue;
        memcpy(all + used, one->arguments, one->argument_bytes);
        memcpy(one->arguments, &address, sizeof address);
        one->argument_bytes = sizeof address;
        used += bytes;
    }
    ingot_status status =
        ig_vk_write(&context->base, (ig_view){&program->stored.base, 0, total}, all);
    free(all);
    return status;
}

// ---- Recording

typedef struct recorder {
    ig_vk_context *context;
    segments *segments;       // NULL if the commands are a program's own
    VkCommandBuffer commands; // the last segment, which is open
    double work;              // in it
    VkPipeline bound;
} recorder;

static ingot_status end_segment(recorder *tape) {
    return ig_vk_check(tape->context->vk->EndCommandBuffer(tape->commands), "recording commands");
}

static ingot_status begin_segment(recorder *tape) {
    IG_TRY(IG_PUSH(tape->segments, VK_NULL_HANDLE));
    VkCommandBuffer *commands = &tape->segments->items[tape->segments->count - 1];
    IG_TRY(ig_vk_begin_commands(tape->context, VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT,
                                commands));
    *tape = (recorder){tape->context, tape->segments, *commands};
    return INGOT_OK;
}

static void record_dispatch(recorder *tape, const step *one, uint32_t first, uint32_t groups) {
    const ig_vk_context *context = tape->context;
    const ig_vk_api *vk = context->vk;
    VkPipeline pipeline = context->pipelines.items[one->pipeline].handle;
    if (pipeline != tape->bound)
        vk->CmdBindPipeline(tape->commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline);
    tape->bound = pipeline;
    uint32_t pushed[2 + IG_SH_PUSHED_BYTES / 4] = {first}; // as in shaders/arguments.glsl
    memcpy(pushed + 2, one->arguments, one->argument_bytes);
    vk->CmdPushConstants(tape->commands, context->layout, VK_SHADER_STAGE_COMPUTE_BIT, 0,
                         8 + (uint32_t)ig_round_up(one->argument_bytes, 8), pushed);
    VkDebugUtilsLabelEXT label = {VK_STRUCTURE_TYPE_DEBUG_UTILS_LABEL_EXT,
                                  .pLabelName = one->label};
    if (vk->CmdBeginDebugUtilsLabelEXT)
        vk->CmdBeginDebugUtilsLabelEXT(tape->commands, &label);
    vk->CmdDispatch(tape->commands, groups, 1, 1);
    if (vk->CmdEndDebugUtilsLabelEXT)
        vk->CmdEndDebugUtilsLabelEXT(tape->commands);
}

// In parts, if it has more groups than a dispatch may or more work than a submission should.
static ingot_status record_step(recorder *tape, const step *one) {
    const ig_sh_features *features = &tape->context->adapter.features;
    double max_work = (double)features->max_work;
    uint32_t most = ig_sh_groups_at_once(features, one->groups, one->work);
    for (uint32_t first = 0, groups; first < one->groups; first += groups) {
        groups = IG_MIN(most, one->groups - first);
        double work = one->work * groups / one->groups;
        if (tape->segments && tape->work > 0 && tape->work + work > max_work) {
            IG_TRY(end_segment(tape));
            IG_TRY(begin_segment(tape));
        }
        tape->work += work;
        record_dispatch(tape, one, first, groups);
    }
    return INGOT_OK;
}

// With `clock`, no two launches overlap, and launch i runs between timestamps 2i and 2i + 1.
static ingot_status record(ig_vk_context *context, const ig_recording *program, VkQueryPool clock,
                           segments *recorded) {
    const ig_vk_api *vk = context->vk;
    const VkPipelineStageFlagBits compute = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT;
    recorder tape = {context, recorded};
    IG_TRY(begin_segment(&tape));
    ig_vk_barrier(context, tape.commands, IG_VK_ALL_WORK, compute);
    if (clock)
        vk->CmdResetQueryPool(tape.commands, clock, 0, 2 * (uint32_t)program->launch_count);
    const step *next = program->steps.items;
    size_t left = program->steps.count;
    for (uint32_t launch = 0; launch < program->launch_count; launch++) {
        if (clock) {
            vk->CmdWriteTimestamp(tape.commands, compute, clock, 2 * launch);
            ig_vk_barrier(context, tape.commands, compute, compute);
        }
        for (; left > 0 && next->launch == launch; next++, left--) {
            if (next->barrier)
                ig_vk_barrier(context, tape.commands, compute, compute);
            IG_TRY(record_step(&tape, next));
        }
        if (clock)
            vk->CmdWriteTimestamp(tape.commands, compute, clock, 2 * launch + 1);
    }
    return end_segment(&tape);
}

static void free_segments(ig_vk_context *context, segments *recorded) {
    if (recorded->count)
        context->vk->FreeCommandBuffers(context->device, context->commands,
                                        (uint32_t)recorded->count, recorded->items);
    free(recorded->items);
}

// ---- The back end's calls

ingot_status ig_vk_program_new(ingot_device *device, const ig_launch *launches, size_t count,
                               ig_recording **made) {
    ig_vk_context *context = (ig_vk_context *)device;
    ig_recording *program = *made = ig_allocate(1, sizeof *program);
    if (!program)
        return INGOT_ERROR_MEMORY;
    bool barrier = false;
    for (size_t i = 0; i < count; i++) {
        ingot_status status = add_launch(context, program, &launches[i], &barrier);
        if (status != INGOT_OK)
            return ig_fail_in(status, "launch %zu (%s)", i,
                              launches[i].label ? launches[i].label : "unnamed");
    }
    IG_TRY(ig_vk_compile_pipelines(context));
    IG_TRY(store_arguments(context, program));
    return record(context, program, VK_NULL_HANDLE, &program->segments);
}

void ig_vk_program_free(ingot_device *device, ig_recording *program) {
    ig_vk_context *context = (ig_vk_context *)device;
    free_segments(context, &program->segments);
    ig_vk_release(context, &program->stored);
    free(program->steps.items);
    free(program);
}

ingot_status ig_vk_submit(ingot_device *device, ig_recording *program) {
    return ig_vk_queue_submit((ig_vk_context *)device, program->segments.items,
                              program->segments.count);
}

ingot_status ig_vk_record(ingot_device *device, ig_recording *program, void *commands) {
    const VkPipelineStageFlags compute = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT;
    recorder tape = {(ig_vk_context *)device, NULL, commands};
    ig_vk_barrier(tape.context, commands, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, compute);
    for (size_t i = 0; i < program->steps.count; i++) {
        if (program->steps.items[i].barrier)
            ig_vk_barrier(tape.context, commands, compute, compute);
        IG_TRY(record_step(&tape, &program->steps.items[i]));
    }
    ig_vk_barrier(tape.context, commands, compute, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT);
    return ig_vk_check_validation();
}

static ingot_status read_clock(const ig_vk_context *context, VkQueryPool clock, size_t launches,
                               double *seconds) {
    const ig_vk_adapter *adapter = &context->adapter;
    for (uint32_t i = 0; i < launches; i++) {
        uint64_t ticks[2];
        IG_TRY(ig_vk_check(context->vk->GetQueryPoolResults(
                               context->device, clock, 2 * i, 2, sizeof ticks, ticks, sizeof *ticks,
                               VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
                           "reading timestamps"));
        uint64_t passed = (ticks[1] - ticks[0]) & UINT64_MAX >> (64 - adapter->timestamp_bits);
        seconds[i] = (double)passed * adapter->tick_seconds;
    }
    return INGOT_OK;
}

ingot_status ig_vk_profile(ingot_device *device, ig_recording *program, double *seconds) {
    ig_vk_context *context = (ig_vk_context *)device;
    if (context->adapter.timestamp_bits == 0)
        return ig_fail(INGOT_ERROR_UNSUPPORTED, "%s has no timestamps to profile with",
                       device->info.name);
    if (program->launch_count == 0)
        return ig_vk_finish(context);
    VkQueryPoolCreateInfo info = {VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                  .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                  .queryCount = 2 * (uint32_t)program->launch_count};
    VkQueryPool clock = VK_NULL_HANDLE;
    IG_TRY(ig_vk_check(context->vk->CreateQueryPool(context->device, &info, NULL, &clock),
                       "making timestamps"));
    segments timed = {0};
    ingot_status status = record(context, program, clock, &timed);
    if (status == INGOT_OK)
        status = ig_vk_queue_submit(context, timed.items, timed.count);
    if (status == INGOT_OK)
        status = ig_vk_finish(context);
    if (status == INGOT_OK)
        status = read_clock(context, clock, program->launch_count, seconds);
    free_segments(context, &timed);
    context->vk->DestroyQueryPool(context->device, clock, NULL);
    return status;
}
