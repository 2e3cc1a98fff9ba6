#include "check/report.h"

#include "check/compare.h"
#include "platform.h"

#include <stdlib.h>

// Text goes out as it comes, so that it shows how far a driver got before it crashed.
typedef struct report {
    const session *run;
    ingot_device *reference;
    json_t *devices, *messages, *checks; // the last two of the device under test
    uint64_t failures;
} report;

static const char *const precision_names[] = {"f32", "bf16", "f16"};

static void put(const report *r, const char *label, const char *text) {
    if (!r->run->flags.json.given && text[0])
        print("%-10s%s", label, text);
}

// Only opening a device says much of it, and does so on this thread.
static void keep_message(void *user, ingot_log_level level, const char *message) {
    const report *r = user;
    json_array_append_new(r->messages, json_string(message));
    put(r, level == INGOT_LOG_WARNING ? "warning" : "", message);
}

static json_t *describe_environment(const report *r) {
    static const char *const names[] = {
        "INGOT_DEVICE",    "INGOT_VULKAN",     "INGOT_CPU_ISA",      "INGOT_CUBLASLT",
        "VK_DRIVER_FILES", "VK_ICD_FILENAMES", "VK_INSTANCE_LAYERS", "CUDA_VISIBLE_DEVICES"};
    json_t *environment = json_object();
    for (size_t i = 0; i < COUNT(names); i++) {
        const char *value = getenv(names[i]);
        if (!value)
            continue;
        char line[1024];
        snprintf(line, sizeof line, "%s=%s", names[i], value);
        put(r, "setting", line);
        json_object_set_new(environment, names[i], json_string(value));
    }
    return environment;
}

static void check_one(report *r, ingot_device *device, const check_case *which,
                      ingot_precision precision) {
    comparison found = compare_case(which, precision, device, r->reference);
    r->failures += !has_passed(&found);
    // clang-format off
    json_array_append_new(r->checks, json_pack("{ss ss sb so sf ss*}",
        "name", which->name,
        "precision", precision_names[precision],
        "passed", has_passed(&found),
        "error", found.failure[0] ? json_null() : json_finite(found.error),
        "bound", found.bound,
        "failure", found.failure[0] ? found.failure : NULL));
    // clang-format on
    char line[640];
    int used = snprintf(line, sizeof line, "%-20s%-6s", which->name, precision_names[precision]);
    if (found.failure[0])
        snprintf(line + used, sizeof line - (size_t)used, "%s", found.failure);
    else
        snprintf(line + used, sizeof line - (size_t)used, "off by %.1e, of %.0e allowed",
                 found.error, found.bound);
    put(r, has_passed(&found) ? "ok" : "FAILED", line);
    fflush(stdout);
}

static void check_open_device(report *r, ingot_device *device, json_t *entry) {
    const ingot_device_info *info = ingot_device_get_info(device);
    char line[256];
    snprintf(line, sizeof line, "%s (%s), %s", info->name, info->backend,
             bytes_text(info->memory_bytes).text);
    put(r, "opened", line);
    put(r, "driver", info->driver);
    put(r, "note", info->note);
    json_object_update_new(entry,
                           json_pack("{ss ss ss ss}", "name", info->name, "backend", info->backend,
                                     "driver", info->driver, "note", info->note));
    for (const check_case *which = check_cases; which->name; which++)
        for (int precision = 0; precision < (which->kind == CASE_MIXED ? 3 : 1); precision++)
            check_one(r, device, which, (ingot_precision)precision);
}

static outcome check_named(report *r, const char *name) {
    r->messages = json_array();
    r->checks = json_array();
    json_t *entry =
        json_pack("{ss so so}", "device", name, "messages", r->messages, "checks", r->checks);
    if (json_array_append_new(r->devices, entry) != 0)
        return fail("--device is not UTF-8, or memory ran out");
    put(r, "\ndevice    ", name);
    fflush(stdout);
    ingot_device *device;
    ingot_logger_set(keep_message, r);
    ingot_status status =
        ingot_device_open(&(ingot_device_desc){.name = name, .recheck = true}, &device);
    if (status != INGOT_OK) {
        keep_message(r, INGOT_LOG_WARNING, ingot_error_message());
        r->failures++;
    }
    show_log(r->run->flags.verbose.given);
    if (device)
        check_open_device(r, device, entry);
    ingot_device_close(device);
    return SUCCESS;
}

static outcome check_all(report *r, const ingot_device_list *list) {
    if (r->run->flags.device.given)
        return check_named(r, r->run->flags.device.text);
    const ingot_device_info *info;
    for (int i = 0; (info = ingot_device_list_entry(list, i)); i++)
        if (!info->software)
            TRY(check_named(r, number_text((uint64_t)i).text));
    return SUCCESS;
}

outcome check_devices(session *run, const ingot_device_list *list) {
    TRY(check(ingot_device_open(&(ingot_device_desc){.name = "cpu", .threads = 1}, &run->device)));
    report r = {run, run->device, json_array()};
    char system[256];
    describe_system(system, sizeof system);
    put(&r, "\ningot     ", ingot_version());
    put(&r, "system", system);
    json_t *whole = json_pack("{ss ss so so}", "version", ingot_version(), "system", system,
                              "environment", describe_environment(&r), "devices", r.devices);
    if (!whole)
        return fail("out of memory");
    outcome result = check_all(&r, list);
    json_object_set_new(whole, "passed", json_boolean(r.failures == 0));
    if (result == SUCCESS && run->flags.json.given)
        result = print_json(json_incref(whole));
    json_decref(whole);
    TRY(result);
    if (r.failures)
        return fail("%s failed; please report that, with all of this output",
                    counted(r.failures, "check").text);
    if (!run->flags.json.given)
        print("\nEvery check passed.");
    return SUCCESS;
}
