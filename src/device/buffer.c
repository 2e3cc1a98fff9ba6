#include "device/buffer.h"

#include "base/memory.h"
#include "base/sizes.h"

#include <inttypes.h>
#include <stdlib.h>

static ingot_status check_desc(const ingot_buffer_desc *desc) {
    int64_t count = ingot_shape_count(desc->shape);
    if (count < 0 || !ingot_dtype_size(desc->dtype))
        return ig_fail(INGOT_ERROR_ARGUMENT, "%s is not a shape, or %d is not an ingot_dtype",
                       ig_shape_text(desc->shape).text, desc->dtype);
    if (count > INT32_MAX)
        return ig_fail(INGOT_ERROR_UNSUPPORTED, "%s has 2^31 elements or more; split it",
                       ig_shape_text(desc->shape).text);
    return INGOT_OK;
}

static ingot_status fill(ingot_buffer *buffer, const ingot_buffer_desc *desc,
                         const ingot_buffer_handles *handles) {
    IG_TRY(check_desc(desc));
    buffer->desc.name = ig_format("%s", desc->name ? desc->name : "buffer");
    if (!buffer->desc.name)
        return INGOT_ERROR_MEMORY;
    ig_view *view = &buffer->view;
    view->dtype = desc->dtype;
    view->bytes = (uint64_t)ingot_shape_count(desc->shape) * ingot_dtype_size(desc->dtype);
    if (buffer->borrowed)
        return INGOT_OK;
    IG_TRY(handles ? ig_buffer_adopt(buffer->device, handles, view->bytes, &view->buffer)
                   : ig_buffer_new(buffer->device, view->bytes, &view->buffer));
    if (!handles)
        ig_buffer_label(buffer->device, view->buffer, buffer->desc.name);
    return desc->data ? ig_device_write(buffer->device, *view, desc->data) : INGOT_OK;
}

static ingot_status make(ingot_device *device, const ingot_buffer_desc *desc,
                         const ingot_buffer_handles *handles, ig_view within, const char *function,
                         ingot_buffer **made) {
    if (made)
        *made = NULL;
    if (!device || !desc || !made)
        return ig_fail(INGOT_ERROR_ARGUMENT, "%s: an argument is NULL", function);
    IG_TRY(IG_CHECK_RESERVED(ingot_buffer_desc, desc));
    IG_TRY(IG_CHECK_RESERVED(ingot_buffer_handles, handles));
    ingot_buffer *buffer = ig_allocate(1, sizeof *buffer);
    if (!buffer)
        return INGOT_ERROR_MEMORY;
    buffer->device = ingot_device_hold(device);
    buffer->desc = (ingot_buffer_desc){desc->shape, desc->dtype};
    buffer->holds = 1;
    buffer->view = within;
    buffer->borrowed = within.buffer != NULL;
    ingot_status status = fill(buffer, desc, handles);
    if (status == INGOT_OK) {
        *made = buffer;
        return INGOT_OK;
    }
    ingot_buffer_free(buffer);
    return ig_fail_in(status, "%s", function);
}

ingot_status ingot_buffer_new(ingot_device *device, const ingot_buffer_desc *desc,
                              ingot_buffer **buffer) {
    return make(device, desc, NULL, (ig_view){0}, "ingot_buffer_new", buffer);
}

ingot_status ingot_buffer_adopt(ingot_device *device, const ingot_buffer_desc *desc,
                                const ingot_buffer_handles *handles, ingot_buffer **buffer) {
    return make(handles ? device : NULL, desc, handles, (ig_view){0}, "ingot_buffer_adopt", buffer);
}

ingot_status ig_buffer_within(ingot_device *device, const ingot_buffer_desc *desc,
                              ig_buffer *memory, uint64_t offset, ingot_buffer **buffer) {
    return make(device, desc, NULL, (ig_view){memory, offset}, "ingot_buffer_new", buffer);
}

ingot_buffer *ig_buffer_hold(ingot_buffer *buffer) {
    buffer->holds++;
    return buffer;
}

