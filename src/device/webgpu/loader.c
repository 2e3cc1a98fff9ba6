#include "device/webgpu/loader.h"

#include "base/file.h"
#include "base/sizes.h"
#include "base/system.h"
#include "base/thread.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define REMEDY                                                                                     \
    "install wgpu-native 27, as `make setup` does from conda-forge, or give its path in "          \
    "INGOT_WEBGPU_LIBRARY"

enum { MAJOR_VERSION = 27 };

ig_wg_api ig_wg;

// The layout of webgpu.h's structs changes between major versions. A build that does not know its
// version says 0, and then a function that later ones lack must do.
static ingot_status check_version(void *library) {
    uint32_t (*get_version)(void) = NULL;
    void (*dropped_later)(void) = NULL;
    if (!ig_library_function(library, "wgpuGetVersion", &get_version))
        return ig_fail(INGOT_ERROR_UNSUPPORTED, "the library is not wgpu-native; " REMEDY);
    uint32_t major = get_version() >> 24;
    if (major != 0 && major != MAJOR_VERSION)
        return ig_fail(INGOT_ERROR_UNSUPPORTED, "wgpu-native is version %u; " REMEDY, major);
    if (!ig_library_function(library, "wgpuComputePassEncoderSetPushConstants", &dropped_later))
        return ig_fail(INGOT_ERROR_UNSUPPORTED, "wgpu-native is another version; " REMEDY);
    return INGOT_OK;
}

// As the system seeks it, and then where `make setup` puts it for this user.
static void *open_usual(void) {
    static const char *const names[] = {"libwgpu_native.so", "libwgpu_native.dylib",
                                        "wgpu_native.dll", NULL};
    static const char *const cached[] = {"ingot/webgpu/lib/libwgpu_native.so",
                                         "ingot/webgpu/lib/libwgpu_native.dylib"};
    void *library = ig_library_open(names);
    for (size_t i = 0; !library && i < IG_COUNT(cached); i++) {
        char *path;
        if (ig_cache_path(cached[i], &path) == INGOT_OK)
            library = ig_library_open((const char *[]){path, NULL});
        free(path);
    }
    return library;
}

static ingot_status load(ig_wg_api *api) {
    const char *given[] = {ig_environment("INGOT_WEBGPU_LIBRARY"), NULL};
    void *library = given[0] ? ig_library_open(given) : open_usual();
    if (!library)
        return ig_fail(INGOT_ERROR_NOT_FOUND, "%s was not found; " REMEDY,
                       given[0] ? given[0] : "wgpu-native");
    IG_TRY(check_version(library));
#define LOAD(name)                                                                                 \
    missing = ig_library_function(library, "wgpu" #name, &api->name) ? missing : "wgpu" #name;
    const char *missing = NULL;
    IG_WG_FUNCTIONS(LOAD)
#undef LOAD
    if (missing)
        return ig_fail(INGOT_ERROR_UNSUPPORTED, "wgpu-native lacks %s; " REMEDY, missing);
    WGPUInstanceExtras extras = {{.sType = (WGPUSType)WGPUSType_InstanceExtras},
                                 WGPUInstanceBackend_Primary};
    api->instance = api->CreateInstance(&(WGPUInstanceDescriptor){&extras.chain});
    return api->instance ? INGOT_OK : ig_fail(INGOT_ERROR_DEVICE, "wgpu-native did not start");
}

ingot_status ig_wg_load(void) {
    static ig_mutex lock = IG_MUTEX_INIT;
    ig_lock(&lock);
    ig_wg_api api = {0};
    ingot_status status = ig_wg.instance ? INGOT_OK : load(&api);
    if (api.instance)
        ig_wg = api;
    ig_unlock(&lock);
    return status;
}

void ig_wg_copy_text(char *to, size_t size, WGPUStringView text) {
    size_t length = !text.data ? 0 : text.length == WGPU_STRLEN ? strlen(text.data) : text.length;
    size_t used = 0;
    for (size_t i = 0; i < length && used + 1 < size; i++) {
        if (!isspace((unsigned char)text.data[i]))
            to[used++] = text.data[i];
        else if (used > 0 && to[used - 1] != ' ')
            to[used++] = ' ';
    }
    to[used - (used > 0 && to[used - 1] == ' ')] = 0;
}
