// Programs as CUDA graphs, captured from streams because cuBLASLt knows only those.
#include "device/cuda/gpu.h"

#include "base/sizes.h"

#include <stdlib.h>

struct ig_recording {
    CUgraphExec graph;
    ig_launch *launches; // kept for profiles
    size_t count;
};

static ingot_status issue(ig_cuda_gpu *gpu, CUstream stream, const ig_launch *launch) {
    static ingot_status (*const issuers[])(ig_cuda_gpu *, CUstream, const ig_launch *) = {
        [IG_PRIMITIVE_KERNEL] = ig_cuda_issue_kernel,
        [IG_PRIMITIVE_MATMUL] = ig_cuda_issue_matmul,
        [IG_PRIMITIVE_ATTENTION] = ig_cuda_issue_attention,
        [IG_PRIMITIVE_PAGED_ATTENTION] = ig_cuda_issue_paged,
        [IG_PRIMITIVE_CONVOLUTION] = ig_cuda_issue_convolution,
    };
    ingot_status status = ig_cuda_may_skip(launch) ? ig_cuda_issue_skippable(gpu, stream, launch)
                          : ig_is_matrix_kernel(launch)
                              ? ig_cuda_issue_matrix_kernel(gpu, stream, launch)
                              : issuers[ig_primitive_of(launch)](gpu, stream, launch);
    if (status == INGOT_OK)
        return INGOT_OK;
    char sizes[128];
    ig_launch_describe(launch, sizes, sizeof sizes);
    return ig_fail_in(status, "recording %s (%s)", launch->label ? launch->label : "a launch",
                      sizes);
}

// What comes next on branch `later` waits for all so far on `earlier`.
static ingot_status order(ig_cuda_gpu *gpu, size_t earlier, size_t later) {
    IG_TRY(IG_CUDA(cuEventRecord, gpu->junction, gpu->captures[earlier]));
    return IG_CUDA(cuStreamWaitEvent, gpu->captures[later], gpu->junction, 0);
}

// Launches with no barrier between them fork from the first branch and join it again.
static ingot_status issue_together(ig_cuda_gpu *gpu, const ig_launch *launches, size_t count) {
    size_t branches = IG_MIN(count, (size_t)IG_CUDA_BRANCHES);
    for (size_t branch = 1; branch < branches; branch++)
        IG_TRY(order(gpu, 0, branch));
    ingot_status status = INGOT_OK;
    for (size_t i = 0; i < count && status == INGOT_OK; i++)
        status = issue(gpu, gpu->captures[i % branches], &launches[i]);
    for (size_t branch = 1; branch < branches && status == INGOT_OK; branch++)
        status = order(gpu, branch, 0);
    return status;
}

bool ig_cuda_program_writes(const ig_recording *program, ig_view view) {
    for (const ig_launch *at = program->launches; at < program->launches + program->count; at++)
        for (int i = 0; i < IG_MAX_VIEWS; i++)
            if (ig_views_overlap(at->views[i], view) && ig_launch_access(at, i) & IG_WRITE)
                return true;
    return false;
}

// Decoding is a long line of short kernels, so on Hopper each starts while the last still runs.
static bool chains(const ig_cuda_gpu *gpu, const ig_recording *program) {
    bool decodes = false;
    for (size_t i = 0; i < program->count; i++)
        decodes |= program->launches[i].kind == IG_LAUNCH_PAGED_ATTENTION;
    return gpu->hopper && decodes;
}

static ingot_status issue_chained(ig_cuda_gpu *gpu, const ig_recording *program) {
    ingot_status status = INGOT_OK;
    for (size_t i = 0; i < program->count && status == INGOT_OK; i++) {
        const ig_launch *launch = &program->launches[i];
        bool follows_kernel = i > 0 && !ig_cuda_may_skip(launch - 1) && !ig_cuda_may_skip(launch);
        gpu->chained = follows_kernel ? program : NULL;
        status = issue(gpu, gpu->captures[0], launch);
    }
    gpu->chained = NULL;
    return status;
}

static ingot_status issue_all(ig_cuda_gpu *gpu, const ig_recording *program) {
    if (chains(gpu, program))
        return issue_chained(gpu, program);
    for (size_t first = 0, end = 0; first < program->count; first = end) {
        do
            end++;
        while (end < program->count && !program->launches[end].barrier);
        IG_TRY(issue_together(gpu, program->launches + first, end - first));
    }
    return INGOT_OK;
}

static ingot_status
stamp(ig_cuda_gpu *gpu,
      uint64_t *time) { // NOLINT(readability-non-const-parameter): the GPU writes it
    ig_cuda_dispatch dispatch = {ig_cuda_image_support, "stamp", 1, .threads = 1,
                                 .argument = &time};
    return ig_cuda_issue(gpu, gpu->captures[0], &dispatch);
}

