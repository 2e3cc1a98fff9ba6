// Gradients as tensors of the caller's own graph.
#include "ops/ops.h"

static bool check_request(ingot_tensor y, ingot_tensor upstream, const ingot_tensor *x,
                          size_t count) {
    for (size_t i = 0; i < count; i++)
        if (!IG_ENTER("gradients", 2, y, x[i]) || !ig_check_floating("gradients", "an x", x[i]))
            return false;
    if (!ig_present(upstream) && ig_count(y) != 1)
        ig_refuse(y.graph, "gradients", "y is %s, not a single number, so it needs `upstream`",
                  ig_type_text(y).text);
    if (ig_present(upstream) &&
        !ig_shape_equal(ingot_tensor_shape(y), ingot_tensor_shape(upstream)))
        ig_refuse(y.graph, "gradients", "y is %s, but `upstream` is %s", ig_type_text(y).text,
                  ig_type_text(upstream).text);
    return ig_check_floating("gradients", "y", y) &&
           ig_check_floating("gradients", "`upstream`", upstream) && y.graph->status == INGOT_OK;
}

void ingot_gradients(ingot_tensor y, ingot_tensor upstream, const ingot_tensor *x, size_t count,
                     ingot_tensor *gradients) {
    for (size_t i = 0; gradients && i < count; i++)
        gradients[i] = INGOT_NONE;
    ingot_graph *graph = IG_ENTER("gradients", 1, y, upstream);
    if (!graph || count == 0)
        return;
    if (!x || !gradients) {
        ig_refuse(graph, "gradients", "`x` or `gradients` is NULL");
        return;
    }
    if (!check_request(y, upstream, x, count))
        return;
    if (!ig_present(upstream))
        upstream = ig_fill(graph, (ig_type){INGOT_F32, ingot_tensor_shape(y)}, 1);
    ig_differentiate(graph, &(ig_autodiff){y, upstream, ig_add_gradients, x, count, gradients});
    for (size_t i = 0; i < count; i++)
        gradients[i] = ig_present(gradients[i])
                           ? ingot_cast(gradients[i], INGOT_F32)
                           : ig_fill(graph, (ig_type){INGOT_F32, ingot_tensor_shape(x[i])}, 0);
}
