#include "base/system.h"

#include "base/os.h"
#include "base/sizes.h"

#include <dlfcn.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#ifdef __APPLE__
#include <mach/mach.h>
#endif

#if defined(__linux__) && defined(__x86_64__)
#include <sys/syscall.h>

enum { GET_SUPPORTED_STATES = 0x1021, REQUEST_STATE = 0x1023, TILE_STATE = 18 };

bool ig_system_has_amx(void) {
    uint64_t states = 0;
    return syscall(SYS_arch_prctl, GET_SUPPORTED_STATES, &states) == 0 && states >> TILE_STATE & 1;
}

bool ig_system_grant_amx(void) {
    return syscall(SYS_arch_prctl, REQUEST_STATE, (unsigned long)TILE_STATE) == 0;
}
#else
bool ig_system_has_amx(void) {
    return false;
}

bool ig_system_grant_amx(void) {
    return false;
}
#endif

double ig_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

bool ig_local_time(int64_t seconds, struct tm *parts) {
    return localtime_r(&(time_t){(time_t)seconds}, parts) != NULL;
}

// The number after `key` at the start of a line of a file under /proc or /sys; 0 if there is none.
static uint64_t system_number(const char *path, const char *key) {
    FILE *file = fopen(path, "r");
    if (!file)
        return 0;
    uint64_t number = 0;
    char line[256];
    while (!number && fgets(line, sizeof line, file))
        if (strncmp(line, key, strlen(key)) == 0)
            number = strtoull(line + strlen(key), NULL, 10);
    fclose(file);
    return number;
}

// A container's share of the processor, in cores; INT_MAX if it has no quota.
static int core_quota(void) {
    char line[64] = "";
    FILE *file = fopen("/sys/fs/cgroup/cpu.max", "r");
    if (file && !fgets(line, sizeof line, file))
        line[0] = 0;
    if (file)
        fclose(file);
    char *rest;
    uint64_t quota = strtoull(line, &rest, 10); // 0 for "max"
    uint64_t period = strtoull(rest, NULL, 10);
    return quota && period ? (int)IG_MIN(ig_divide_up(quota, period), (uint64_t)INT_MAX) : INT_MAX;
}

int ig_machine_core_count(void) {
    long online = sysconf(_SC_NPROCESSORS_ONLN);
    long quota = core_quota();
    return (int)IG_MIN(IG_MAX(online, 1L), quota);
}

int ig_core_count(void) {
    int most = ig_machine_core_count();
#ifdef __linux__
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        return IG_MIN(CPU_COUNT(&allowed), most);
#endif
    return most;
}

// A container's limit under cgroups v1 or v2, and what it holds that the system cannot take back.
// No limit gives 0, or more than is installed.
static uint64_t container_limit(uint64_t *held) {
    const char *v2 = "/sys/fs/cgroup/memory.stat", *v1 = "/sys/fs/cgroup/memory/memory.stat";
    *held = system_number(v2, "anon ") + system_number(v2, "shmem ") +
            system_number(v1, "total_rss ") + system_number(v1, "total_shmem ");
    return system_number("/sys/fs/cgroup/memory.max", "") +
           system_number(v1, "hierarchical_memory_limit ");
}

uint64_t ig_host_memory_bytes(void) {
    uint64_t installed = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    uint64_t container = container_limit(&(uint64_t){0});
    return container ? IG_MIN(installed, container) : installed;
}

// What programs could have without swapping; 0 if the system does not say.
static uint64_t available_bytes(void) {
#ifdef __APPLE__
    vm_statistics64_data_t pages;
    mach_msg_type_number_t count = HOST_VM_INFO64_COUNT;
    mach_port_t host = mach_host_self();
    kern_return_t result = host_statistics64(host, HOST_VM_INFO64, (host_info64_t)&pages, &count);
    mach_port_deallocate(mach_task_self(), host);
    if (result != KERN_SUCCESS)
        return 0;
    return ((uint64_t)pages.free_count + pages.inactive_count) * (uint64_t)sysconf(_SC_PAGESIZE);
#else
    return system_number("/proc/meminfo", "MemAvailable:") * 1024;
#endif
}

uint64_t ig_host_free_bytes(void) {
    uint64_t total = ig_host_memory_bytes(), held, limit = container_limit(&held);
    if (limit > held)
        total = IG_MIN(total, limit - held);
    uint64_t available = available_bytes();
    return available ? IG_MIN(available, total) : total;
}

long ig_os_process_id(void) {
    return (long)getpid();
}

const char *ig_environment(const char *name) {
    const char *value = getenv(name);
    return value && value[0] ? value : NULL;
}

void *ig_library_open(const char *const *names) {
    for (size_t i = 0; names[i]; i++) {
        void *library = dlopen(names[i], RTLD_NOW | RTLD_LOCAL);
        if (library)
            return library;
        if (i == 0)
            ig_error_set("%s", dlerror());
    }
    return NULL;
}

bool ig_library_function(void *library, const char *name, void *function) {
    void *address = dlsym(library ? library : RTLD_DEFAULT, name);
    memcpy(function, &address, sizeof address);
    return address != NULL;
}

size_t ig_os_root_length(const char *path) {
    return path[0] == '/';
}
