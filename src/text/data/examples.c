#include "text/data/examples.h"

#include "base/random.h"
#include "base/sizes.h"

#include <stdlib.h>
#include <string.h>

// What follows an example's ids.
enum {
    LABELS_SAME,   // nothing
    LABELS_MASKED, // a bit for each id: whether it is its own label
    LABELS_GIVEN,  // each label plus one, or 0 for none
};

static size_t byte_count(const ig_example *example) {
    size_t ids = (size_t)example->length * example->width;
    if (example->label_form == LABELS_MASKED)
        return ids + ig_divide_up(example->length, 8);
    return example->label_form == LABELS_GIVEN ? 2 * ids : ids;
}

static void put(uint8_t *bytes, size_t index, size_t width, uint32_t value) {
    for (size_t i = 0; i < width; i++)
        bytes[index * width + i] = (uint8_t)(value >> 8 * i);
}

static uint32_t get(const uint8_t *bytes, size_t index, size_t width) {
    uint32_t value = 0;
    for (size_t i = 0; i < width; i++)
        value |= (uint32_t)bytes[index * width + i] << 8 * i;
    return value;
}

static ingot_status check_id(const char *what, int32_t id, int32_t vocabulary) {
    if (id < 0)
        return ig_fail(INGOT_ERROR_FORMAT, "the %s %d is negative; only a label may be, as %d",
                       what, id, INGOT_NO_LABEL);
    if (vocabulary > 0 && id >= vocabulary)
        return ig_fail(INGOT_ERROR_FORMAT,
                       "the %s %d is outside the model's vocabulary of %d; use the tokenizer that "
                       "belongs to the model",
                       what, id, vocabulary);
    return INGOT_OK;
}

// Finds the targets, the width and the form of the labels.
static ingot_status survey(ig_example *example, int32_t vocabulary, const int32_t *ids,
                           const int32_t *labels) {
    uint32_t largest = 0;
    for (size_t i = 0; i < example->length; i++) {
        IG_TRY(check_id("token id", ids[i], vocabulary));
        largest = IG_MAX(largest, (uint32_t)ids[i]);
        example->targets += i > 0 && labels[i] != INGOT_NO_LABEL;
        if (labels[i] == INGOT_NO_LABEL) {
            example->label_form = IG_MAX(example->label_form, (uint8_t)LABELS_MASKED);
        } else if (labels[i] != ids[i]) {
            IG_TRY(check_id("label", labels[i], vocabulary));
            example->label_form = LABELS_GIVEN;
            largest = IG_MAX(largest, (uint32_t)labels[i]);
        }
    }
    largest += example->label_form == LABELS_GIVEN;
    for (example->width = 1; example->width < 4 && largest >> 8 * example->width;)
        example->width++;
    return INGOT_OK;
}

ingot_status ig_examples_add(ig_examples *examples, const ingot_dataset_desc *desc,
                             const int32_t *ids, const int32_t *labels, size_t count) {
    labels = labels ? labels : ids;
    ig_example example = {.offset = examples->bytes.count,
                          .length = (uint32_t)IG_MIN(count, desc->max_length),
                          .cut = count > desc->max_length};
    IG_TRY(survey(&example, desc->vocabulary, ids, labels));
    if (example.targets == 0) {
        examples->dropped++;
        return INGOT_OK;
    }
    size_t size = byte_count(&example), length = example.length;
    IG_TRY(IG_RESERVE(&examples->bytes, size));
    uint8_t *bytes = examples->bytes.items + example.offset, *rest = bytes + length * example.width;
    memset(bytes, 0, size);
    for (size_t i = 0; i < length; i++) {
        put(bytes, i, example.width, (uint32_t)ids[i]);
        if (example.label_form == LABELS_MASKED && labels[i] != INGOT_NO_LABEL)
            rest[i / 8] |= (uint8_t)(1 << i % 8);
        else if (example.label_form == LABELS_GIVEN && labels[i] != INGOT_NO_LABEL)
            put(rest, i, example.width, (uint32_t)labels[i] + 1);
    }
    example.hash = ig_hash((uint64_t)length << 8 | example.label_form, bytes, size);
    IG_TRY(IG_PUSH(&examples->list, example));
    examples->bytes.count += size;
    return INGOT_OK;
}

ingot_status ig_examples_copy(ig_examples *to, const ig_examples *from, size_t index) {
    ig_example example = from->list.items[index];
    size_t size = byte_count(&example);
    IG_TRY(IG_RESERVE(&to->bytes, size));
    memcpy(to->bytes.items + to->bytes.count, from->bytes.items + example.offset, size);
    example.offset = to->bytes.count;
    IG_TRY(IG_PUSH(&to->list, example));
    to->bytes.count += size;
    return INGOT_OK;
}

ingot_status ig_examples_move(ig_examples *to, ig_examples *from) {
    for (size_t i = 0; i < from->list.count; i++)
        IG_TRY(ig_examples_copy(to, from, i));
    to->dropped += from->dropped;
    from->list.count = from->bytes.count = from->dropped = 0;
    return INGOT_OK;
}

void ig_examples_remove(ig_examples *examples, const bool *flags) {
    size_t kept = 0, used = 0;
    for (size_t i = 0; i < examples->list.count; i++) {
        if (flags[i])
            continue;
        ig_example example = examples->list.items[i];
        size_t size = byte_count(&example);
        memmove(examples->bytes.items + used, examples->bytes.items + example.offset, size);
        example.offset = used;
        examples->list.items[kept++] = example;
        used += size;
    }
    examples->list.count = kept;
    examples->bytes.count = used;
}

void ig_examples_read(const ig_examples *examples, size_t index, int32_t *ids, int32_t *labels) {
    const ig_example *example = &examples->list.items[index];
    const uint8_t *bytes = examples->bytes.items + example->offset;
    const uint8_t *rest = bytes + (size_t)example->length * example->width;
    for (size_t i = 0; (ids || labels) && i < example->length; i++) {
        int32_t id = (int32_t)get(bytes, i, example->width), label = id;
        if (example->label_form == LABELS_MASKED && !(rest[i / 8] >> i % 8 & 1)) {
            label = INGOT_NO_LABEL;
        } else if (example->label_form == LABELS_GIVEN) {
            uint32_t stored = get(rest, i, example->width);
            label = stored ? (int32_t)(stored - 1) : INGOT_NO_LABEL;
        }
        if (ids)
            ids[i] = id;
        if (labels)
            labels[i] = label;
    }
}

void ig_examples_free(ig_examples *examples) {
    free(examples->list.items);
    free(examples->bytes.items);
}
