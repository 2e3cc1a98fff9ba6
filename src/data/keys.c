#include "data/keys.h"

#include <string.h>

enum {
    MOST_NOTED = 24,
    IN_MESSAGE = IG_IN_ANSWER | IG_IN_PROMPT,
    IN_ANY_TEXT = IG_IN_TEXT | IG_IN_NAMED_TEXT,
    IN_WORDS = IN_ANY_TEXT | IG_IN_EXCHANGE | IN_MESSAGE, // ids already hold their context
    ANYWHERE = IN_WORDS | IG_IN_IDS,
};

// Takes the next of the words in `*list`, which have `between` between them.
static ig_slice next_word(ig_slice *list, char between) {
    const char *end = memchr(list->data, between, list->length);
    ig_slice word = ig_slice_part(*list, 0, end ? (size_t)(end - list->data) : list->length);
    *list = ig_slice_from(*list, word.length + (end != NULL));
    return word;
}

bool ig_is_ignored(const ig_keys *keys, const char *key) {
    ig_slice name = ig_slice_trim(ig_slice_of(key));
    for (ig_slice rest = ig_slice_of(keys->ignored ? keys->ignored : ""); rest.length > 0;)
        if (ig_same_name(ig_slice_trim(next_word(&rest, ',')), name))
            return true;
    return false;
}

ig_fields ig_open_fields(const ig_keys *keys, json_t *object) {
    for (void *at = keys->ignored ? json_object_iter(object) : NULL; at;) {
        const char *key = json_object_iter_key(at);
        at = json_object_iter_next(object, at);
        if (ig_is_ignored(keys, key))
            json_object_del(object, key);
    }
    return (ig_fields){object};
}

ingot_status ig_note_unused(const ig_keys *keys, const char *key) {
    if (json_object_size(keys->unused) > MOST_NOTED || json_object_get(keys->unused, key))
        return INGOT_OK;
    return json_object_set_new_nocheck(keys->unused, key, json_false()) ? ig_fail_memory()
                                                                        : INGOT_OK;
}

ingot_status ig_move_unused(json_t *to, json_t *from) {
    IG_EACH_MEMBER(member, from)
        IG_TRY(ig_note_unused(&(ig_keys){.unused = to}, member.key));
    json_object_clear(from);
    return INGOT_OK;
}

ingot_status ig_list_unused(const json_t *unused, char **list) {
    ig_writing out = {0};
    size_t count = 0;
    IG_EACH_MEMBER(member, unused) {
        const char *name = count == MOST_NOTED ? "and more"
                           : member.key[0]     ? member.key
                                               : "(no name)";
        ig_put(&out, "%s%s", count++ > 0 ? ", " : "", ig_excerpt(ig_slice_of(name)).text);
    }
    *list = out.text.data;
    return out.status;
}

// Marks

typedef struct mark {
    const char *name;
    bool inverted;     // true means that it is not trained
    bool answers_only; // the tools that define it read it on no other turn
} mark;

// 1 or 0, or -1 for any other value. A table's cells are strings.
static int truth_of(const json_t *value, bool words_only) {
    static const char *const SPELLINGS[] = {"false", "true", "no", "yes", "0", "1", "0.0", "1.0"};
    if (json_is_boolean(value))
        return json_is_true(value);
    if (json_is_number(value) && !words_only)
        return json_number_value(value) == 1 ? 1 : json_number_value(value) == 0 ? 0 : -1;
    for (int i = 0; i < (words_only ? 2 : (int)IG_COUNT(SPELLINGS)); i++)
        if (ig_slice_names(ig_json_slice(value), SPELLINGS[i]))
            return i % 2;
    return -1;
}

static ingot_status apply_mark(const ig_keys *keys, const mark *kind, int truth, ig_key_place place,
                               bool *trained) {
    if (truth < 0)
        return ig_fail(INGOT_ERROR_UNSUPPORTED,
                       "'%s' is not 0, 1, true or false, and Ingot trains on an answer fully or "
                       "not at all; change it, or train on all alike with `ignore_keys` %s",
                       kind->name, kind->name);
    bool wanted = truth != kind->inverted;
    *trained &= wanted;
    if (!wanted || place != IG_IN_PROMPT)
        return INGOT_OK;
    if (kind->answers_only)
        return ig_note_unused(keys, kind->name);
    return ig_fail(INGOT_ERROR_UNSUPPORTED,
                   "'%s' asks to train on a turn that is not the assistant's, which Ingot does not "
                   "do; remove it from this turn, or train on every answer with `ignore_keys` %s",
                   kind->name, kind->name);
}

