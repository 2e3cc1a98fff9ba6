// Threads that share a device, callbacks, and opening without blocking. Worth running under
// ThreadSanitizer; cmocka's assertions stay on the main thread.
#include "graph/fixture.h"

#include "base/thread.h"

#include <math.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

typedef struct learner {
    ingot_device *device; // a hold of its own
    ig_thread thread;
    float loss;
    ingot_status status;
} learner;

static ingot_status train(learner *self, ingot_params *params) {
    ingot_graph *g = ingot_graph_new(params);
    ingot_tensor x = ingot_input(g, "x", INGOT_F32, INGOT_SHAPE(2, 2));
    ingot_tensor y = ingot_dense_stack(x, "net", (int64_t[]){16, 2}, 2, INGOT_TANH);
    ingot_optimizer_desc adam = ingot_adam(0.05f);
    ingot_plan_desc desc = {.minimize = ingot_mse(y, x, INGOT_REDUCE_MEAN)};
    ingot_plan *plan = NULL;
    ingot_status status = ingot_optimizer_new(params, &adam, &desc.optimizer);
    status = status ? status : ingot_compile(g, &desc, &plan);
    for (int step = 0; step < 30 && !status; step++) {
        status = ingot_write(plan, x, (float[]){1, -1, 0.5f, (float)(step % 2)}, 4 * sizeof(float));
        status = status ? status : ingot_submit(plan);
        status = status ? status : ingot_read(plan, desc.minimize, &self->loss, sizeof self->loss);
    }
    ingot_plan_free(plan);
    ingot_optimizer_free(desc.optimizer);
    ingot_graph_free(g);
    return status;
}

static void *learn(void *context) {
    learner *self = context;
    ingot_params *params;
    self->status = ingot_params_new(self->device, NULL, &params);
    ingot_device_close(self->device);
    self->status = self->status ? self->status : train(self, params);
    ingot_params_free(params);
    return NULL;
}

static void threads_with_a_plan_each_get_the_bits_of_one_alone(void **state) {
    (void)state;
    learner alone = {ingot_device_hold(test_device)};
    learn(&alone);
    assert_ok(alone.status);
    assert_true(alone.loss < 0.05);
    learner crowd[4] = {0};
    for (int i = 0; i < 4; i++) {
        crowd[i].device = ingot_device_hold(test_device);
        assert_ok(ig_thread_start(&crowd[i].thread, learn, &crowd[i]));
    }
    for (int i = 0; i < 4; i++)
        ig_thread_join(crowd[i].thread);
    for (int i = 0; i < 4; i++)
        assert_true(crowd[i].status == INGOT_OK && crowd[i].loss == alone.loss);
}

enum { BATCHES = 20 };

typedef struct arrivals {
    float results[BATCHES], seen[BATCHES];
    atomic_int count;
} arrivals;

static void arrive(void *user, ingot_status status) {
    arrivals *log = user;
    log->seen[log->count] = status == INGOT_OK ? log->results[log->count] : NAN;
    log->count++;
}

static void submit_batches(ingot_device *device, arrivals *log) {
    ingot_graph *g = ingot_graph_new_on(device);
    ingot_tensor x = ingot_input(g, "x", INGOT_F32, INGOT_SCALAR);
    ingot_tensor y = ingot_scale(x, 3);
    ingot_plan *plan = plan_for(y);
    for (int i = 0; i < BATCHES; i++) {
        ingot_ticket ticket;
        write_floats(plan, x, &(float){(float)i});
        assert_ok(ingot_submit(plan));
        assert_ok(ingot_read_later(plan, y, &log->results[i], sizeof(float), &ticket));
        assert_ok(ingot_device_call_when(device, ticket, arrive, log));
    }
    assert_refused(ingot_device_call_when(device, UINT64_MAX, arrive, log), INGOT_ERROR_ARGUMENT,
                   "not this device's");
    ingot_plan_free(plan);
    ingot_graph_free(g);
}

static void callbacks_come_in_order_with_their_results_and_before_a_close(void **state) {
    (void)state;
    for (int closing = 0; closing < 2; closing++) {
        ingot_device *device = test_device;
        if (closing)
            assert_ok(ingot_device_open(&(ingot_device_desc){"cpu", .threads = 2}, &device));
        arrivals log = {0};
        submit_batches(device, &log);
        if (closing)
            ingot_device_close(device);
        while (!closing && log.count < BATCHES)
            ig_thread_yield();
        assert_int_equal(log.count, BATCHES);
        for (int i = 0; i < BATCHES; i++)
            assert_true(log.seen[i] == (float)(3 * i));
    }
}

typedef struct outcome {
    ingot_status status;
    char message[64];
} outcome;

static void note(void *user, ingot_status status) {
    outcome *heard = user;
    heard->status = status;
    snprintf(heard->message, sizeof heard->message, "%s", status ? ingot_error_message() : "done");
}

static void devices_are_listed_and_opened_in_the_background(void **state) {
    (void)state;
    const ingot_device_info *info = ingot_device_get_info(test_device);
    ingot_device_list *list;
    ingot_request *request;
    assert_ok(ingot_device_list_later(&list, NULL, NULL, &request));
    while (ingot_request_wait(request, 0) == INGOT_ERROR_TIMEOUT)
        ig_thread_yield();
    assert_ok(ingot_request_wait(request, 0));
    ingot_request_free(request);
    const ingot_device_info *best = ingot_device_list_entry(list, 0);
    assert_int_equal(ingot_gpu_available(), strcmp(best->backend, "cpu") != 0);
    assert_true(best->max_buffer_bytes > 0 && best->max_buffer_bytes <= best->memory_bytes);
    ingot_device_list_free(list);

    ingot_device *device;
    outcome heard = {0};
    assert_ok(ingot_device_open_later(&(ingot_device_desc){info->backend}, &device, note, &heard,
                                      &request));
    ingot_request_free(request);
    assert_string_equal(heard.message, "done");
    assert_string_equal(ingot_device_get_info(device)->backend, info->backend);
    ingot_device_close(device);

    assert_ok(
        ingot_device_open_later(&(ingot_device_desc){"cpu:9"}, &device, note, &heard, &request));
    assert_refused(ingot_request_wait(request, INFINITY), INGOT_ERROR_NOT_FOUND, "\"cpu:9\"");
    ingot_request_free(request);
    assert_true(heard.status == INGOT_ERROR_NOT_FOUND && strstr(heard.message, "cpu:9") && !device);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_with_a_plan_each_get_the_bits_of_one_alone),
        cmocka_unit_test(callbacks_come_in_order_with_their_results_and_before_a_close),
        cmocka_unit_test(devices_are_listed_and_opened_in_the_background),
    };
    return run_on_devices(tests);
}
