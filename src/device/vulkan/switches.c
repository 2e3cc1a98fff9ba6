#include "device/vulkan/switches.h"

#include "base/error.h"
#include "base/sizes.h"

#include <stdlib.h>
#include <string.h>

// Devices that we cannot try, as the switches that make another device stand in for them. Each has
// the least that drivers report for its kind. lavapipe's subgroups of 8 and NVIDIA's of 32 are both
// sizes that Intel's have.
#define NOT_NVIDIA "no-matrix2,no-rounding,sums=64,groups=65535,"
static const struct {
    const char *name, *switches;
} profiles[] = {
    {"intel", NOT_NVIDIA "no-matrix,lanes=256,shared=32768,buffer=1073741824,cores=4,"
                         "work=40000000000"},
    {"amd", NOT_NVIDIA "subgroup=64,no-bf16,shared=32768,buffer=2147483648,cores=32"},
    {"moltenvk", NOT_NVIDIA "no-subgroups,lanes=512,shared=32768,cores=8,work=40000000000"},
    {"phone", NOT_NVIDIA "no-subgroups,lanes=128,shared=16384,buffer=134217728,cores=2,"
                         "work=2000000000"},
};

static ingot_status parse_items(const char *text, ig_sh_switches *switches);

static bool is_word(const char *text, size_t length, const char *word) {
    return strlen(word) == length && strncmp(text, word, length) == 0;
}

static bool parse_flag(const char *text, size_t length, ig_sh_switches *switches) {
    const struct {
        const char *word;
        bool *flag;
    } flags[] = {
        {"validate", &switches->validate},       {"labels", &switches->labels},
        {"no-matrix", &switches->no_matrix},     {"no-bf16", &switches->no_bf16},
        {"no-matrix2", &switches->no_matrix2},   {"no-subgroups", &switches->no_subgroups},
        {"no-rounding", &switches->no_rounding},
    };
    for (size_t i = 0; i < IG_COUNT(flags); i++) {
        if (is_word(text, length, flags[i].word)) {
            *flags[i].flag = true;
            return true;
        }
    }
    return false;
}

static ingot_status parse_profile(const char *name, size_t length, ig_sh_switches *switches) {
    for (size_t i = 0; i < IG_COUNT(profiles); i++)
        if (is_word(name, length, profiles[i].name))
            return parse_items(profiles[i].switches, switches);
    return ig_fail(INGOT_ERROR_ARGUMENT,
                   "INGOT_VULKAN: there is no profile \"%.*s\"; use intel, amd, moltenvk or phone",
                   (int)length, name);
}

static ingot_status parse_item(const char *text, size_t length, ig_sh_switches *switches) {
    const struct {
        const char *word;
        uint64_t *value, least;
    } numbers[] = {
        {"groups", &switches->groups, 1},     {"lanes", &switches->lanes, 128},
        {"shared", &switches->shared, 16384}, {"buffer", &switches->buffer, 65536},
        {"work", &switches->work, 1},         {"subgroup", &switches->subgroup, 4},
        {"cores", &switches->cores, 1},       {"sums", &switches->sums, 64},
        {"memory", &switches->memory, 65536},
    };
    size_t name = strcspn(text, "=,");
    const char *value = text + IG_MIN(name + 1, length);
    if (is_word(text, name, "profile"))
        return parse_profile(value, (size_t)(text + length - value), switches);
    for (size_t i = 0; i < IG_COUNT(numbers); i++) {
        if (!is_word(text, name, numbers[i].word))
            continue;
        *numbers[i].value = strtoull(value, NULL, 10);
        if (value + strspn(value, "0123456789") == text + length &&
            *numbers[i].value >= numbers[i].least)
            return INGOT_OK;
        return ig_fail(INGOT_ERROR_ARGUMENT, "INGOT_VULKAN: \"%.*s\" needs a number of at least %d",
                       (int)length, text, (int)numbers[i].least);
    }
    if (length == 0 || parse_flag(text, length, switches))
        return INGOT_OK;
    return ig_fail(
        INGOT_ERROR_ARGUMENT,
        "INGOT_VULKAN: \"%.*s\" is unknown; use validate, labels, no-matrix, no-bf16, "
        "no-matrix2, no-subgroups or no-rounding; set groups, lanes, shared, sums, buffer, "
        "memory, work, subgroup or cores to a number; or name a profile",
        (int)length, text);
}

static ingot_status parse_items(const char *text, ig_sh_switches *switches) {
    while (text && *text) {
        size_t length = strcspn(text, ",");
        IG_TRY(parse_item(text, length, switches));
        text += length + (text[length] == ',');
    }
    return INGOT_OK;
}

ingot_status ig_vk_parse_switches(const char *text, ig_sh_switches *switches) {
    *switches = (ig_sh_switches){0};
    return parse_items(text, switches);
}
