// Programs: launches turned into dispatches, each with its pipeline and bind group. WebGPU's
// command buffers serve once, so a program that is replayed encodes its next ones while the device
// works.
#include "device/webgpu/context.h"

#include "base/sizes.h"

#include <stdlib.h>
#include <string.h>

// As target/target_arguments.glsl reads them: the first group, each tensor's offset, and the
// scalars.
typedef struct arguments {
    uint32_t words[IG_WG_ARGUMENT_BYTES / 4];
} arguments;

_Static_assert(1 + IG_MAX_VIEWS + IG_SH_MAX_SCALARS <= IG_WG_ARGUMENT_BYTES / 4, "they must fit");

typedef struct step {
    size_t launch, pipeline;
    uint32_t groups;
    bool starts_submission; // since the last has as much work as one should
    uint32_t buffer_count;
    const ig_wg_buffer *buffers[IG_WG_MAX_BINDINGS];
    WGPUBindGroup bindings;
} step;

struct ig_recording {
    size_t launch_count;
    IG_ARRAY(step) steps;
    IG_ARRAY(arguments) arguments; // of each step
    double work;                   // in the last submission
    ig_wg_buffer passed;
    IG_ARRAY(WGPUCommandBuffer) ready; // for the next run, if they are encoded already
    bool has_run;
};

// ---- From launches to steps

// Gives each buffer a binding, in the order of the tensors.
static ingot_status bind_tensors(const ig_sh_dispatch *dispatch, step *made, arguments *passed,
                                 ig_wg_variant *variant) {
    for (uint32_t i = 0; i < dispatch->tensor_count; i++) {
        const ig_wg_buffer *buffer = (ig_wg_buffer *)dispatch->tensors[i].buffer;
        if (!buffer)
            continue;
        uint32_t binding = 0;
        while (binding < made->buffer_count && made->buffers[binding] != buffer)
            binding++;
        if (binding == IG_WG_MAX_BINDINGS)
            return ig_fail(INGOT_ERROR_UNSUPPORTED,
                           "its tensors lie in more than %d buffers, which WebGPU cannot bind at "
                           "once; use a smaller batch, or another back end",
                           IG_WG_MAX_BINDINGS);
        made->buffers[binding] = buffer;
        made->buffer_count = IG_MAX(made->buffer_count, binding + 1);
        variant->tensor_bindings[i / 8] |= (binding + 1) << 4 * (i % 8);
        passed->words[1 + i] = (uint32_t)dispatch->tensors[i].offset;
    }
    variant->bindings = made->buffer_count;
    memcpy(passed->words + 1 + dispatch->tensor_count, dispatch->scalars,
           dispatch->scalar_count * sizeof(uint32_t));
    return INGOT_OK;
}

static ingot_status add_dispatch(ig_wg_context *context, ig_recording *program,
                                 const ig_sh_dispatch *dispatch, unsigned halves, double work) {
    step made = {program->launch_count};
    arguments passed = {0};
    ig_wg_variant variant = {dispatch->variant, .halves = halves};
    IG_TRY(bind_tensors(dispatch, &made, &passed, &variant));
    if (dispatch->groups == 0 || variant.bindings == 0)
        return INGOT_OK;
    IG_TRY(ig_wg_find_pipeline(context, &variant, &made.pipeline));
    uint32_t most = ig_sh_groups_at_once(&context->features, dispatch->groups, work);
    for (uint32_t first = 0; first < dispatch->groups; first += made.groups) {
        made.groups = IG_MIN(most, dispatch->groups - first);
        double share = work * made.groups / dispatch->groups;
        made.starts_submission =
            program->work > 0 && program->work + share > (double)context->features.max_work;
        program->work = share + (made.starts_submission ? 0 : program->work);
        passed.words[0] = first;
        IG_TRY(IG_PUSH(&program->arguments, passed));
        IG_TRY(IG_PUSH(&program->steps, made));
    }
    return INGOT_OK;
}

static ingot_status add_launch(ig_wg_context *context, ig_recording *program,
                               const ig_launch *launch) {
    ig_sh_recipe recipe;
    IG_TRY(ig_sh_need_recipe(&context->features, launch, &recipe));
    unsigned halves = 0;
    for (int i = 0; i < IG_MAX_VIEWS; i++)
        halves |= ingot_dtype_size(launch->views[i].dtype) == 2 ? ig_launch_access(launch, i) : 0;
    for (uint32_t i = 0; i < recipe.count; i++)
        IG_TRY(add_dispatch(context, program, &recipe.dispatches[i], halves, ig_sh_work(launch)));
    program->launch_count++;
    return INGOT_OK;
}

