// The other tests' silence means something only if the validation layer does look for races. Its
// first error lasts as long as the process, so this one has a program to itself.
#include "device/vulkan/context.h"
#include "support/check.h"

#include <stdlib.h>
#include <string.h>

static ingot_status fill_twice(ig_vk_context *context, VkBuffer buffer, bool ordered) {
    VkCommandBuffer commands = VK_NULL_HANDLE;
    assert_ok(ig_vk_begin_commands(context, 0, &commands));
    context->vk->CmdFillBuffer(commands, buffer, 0, IG_ALIGNMENT, 1);
    if (ordered)
        ig_vk_barrier(context, commands, IG_VK_ALL_WORK, IG_VK_ALL_WORK);
    context->vk->CmdFillBuffer(commands, buffer, 0, IG_ALIGNMENT, 2);
    context->vk->FreeCommandBuffers(context->device, context->commands, 1, &commands);
    return ig_vk_check_validation();
}

static void a_missing_barrier_is_an_error(void **state) {
    (void)state;
    const char *devices = getenv("INGOT_TEST_DEVICES"), *switches = getenv("INGOT_VULKAN");
    if (!devices || !strstr(devices, "vulkan") || !switches || !strstr(switches, "validate"))
        skip();
    ingot_device *device;
    ig_buffer *buffer;
    assert_ok(ingot_device_open(&(ingot_device_desc){"vulkan"}, &device));
    assert_ok(ig_buffer_new(device, IG_ALIGNMENT, &buffer));
    ig_vk_context *context = (ig_vk_context *)device;
    VkBuffer handle = ((ig_vk_buffer *)buffer)->handle;
    assert_ok(fill_twice(context, handle, true));
    assert_refused(fill_twice(context, handle, false), INGOT_ERROR_DEVICE, "WRITE_AFTER_WRITE");
    ig_buffer_free(device, buffer);
    ingot_device_close(device);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_missing_barrier_is_an_error)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
