#include "command.h"
#include "platform.h"
#include "training.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct sequence {
    int32_t *ids, *labels;
    size_t length;
    size_t example, place, count; // it is at `place` among the `count` sequences of that example
} sequence;

static void print_numbers(const char *before, const int32_t *numbers, size_t count) {
    fputs(before, stdout);
    for (size_t i = 0; i < count; i++)
        printf("%s%" PRId32, i ? ", " : "", numbers[i]);
}

// Nothing comes before a sequence's first token, so it cannot be predicted whatever its label.
static bool is_trained(const sequence *shown, size_t position) {
    return position > 0 && shown->labels[position] != INGOT_IGNORE_LABEL;
}

static bool has_colour(FILE *stream) {
    const char *refusal = getenv("NO_COLOR");
    return is_terminal(stream) && !(refusal && refusal[0]);
}

// Without a decoder, it shows the ids.
static outcome print_span(ingot_decoder *decoder, const sequence *shown, size_t start, size_t end) {
    bool trained = is_trained(shown, start);
    bool coloured = trained && has_colour(stdout);
    printf("%s%s%s", !decoder && start ? " " : "", coloured ? "\033[32m" : "", trained ? "[[" : "");
    if (decoder) {
        const char *text;
        size_t bytes;
        TRY(check(ingot_decoder_push(decoder, shown->ids + start, end - start, end == shown->length,
                                     &text, &bytes)));
        write_text(stdout, text, bytes);
    } else {
        print_numbers("", shown->ids + start, end - start);
    }
    printf("%s%s", trained ? "]]" : "", coloured ? "\033[0m" : "");
    return SUCCESS;
}

static outcome print_marked(ingot_decoder *decoder, const sequence *shown) {
    size_t targets = 0;
    for (size_t i = 0; i < shown->length; i++)
        targets += is_trained(shown, i);
    printf("%s--- example %zu", shown->example || shown->place ? "\n" : "", shown->example + 1);
    if (shown->count > 1)
        printf(", sequence %zu of %zu", shown->place + 1, shown->count);
    print(": %s, %s trained on", counted(shown->length, "token").text, number_text(targets).text);
    for (size_t start = 0, end = 1; end <= shown->length; end++) {
        if (end < shown->length && is_trained(shown, end) == is_trained(shown, start))
            continue;
        TRY(print_span(decoder, shown, start, end));
        start = end;
    }
    putchar('\n');
    return SUCCESS;
}

// No token of a text to classify or embed is a target. Its labels mark the type id 1.
static outcome print_whole_text(const session *run, ingot_decoder *decoder, sequence *shown) {
    static const char *const ROLES[] = {"anchor", "positive", "negative"};
    char label[INGOT_LABEL_SIZE];
    bool labelled = ingot_dataset_get_info(run->data)->objective == INGOT_OBJECTIVE_CLASSIFY;
    if (labelled)
        TRY(check(ingot_dataset_read_label(run->data, shown->example, label, sizeof label)));
    const char *role = labelled ? label : ROLES[MIN(shown->place, COUNT(ROLES) - 1)];
    bool first = !shown->example && !shown->place;
    if (!run->flags.json.given) {
        print("%s--- example %zu, %s%s: %s", first ? "" : "\n", shown->example + 1,
              labelled ? "of the class " : "", role, counted(shown->length, "token").text);
        TRY(print_span(decoder, shown, 0, shown->length));
        putchar('\n');
        return SUCCESS;
    }
    for (size_t i = 0; i < shown->length; i++)
        shown->labels[i] = shown->labels[i] != INGOT_IGNORE_LABEL;
    printf("%s{\"example\": %zu, \"%s\": ", first ? "" : ",\n", shown->example + 1,
           labelled ? "label" : "role");
    json_t *text = json_string(role);
    int failed = json_dumpf(text, stdout, JSON_ENCODE_ANY | JSON_ENSURE_ASCII);
    json_decref(text);
    print_numbers(", \"input_ids\": [", shown->ids, shown->length);
    print_numbers("], \"token_type_ids\": [", shown->labels, shown->length);
    fputs("]}", stdout);
    return failed ? fail("cannot write the result") : SUCCESS;
}

// The JSON is written as it goes, since a data set may be far larger than jansson could hold.
static void print_as_json(const sequence *shown) {
    fputs(shown->example || shown->place ? ",\n{" : "{", stdout);
    if (shown->count > 1)
        printf("\"example\": %zu, ", shown->example + 1);
    print_numbers("\"input_ids\": [", shown->ids, shown->length);
    print_numbers("], \"labels\": [", shown->labels, shown->length);
    fputs("]}", stdout);
}

static outcome print_examples(const session *run, ingot_decoder *decoder, sequence *shown) {
    bool json = run->flags.json.given;
    int64_t count = (int64_t)ingot_dataset_get_info(run->data)->examples;
    count = MIN(count, whole_or(run->flags.limit, count));
    fputs(json ? "[" : "", stdout);
    for (shown->example = 0; shown->example < (size_t)count; shown->example++) {
        TRY(check(ingot_dataset_count_sequences(run->data, shown->example, &shown->count)));
        for (shown->place = 0; shown->place < shown->count; shown->place++) {
            TRY(check(ingot_dataset_read_sequence(run->data, shown->example, shown->place,
                                                  shown->ids, shown->labels, &shown->length)));
            if (reads_whole_texts(run->data))
                TRY(print_whole_text(run, decoder, shown));
            else if (json)
                print_as_json(shown);
            else
                TRY(print_marked(decoder, shown));
        }
    }
    fputs(json ? "]\n" : "", stdout);
    return SUCCESS;
}

static outcome tokenize(session *run) {
    TRY(open_host(run));
    TRY(open_model(run, false));
    TRY(load_data(run));
    const ingot_tokenizer *tokenizer = ingot_model_tokenizer(run->model);
    ingot_decoder *decoder = NULL;
    if (tokenizer)
        TRY(check(ingot_decoder_new(tokenizer, NULL, &decoder)));
    size_t longest = ingot_dataset_get_info(run->data)->longest;
    int32_t *room = calloc(2 * longest, sizeof *room);
    outcome result = room ? print_examples(run, decoder, &(sequence){room, room + longest})
                          : fail("out of memory");
    free(room);
    ingot_decoder_free(decoder);
    return result;
}

const command tokenize_command = {
    .name = "tokenize",
    .bit = TOKENIZE,
    .summary = "Show data as training will see it",
    .details = "The spans that are trained on are marked [[like this]]. No weights are downloaded.",
    .example = "--model openai-community/gpt2 --data pairs.jsonl --limit 3",
    .run = tokenize,
};
