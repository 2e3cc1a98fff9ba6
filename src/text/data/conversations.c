// One message a row, as help desks export. Rows of different conversations may alternate, so all
// of them are held until the file ends.
#include "text/chat.h"
#include "text/data/records.h"

enum { ID, ROLE, CONTENT, FIELDS };

static const char *field_name(const ingot_dataset_desc *desc, int field) {
    if (field == ROLE)
        return desc->role_field ? desc->role_field : "role";
    if (field == CONTENT)
        return desc->content_field ? desc->content_field : "content";
    return desc->conversation_field;
}

bool ig_is_message_row(const ingot_dataset_desc *desc, const json_t *row) {
    static const char *const FLAGS[FIELDS] = {"conversation", "role", "content"};
    for (int field = 0; field < FIELDS; field++) {
        if (!ig_field(row, field_name(desc, field))) {
            ig_error_set("there is no field '%s' (the fields are: %s); name it with --%s-field",
                         field_name(desc, field), ig_key_list(row).text, FLAGS[field]);
            return false;
        }
    }
    return true;
}

// Whoever is neither the assistant nor the system is the user.
static const char *role_of(const ingot_dataset_desc *desc, ig_slice speaker) {
    const char *known = ig_chat_role(speaker);
    if (desc->assistant_role && ig_slice_names(speaker, desc->assistant_role))
        return "assistant";
    if (known && (ig_slice_is(ig_slice_of(known), "system") || !desc->assistant_role))
        return known;
    return "user";
}

// A message's content is a list of parts, to which its speaker's next rows are added.
static bool add_part(json_t *messages, const char *role, ig_slice text) {
    json_t *last = json_array_get(messages, json_array_size(messages) - 1);
    if (!ig_slice_is(ig_json_member(last, "role"), role))
        return !json_array_append_new(
            messages, json_pack("{ss s[s%]}", "role", role, "content", text.data, text.length));
    json_t *parts = json_object_get(last, "content");
    return !json_array_append_new(parts, json_string("\n")) &&
           !json_array_append_new(parts, json_stringn(text.data, text.length));
}

static ingot_status add_row(ig_conversations *all, const ingot_dataset_desc *desc,
                            const ig_string *fields, size_t line) {
    ig_slice id = ig_slice_trim(ig_string_slice(&fields[ID]));
    ig_slice speaker = ig_slice_trim(ig_string_slice(&fields[ROLE]));
    if (fields[CONTENT].length == 0)
        return INGOT_OK; // an attachment, or a change of status
    if (id.length == 0 || speaker.length == 0)
        return ig_fail(INGOT_ERROR_FORMAT, "'%s' is empty; fill it in on every row",
                       field_name(desc, id.length == 0 ? ID : ROLE));
    if (!all->by_id) {
        all->by_id = json_object();
        all->roles = json_object();
    }
    if (!json_object_getn(all->by_id, id.data, id.length) &&
        json_object_setn_new(all->by_id, id.data, id.length,
                             json_pack("{s[] sI}", "messages", "line", (json_int_t)line)))
        return ig_fail_memory();
    json_t *messages =
        json_object_get(json_object_getn(all->by_id, id.data, id.length), "messages");
    const char *role = role_of(desc, speaker);
    all->answered |= ig_slice_is(ig_slice_of(role), "assistant");
    if (json_object_setn_new(all->roles, speaker.data, speaker.length, json_null()) ||
        !add_part(messages, role, ig_string_slice(&fields[CONTENT])))
        return ig_fail_memory();
    return INGOT_OK;
}

ingot_status ig_conversations_add(ig_conversations *all, const ingot_dataset_desc *desc,
                                  const json_t *row, size_t line) {
    if (!ig_is_message_row(desc, row))
        return INGOT_ERROR_FORMAT;
    ig_string fields[FIELDS] = {{0}};
    ingot_status status = INGOT_OK;
    for (int field = 0; field < FIELDS && !status; field++) {
        const char *name = field_name(desc, field);
        status = ig_append_field_text(&fields[field], ig_field(row, name), name);
    }
    if (!status)
        status = add_row(all, desc, fields, line);
    for (int field = 0; field < FIELDS; field++)
        ig_string_free(&fields[field]);
    return status;
}

ingot_status ig_conversations_finish(ig_conversations *all) {
    all->next = json_object_iter(all->by_id);
    if (all->answered || !all->next)
        return INGOT_OK;
    return ig_fail(INGOT_ERROR_FORMAT,
                   "no row is the assistant's (the roles are: %s); name its role with "
                   "--assistant-role",
                   ig_key_list(all->roles).text);
}

void ig_conversations_next(ig_conversations *all, ig_record *record) {
    enum { USUAL_MESSAGE_BYTES = 256 };
    *record = (ig_record){0};
    if (!all->next)
        return;
    record->object = json_incref(json_object_iter_value(all->next));
    record->line = (size_t)json_integer_value(json_object_get(record->object, "line"));
    record->bytes =
        USUAL_MESSAGE_BYTES * json_array_size(json_object_get(record->object, "messages"));
    all->next = json_object_iter_next(all->by_id, all->next);
}

void ig_conversations_free(ig_conversations *all) {
    json_decref(all->by_id);
    json_decref(all->roles);
}
