// Times the cpu back end's f32 products beside OpenBLAS's and oneDNN's, where those are installed:
// bench_cpu_products [THREADS] [MODEL]
//
// Each library runs single-threaded under our pool, with C cut by rows or by columns, whichever is
// faster. Successive products use different copies of the weights, as a model's layers do.
#include "base/error.h"
#include "base/pool.h"
#include "base/random.h"
#include "base/sizes.h"
#include "base/system.h"
#include "device/cpu/step.h"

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
    {"head", 512, 49152, 576, 1},
};

enum {
    ROUNDS = 5,
    MOST_COPIES = 24,
    OURS = 0,
    OPENBLAS,
    ONEDNN,
    CONTENDERS
};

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

// Pass 0 is y = x w^T, pass 1 is dx = dy w, and pass 2 is dw += dy^T x.
static ig_launch product_of(const layer *l, int pass, ig_view x, ig_view w, ig_view y) {
    ig_strides in = {l->inputs, 0}, out = {l->outputs, 0};
    ig_launch launch = {.kind = IG_LAUNCH_MATMUL, .label = "product"};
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

// Gives each contender's least time for one product.
static ingot_status time_pass(ingot_device *device, ig_pool *pool, ig_launch *launches,
                              size_t count, double *seconds) {
    ig_program *program;
    IG_TRY(ig_program_new(device, launches, count, &program));
    ingot_status status = INGOT_OK;
    seconds[OURS] = seconds[OPENBLAS] = seconds[ONEDNN] = INFINITY;
    for (int round = 0; round < ROUNDS && status == INGOT_OK; round++) {
        double each[MOST_COPIES] = {0}, sum = 0;
        status = ig_program_profile(device, program, each);
        for (size_t i = 0; i < count; i++)
            sum += each[i];
        seconds[OURS] = fmin(seconds[OURS], sum / count);
        for (int library = OPENBLAS; library < CONTENDERS; library++)
            if (library == OPENBLAS ? cblas_sgemm != NULL : dnnl_sgemm != NULL)
                seconds[library] =
                    fmin(seconds[library], time_library(pool, library, launches, count) / count);
    }
    ig_program_free(device, program);
    return status;
}

static ingot_status time_layer(ingot_device *device, ig_pool *pool, const layer *l) {
    uint64_t x_bytes = 4ULL * l->tokens * l->inputs, y_bytes = 4ULL * l->tokens * l->outputs;
    uint64_t w_bytes = 4ULL * l->outputs * l->inputs;
    ig_view x = {.bytes = x_bytes};
    IG_TRY(ig_buffer_new(device, x_bytes + y_bytes + l->copies * w_bytes, &x.buffer));
    ig_view y = {x.buffer, x_bytes, y_bytes, INGOT_F32};
    ig_random random = {1};
    for (size_t i = 0; i < x.buffer->bytes / 4; i++)
        floats_of(x)[i] = (float)ig_random_uniform(&random) - 0.5F;
    ingot_status status = INGOT_OK;
    for (int pass = 0; pass < 3 && status == INGOT_OK; pass++) {
        ig_launch launches[MOST_COPIES];
        for (size_t i = 0; i < l->copies; i++) {
            ig_view w = {x.buffer, x_bytes + y_bytes + i * w_bytes, w_bytes, INGOT_F32};
            launches[i] = product_of(l, pass, x, w, y);
        }
        double seconds[CONTENDERS] = {0}, flops = 2.0 * l->tokens * l->outputs * l->inputs;
        status = time_pass(device, pool, launches, l->copies, seconds);
        char sizes[64];
        ig_launch_describe(launches, sizes, sizeof sizes);
        printf("%-9s %-24s %8.1f %8.1f %8.1f\n", l->model, sizes, flops / seconds[OURS] / 1e9,
               flops / seconds[OPENBLAS] / 1e9, flops / seconds[ONEDNN] / 1e9);
        fflush(stdout);
    }
    ig_buffer_free(device, x.buffer);
    return status;
}

static void open_library(const char *file, const char *name, void *function) {
    void *library = ig_library_open((const char *[]){file, NULL});
    if (!library || !ig_library_function(library, name, function))
        printf("%s is missing, so its column shows 0\n", file);
}

int main(int count, char **arguments) {
    setenv("OMP_NUM_THREADS", "1", 1);
    setenv("OPENBLAS_NUM_THREADS", "1", 1);
    open_library("libopenblas.so.0", "cblas_sgemm", &cblas_sgemm);
    open_library("libdnnl.so", "dnnl_sgemm", &dnnl_sgemm);
    int threads = count > 1 ? (int)strtol(arguments[1], NULL, 10) : 0;
    ingot_device *device = NULL;
    ig_pool *pool = NULL;
    ingot_status status = ingot_device_open(&(ingot_device_desc){"cpu", threads}, &device);
    if (status == INGOT_OK)
        status = ig_pool_new(threads, &pool);
    if (status == INGOT_OK)
        printf("%s, %s, %d threads\n%-34s %8s %8s %8s\n", ingot_device_get_info(device)->name,
               ingot_device_get_info(device)->driver, ig_pool_threads(pool), "GFLOP/s", "Ingot",
               "OpenBLAS", "oneDNN");
    for (size_t i = 0; i < IG_COUNT(layers) && status == INGOT_OK; i++)
        if (count < 3 || !strcmp(arguments[2], layers[i].model))
            status = time_layer(device, pool, &layers[i]);
    if (status != INGOT_OK)
        fprintf(stderr, "%s\n", ingot_error_message());
    ig_pool_free(pool);
    ingot_device_close(device);
    return status != INGOT_OK;
}
