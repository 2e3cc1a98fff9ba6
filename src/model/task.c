// Which head a model has: a classifier's with its classes, an embedding model's, or neither.
#include "model/model.h"

#include "text/tokenizer/tokenizer.h"

#include <stdlib.h>

void ig_task_state_free(ig_task_state *state) {
    json_decref(state->classes);
    json_decref(state->class_ids);
    json_decref(state->sentence_config);
    free(state->names.items);
    ig_names_free(&state->dense_files);
}

static bool is_number(const char *name) {
    return *name && !name[strspn(name, "-0123456789")];
}

static ingot_status add_class_id(json_t *ids, const char *name, size_t id) {
    if (json_object_get(ids, name))
        return INGOT_OK;
    return json_object_set_new(ids, name, json_integer((json_int_t)id)) ? ig_fail_memory()
                                                                        : INGOT_OK;
}

// Data may give a class by its index, unless a name is a number too.
static ingot_status set_classes(ig_task_state *state, json_t *names) {
    json_decref(state->classes);
    json_decref(state->class_ids);
    state->classes = json_incref(names);
    state->class_ids = json_object();
    state->names.count = 0;
    bool numbered = false;
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        numbered |= is_number(name);
        IG_TRY(IG_PUSH(&state->names, name));
        IG_TRY(add_class_id(state->class_ids, name, i));
    }
    for (size_t i = 0; i < state->names.count && !numbered; i++)
        IG_TRY(add_class_id(state->class_ids, ig_text_of("%zu", i).text, i));
    return INGOT_OK;
}

int64_t ig_model_find_class(const ingot_model *model, ig_slice name) {
    const json_t *id = json_object_getn(model->task.class_ids, name.data, name.length);
    for (size_t i = 0; !id && i < model->task.names.count; i++)
        if (ig_slice_names(name, model->task.names.items[i]))
            return (int64_t)i;
    return id ? json_integer_value(id) : -1;
}

bool ig_model_picks_one_class(const ingot_model *model) {
    ig_slice problem = ig_json_member(model->json, "problem_type");
    bool declared = problem.length == 0 || ig_slice_is(problem, "single_label_classification");
    return model->task.names.count > 1 && (declared || model->task.fresh);
}

// transformers needs one to find the end of each text in a decoder's batch.
static int64_t find_padding_id(const ingot_model *model, const json_t *labels) {
    const json_t *id = json_object_get(labels, "pad_token_id");
    id = json_is_integer(id) ? id : json_object_get(model->json, "pad_token_id");
    if (json_is_integer(id) || !model->tokenizer)
        return json_is_integer(id) ? json_integer_value(id) : -1;
    ig_slice name = ig_token_content(json_object_get(model->tokenizer->config, "pad_token"));
    return name.length > 0 ? ig_tokenizer_find(model->tokenizer, name) : model->tokenizer->info.end;
}

static ingot_status set_task(ingot_model *model, ig_task task) {
    ig_config *config = &model->network.config;
    if (config->multimodal)
        return ig_fail(INGOT_ERROR_UNSUPPORTED,
                       "a multimodal model cannot classify or embed; use a model of text alone");
    config->task = task;
    config->tied = true; // there is no second table of tokens
    return INGOT_OK;
}

static ingot_status set_classifier(ingot_model *model, json_t *names, const json_t *labels) {
    ig_config *config = &model->network.config;
    config->classifier.layers[config->classifier.count - 1].outputs =
        (int64_t)json_array_size(names);
    config->padding_id = find_padding_id(model, labels);
    IG_TRY(set_classes(&model->task, names));
    return set_task(model, IG_TASK_CLASSIFY);
}

// `count` is that of the classes, or 0 to take it from `labels` as transformers does.
static ingot_status read_classes(ingot_model *model, const json_t *labels, int64_t count) {
    ig_settings settings = {labels};
    const json_t *given = ig_setting(&settings, "id2label");
    int64_t listed = (int64_t)json_object_size(given);
    count = count ? count : listed ? listed : ig_setting_count(&settings, "num_labels", 1, 2);
    IG_TRY(settings.status);
    if (count > IG_MOST_CLASSES)
        return ig_fail(INGOT_ERROR_UNSUPPORTED, "the model has over %d classes", IG_MOST_CLASSES);
    json_t *names = json_array();
    ingot_status status = INGOT_OK;
    for (int i = 0; i < count && !status; i++) {
        json_t *name = json_object_get(given, ig_text_of("%d", i).text);
        if (listed == count && !json_is_string(name) && !json_is_integer(name))
            status = ig_fail(INGOT_ERROR_FORMAT, "id2label has no name for the class %d", i);
        else if (json_array_append_new(names, listed != count ? json_sprintf("LABEL_%d", i)
                                              : json_is_string(name)
                                                  ? json_incref(name)
                                                  : json_sprintf("%lld", json_integer_value(name))))
            status = ig_fail_memory();
    }
    if (!status)
        status = set_classifier(model, names, labels);
    json_decref(names);
    return status;
}