ingot_status ig_take_marks(const ig_keys *keys, ig_fields *fields, ig_key_place place,
                           bool *trained) {
    static const mark MARKS[] = {
        {"weight", .answers_only = true},
        {"loss", .answers_only = true},
        {"loss_scale", .answers_only = true},
        {"loss_weight"},
        {"train"},
        {"training"},
        {"trainable"},
        {"masked", .inverted = true},
        {"kto_tag"},
    };
    for (size_t i = 0; i < IG_COUNT(MARKS); i++) {
        const json_t *value = ig_take(fields, MARKS[i].name);
        if (!ig_is_blank(value))
            IG_TRY(apply_mark(keys, &MARKS[i], truth_of(value, false), place, trained));
    }
    // True or false beside an answer says whether it is good. Any other label is a class.
    int good = truth_of(ig_peek(fields, "label"), true);
    if (good < 0 || !(place & (IG_IN_EXCHANGE | IN_MESSAGE)))
        return INGOT_OK;
    (void)ig_take(fields, "label");
    return apply_mark(keys, &(mark){"label"}, good, place, trained);
}

// Keys that stop the run

typedef enum meaning {
    PREFERENCE,
    RATING,
    LABEL,
    MEDIA,
    MARK,
    CONTEXT,
    EXCHANGE,
    HARMLESS
} meaning;

// What each is, and the first remedy.
static const char *const ADVICE[] = {
    [PREFERENCE] =
        "belongs to preference pairs, which `objective` dpo trains on if they have 'chosen' "
        "and 'rejected'; to train on the better answers alone, name the keys with `prompt_field` "
        "and `completion_field` "
        "(or `text_field` for one that holds a whole chat), and the worse ones with "
        "`ignore_keys`",
    [RATING] = "seems to say how good an answer is, and every answer would be trained on alike; "
               "remove the bad ones, or give them \"label\": false",
    [LABEL] = "looks like a class to predict, which `objective` classify trains on; to teach the "
              "model to write "
              "it, name the text's key with `prompt_field` and this one with `completion_field`; "
              "if it says whether an answer is good, write it as \"label\": true or false",
    [MEDIA] = "looks like an image, audio or video, and only text can be trained on; remove such "
              "records",
    [MARK] = "looks like a mark of what to train on, and Ingot does not read it here; mark whole "
             "answers with \"weight\": 0, or give 'segments' or 'labels'",
    [CONTEXT] = "looks like context that the answer needs, and it would not reach the model; put "
                "it in the prompt or the messages ('system', 'history', 'tools', 'documents' and "
                "'reasoning' are read beside a prompt with `chat`)",
    [EXCHANGE] = "looks like a prompt or an answer, and it would not be trained on; name the "
                 "two with `prompt_field` and `completion_field`",
};

// The first row that matches decides. A name also matches its plural, and a * stands for any
// other words before or after it.
static const struct {
    meaning meaning;
    unsigned places;
    const char *names;
} STOPS[] = {
    {PREFERENCE, ANYWHERE, "*chosen* *rejected* *preferred_output *preferred_completion"},
    {RATING, IG_IN_EXCHANGE | IG_IN_ANSWER,
     "preference reward rating desirable correct is_correct corrected thumbs*"},
    {LABEL, ANYWHERE, "*label label_id label_text label_name"},
    {LABEL, IN_ANY_TEXT, "class target sentiment intent"},
    {MEDIA, ANYWHERE,
     "*image img *audio *video pixel_value image_url image_path image_file audio_url audio_path "
     "audio_file video_url video_path video_file"},
    {MARK, ANYWHERE,
     "*mask sample_weight token_weight weights loss_weights *train_detail *training_detail "
     "train_on* do_train should_train compute_loss no_loss"},
    {CONTEXT, IN_WORDS,
     "*context *history *document doc *passage article input choice option system system_prompt "
     "system_message system_instruction tool function tool_call function_call reasoning "
     "reasoning_content thinking chat_template_kwargs"},
    {EXCHANGE, IG_IN_TEXT,
     "prompt instruction question query completion output response answer summary conversation"},
};

static bool is_gap(char c) {
    return c == '_' || c == '-' || c == ' ' || c == '.';
}

static bool matches(ig_slice key, ig_slice name) {
    bool before = name.data[0] == '*', after = name.data[name.length - 1] == '*';
    name = ig_slice_part(name, before, name.length - after);
    for (size_t start = 0, end = name.length; end <= key.length; start++, end++) {
        if (start > 0 && !(before && is_gap(key.data[start - 1])))
            continue;
        size_t next = end + (end < key.length && (key.data[end] == 's' || key.data[end] == 'S'));
        if (ig_same_name(ig_slice_part(key, start, end), name) &&
            (next == key.length || (after && is_gap(key.data[next]))))
            return true;
    }
    return false;
}

