#include "base/sizes.h"

#include <inttypes.h>
#include <stdio.h>

bool ig_shape_equal(ingot_shape a, ingot_shape b) {
    if (a.rank != b.rank)
        return false;
    for (int axis = 0; axis < a.rank; axis++)
        if (a.dims[axis] != b.dims[axis])
            return false;
    return true;
}

ig_text ig_shape_text(ingot_shape shape) {
    ig_text out = {"["};
    size_t used = 1;
    for (int axis = 0; axis < shape.rank && axis < INGOT_MAX_RANK; axis++)
        used += (size_t)snprintf(out.text + used, sizeof out.text - used, "%s%" PRId64,
                                 axis ? ", " : "", shape.dims[axis]);
    snprintf(out.text + used, sizeof out.text - used, "]");
    return out;
}

ig_text ig_bytes_text(uint64_t bytes) {
    static const char *const units[] = {"bytes", "KiB", "MiB", "GiB", "TiB"};
    double value = (double)bytes;
    size_t unit = 0;
    for (; value >= 1024 && unit + 1 < IG_COUNT(units); unit++)
        value /= 1024;
    ig_text out;
    snprintf(out.text, sizeof out.text, "%.*f %s", unit ? 2 : 0, value, units[unit]);
    return out;
}