void ingot_buffer_free(ingot_buffer *buffer) {
    if (!buffer || --buffer->holds > 0)
        return;
    if (!buffer->borrowed)
        ig_buffer_free(buffer->device, buffer->view.buffer);
    ingot_device_close(buffer->device);
    free((char *)buffer->desc.name);
    free(buffer);
}

const ingot_buffer_desc *ingot_buffer_get_desc(const ingot_buffer *buffer) {
    return buffer ? &buffer->desc : NULL;
}

ingot_buffer_handles ingot_buffer_get_handles(const ingot_buffer *buffer) {
    return buffer ? ig_buffer_handles(buffer->device, buffer->view.buffer)
                  : (ingot_buffer_handles){0};
}

static ingot_status find_part(const ingot_buffer *buffer, uint64_t offset, const void *data,
                              size_t bytes, const char *function, ig_view *part) {
    if (!buffer || (!data && bytes > 0))
        return ig_fail(INGOT_ERROR_ARGUMENT, "%s: the buffer or `data` is NULL", function);
    *part = buffer->view;
    size_t size = ingot_dtype_size(part->dtype);
    bool inside = offset <= part->bytes && bytes <= part->bytes - offset;
    if (!inside || offset % size || bytes % size)
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "%s: %zu bytes from byte %" PRIu64 " %s of \"%s\", which is %s %s", function,
                       bytes, offset, inside ? "are not whole elements" : "run past the end",
                       buffer->desc.name, ingot_dtype_name(part->dtype),
                       ig_shape_text(buffer->desc.shape).text);
    part->offset += offset;
    part->bytes = bytes;
    return INGOT_OK;
}

ingot_status ingot_buffer_write(ingot_buffer *buffer, uint64_t offset, const void *data,
                                size_t bytes) {
    ig_view part;
    IG_TRY(find_part(buffer, offset, data, bytes, "ingot_buffer_write", &part));
    return ig_device_write(buffer->device, part, data);
}

ingot_status ingot_buffer_read(ingot_buffer *buffer, uint64_t offset, void *data, size_t bytes) {
    ig_view part;
    IG_TRY(find_part(buffer, offset, data, bytes, "ingot_buffer_read", &part));
    return ig_device_read(buffer->device, part, data);
}

ingot_status ingot_buffer_read_later(ingot_buffer *buffer, uint64_t offset, void *data,
                                     size_t bytes, ingot_ticket *ticket) {
    ig_view part;
    if (!ticket)
        return ig_fail(INGOT_ERROR_ARGUMENT, "ingot_buffer_read_later: `ticket` is NULL");
    IG_TRY(find_part(buffer, offset, data, bytes, "ingot_buffer_read_later", &part));
    return ig_device_read_later(buffer->device, part, data, ticket);
}

ingot_status ig_buffer_check_device(const ingot_buffer *buffer, const ingot_device *device,
                                    const char *function) {
    if (!buffer)
        return ig_fail(INGOT_ERROR_ARGUMENT, "%s: the buffer is NULL", function);
    const ingot_device_info *its = ingot_device_get_info(buffer->device);
    if (buffer->device != device)
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "%s: \"%s\" is on another device (%s, %s) than the store; copy it through "
                       "the host",
                       function, buffer->desc.name, its->backend, its->name);
    return INGOT_OK;
}

ingot_status ig_buffer_check(const ingot_buffer *buffer, const ingot_device *device,
                             ingot_dtype dtype, ingot_shape shape, const char *function,
                             const char *what) {
    IG_TRY(ig_buffer_check_device(buffer, device, function));
    const ingot_buffer_desc *desc = &buffer->desc;
    if (desc->dtype != dtype || !ig_shape_equal(desc->shape, shape))
        return ig_fail(INGOT_ERROR_ARGUMENT, "%s: %s is %s %s, but \"%s\" is %s %s", function, what,
                       ingot_dtype_name(dtype), ig_shape_text(shape).text, desc->name,
                       ingot_dtype_name(desc->dtype), ig_shape_text(desc->shape).text);
    return INGOT_OK;
}
