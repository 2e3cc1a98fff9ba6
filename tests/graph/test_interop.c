// Sharing a device with a program. The test's device plays the program's, and a second one adopts
// it.
#include "graph/fixture.h"

#include "ingot/interop.h"

#ifdef IG_HAVE_VULKAN
#include "device/vulkan/context.h"
#endif
#ifdef IG_HAVE_WEBGPU
#include "device/webgpu/context.h"
#endif

#include <stdlib.h>
#include <string.h>

static bool is_on(const char *backend) {
    return strcmp(ingot_device_get_info(test_device)->backend, backend) == 0;
}

static ingot_device *adopt(void) {
    ingot_device_handles handles = ingot_device_get_handles(test_device);
    ingot_device_desc desc = {ingot_device_get_info(test_device)->backend};
    ingot_device *device;
    if (!is_on("vulkan") && !is_on("webgpu")) {
        assert_refused(ingot_device_adopt(&desc, &handles, &device), INGOT_ERROR_UNSUPPORTED,
                       desc.name);
        skip();
    }
    assert_refused(ingot_device_adopt(&desc, &(ingot_device_handles){0}, &device),
                   INGOT_ERROR_ARGUMENT, "it needs a");
    assert_ok(ingot_device_adopt(&desc, &handles, &device));
    assert_string_equal(ingot_device_get_info(device)->name,
                        ingot_device_get_info(test_device)->name);
    return device;
}

// Records the plan so many times in one command buffer of the program's, and runs that.
static void run_in_own_commands(ingot_plan *plan, int times) {
#ifdef IG_HAVE_VULKAN
    if (is_on("vulkan")) {
        ig_vk_context *context = (ig_vk_context *)test_device;
        VkCommandBuffer commands = NULL;
        assert_ok(ig_vk_begin_commands(context, 0, &commands));
        for (int i = 0; i < times; i++)
            assert_ok(ingot_plan_record(plan, commands));
        assert_int_equal(context->vk->EndCommandBuffer(commands), VK_SUCCESS);
        assert_ok(ig_vk_queue_submit(context, &commands, 1));
    }
#endif
#ifdef IG_HAVE_WEBGPU
    if (is_on("webgpu")) {
        ig_wg_context *context = (ig_wg_context *)test_device;
        WGPUCommandEncoder encoder = ig_wg_begin_commands(context);
        for (int i = 0; i < times; i++)
            assert_ok(ingot_plan_record(plan, encoder));
        WGPUCommandBuffer commands;
        assert_ok(ig_wg_end_commands(context, encoder, &commands));
        assert_ok(ig_wg_queue_submit(context, commands));
    }
#endif
    (void)plan, (void)times;
    assert_ok(ingot_device_wait(test_device));
}

static void a_plan_works_in_place_on_the_programs_buffer(void **state) {
    (void)state;
    ingot_device *device = adopt();
    ingot_buffer *theirs, *ours;
    ingot_buffer_desc desc = {INGOT_SHAPE(3), .data = (float[]){1, 2, 3}};
    assert_ok(ingot_buffer_new(test_device, &desc, &theirs));
    assert_ok(ingot_device_wait(test_device));
    ingot_buffer_handles handles = ingot_buffer_get_handles(theirs);
    assert_refused(
        ingot_buffer_adopt(device, &(ingot_buffer_desc){INGOT_SHAPE(1 << 20)}, &handles, &ours),
        INGOT_ERROR_ARGUMENT, "bytes, not 4194304");
    assert_ok(ingot_buffer_adopt(device, &(ingot_buffer_desc){desc.shape}, &handles, &ours));
    assert_int_equal(ingot_device_get_memory(device).allocated_bytes, 0);

    ingot_graph *g = ingot_graph_new_on(device);
    ingot_to_buffer(ingot_scale(ingot_from_buffer(g, ours), 2), ours);
    ingot_plan *plan;
    assert_ok(ingot_compile(g, NULL, &plan));
    run_in_own_commands(plan, 3);
    float got[3];
    assert_ok(ingot_buffer_read(theirs, 0, got, sizeof got));
    assert_memory_equal(got, ((float[]){8, 16, 24}), sizeof got);

    ingot_plan_free(plan);
    ingot_graph_free(g);
    ingot_buffer_free(ours);
    ingot_device_close(device);
    assert_ok(ingot_buffer_read(theirs, 0, got, sizeof got));
    ingot_buffer_free(theirs);
}