static ingot_status open_adapted_classifier(ingot_model *model, ig_folder *adapter) {
    const ig_task_head *head = &model->network.config.classifier;
    ig_text name = ig_text_of("%s.weight", head->layers[head->count - 1].linear.name);
    const ig_stored_tensor *last = ig_adapter_tensor(&model->network.adapter, name.text);
    json_t *labels;
    IG_TRY(ig_folder_read_json(adapter, IG_LABELS_FILE, &labels));
    ingot_status status =
        read_classes(model, labels ? labels : model->json, last ? last->shape.dims[0] : 0);
    model->task.fresh = labels != NULL;
    json_decref(labels);
    return status;
}

// An adapter for the bare model has names without the root.
static ingot_status open_adapted_embedder(ingot_model *model, ig_folder *adapter) {
    ig_weights *weights = model->network.adapter.weights;
    ig_text rooted = ig_text_of(IG_ADAPTER_PREFIX "%s", model->network.config.root);
    IG_TRY(ig_sentence_modules_read(model, adapter));
    IG_TRY(ig_weights_rename(weights, rooted.text, rooted.text));
    return ig_weights_rename(weights, IG_ADAPTER_PREFIX, rooted.text);
}

static ingot_status read_task(ingot_model *model, ig_folder *adapter) {
    ig_config *config = &model->network.config;
    ig_slice type = ig_json_member(adapter ? model->network.adapter.json : NULL, "task_type");
    ig_slice class =
        ig_json_slice(json_array_get(json_object_get(model->json, "architectures"), 0));
    if (ig_slice_is(type, "SEQ_CLS"))
        return open_adapted_classifier(model, adapter);
    bool embeds = ig_slice_is(type, "FEATURE_EXTRACTION");
    if (!embeds && ig_slice_ends(class, ig_slice_of("ForSequenceClassification")))
        return read_classes(model, model->json, 0);
    if (model->folder && !config->multimodal && !ig_slice_is(type, "CAUSAL_LM"))
        IG_TRY(ig_sentence_modules_read(model, model->folder));
    if (!embeds && !config->task)
        return INGOT_OK;
    if (adapter)
        IG_TRY(open_adapted_embedder(model, adapter));
    return set_task(model, IG_TASK_EMBED);
}

// A new adapter trains the whole of a classifier's head, as PEFT's modules_to_save.
static ingot_status describe_new_adapter(ingot_model *model) {
    const ig_config *config = &model->network.config;
    if (!config->task || !model->network.adapter.rank || model->network.adapter.weights)
        return INGOT_OK;
    bool classifies = config->task == IG_TASK_CLASSIFY;
    json_t *modules = classifies ? json_array() : json_null();
    int failed = 0;
    for (size_t i = 0; classifies && i < config->classifier.count; i++) {
        const char *name = config->classifier.layers[i].linear.name;
        name += strncmp(name, config->root, strlen(config->root)) ? 0 : strlen(config->root);
        json_t *outer = json_stringn(name, strcspn(name, "."));
        if (json_equal(outer, json_array_get(modules, 0)))
            json_decref(outer);
        else
            failed |= json_array_append_new(modules, outer);
    }
    failed |= json_object_update_new(model->network.adapter.json,
                                     json_pack("{ss so}", "task_type",
                                               classifies ? "SEQ_CLS" : "FEATURE_EXTRACTION",
                                               "modules_to_save", modules));
    return failed ? ig_fail_memory() : INGOT_OK;
}

ingot_status ig_model_open_task(ingot_model *model, ig_folder *adapter) {
    IG_TRY(read_task(model, adapter));
    const ig_config *config = &model->network.config;
    const json_t *limit =
        json_object_get(model->tokenizer ? model->tokenizer->config : NULL, "model_max_length");
    if (config->task && !model->task.length)
        model->task.length = IG_MAX(json_integer_value(limit), (json_int_t)0);
    return describe_new_adapter(model);
}

// The store's layout is fixed once it is on the device, and an adapter has one head.
static ingot_status check_changeable(const ingot_model *model) {
    if (model->network.adapter.weights)
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "the adapter %s is for another task, or for other classes; export it "
                       "merged, and train that",
                       model->network.adapter.source);
    if (model->loaded)
        return ig_fail(INGOT_ERROR_ARGUMENT, "the model needs another head for this data, and its "
                                             "weights are loaded already; open it again");
    return INGOT_OK;
}

// The files are checked against the head, and so are opened again for another.
static ingot_status settle(ingot_model *model) {
    ig_weights_close(model->weights);
    model->weights = NULL;
    IG_TRY(describe_new_adapter(model));
    return ig_model_describe(model);
}

ingot_status ig_model_make_classifier(ingot_model *model, json_t *names) {
    IG_TRY(check_changeable(model));
    IG_TRY(set_classifier(model, names, NULL));
    model->task.fresh = true;
    return settle(model);
}

ingot_status ig_model_make_embedder(ingot_model *model) {
    if (model->network.config.task == IG_TASK_EMBED)
        return INGOT_OK;
    IG_TRY(check_changeable(model));
    IG_TRY(set_task(model, IG_TASK_EMBED));
    return settle(model);
}

ingot_status ig_model_need_language(const ingot_model *model, const char *what) {
    if (!model->network.config.task)
        return INGOT_OK;
    return ig_fail(INGOT_ERROR_ARGUMENT,
                   "the model is %s, so it cannot %s; it is for records with 'text' and 'label', "
                   "or with 'anchor' and 'positive'",
                   model->info.class_count ? "a classifier" : "an encoder or an embedding model",
                   what);
}
