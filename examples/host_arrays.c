// Ops on plain arrays, with no plan to compile: smooths a noisy wave with a moving average.
#include "support.h"

#include <math.h>
#include <stdio.h>

enum { SAMPLES = 4096, WINDOW = 33, SMOOTHED = SAMPLES - WINDOW + 1 };

static float wave(int sample) {
    return sinf((float)sample / 100);
}

int main(int argc, char **argv) {
    check_flags(argc, argv, "host_arrays [--device NAME]");
    ingot_device *device;
    check(ingot_device_open(&(ingot_device_desc){text_flag(argv, "--device", NULL)}, &device));
    static float noisy[SAMPLES], smooth[SMOOTHED];
    for (int i = 0; i < SAMPLES; i++)
        noisy[i] = wave(i) + (float)random_below(1001) / 1000 - 0.5F;

    // One op: wrap the array, apply the op, and take the result.
    ingot_graph *g = ingot_graph_new_on(device);
    ingot_tensor x = ingot_constant(g, INGOT_F32, INGOT_SHAPE(1, 1, SAMPLES), noisy);
    ingot_tensor y =
        ingot_average_pool(x, INGOT_SHAPE(WINDOW), &(ingot_window_desc){.stride = {1}});
    check(ingot_compute(g, y, smooth, sizeof smooth));

    // y is still on the device, and the next op goes on from there.
    float peak;
    check(ingot_compute(g, ingot_max(y, INGOT_ALL_AXES), &peak, sizeof peak));
    ingot_graph_free(g);
    ingot_device_close(device);

    double before = 0;
    double after = 0;
    for (int i = 0; i < SMOOTHED; i++) {
        before += pow(noisy[i + WINDOW / 2] - wave(i + WINDOW / 2), 2) / SMOOTHED;
        after += pow(smooth[i] - wave(i + WINDOW / 2), 2) / SMOOTHED;
    }
    printf("peak %.3f\n", peak);
    printf("noise %.3f, down from %.3f\n", sqrt(after), sqrt(before));
    return 0;
}
