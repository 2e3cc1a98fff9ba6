// Times the cpu back end's matmuls: bench_cpu_products [THREADS] [MODEL|all] [f32|bf16|mixed]
//
// With `mixed`, only the weights are bf16. In f32, OpenBLAS and oneDNN are timed too, where they
// are installed. torch_matmul.py times oneDNN in bf16.
//
// Each library runs single-threaded under the same pool, with C cut by rows or by columns,
// whichever is faster. Successive products use different copies of the weights, as a model's layers
// do.
#include "base/dtype.h"
#include "base/error.h"
#include "base/pages.h"
#include "base/random.h"
#include "base/sizes.h"
#include "base/system.h"
#include "device/cpu/program.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct layer {
    const char *model;
    uint32_t tokens, outputs, inputs, copies;
} layer;

static const layer layers[] = {
    {"tinylm", 2048, 256, 128, 4},   {"tinylm", 2048, 128, 128, 4},
    {"tinylm", 2048, 768, 128, 4},   {"tinylm", 2048, 128, 384, 4},
    {"smol135s", 512, 960, 576, 16}, {"smol135s", 512, 576, 576, 24},
    {"smol135s", 512, 3072, 576, 6}, {"smol135s", 512, 576, 1536, 10},
    {"head", 512, 49152, 576, 1},    {"decoding", 1, 3072, 576, 24},
    {"decoding", 4, 3072, 576, 24},  {"decoding", 8, 3072, 576, 24},
    {"decoding", 16, 3072, 576, 24}, {"decoding", 32, 3072, 576, 24},
    {"decoding", 64, 3072, 576, 24}, {"decoding", 16, 2048, 8192, 3},
    {"decoding", 32, 2048, 8192, 3},
};

enum {
    ROUNDS = 7,
    MOST_COPIES = 24,
    SCRATCH_FLOATS = 1 << 20,
};

static ingot_dtype activation_type = INGOT_F32, weight_type = INGOT_F32;

enum { OURS, OPENBLAS, ONEDNN, CONTENDERS };

static void (*cblas_sgemm)(int, int, int, int, int, int, float, const float *, int, const float *,
                           int, float, float *, int);
static int (*dnnl_sgemm)(char, char, int64_t, int64_t, int64_t, float, const float *, int64_t,
                         const float *, int64_t, float, float *, int64_t);

typedef struct library_call {
    const ig_launch *launch;
    int library;
    bool by_rows;
    size_t parts;
} library_call;

static float *floats_of(ig_view view) {
    return (float *)(((ig_cpu_buffer *)view.buffer)->data + view.offset);
}

static void call_library(void *context, size_t part, int thread) {
    (void)thread;
    const library_call *call = context;
    const ig_matmul *p = &call->launch->matmul;
    size_t size = call->by_rows ? p->m : p->n, first = size * part / call->parts;
    int count = (int)(size * (part + 1) / call->parts - first);
    size_t row = call->by_rows ? first : 0, column = call->by_rows ? 0 : first;
    int m = call->by_rows ? count : (int)p->m, n = call->by_rows ? (int)p->n : count;
    const ig_view *views = call->launch->views;
    const float *a = floats_of(views[IG_MATMUL_A]) + row * (p->transpose_a ? 1 : p->a.row);
    const float *b = floats_of(views[IG_MATMUL_B]) + column * (p->transpose_b ? p->b.row : 1);
    float *c = floats_of(views[IG_MATMUL_C]) + row * p->c.row + column;
    if (call->library == OPENBLAS) // 101 is row-major, 111 as stored and 112 transposed
        cblas_sgemm(101, 111 + p->transpose_a, 111 + p->transpose_b, m, n, (int)p->k, 1, a,
                    (int)p->a.row, b, (int)p->b.row, p->accumulate, c, (int)p->c.row);
    else
        dnnl_sgemm(p->transpose_a ? 'T' : 'N', p->transpose_b ? 'T' : 'N', m, n, p->k, 1, a,
                   p->a.row, b, p->b.row, p->accumulate, c, p->c.row);
}

static double time_library(ig_pool *pool, int library, const ig_launch *launches, size_t count) {
    double best = INFINITY;
    for (int by_rows = 0; by_rows < 2; by_rows++) {
        double start = ig_seconds();
        for (size_t i = 0; i < count; i++) {
            library_call call = {&launches[i], library, by_rows, (size_t)ig_pool_threads(pool)};
            ig_pool_run(pool, call.parts, call_library, &call);
        }
        best = fmin(best, ig_seconds() - start);
    }
    return best;
}

// Pass 0 is y = x w^T, pass 1 is dx = dy w, and pass 2 is dw += dy^T x, with dw in f32.
static ig_launch product_of(const layer *l, int pass, ig_view x, ig_view w, ig_view y) {
    ig_strides in = {l->inputs, 0}, out = {l->outputs, 0};
    ig_launch launch = {.kind = IG_LAUNCH_MATMUL, .label = "product", .barrier = true};
    ig_view *views = launch.views;
    views[IG_MATMUL_A] = pass == 0 ? x : y;
    views[IG_MATMUL_B] = pass == 2 ? x : w;
    views[IG_MATMUL_C] = pass == 0 ? y : pass == 1 ? x : w;
    if (pass == 0)
        launch.matmul = (ig_matmul){1, l->tokens, l->outputs, l->inputs, .transpose_b = true};
    else if (pass == 1)
        launch.matmul = (ig_matmul){1, l->tokens, l->inputs, l->outputs};
    else
        launch.matmul = (ig_matmul){1, l->outputs, l->inputs, l->tokens, true, .accumulate = true};
    launch.matmul.a = pass == 0 ? in : out;
    launch.matmul.b = in;
    launch.matmul.c = pass == 0 ? out : in;
    return launch;
}

