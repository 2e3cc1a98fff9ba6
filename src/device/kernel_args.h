// The host's prelude: include it, then a .k file, to get that file's argument structs.
#ifndef IG_DEVICE_KERNEL_ARGS_H
#define IG_DEVICE_KERNEL_ARGS_H

#include "device/launch.h"

typedef uint32_t uint;
typedef ig_view reads, writes, updates;

#define ARGS(name)                                                                                 \
    typedef struct name##_args name##_args;                                                        \
    struct name##_args

ig_launch ig_kernel_launch(ig_kernel_id id, ig_grid grid, const void *args);

// The launch of kernel `name` on an ig_grid, with designated initialisers for its arguments.
#define IG_KERNEL(name, grid, ...)                                                                 \
    ig_kernel_launch(IG_KERNEL_##name, grid, &(name##_args){__VA_ARGS__})

#endif