// Stamps with nothing between them, which show what a stamp itself takes.
enum { IDLE_STAMPS = 16 };

static ingot_status issue_stamped(ig_cuda_gpu *gpu, const ig_recording *program, uint64_t *times) {
    for (size_t i = 0; i < program->count + IDLE_STAMPS; i++) {
        IG_TRY(stamp(gpu, &times[i]));
        if (i < program->count)
            IG_TRY(issue(gpu, gpu->captures[0], &program->launches[i]));
    }
    return INGOT_OK;
}

// With `times`, the launches run one by one with a stamp before each.
static ingot_status capture(ig_cuda_gpu *gpu, const ig_recording *program, uint64_t *times,
                            CUgraphExec *ready) {
    // Relaxed, so that modules can load meanwhile and other threads can go on using CUDA.
    IG_TRY(IG_CUDA(cuStreamBeginCapture, gpu->captures[0], CU_STREAM_CAPTURE_MODE_RELAXED));
    ingot_status status = times ? issue_stamped(gpu, program, times) : issue_all(gpu, program);
    CUgraph graph = NULL;
    CUresult ended = ig_cuda.cuStreamEndCapture(gpu->captures[0], &graph);
    if (status == INGOT_OK)
        status = ig_cuda_status(ended, "cuStreamEndCapture");
    if (status == INGOT_OK)
        status = IG_CUDA(cuGraphInstantiateWithFlags, ready, graph, 0);
    if (status == INGOT_OK)
        status = IG_CUDA(cuGraphUpload, *ready, gpu->queue.stream);
    if (graph)
        ig_cuda.cuGraphDestroy(graph);
    return status;
}

// Only training, which adds to gradients, runs long enough to repay the timing of algorithms.
ingot_status ig_cuda_tune(ig_cuda_gpu *gpu, const ig_launch *launches, size_t count) {
    bool trains = false;
    for (size_t i = 0; i < count; i++)
        trains |= launches[i].kind == IG_LAUNCH_MATMUL && launches[i].matmul.accumulate;
    for (size_t i = 0; trains && !gpu->deterministic && i < count; i++)
        if (launches[i].kind == IG_LAUNCH_MATMUL)
            IG_TRY(ig_cuda_tune_matmul(gpu, &launches[i]));
    return INGOT_OK;
}

ingot_status ig_cuda_program_new(ig_cuda_gpu *gpu, const ig_launch *launches, size_t count,
                                 ig_recording **program) {
    ig_recording *made = *program = ig_allocate(1, sizeof *made);
    if (!made || count == 0)
        return made ? INGOT_OK : INGOT_ERROR_MEMORY;
    made->launches = ig_duplicate(launches, count * sizeof *launches);
    made->count = count;
    return made->launches ? capture(gpu, made, NULL, &made->graph) : INGOT_ERROR_MEMORY;
}

void ig_cuda_program_free(ig_recording *program) {
    if (program->graph)
        ig_cuda.cuGraphExecDestroy(program->graph);
    free(program->launches);
    free(program);
}

ingot_status ig_cuda_program_submit(ig_cuda_gpu *gpu, ig_recording *program) {
    return program->graph ? IG_CUDA(cuGraphLaunch, program->graph, gpu->queue.stream) : INGOT_OK;
}

// Each time is what its launch adds to a chain of dependent ones, the gap before it included.
static void read_stamps(const uint64_t *times, size_t count, double *seconds) {
    double idle = (double)(times[count + IDLE_STAMPS - 1] - times[count]) / (IDLE_STAMPS - 1);
    for (size_t i = 0; i < count; i++)
        seconds[i] = IG_MAX((double)(times[i + 1] - times[i]) - idle, 1.0) * 1e-9;
}

// The host could not launch short kernels as fast as they run, so a profile is a graph too. The
// stamps go straight to pinned memory, which has one address for the host and the GPU.
ingot_status ig_cuda_program_profile(ig_cuda_gpu *gpu, ig_recording *program, double *seconds) {
    void *times = NULL;
    IG_TRY(IG_CUDA(cuMemHostAlloc, &times, (program->count + IDLE_STAMPS) * sizeof(uint64_t),
                   CU_MEMHOSTALLOC_DEVICEMAP));
    CUgraphExec graph = NULL;
    ingot_status status = capture(gpu, program, times, &graph);
    if (status == INGOT_OK)
        status = IG_CUDA(cuGraphLaunch, graph, gpu->queue.stream);
    if (status == INGOT_OK)
        status = IG_CUDA(cuStreamSynchronize, gpu->queue.stream);
    if (status == INGOT_OK)
        read_stamps(times, program->count, seconds);
    if (graph)
        ig_cuda.cuGraphExecDestroy(graph);
    ig_cuda.cuMemFreeHost(times);
    return status;
}