static ingot_status make_bind_groups(ig_wg_context *context, ig_recording *program) {
    ig_view all = {&program->passed.base, 0, program->steps.count * sizeof(arguments)};
    if (all.bytes == 0)
        return INGOT_OK;
    IG_TRY(ig_wg_compile_pipelines(context));
    IG_TRY(ig_wg_allocate(context, all.bytes, WGPUBufferUsage_Uniform | WGPUBufferUsage_CopyDst,
                          &program->passed.handle));
    IG_TRY(ig_wg_write_words(context, all, program->arguments.items));
    ig_wg_watch(context);
    for (size_t i = 0; i < program->steps.count; i++) {
        step *one = &program->steps.items[i];
        WGPUBindGroupEntry entries[1 + IG_WG_MAX_BINDINGS] = {
            {NULL, 0, program->passed.handle, i * sizeof(arguments), sizeof(arguments)}};
        for (uint32_t n = 0; n < one->buffer_count; n++)
            entries[n + 1] = (WGPUBindGroupEntry){NULL, n + 1, one->buffers[n]->handle, 0,
                                                  one->buffers[n]->base.bytes};
        one->bindings = ig_wg.DeviceCreateBindGroup(
            context->device,
            &(WGPUBindGroupDescriptor){.layout = context->group_layouts[one->buffer_count - 1],
                                       .entryCount = one->buffer_count + 1,
                                       .entries = entries});
    }
    return ig_wg_check(context, "binding buffers");
}

ingot_status ig_wg_program_new(ingot_device *device, const ig_launch *launches, size_t count,
                               ig_recording **made) {
    ig_wg_context *context = (ig_wg_context *)device;
    ig_recording *program = *made = ig_allocate(1, sizeof *program);
    if (!program)
        return INGOT_ERROR_MEMORY;
    for (size_t i = 0; i < count; i++) {
        ingot_status status = add_launch(context, program, &launches[i]);
        if (status != INGOT_OK)
            return ig_fail_in(status, "launch %zu (%s)", i,
                              launches[i].label ? launches[i].label : "unnamed");
    }
    return make_bind_groups(context, program);
}

static void drop_ready(ig_recording *program) {
    for (size_t i = 0; i < program->ready.count; i++)
        if (program->ready.items[i])
            ig_wg.CommandBufferRelease(program->ready.items[i]);
    program->ready.count = 0;
}

// WebGPU keeps whatever submitted work still uses.
static void release(ig_recording *program) {
    drop_ready(program);
    for (size_t i = 0; i < program->steps.count; i++)
        if (program->steps.items[i].bindings)
            ig_wg.BindGroupRelease(program->steps.items[i].bindings);
    if (program->passed.handle)
        ig_wg.BufferRelease(program->passed.handle);
    free(program->ready.items);
    free(program->arguments.items);
    free(program->steps.items);
}

void ig_wg_program_free(ingot_device *device, ig_recording *program) {
    (void)device;
    release(program);
    free(program);
}

// ---- Running

// One pass, of the steps from `first` up to `end`. WebGPU puts the barriers between them.
static void encode(const ig_wg_context *context, WGPUCommandEncoder encoder, const step *first,
                   const step *end, const WGPUComputePassTimestampWrites *clock) {
    WGPUComputePassEncoder pass = ig_wg.CommandEncoderBeginComputePass(
        encoder,
        &(WGPUComputePassDescriptor){.label = ig_wg_text("ingot"), .timestampWrites = clock});
    for (const step *one = first; one < end; one++) {
        if (one == first || one->pipeline != one[-1].pipeline)
            ig_wg.ComputePassEncoderSetPipeline(pass,
                                                context->pipelines.items[one->pipeline].handle);
        ig_wg.ComputePassEncoderSetBindGroup(pass, 0, one->bindings, 0, NULL);
        ig_wg.ComputePassEncoderDispatchWorkgroups(pass, one->groups, 1, 1);
    }
    ig_wg.ComputePassEncoderEnd(pass);
    ig_wg.ComputePassEncoderRelease(pass);
}

static ingot_status make_ready(ig_wg_context *context, ig_recording *program) {
    const step *steps = program->steps.items;
    ingot_status status = INGOT_OK;
    for (size_t first = 0, end = 0; first < program->steps.count && !status; first = end) {
        for (end = first + 1; end < program->steps.count && !steps[end].starts_submission;)
            end++;
        status = IG_PUSH(&program->ready, NULL);
        if (status != INGOT_OK)
            break;
        WGPUCommandEncoder encoder = ig_wg_begin_commands(context);
        encode(context, encoder, steps + first, steps + end, NULL);
        status =
            ig_wg_end_commands(context, encoder, &program->ready.items[program->ready.count - 1]);
    }
    if (status != INGOT_OK)
        drop_ready(program);
    return status;
}

ingot_status ig_wg_submit(ingot_device *device, ig_recording *program) {
    ig_wg_context *context = (ig_wg_context *)device;
    if (program->ready.count == 0)
        IG_TRY(make_ready(context, program));
    ingot_status status = ig_wg_check_alive(context);
    for (size_t i = 0; i < program->ready.count && status == INGOT_OK; i++) {
        status = ig_wg_queue_submit(context, program->ready.items[i]);
        program->ready.items[i] = NULL;
    }
    drop_ready(program);
    bool replayed = program->has_run;
    program->has_run = true;
    return status == INGOT_OK && replayed ? make_ready(context, program) : status;
}

