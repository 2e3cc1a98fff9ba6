#include "embedded.h"

static ingot_buffer *adopt(ingot_device *device, uint64_t handle) {
    ingot_buffer *buffer;
    check(ingot_buffer_adopt(device, &(ingot_buffer_desc){INGOT_SHAPE(SIDE, SIDE)},
                             &(ingot_buffer_handles){handle}, &buffer));
    return buffer;
}

ingot_plan *plan_edges(ingot_device *device, uint64_t picture, uint64_t edges) {
    static const float laplacian[] = {0, -1, 0, -1, 4, -1, 0, -1, 0};
    ingot_buffer *from = adopt(device, picture);
    ingot_buffer *to = adopt(device, edges);
    ingot_graph *g = ingot_graph_new_on(device);
    ingot_tensor filter = ingot_constant(g, INGOT_F32, INGOT_SHAPE(3, 3), laplacian);
    ingot_tensor y = ingot_convolve(ingot_from_buffer(g, from), filter, INGOT_NONE,
                                    &(ingot_window_desc){.padding = {1, 1}});
    ingot_to_buffer(ingot_clip(y, 0, 1), to);

    ingot_plan *plan;
    check(ingot_compile(g, NULL, &plan));
    ingot_graph_free(g);
    ingot_buffer_free(from); // the plan holds both
    ingot_buffer_free(to);
    return plan;
}

static bool is_inside(int pixel, int size) {
    return pixel / SIDE < size && pixel % SIDE < size;
}

void draw_frame(float *picture, int frame) {
    for (int i = 0; i < SIDE * SIDE; i++)
        picture[i] = is_inside(i, frame + 3) ? 1 : 0;
}

bool are_its_edges(const float *edges, int frame) {
    bool right = true;
    for (int i = 0; i < SIDE * SIDE; i++) {
        bool deep = i / SIDE > 0 && i % SIDE > 0 && is_inside(i, frame + 2);
        right &= edges[i] == (is_inside(i, frame + 3) && !deep ? 1.0F : 0.0F);
    }
    return right;
}
