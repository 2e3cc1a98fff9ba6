#include "graph/faults.h"

#include "base/sizes.h"
#include "graph/lower.h"

#include <stdlib.h>
#include <string.h>

enum { RAISED, NUMBER, WORDS };

ig_view ig_new_fault(ig_emitter *emitter, ingot_status status, const char *format, ...) {
    ig_faults *faults = emitter->faults;
    if (!faults->words.buffer)
        faults->words = ig_new_bare_memory(emitter, IG_KEPT, INGOT_I32, 0);
    if (!ig_note(emitter->graph, IG_RESERVE(&faults->places, 1)))
        return (ig_view){0};
    va_list arguments;
    va_start(arguments, format);
    ig_error_set_list(format, arguments);
    va_end(arguments);
    ig_fault place = {status, ig_format("%s", ingot_error_message())};
    if (!ig_note(emitter->graph, place.message ? INGOT_OK : INGOT_ERROR_MEMORY))
        return (ig_view){0};
    faults->places.items[faults->places.count++] = place;

    ig_block *block = ig_block_of(faults->words);
    block->name = "faults";
    block->count += WORDS;
    faults->words = ig_subview(faults->words, 0, block->count);
    block->stand_in.bytes = ig_round_up(faults->words.bytes, IG_ALIGNMENT);
    return ig_subview(faults->words, block->count - WORDS, WORDS);
}

ingot_status ig_faults_start(ig_faults *faults) {
    faults->words = ig_resolve(faults->words);
    faults->copied = ig_allocate(faults->words.bytes, 1);
    return faults->copied ? INGOT_OK : INGOT_ERROR_MEMORY;
}

static ingot_status report(const ig_fault *place, int32_t number) {
    const char *gap = strstr(place->message, "{}");
    if (!gap)
        return ig_fail(place->status, "%s", place->message);
    return ig_fail(place->status, "%.*s%d%s", (int)(gap - place->message), place->message, number,
                   gap + 2);
}

ingot_status ig_faults_wait(ig_faults *faults, ingot_device *device) {
    IG_TRY(ig_device_read(device, faults->words, faults->copied));
    for (size_t i = 0; i < faults->places.count; i++) {
        const int32_t *words = faults->copied + i * WORDS;
        if (!words[RAISED])
            continue;
        int32_t number = words[NUMBER];
        memset(faults->copied, 0, faults->words.bytes);
        IG_TRY(ig_device_write(device, faults->words, faults->copied));
        return report(&faults->places.items[i], number);
    }
    return INGOT_OK;
}

void ig_faults_free(ig_faults *faults) {
    for (size_t i = 0; i < faults->places.count; i++)
        free(faults->places.items[i].message);
    free(faults->places.items);
    free(faults->copied);
}
