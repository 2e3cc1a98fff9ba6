// A Modelfile for Ollama. Its templates are Go's, so the model's Jinja is not translated: it is
// rendered around marker words, and the text between them is what the Go template writes.
#include "lm/gguf/export.h"

#include "text/chat.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MARKER "IngotMarker"

enum { MOST_MESSAGES = 5 };

// A chat, rendered to where an answer begins, and cut at its messages.
typedef struct sample {
    ig_string text;
    ig_slice around[MOST_MESSAGES + 1]; // what comes before each message, and after the last
} sample;

// `roles` has a letter a message. Fails if the template refuses the chat, or drops or repeats a
// message.
static ingot_status render(const ingot_tokenizer *tokenizer, const char *roles, sample *out) {
    size_t count = strlen(roles);
    ingot_message messages[MOST_MESSAGES];
    for (size_t i = 0; i < count; i++) {
        const char *other = roles[i] == 's' ? "system" : "assistant";
        messages[i] = (ingot_message){roles[i] == 'u' ? "user" : other, MARKER};
    }
    json_t *list;
    IG_TRY(ig_chat_messages(messages, count, &list));
    ingot_status status = ig_chat_render(tokenizer, list, NULL, true, &out->text);
    json_decref(list);
    IG_TRY(status);
    ig_slice text = ig_string_slice(&out->text);
    // Ollama adds the start token itself wherever the tokenizer does.
    if (tokenizer->prefix.count) {
        ig_slice start =
            ig_vocabulary_spelling(&tokenizer->bpe.vocabulary, tokenizer->prefix.items[0]);
        text = ig_slice_from(text, ig_slice_starts(text, start) ? start.length : 0);
    }
    for (size_t i = 0; i <= count; i++) {
        size_t at = ig_slice_find(text, 0, ig_slice_of(MARKER));
        if ((at == IG_NOWHERE) != (i == count))
            return ig_fail(INGOT_ERROR_UNSUPPORTED, "it does not write each message once");
        out->around[i] = i < count ? ig_slice_part(text, 0, at) : text;
        text = i < count ? ig_slice_from(text, at + strlen(MARKER)) : text;
    }
    return INGOT_OK;
}

// The first failure sticks.
typedef struct writing {
    ig_string text;
    ingot_status status;
} writing;

static void put_slice(writing *out, ig_slice text) {
    if (!out->status)
        out->status = ig_string_append_as(&out->text, text, 0);
}

static void put(writing *out, const char *text) {
    put_slice(out, ig_slice_of(text));
}

// Writes `code`, and then `text` as a Go string, in which no quote or brace can end anything.
static void put_literal(writing *out, const char *code, ig_slice text) {
    put(out, code);
    put(out, "{{ \"");
    for (size_t i = 0; i < text.length; i++) {
        unsigned char c = (unsigned char)text.data[i];
        char spelled[8] = {(char)c};
        if (c < ' ' || c == '"' || c == '\\')
            snprintf(spelled, sizeof spelled, c == '\n' ? "\\n" : "\\x%02x", c);
        put(out, spelled);
    }
    put(out, "\" }}");
}

// `turns` is of five messages from the user's on; `briefed`, if any, of a system prompt and one.
static void put_turns(writing *out, const sample *turns, const sample *briefed) {
    put(out, "TEMPLATE \"\"\"");
    if (briefed) {
        put_literal(out, "{{ if .System }}", briefed->around[0]);
        put_literal(out, "{{ .System }}", briefed->around[1]);
    }
    put_literal(out, briefed ? "\n{{- else }}" : "", turns->around[0]);
    put(out, briefed ? "{{ end }}" : "");
    put(out, "\n{{- range $i, $_ := .Messages }}{{ $last := eq (len (slice $.Messages $i)) 1 }}");
    put_literal(out, "\n{{- if and (eq .Role \"user\") $last }}{{ .Content }}", turns->around[5]);
    put_literal(out, "\n{{- else if eq .Role \"user\" }}{{ .Content }}", turns->around[1]);
    put_literal(out, "\n{{- else if eq .Role \"assistant\" }}{{ .Content }}{{ if not $last }}",
                turns->around[2]);
    put(out, "{{ end }}\n{{- end }}{{ end }}\"\"\"\n");
}