static meaning meaning_of(const char *key, unsigned places) {
    ig_slice trimmed = ig_slice_trim(ig_slice_of(key));
    for (size_t i = 0; i < IG_COUNT(STOPS); i++)
        for (ig_slice rest = ig_slice_of(STOPS[i].names); STOPS[i].places & places && rest.length;)
            if (matches(trimmed, next_word(&rest, ' ')))
                return STOPS[i].meaning;
    return HARMLESS;
}

// Whether any string in `value` holds `text`.
static bool holds(const json_t *value, ig_slice text) {
    for (size_t i = 0; i < json_array_size(value); i++)
        if (holds(json_array_get(value, i), text))
            return true;
    IG_EACH_MEMBER(member, value)
        if (holds(member.value, text))
            return true;
    return json_is_string(value) && ig_slice_find(ig_json_slice(value), 0, text) != IG_NOWHERE;
}

// Data sets often keep the columns that their text or messages were made from.
static bool is_repeated(const ig_fields *fields, const json_t *value) {
    ig_slice text = ig_slice_trim(ig_json_slice(value));
    for (size_t i = 0; i < fields->count && text.length > 0; i++)
        if (holds(json_object_get(fields->object, fields->taken[i]), text))
            return true;
    return json_is_string(value) && text.length == 0;
}

static bool is_word_byte(char c) {
    return c == '_' || ig_is_digit(c) || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z');
}

// A message's other keys go to the template, which reads one as message.key or message['key'].
static bool template_reads(const ig_keys *keys, const char *key) {
    if (!keys->template || !key[0])
        return false;
    for (const char *at = keys->template; (at = strstr(at, key)); at++)
        if (at > keys->template && strchr(".'\"", at[-1]) && !is_word_byte(at[strlen(key)]))
            return true;
    return false;
}

// The keys that stop the run, and the one among them that says most about the record.
typedef struct stoppage {
    meaning meaning;
    const char *key;
    ig_string all;
} stoppage;

static ingot_status check_key(const ig_keys *keys, const ig_fields *fields, ig_key_place place,
                              const char *key, const json_t *value, stoppage *stop) {
    json_t *noted = json_object_get(keys->unused, key); // true once it is known to be harmless
    if (json_is_true(noted))
        return INGOT_OK;
    meaning meant = meaning_of(key, place);
    if ((keys->prompts_only && meant != CONTEXT && meant != MEDIA) ||
        (keys->pairs && meant <= RATING))
        meant = HARMLESS;
    if (meant >= CONTEXT && place & IN_MESSAGE && template_reads(keys, key))
        return INGOT_OK;
    if (meant == HARMLESS && noted && meaning_of(key, ANYWHERE) == HARMLESS)
        return json_object_set_new(keys->unused, key, json_true()) ? ig_fail_memory() : INGOT_OK;
    bool flag = json_is_boolean(value) && (meant == MEDIA || meant == CONTEXT); // as has_image is
    if (meant == HARMLESS || flag || (meant >= CONTEXT && is_repeated(fields, value)))
        return ig_note_unused(keys, key);
    if (meant < stop->meaning) {
        stop->meaning = meant;
        stop->key = key;
    }
    IG_TRY(ig_string_append(&stop->all, ig_slice_of(stop->all.length ? "," : "")));
    return ig_string_append(&stop->all, ig_slice_of(ig_excerpt(ig_slice_of(key)).text));
}

ingot_status ig_check_unused(const ig_keys *keys, const ig_fields *fields, ig_key_place place) {
    if (fields->count == json_object_size(fields->object))
        return INGOT_OK;
    stoppage stop = {HARMLESS};
    ingot_status status = INGOT_OK;
    IG_EACH_MEMBER(member, fields->object)
        if (!status && !ig_is_blank(member.value) && !ig_is_taken(fields, member.key))
            status = check_key(keys, fields, place, member.key, member.value, &stop);
    if (!status && stop.key) {
        const char *quote = strchr(stop.all.data, ' ') ? "\"" : "";
        status = ig_fail(
            INGOT_ERROR_UNSUPPORTED, "'%s' %s; or go on without %s, with `ignore_keys` %s%s%s%s%s",
            ig_excerpt(ig_slice_of(stop.key)).text, ADVICE[stop.meaning],
            strchr(stop.all.data, ',') ? "such keys" : "it", quote,
            keys->ignored ? keys->ignored : "", keys->ignored ? "," : "", stop.all.data, quote);
    }
    ig_string_free(&stop.all);
    return status;
}

ingot_status ig_refuse_preferences(const json_t *record) {
    IG_EACH_MEMBER(member, record)
        if (meaning_of(member.key, IG_IN_IDS) == PREFERENCE)
            return ig_fail(INGOT_ERROR_UNSUPPORTED, "'%s' %s",
                           ig_excerpt(ig_slice_of(member.key)).text, ADVICE[PREFERENCE]);
    return INGOT_OK;
}
