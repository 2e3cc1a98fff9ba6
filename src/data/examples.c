#include "data/examples.h"

#include "base/random.h"
#include "base/sizes.h"

#include <stdlib.h>
#include <string.h>

enum { READ_BYTES = 1 << 14 };

// What follows a sequence's ids.
enum {
    LABELS_SAME,   // nothing
    LABELS_MASKED, // a bit for each id: whether it is its own label
    LABELS_GIVEN,  // each label plus one, or 0 for none
};

static size_t byte_count(const ig_sequence *sequence) {
    size_t ids = (size_t)sequence->length * sequence->width;
    if (sequence->label_form == LABELS_MASKED)
        return ids + ig_divide_up(sequence->length, 8);
    return sequence->label_form == LABELS_GIVEN ? 2 * ids : ids;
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

static ingot_status check_id(const char *what, int32_t id, int64_t vocabulary) {
    if (id < 0)
        return ig_fail(INGOT_ERROR_FORMAT, "the %s %d is negative; only a label may be, as %d",
                       what, id, INGOT_IGNORE_LABEL);
    if (vocabulary > 0 && id >= vocabulary)
        return ig_fail(
            INGOT_ERROR_FORMAT,
            "the %s %d is outside the model's vocabulary of %lld; use the tokenizer that "
            "belongs to the model",
            what, id, (long long)vocabulary);
    return INGOT_OK;
}

// Finds the targets, the width and the form of the labels.
static ingot_status survey(ig_sequence *sequence, int64_t vocabulary, const int32_t *ids,
                           const int32_t *labels) {
    uint32_t largest = 0;
    for (size_t i = 0; i < sequence->length; i++) {
        IG_TRY(check_id("token id", ids[i], vocabulary));
        largest = IG_MAX(largest, (uint32_t)ids[i]);
        sequence->targets += i > 0 && labels[i] != INGOT_IGNORE_LABEL;
        if (labels[i] == INGOT_IGNORE_LABEL) {
            sequence->label_form = IG_MAX(sequence->label_form, (uint8_t)LABELS_MASKED);
        } else if (labels[i] != ids[i]) {
            IG_TRY(check_id("label", labels[i], vocabulary));
            sequence->label_form = LABELS_GIVEN;
            largest = IG_MAX(largest, (uint32_t)labels[i]);
        }
    }
    largest += sequence->label_form == LABELS_GIVEN;
    for (sequence->width = 1; sequence->width < 4 && largest >> 8 * sequence->width;)
        sequence->width++;
    return INGOT_OK;
}

// Lists an example whose bytes are stored already.
static ingot_status enlist(ig_examples *examples, const ig_example *example) {
    IG_TRY(ig_spool_append(&examples->list, example, sizeof *example));
    ingot_dataset_info *summary = &examples->summary;
    summary->examples++;
    summary->sequences += example->sequences;
    summary->longest = IG_MAX(summary->longest, (size_t)example->longest);
    examples->most_sequences = IG_MAX(examples->most_sequences, (size_t)example->sequences);
    summary->tokens += example->tokens;
    summary->targets += example->targets;
    summary->cut += example->cut;
    summary->chats += example->chat;
    summary->fingerprint = ig_random_next(&(ig_random){summary->fingerprint ^ example->hash});
    return INGOT_OK;
}

// Writes a sequence's ids and labels to zeroed bytes, and gives their hash.
static uint64_t encode(const ig_sequence *sequence, const int32_t *ids, const int32_t *labels,
                       uint8_t *bytes) {
    size_t length = sequence->length;
    uint8_t *rest = bytes + length * sequence->width;
    for (size_t i = 0; i < length; i++) {
        put(bytes, i, sequence->width, (uint32_t)ids[i]);
        if (sequence->label_form == LABELS_MASKED && labels[i] != INGOT_IGNORE_LABEL)
            rest[i / 8] |= (uint8_t)(1 << i % 8);
        else if (sequence->label_form == LABELS_GIVEN && labels[i] != INGOT_IGNORE_LABEL)
            put(rest, i, sequence->width, (uint32_t)labels[i] + 1);
    }
    return ig_hash((uint64_t)length << 8 | sequence->label_form, bytes, byte_count(sequence));
}

static const int32_t *labels_of(const ig_labelled_ids *given) {
    return given->labels ? given->labels : given->ids;
}

static bool is_prompted(const ig_labelled_ids *given) {
    for (size_t i = 0; given->labels && i < given->count; i++)
        if (given->labels[i] == INGOT_IGNORE_LABEL)
            return true;
    return false;
}

size_t ig_text_length(const ingot_dataset_desc *desc) {
    size_t length = (size_t)desc->max_length;
    return desc->length_limit ? IG_MIN(length, (size_t)IG_USUAL_LENGTH) : length;
}

// `surveys` has room for each of the sequences.
static ingot_status add(ig_examples *examples, const ingot_dataset_desc *desc, ig_new_example added,
                        ig_sequence *surveys) {
    ig_example example = {ig_spool_size(&examples->bytes),
                          added.note_bytes,
                          added.note_bytes,
                          .file = added.file,
                          .line = added.line,
                          .cut = added.cut,
                          .chat = added.chat,
                          .kind = (uint8_t)added.kind};
    for (size_t i = 0; i < added.count; i++) {
        const ig_labelled_ids *given = &added.sequences[i];
        bool prompted = added.chat || added.kind || is_prompted(given);
        size_t longest = prompted ? (size_t)desc->max_length : ig_text_length(desc);
        surveys[i] = (ig_sequence){.length = (uint32_t)IG_MIN(given->count, longest)};
        example.prompted |= prompted;
        example.cut |= given->count > surveys[i].length;
        IG_TRY(survey(&surveys[i], desc->vocabulary, given->ids, labels_of(given)));
        if (added.kind >= IG_EXAMPLE_UNLABELLED)
            surveys[i].targets = surveys[i].length;
        if (surveys[i].targets == 0)
            continue;
        example.sequences++;
        example.size += sizeof(ig_sequence) + byte_count(&surveys[i]);
        example.tokens += surveys[i].length;
        example.targets += surveys[i].targets;
        example.longest = IG_MAX(example.longest, surveys[i].length);
    }
    bool useless = example.sequences == 0 || (added.kind && example.sequences < added.count) ||
                   (added.kind == IG_EXAMPLE_PROMPT && example.cut);
    if (useless && desc->purpose != INGOT_FOR_GENERATION) {
        examples->summary.dropped++;
        return INGOT_OK;
    }
    uint8_t *bytes;
    IG_TRY(ig_spool_extend(&examples->bytes, (size_t)example.size, &bytes));
    memset(bytes, 0, (size_t)example.size);
    size_t offset = example.sequences * sizeof(ig_sequence);
    for (size_t i = 0, stored = 0; i < added.count; i++) {
        if (surveys[i].targets == 0)
            continue;
        const ig_labelled_ids *given = &added.sequences[i];
        uint64_t hash = encode(&surveys[i], given->ids, labels_of(given), bytes + offset);
        example.hash = stored ? ig_hash(example.hash, &hash, sizeof hash) : hash;
        surveys[i].offset = offset;
        memcpy(bytes + stored++ * sizeof(ig_sequence), &surveys[i], sizeof(ig_sequence));
        offset += byte_count(&surveys[i]);
    }
    if (added.note_bytes)
        memcpy(bytes + offset, added.note, added.note_bytes);
    if (added.kind >= IG_EXAMPLE_UNLABELLED)
        example.hash = ig_hash(example.hash, bytes + offset, added.note_bytes);
    return enlist(examples, &example);
}

ingot_status ig_examples_add(ig_examples *examples, const ingot_dataset_desc *desc,
                             ig_new_example added) {
    if (added.count <= 1)
        return add(examples, desc, added, &(ig_sequence){0});
    ig_sequence *surveys = ig_allocate(added.count, sizeof *surveys);
    ingot_status status = surveys ? add(examples, desc, added, surveys) : INGOT_ERROR_MEMORY;
    free(surveys);
    return status;
}

static ingot_status copy(ig_examples *to, const ig_examples *from, ig_example example) {
    uint64_t offset = ig_spool_size(&to->bytes);
    uint8_t *bytes;
    IG_TRY(ig_spool_extend(&to->bytes, (size_t)example.size, &bytes));
    IG_TRY(ig_spool_read(&from->bytes, example.offset, bytes, (size_t)example.size));
    example.offset = offset;
    return enlist(to, &example);
}

ingot_status ig_examples_move(ig_examples *to, ig_examples *from) {
    for (size_t i = 0; i < from->summary.examples; i++) {
        ig_example example;
        IG_TRY(ig_examples_at(from, i, &example));
        IG_TRY(copy(to, from, example));
    }
    to->summary.dropped += from->summary.dropped;
    to->summary.marked += from->summary.marked;
    to->summary.pairs += from->summary.pairs;
    if (from->summary.system)
        to->summary.system = from->summary.system;
    ig_examples_undo(from, &(ig_examples){0});
    return INGOT_OK;
}

// What a summary says of the records that were read, without the examples that they gave.
static ingot_dataset_info without_examples(ingot_dataset_info summary) {
    return (ingot_dataset_info){.dropped = summary.dropped,
                                .system = summary.system,
                                .marked = summary.marked,
                                .pairs = summary.pairs,
                                .max_length = summary.max_length,
                                .unused_keys = summary.unused_keys,
                                .objective = summary.objective};
}

// The examples that stay get a new list, and their bytes stay where they are.
ingot_status ig_examples_split(ig_examples *from, const bool *flags, ig_examples *to) {
    ig_examples kept = {.summary = without_examples(from->summary)};
    ingot_status status = INGOT_OK;
    for (size_t i = 0; i < from->summary.examples && !status; i++) {
        ig_example example;
        status = ig_examples_at(from, i, &example);
        if (!status)
            status = flags[i] ? copy(to, from, example) : enlist(&kept, &example);
    }
    ig_spool_free(status ? &kept.list : &from->list);
    if (!status)
        *from = (ig_examples){kept.list, from->bytes, kept.summary, kept.most_sequences};
    return status;
}

// Adds an example again, from the bytes that `examples` already has. `room` is for its ids,
// labels and note, and `sequences` for the places of those.
static ingot_status add_again(ig_examples *examples, const ingot_dataset_desc *desc,
                              const ig_example *example, int32_t *room,
                              ig_labelled_ids *sequences) {
    for (size_t i = 0; i < example->sequences; i++) {
        ig_sequence sequence;
        IG_TRY(ig_examples_sequence(examples, example, i, &sequence));
        IG_TRY(ig_examples_read(examples, &sequence, room, room + sequence.length));
        sequences[i] = (ig_labelled_ids){room, room + sequence.length, sequence.length};
        room += 2 * (size_t)sequence.length;
    }
    IG_TRY(ig_examples_read_note(examples, example, room));
    return ig_examples_add(examples, desc,
                           (ig_new_example){sequences, example->sequences, example->cut,
                                            example->chat, room, (size_t)example->note_bytes,
                                            (ig_example_kind)example->kind, (size_t)example->file,
                                            (size_t)example->line});
}

static ingot_status enlist_cut(ig_examples *examples, const ingot_dataset_desc *desc,
                               const ig_example *example) {
    if (example->longest <= desc->max_length)
        return enlist(examples, example);
    int32_t *room = ig_allocate((size_t)(2 * example->tokens + example->note_bytes), sizeof *room);
    ig_labelled_ids *sequences = ig_allocate(example->sequences, sizeof *sequences);
    ingot_status status = room && sequences ? add_again(examples, desc, example, room, sequences)
                                            : INGOT_ERROR_MEMORY;
    free(room);
    free(sequences);
    return status;
}

ingot_status ig_examples_cut(ig_examples *examples, const ingot_dataset_desc *desc) {
    if (examples->summary.longest <= (size_t)desc->max_length)
        return INGOT_OK;
    ig_examples kept = {.bytes = examples->bytes, .summary = without_examples(examples->summary)};
    ingot_status status = INGOT_OK;
    for (size_t i = 0; i < examples->summary.examples && !status; i++) {
        ig_example example;
        status = ig_examples_at(examples, i, &example);
        if (!status)
            status = enlist_cut(&kept, desc, &example);
    }
    examples->bytes = kept.bytes;
    ig_spool_free(status ? &kept.list : &examples->list);
    if (!status)
        *examples = kept;
    return status;
}

void ig_examples_undo(ig_examples *examples, const ig_examples *earlier) {
    ig_spool_cut(&examples->list, ig_spool_size(&earlier->list));
    ig_spool_cut(&examples->bytes, ig_spool_size(&earlier->bytes));
    examples->summary = earlier->summary;
    examples->most_sequences = earlier->most_sequences;
}

void ig_examples_free(ig_examples *examples) {
    ig_spool_free(&examples->list);
    ig_spool_free(&examples->bytes);
}

ingot_status ig_examples_at(const ig_examples *examples, size_t index, ig_example *example) {
    return ig_spool_read(&examples->list, (uint64_t)index * sizeof *example, example,
                         sizeof *example);
}

ingot_status ig_examples_sequence(const ig_examples *examples, const ig_example *example,
                                  size_t index, ig_sequence *sequence) {
    IG_TRY(ig_spool_read(&examples->bytes, example->offset + index * sizeof *sequence, sequence,
                         sizeof *sequence));
    sequence->offset += example->offset;
    return INGOT_OK;
}

ingot_status ig_examples_read_note(const ig_examples *examples, const ig_example *example,
                                   void *note) {
    return ig_spool_read(&examples->bytes, example->offset + example->size - example->note_bytes,
                         note, (size_t)example->note_bytes);
}

// Reads a sequence's ids, or with `offset` past those, its given labels as they are stored.
static ingot_status read_numbers(const ig_spool *spool, const ig_sequence *sequence,
                                 uint64_t offset, int32_t *numbers) {
    uint8_t bytes[READ_BYTES];
    size_t width = sequence->width;
    for (size_t done = 0, count; done < sequence->length; done += count) {
        count = IG_MIN(sequence->length - done, READ_BYTES / width);
        IG_TRY(ig_spool_read(spool, offset + done * width, bytes, count * width));
        for (size_t i = 0; i < count; i++)
            numbers[done + i] = (int32_t)get(bytes, i, width);
    }
    return INGOT_OK;
}

static ingot_status apply_mask(const ig_spool *spool, uint64_t offset, int32_t *labels,
                               size_t length) {
    uint8_t bits[READ_BYTES];
    for (size_t done = 0, count; done < length; done += count) {
        count = IG_MIN(length - done, 8 * sizeof bits);
        IG_TRY(ig_spool_read(spool, offset + done / 8, bits, ig_divide_up(count, 8)));
        for (size_t i = 0; i < count; i++)
            if (!(bits[i / 8] >> i % 8 & 1))
                labels[done + i] = INGOT_IGNORE_LABEL;
    }
    return INGOT_OK;
}

ingot_status ig_examples_read(const ig_examples *examples, const ig_sequence *sequence,
                              int32_t *ids, int32_t *labels) {
    const ig_spool *spool = &examples->bytes;
    uint64_t rest = sequence->offset + (uint64_t)sequence->length * sequence->width;
    if (ids)
        IG_TRY(read_numbers(spool, sequence, sequence->offset, ids));
    if (!labels)
        return INGOT_OK;
    if (sequence->label_form == LABELS_GIVEN) {
        IG_TRY(read_numbers(spool, sequence, rest, labels));
        for (size_t i = 0; i < sequence->length; i++)
            labels[i] = labels[i] ? (int32_t)((uint32_t)labels[i] - 1) : INGOT_IGNORE_LABEL;
        return INGOT_OK;
    }
    if (ids)
        memcpy(labels, ids, sequence->length * sizeof *ids);
    else
        IG_TRY(read_numbers(spool, sequence, sequence->offset, labels));
    return sequence->label_form == LABELS_MASKED ? apply_mask(spool, rest, labels, sequence->length)
                                                 : INGOT_OK;
}