ingot_status ig_wg_record(ingot_device *device, ig_recording *program, void *commands) {
    ig_wg_context *context = (ig_wg_context *)device;
    ig_wg_watch(context);
    if (program->steps.count > 0)
        encode(context, commands, program->steps.items, program->steps.items + program->steps.count,
               NULL);
    return ig_wg_check(context, "recording into the program's encoder");
}

ingot_status ig_wg_copy_halves(ig_wg_context *context, ig_view to, ig_view from) {
    enum { LANES = 128 };
    uint32_t count = (uint32_t)(to.bytes / 2);
    ig_sh_dispatch dispatch = {{IG_WG_SHADER_COPY_HALVES, .constants = {LANES}},
                               (uint32_t)ig_divide_up(count, LANES),
                               .tensor_count = 2,
                               .scalar_count = 1,
                               .tensors = {to, from},
                               .scalars = {count}};
    ig_recording program = {0};
    ingot_status status = add_dispatch(context, &program, &dispatch, IG_WRITE, 0);
    if (status == INGOT_OK)
        status = make_bind_groups(context, &program);
    if (status == INGOT_OK)
        status = ig_wg_submit(&context->base, &program);
    release(&program);
    return status;
}

// ---- Profiles

typedef struct stopwatch {
    WGPUQuerySet queries;
    ig_wg_buffer ticks;
} stopwatch;

enum { TIMED_AT_ONCE = 256 };

// Times `count` launches from `launch` on, whose steps start at `*next`, and moves that past them.
static ingot_status time_launches(ig_wg_context *context, const ig_recording *program,
                                  stopwatch *watch, size_t launch, uint32_t count, size_t *next,
                                  double *seconds) {
    const step *steps = program->steps.items;
    WGPUCommandEncoder encoder = ig_wg_begin_commands(context);
    for (uint32_t i = 0; i < count; i++) {
        size_t first = *next;
        while (*next < program->steps.count && steps[*next].launch == launch + i)
            ++*next;
        encode(context, encoder, steps ? steps + first : NULL, steps ? steps + *next : NULL,
               &(WGPUComputePassTimestampWrites){watch->queries, 2 * i, 2 * i + 1});
    }
    ig_wg.CommandEncoderResolveQuerySet(encoder, watch->queries, 0, 2 * count, watch->ticks.handle,
                                        0);
    WGPUCommandBuffer commands;
    uint64_t ticks[TIMED_AT_ONCE][2];
    IG_TRY(ig_wg_end_commands(context, encoder, &commands));
    IG_TRY(ig_wg_queue_submit(context, commands));
    IG_TRY(
        ig_wg_read(&context->base, (ig_view){&watch->ticks.base, 0, count * sizeof *ticks}, ticks));
    IG_TRY(ig_wg_finish(context));
    double tick_seconds = ig_wg.QueueGetTimestampPeriod(ig_wg_queue_handle(context)) * 1e-9;
    for (uint32_t i = 0; i < count; i++)
        seconds[launch + i] =
            (double)(ticks[i][1] - IG_MIN(ticks[i][0], ticks[i][1])) * tick_seconds;
    return INGOT_OK;
}

ingot_status ig_wg_profile(ingot_device *device, ig_recording *program, double *seconds) {
    ig_wg_context *context = (ig_wg_context *)device;
    if (!ig_wg.DeviceHasFeature(context->device, WGPUFeatureName_TimestampQuery))
        return ig_fail(INGOT_ERROR_UNSUPPORTED, "%s has no timestamps to profile with",
                       device->info.name);
    ig_wg_watch(context);
    stopwatch watch = {ig_wg.DeviceCreateQuerySet(
        context->device,
        &(WGPUQuerySetDescriptor){.type = WGPUQueryType_Timestamp, .count = 2 * TIMED_AT_ONCE})};
    ingot_status status = ig_wg_check(context, "making timestamps");
    if (status == INGOT_OK)
        status = ig_wg_allocate(context, sizeof(uint64_t) * 2 * TIMED_AT_ONCE,
                                WGPUBufferUsage_QueryResolve | WGPUBufferUsage_CopySrc,
                                &watch.ticks.handle);
    for (size_t launch = 0, next = 0; launch < program->launch_count && !status;
         launch += TIMED_AT_ONCE) {
        uint32_t count = (uint32_t)IG_MIN(program->launch_count - launch, (size_t)TIMED_AT_ONCE);
        status = time_launches(context, program, &watch, launch, count, &next, seconds);
    }
    if (watch.ticks.handle)
        ig_wg.BufferRelease(watch.ticks.handle);
    ig_wg.QuerySetRelease(watch.queries);
    return status ? status : ig_wg_finish(context);
}