static double time_ours(const ig_cpu_workers *workers, const ig_cpu_program *program) {
    double start = ig_seconds();
    ig_cpu_program_run(program, workers);
    return ig_seconds() - start;
}

static void free_program(ig_cpu_program *program) {
    free(program->steps);
    free(program->stages);
    free(program);
}

// Prints each contender's best rate. They take turns, so that all meet the same disturbances.
static ingot_status time_pass(const ig_cpu_workers *workers, const layer *l,
                              const ig_launch *launches) {
    ig_cpu_program *program;
    IG_TRY(ig_cpu_program_new(workers, launches, l->copies, &program));
    if (program->scratch_floats > workers->scratch_floats) {
        free_program(program);
        return ig_fail(INGOT_ERROR_MEMORY, "SCRATCH_FLOATS is too small");
    }
    double flops = 2.0 * l->tokens * l->outputs * l->inputs * l->copies, best[CONTENDERS] = {0};
    for (int round = 0; round < ROUNDS; round++) {
        best[OURS] = fmax(best[OURS], flops / time_ours(workers, program));
        for (int library = OPENBLAS; library < CONTENDERS; library++)
            if (library == OPENBLAS ? cblas_sgemm != NULL : dnnl_sgemm != NULL)
                best[library] = fmax(best[library], flops / time_library(workers->pool, library,
                                                                         launches, l->copies));
    }
    free_program(program);
    char sizes[64];
    ig_launch_describe(launches, sizes, sizeof sizes);
    printf("%-9s %-24s %8.1f %8.1f %8.1f\n", l->model, sizes, best[OURS] / 1e9,
           best[OPENBLAS] / 1e9, best[ONEDNN] / 1e9);
    fflush(stdout);
    return INGOT_OK;
}

static ingot_status time_layer(const ig_cpu_workers *workers, const layer *l) {
    uint64_t x_bytes = 4ULL * l->tokens * l->inputs, y_bytes = 4ULL * l->tokens * l->outputs;
    uint64_t w_bytes = 4ULL * l->outputs * l->inputs,
             bytes = x_bytes + y_bytes + l->copies * w_bytes;
    ig_cpu_buffer buffer = {{bytes}, ig_pages_new(bytes)};
    if (!buffer.data)
        return INGOT_ERROR_MEMORY;
    ig_view x = {&buffer.base, 0, x_bytes, activation_type},
            y = {&buffer.base, x_bytes, y_bytes, activation_type};
    // Each word is a small f32, and also two small bf16.
    ig_random random = {1};
    for (size_t i = 0; i < bytes / 2; i++)
        ((uint16_t *)buffer.data)[i] = ig_float_to_bf16((float)ig_random_uniform(&random) - 0.5F);
    ingot_status status = INGOT_OK;
    int passes = strcmp(l->model, "decoding") ? 3 : 1;
    for (int pass = 0; pass < passes && status == INGOT_OK; pass++) {
        ig_launch launches[MOST_COPIES];
        for (size_t i = 0; i < l->copies; i++) {
            ig_view w = {x.buffer, x_bytes + y_bytes + i * w_bytes, w_bytes,
                         pass == 2 ? INGOT_F32 : weight_type};
            launches[i] = product_of(l, pass, x, w, y);
        }
        status = time_pass(workers, l, launches);
    }
    ig_pages_free(buffer.data, bytes);
    return status;
}

static void open_library(const char *file, const char *name, void *function) {
    void *library = ig_library_open((const char *[]){file, NULL});
    if (!library || !ig_library_function(library, name, function))
        printf("%s is missing, so its column shows 0\n", file);
}

static ingot_status time_layers(ig_cpu_workers *workers, const char *model) {
    int threads = ig_pool_threads(workers->pool);
    size_t bytes = sizeof(float) * SCRATCH_FLOATS * threads;
    IG_TRY(ig_cpu_choose_set(&workers->set));
    workers->scratch_floats = SCRATCH_FLOATS;
    workers->scratch = ig_pages_new(bytes);
    ingot_status status = workers->scratch ? INGOT_OK : INGOT_ERROR_MEMORY;
    char name[64];
    ig_cpu_name(name, sizeof name);
    printf("%s, %s, %d threads\n%-34s %8s %8s %8s\n", name, workers->set->title, threads, "GFLOP/s",
           "Ingot", "OpenBLAS", "oneDNN");
    for (size_t i = 0; i < IG_COUNT(layers) && status == INGOT_OK; i++)
        if (!strcmp(model, "all") || !strcmp(model, layers[i].model))
            status = time_layer(workers, &layers[i]);
    ig_pages_free(workers->scratch, bytes);
    return status;
}

int main(int count, char **arguments) {
    setenv("OMP_NUM_THREADS", "1", 1);
    setenv("OPENBLAS_NUM_THREADS", "1", 1);
    if (count > 3 && strcmp(arguments[3], "f32") != 0) {
        weight_type = INGOT_BF16;
        activation_type = strcmp(arguments[3], "mixed") ? INGOT_BF16 : INGOT_F32;
    } else {
        open_library("libopenblas.so.0", "cblas_sgemm", &cblas_sgemm);
        open_library("libdnnl.so", "dnnl_sgemm", &dnnl_sgemm);
    }
    ig_cpu_workers workers = {0};
    ingot_status status =
        ig_pool_new(count > 1 ? (int)strtol(arguments[1], NULL, 10) : 0, &workers.pool);
    if (status == INGOT_OK)
        status = time_layers(&workers, count > 2 ? arguments[2] : "all");
    if (status != INGOT_OK)
        fprintf(stderr, "%s\n", ingot_error_message());
    ig_pool_free(workers.pool);
    return status != INGOT_OK;
}
