#include "device/vulkan/switches.h"

#include "base/error.h"
#include "base/sizes.h"

#include <stdlib.h>
#include <string.h>

static bool is_word(const char *text, size_t length, const char *word) {
    return strlen(word) == length && strncmp(text, word, length) == 0;
}

static bool parse_flag(const char *text, size_t length, ig_vk_switches *switches) {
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

static ingot_status parse_item(const char *text, size_t length, ig_vk_switches *switches) {
    const struct {
        const char *word;
        uint64_t *value, least;
    } numbers[] = {
        {"groups", &switches->groups, 1},     {"lanes", &switches->lanes, 128},
        {"shared", &switches->shared, 16384}, {"buffer", &switches->buffer, 65536},
        {"work", &switches->work, 1},         {"subgroup", &switches->subgroup, 4},
        {"cores", &switches->cores, 1},
    };
    size_t name = strcspn(text, "=,");
    for (size_t i = 0; i < IG_COUNT(numbers); i++) {
        if (!is_word(text, name, numbers[i].word))
            continue;
        const char *digits = text + IG_MIN(name + 1, length);
        *numbers[i].value = strtoull(digits, NULL, 10);
        if (digits + strspn(digits, "0123456789") == text + length &&
            *numbers[i].value >= numbers[i].least)
            return INGOT_OK;
        return ig_fail(INGOT_ERROR_ARGUMENT, "INGOT_VULKAN: \"%.*s\" needs a number of at least %d",
                       (int)length, text, (int)numbers[i].least);
    }
    if (length == 0 || parse_flag(text, length, switches))
        return INGOT_OK;
    return ig_fail(INGOT_ERROR_ARGUMENT,
                   "INGOT_VULKAN: \"%.*s\" is unknown; use validate, labels, no-matrix, no-bf16, "
                   "no-matrix2, no-subgroups or no-rounding, or set groups, lanes, shared, buffer, "
                   "work, subgroup or cores to a number",
                   (int)length, text);
}

ingot_status ig_vk_parse_switches(const char *text, ig_vk_switches *switches) {
    *switches = (ig_vk_switches){0};
    while (text && *text) {
        size_t length = strcspn(text, ",");
        IG_TRY(parse_item(text, length, switches));
        text += length + (text[length] == ',');
    }
    return INGOT_OK;
}
