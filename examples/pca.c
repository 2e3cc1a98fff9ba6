// The principal components of Fashion-MNIST: the eigenvectors of its pixels' covariance. It draws
// the 40 with the most variance, and ends with the share of all variance that they explain.
#include "fashion.h"
#include "png.h"
#include "support.h"

#include <stdio.h>

enum { ROWS = 4, COLUMNS = 10, SHOWN = ROWS * COLUMNS };

static ingot_tensor covariance_of(ingot_tensor samples, int count) {
    ingot_tensor centred = ingot_sub(samples, ingot_mean(samples, INGOT_AXES(0)));
    ingot_tensor sums = ingot_matmul(centred, centred, &(ingot_matmul_desc){.transpose_a = true});
    return ingot_scale(sums, 1 / (float)count);
}

// The last columns have the most variance. Gives them as rows, largest first, at full contrast.
static ingot_tensor pictures_of(ingot_tensor vectors) {
    int32_t order[SHOWN];
    for (int i = 0; i < SHOWN; i++)
        order[i] = PIXELS - 1 - i;
    ingot_tensor ids = ingot_constant(vectors.graph, INGOT_I32, INGOT_SHAPE(SHOWN), order);
    ingot_tensor rows = ingot_gather_rows(ingot_transpose(vectors, 0, 1), ids);
    return ingot_div(rows, ingot_max(rows, INGOT_KEPT_AXES(1)));
}

int main(int argc, char **argv) {
    check_flags(argc, argv,
                "pca [--device NAME] [--data FOLDER] [--pictures 60000] [--out pca.png]");
    pictures set = read_fashion(argv, "train");
    ingot_params *params = open_store(argv);
    ingot_graph *graph = ingot_graph_new(params);
    ingot_tensor samples = ingot_input(graph, "samples", INGOT_F32, INGOT_SHAPE(set.count, PIXELS));
    ingot_tensor vectors;
    ingot_tensor variances = ingot_symmetric_eigen(covariance_of(samples, set.count), &vectors);
    ingot_tensor components = pictures_of(vectors);
    ingot_tensor explained =
        ingot_div(ingot_sum(ingot_slice(variances, 0, PIXELS - SHOWN, SHOWN), INGOT_ALL_AXES),
                  ingot_sum(variances, INGOT_ALL_AXES));
    ingot_tensor outputs[] = {components, explained};
    ingot_plan *plan;
    check(ingot_compile(graph, &(ingot_plan_desc){.outputs = outputs, .output_count = 2}, &plan));

    static float pixels[SHOWN * PIXELS];
    float share;
    double start = seconds_now();
    check(ingot_write(plan, samples, set.pixels, (size_t)set.count * sizeof(float[PIXELS])));
    check(ingot_submit(plan));
    check(ingot_read(plan, components, pixels, sizeof pixels));
    check(ingot_read(plan, explained, &share, sizeof share));
    fprintf(stderr, "%d pictures in %.3f s\n", set.count, seconds_now() - start);
    write_png(text_flag(argv, "--out", "pca.png"), pixels, ROWS, COLUMNS);
    printf("explained %.4f\n", share);

    ingot_plan_free(plan);
    ingot_graph_free(graph);
    ingot_params_free(params);
    free_pictures(set);
    return 0;
}
