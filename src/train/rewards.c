#include "train/rewards.h"

#include "base/system.h"
#include "data/keys.h"
#include "generate/answer_file.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { USUAL_SECONDS = 60, GRACE_SECONDS = 2, MOST_LINE_BYTES = 256 };

#define MOST_REWARD 1e30

static ingot_status copy_texts(ig_rewards *rewards) {
    ingot_grpo_desc *desc = &rewards->desc;
    if (desc->reward) {
        IG_TRY(ig_names_add(&rewards->texts, ig_format("%s", desc->reward)));
        desc->reward = rewards->texts.items[0];
    } else if (desc->reward_command) {
        for (const char *const *word = desc->reward_command; *word; word++)
            IG_TRY(ig_names_add(&rewards->texts, ig_format("%s", *word)));
        IG_TRY(IG_PUSH(&rewards->texts, NULL));
        desc->reward_command = (const char *const *)rewards->texts.items;
    }
    return INGOT_OK;
}

static ingot_status start_program(ig_rewards *rewards) {
    ingot_status status = ig_process_start(rewards->desc.reward_command, &rewards->program);
    if (!status || status == INGOT_ERROR_MEMORY)
        return status;
    return ig_fail_in(status, "`reward_command` must name a program, since no shell runs it");
}

ingot_status ig_rewards_blame(ingot_status status) {
    static const char name[] = "`metric`";
    char message[IG_MESSAGE_SIZE];
    snprintf(message, sizeof message, "%s", status ? ingot_error_message() : "");
    const char *at = strstr(message, name);
    if (!at)
        return status;
    return ig_fail(status, "%.*s`reward`%s", (int)(at - message), message, at + strlen(name));
}

ingot_status ig_rewards_init(ig_rewards *rewards, const ingot_grpo_desc *desc, bool dry_run) {
    IG_TRY(IG_CHECK_RESERVED(ingot_grpo_desc, desc));
    if (!desc ||
        (desc->reward != NULL) + (desc->reward_command != NULL) + (desc->on_reward != NULL) != 1)
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "learning from rewards needs one source of them: give `reward`, such as "
                       "number, or `reward_command`");
    if (desc->reward_command && !desc->reward_command[0])
        return ig_fail(INGOT_ERROR_ARGUMENT, "`reward_command` names no program");
    if (!(desc->reward_timeout >= 0))
        return ig_fail(INGOT_ERROR_ARGUMENT, "`reward_timeout` cannot be negative");
    rewards->desc = *desc;
    if (desc->reward_timeout == 0)
        rewards->desc.reward_timeout = USUAL_SECONDS;
    IG_TRY(copy_texts(rewards));
    if (desc->reward)
        return ig_rewards_blame(ingot_metric_new(desc->reward, &rewards->metric));
    return desc->reward_command && !dry_run ? start_program(rewards) : INGOT_OK;
}

void ig_rewards_free(ig_rewards *rewards) {
    ig_process_end(rewards->program, GRACE_SECONDS);
    ingot_metric_free(rewards->metric);
    ig_names_free(&rewards->texts);
}

// The program

// The record, with the answer's keys. One of its own that has such a name gets "record_" before it.
static ingot_status append_line(ig_string *lines, const ingot_answer *answer) {
    json_t *record = NULL, *fields = ig_generation_json(answer->generation);
    char *text = NULL;
    ingot_status status = ig_parse_json(ig_slice_of(answer->prompt->record), &(size_t){1}, &record);
    IG_EACH_MEMBER(member, fields) {
        json_t *own = json_object_get(record, member.key);
        if (own && json_object_set(record, ig_text_of("record_%s", member.key).text, own))
            status = ig_fail_memory();
    }
    if (!status && json_object_update(record, fields))
        status = ig_fail_memory();
    if (!status)
        status = ig_json_text(record, JSON_ENSURE_ASCII, &text);
    if (!status)
        status = ig_string_append(lines, ig_slice_of(text));
    json_decref(fields);
    json_decref(record);
    free(text);
    return status ? status : ig_string_append(lines, ig_slice_of("\n"));
}

// One round of lines and their rewards.
typedef struct dialogue {
    ig_exchange exchange;
    ig_string reply; // what has been read of the next line
    double *given;
    size_t count, done;
} dialogue;

static ingot_status take_reward(dialogue *d, ig_slice line) {
    json_t *number = NULL;
    ingot_status status = ig_parse_json(line, &(size_t){1}, &number);
    double reward = json_is_number(number) ? json_number_value(number) : NAN;
    json_decref(number);
    if (status == INGOT_ERROR_MEMORY)
        return status;
    if (d->done == d->count || !(fabs(reward) <= MOST_REWARD))
        return ig_fail(INGOT_ERROR_FORMAT,
                       "it wrote \"%s\", %s; have it write one line for each answer, with a number "
                       "such as 0.5, and anything else on standard error",
                       ig_excerpt(ig_slice_trim(line)).text,
                       d->done == d->count ? "for no answer" : "which is no reward");
    d->given[d->done++] = reward;
    return INGOT_OK;
}