static ingot_status sample_turns(const ingot_tokenizer *tokenizer, sample *single, sample *turns) {
    IG_TRY(render(tokenizer, "u", single));
    IG_TRY(render(tokenizer, "uauau", turns));
    const ig_slice *around = turns->around;
    if (!ig_slice_equal(single->around[0], around[0]) ||
        !ig_slice_equal(single->around[1], around[5]) || !ig_slice_equal(around[1], around[3]) ||
        !ig_slice_equal(around[2], around[4]))
        return ig_fail(INGOT_ERROR_UNSUPPORTED, "it does not write every turn alike");
    return INGOT_OK;
}

static ingot_status put_template(writing *out, const ingot_tokenizer *tokenizer, bool has_system) {
    sample single = {0};
    sample turns = {0};
    sample briefed = {0};
    ingot_status status = sample_turns(tokenizer, &single, &turns);
    if (status) {
        ig_log(INGOT_LOG_WARNING, "the Modelfile leaves the chat template to Ollama: %s",
               ingot_error_message());
        status = INGOT_OK;
    } else {
        ingot_status system = render(tokenizer, "su", &briefed);
        put_turns(out, &turns, system ? NULL : &briefed);
        if (system && has_system)
            status = ig_fail_in(system, "the chat template takes no system prompt");
    }
    ig_string_free(&single.text);
    ig_string_free(&turns.text);
    ig_string_free(&briefed.text);
    return status;
}

// A Modelfile has no escapes, so a value must not hold what would end it.
static void put_value(writing *out, const char *command, ig_slice value) {
    if (ig_slice_find(value, 0, ig_slice_of("\"\"\"")) != IG_NOWHERE && !out->status)
        out->status = ig_fail(INGOT_ERROR_UNSUPPORTED,
                              "a Modelfile's %s cannot hold three quotes in a row", command);
    if (ig_slice_ends(value, ig_slice_of("\"")) && !out->status)
        out->status =
            ig_fail(INGOT_ERROR_UNSUPPORTED, "a Modelfile's %s cannot end in a quote", command);
    put(out, command);
    put(out, " \"\"\"");
    put_slice(out, value);
    put(out, "\"\"\"\n");
}

ingot_status ig_modelfile_text(const ingot_model *model, const char *name, const char *system,
                               char **text) {
    const ingot_tokenizer *tokenizer = model->tokenizer;
    if (system && !tokenizer->info.chat_template)
        return ig_fail(INGOT_ERROR_ARGUMENT, "a system prompt needs a chat template");
    writing out = {0};
    put(&out, "FROM ./");
    put(&out, name);
    put(&out, "\n");
    ingot_status status = INGOT_OK;
    if (tokenizer->info.chat_template)
        status = put_template(&out, tokenizer, system != NULL);
    else
        put(&out, "TEMPLATE \"\"\"{{ .Prompt }}\"\"\"\n");
    if (system)
        put_value(&out, "SYSTEM", ig_slice_of(system));
    const ig_vocabulary *vocabulary = &tokenizer->bpe.vocabulary;
    for (size_t i = 0; i < model->stop_ids.count; i++)
        if (ig_vocabulary_has(vocabulary, model->stop_ids.items[i]))
            put_value(&out, "PARAMETER stop",
                      ig_vocabulary_spelling(vocabulary, model->stop_ids.items[i]));
    put(&out, "# Ollama's default penalty would change the answers that the model was taught.\n"
              "PARAMETER repeat_penalty 1\n");
    status = status ? status : out.status;
    *text = status ? NULL : ig_format("%s", out.text.data);
    ig_string_free(&out.text);
    return status || *text ? status : INGOT_ERROR_MEMORY;
}