static float *weights_after_four_steps(ingot_device *device, bool recorded) {
    ingot_params *params;
    assert_ok(ingot_params_new(device, NULL, &params));
    ingot_graph *g = ingot_graph_new(params);
    ingot_tensor x = ingot_constant(g, INGOT_F32, INGOT_SHAPE(2, 2), (float[]){1, 2, -3, 4});
    ingot_tensor y = ingot_dense(x, "fc", &(ingot_dense_desc){2});
    ingot_optimizer_desc sgd = ingot_sgd(0.01f, 0.5f);
    ingot_plan_desc desc = {.minimize = ingot_dot(y, y)};
    ingot_plan *plan;
    assert_ok(ingot_optimizer_new(params, &sgd, &desc.optimizer));
    assert_ok(ingot_compile(g, &desc, &plan));
    assert_ok(ingot_submit(plan));
    if (recorded)
        run_in_own_commands(plan, 2);
    for (int i = recorded ? 2 : 0; i < 3; i++)
        assert_ok(ingot_submit(plan));
    float *weights = read_slot(params, "fc.weight", INGOT_SLOT_VALUE);
    ingot_plan_free(plan);
    ingot_optimizer_free(desc.optimizer);
    ingot_graph_free(g);
    ingot_params_free(params);
    return weights;
}

static void recorded_steps_mix_with_submitted_ones(void **state) {
    (void)state;
    ingot_device *device = adopt();
    float *submitted = weights_after_four_steps(device, false);
    float *mixed = weights_after_four_steps(device, true);
    assert_memory_equal(mixed, submitted, 4 * sizeof *mixed);
    free(submitted);
    free(mixed);
    ingot_device_close(device);
}

static void a_tensor_is_stored_in_a_buffer_after_its_readers(void **state) {
    (void)state;
    ingot_buffer *buffer;
    assert_ok(ingot_buffer_new(
        test_device, &(ingot_buffer_desc){INGOT_SHAPE(2), INGOT_I32, (int32_t[]){5, 6}}, &buffer));
    ingot_graph *g = ingot_graph_new_on(test_device);
    ingot_tensor held = ingot_from_buffer(g, buffer);
    ingot_to_buffer(ingot_constant(g, INGOT_F32, INGOT_SHAPE(2), (float[]){7, 8}), buffer);
    ingot_tensor old = ingot_cast(ingot_reshape(held, INGOT_SHAPE(1, 2)), INGOT_F32);
    ingot_tensor fresh = ingot_from_buffer(g, buffer);
    ingot_plan *plan;
    assert_ok(ingot_compile(g, &(ingot_plan_desc){(ingot_tensor[]){old, fresh}, 2}, &plan));
    for (int run = 0; run < 2; run++) {
        float got[2];
        assert_ok(ingot_submit(plan));
        assert_ok(ingot_read(plan, old, got, sizeof got));
        assert_true(got[0] == (run ? 7 : 5) && got[1] == (run ? 8 : 6));
        int32_t stored[2];
        assert_ok(ingot_read(plan, fresh, stored, sizeof stored));
        assert_true(stored[0] == 7 && stored[1] == 8);
    }
    if (is_on("cpu"))
        assert_refused(ingot_plan_record(plan, &plan), INGOT_ERROR_UNSUPPORTED, "cpu takes no");
    ingot_plan_free(plan);
    ingot_to_buffer(old, buffer);
    assert_refused(ingot_graph_get_status(g), INGOT_ERROR_ARGUMENT,
                   "to_buffer: the value is f32 [1, 2]");
    ingot_graph_free(g);
    ingot_buffer_free(buffer);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_plan_works_in_place_on_the_programs_buffer),
        cmocka_unit_test(recorded_steps_mix_with_submitted_ones),
        cmocka_unit_test(a_tensor_is_stored_in_a_buffer_after_its_readers),
    };
    return run_on_devices(tests);
}