static ingot_status listen(ig_rewards *rewards, dialogue *d, double seconds) {
    IG_TRY(ig_process_exchange(rewards->program, seconds, &d->exchange));
    IG_TRY(ig_string_append(&d->reply, (ig_slice){d->exchange.output, d->exchange.output_bytes}));
    for (;;) {
        ig_slice reply = ig_string_slice(&d->reply);
        size_t end = ig_slice_find(reply, 0, ig_slice_of("\n"));
        if (end == IG_NOWHERE && reply.length <= MOST_LINE_BYTES)
            return INGOT_OK;
        if (end > MOST_LINE_BYTES)
            return ig_fail(INGOT_ERROR_FORMAT, "it wrote \"%s\", which is too long to be a reward",
                           ig_excerpt(reply).text);
        IG_TRY(take_reward(d, ig_slice_part(reply, 0, end)));
        ig_string_drop_front(&d->reply, end + 1);
    }
}

static ingot_status refuse_end(ig_rewards *rewards, const dialogue *d) {
    int status = ig_process_end(rewards->program, GRACE_SECONDS);
    rewards->program = NULL;
    return ig_fail(
        INGOT_ERROR_IO, "it %s, after %zu of these %zu answers; it must go on until its input ends",
        status < 0 ? "closed its output" : ig_text_of("ended with status %d", status).text, d->done,
        d->count);
}

static ingot_status converse(ig_rewards *rewards, dialogue *d, ig_slice lines, size_t count) {
    // A line that it has written since the last round would put each reward with the wrong answer.
    IG_TRY(listen(rewards, d, 0));
    d->count = count;
    d->exchange.input = lines.data;
    d->exchange.input_bytes = lines.length;
    double seconds = rewards->desc.reward_timeout, deadline = ig_seconds() + seconds;
    while (d->done < count) {
        size_t before = d->done;
        if (d->exchange.closed)
            return refuse_end(rewards, d);
        bool late = ig_seconds() > deadline;
        IG_TRY(listen(rewards, d, deadline - ig_seconds()));
        if (d->done > before)
            deadline = ig_seconds() + seconds;
        else if (late)
            return ig_fail(INGOT_ERROR_TIMEOUT,
                           "it gave no reward for %g seconds; have it flush its output after each "
                           "line, or raise `reward_timeout`",
                           seconds);
    }
    if (d->exchange.input_bytes > 0)
        return ig_fail(INGOT_ERROR_FORMAT, "it wrote rewards for answers that it had not read");
    return d->reply.length > 0 ? take_reward(d, ig_string_slice(&d->reply)) : INGOT_OK;
}

static ingot_status ask_program(ig_rewards *rewards, const ingot_answer *answers, size_t count,
                                double *given) {
    if (!rewards->program)
        IG_TRY(start_program(rewards));
    ig_string lines = {0};
    dialogue d = {0};
    d.given = given;
    ingot_status status = INGOT_OK;
    for (size_t i = 0; !status && i < count; i++)
        status = append_line(&lines, &answers[i]);
    if (!status)
        status = converse(rewards, &d, ig_string_slice(&lines), count);
    ig_string_free(&lines);
    ig_string_free(&d.reply);
    if (!status)
        return INGOT_OK;
    ig_process_end(rewards->program, 0);
    rewards->program = NULL;
    return ig_fail_in(status, "the reward program %s", rewards->desc.reward_command[0]);
}

static ingot_status give_one(ig_rewards *rewards, const ingot_answer *answer, double *reward) {
    const ingot_generation *made = answer->generation;
    const ingot_prompt *prompt = answer->prompt;
    if (rewards->metric) {
        bool right;
        IG_TRY(ingot_metric_check(rewards->metric, made->text, made->text_bytes, prompt->answer,
                                  prompt->answer_bytes, &right));
        *reward = right;
        return INGOT_OK;
    }
    *reward = NAN;
    if (!rewards->desc.on_reward(rewards->desc.user, prompt->record, made, reward))
        return ig_fail(INGOT_ERROR_CANCELLED, "`on_reward` stopped the run");
    if (!(fabs(*reward) <= MOST_REWARD))
        return ig_fail(INGOT_ERROR_NUMERIC, "`on_reward` gave %g, which is no reward", *reward);
    return INGOT_OK;
}

ingot_status ig_rewards_give(ig_rewards *rewards, const ingot_answer *answers, size_t count,
                             double *given) {
    if (rewards->desc.reward_command)
        return ask_program(rewards, answers, count, given);
    for (size_t i = 0; i < count; i++)
        IG_TRY(give_one(rewards, &answers[i], &given[i]));
    return INGOT_OK;
}
