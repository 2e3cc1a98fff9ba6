#include "assessment.h"
#include "command.h"
#include "platform.h"
#include "session.h"
#include "training.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

typedef struct watch {
    training_meter meter;
    ingot_device *device;
    uint64_t first_allocations, last_allocations; // that the device had made when those steps ended
} watch;

static bool on_step(void *user, const ingot_step_report *report) {
    watch *seen = user;
    bool go_on = show_step(&seen->meter, report);
    if (seen->meter.steps == 1)
        seen->first_allocations = ingot_device_get_memory(seen->device).allocations;
    if (report->step == report->steps)
        seen->last_allocations = ingot_device_get_memory(seen->device).allocations;
    return go_on;
}

enum { MOST_MEASURES = 8 };

// What is told of a run once its model is closed.
typedef struct summary {
    ingot_step_report last;
    double speed, seconds;
    uint64_t planned_bytes, peak_bytes;
    bool stopped_early, chats;
    const char *command; // that runs a classifier or an embedding model; otherwise NULL
    ingot_measure measures[MOST_MEASURES];
    size_t measure_count;
} summary;

static summary summarize(const session *run, const watch *seen) {
    const ingot_step_report *last = ingot_trainer_get_report(run->trainer);
    const ingot_tokenizer *tokenizer = ingot_model_tokenizer(run->model);
    summary result = {
        .last = *last,
        .speed = seen->meter.seconds > 0 ? seen->meter.tokens / seen->meter.seconds : 0,
        .seconds = seconds_running(),
        .planned_bytes = ingot_trainer_get_memory(run->trainer).total_bytes,
        .peak_bytes = ingot_device_get_memory(run->device).peak_bytes,
        .stopped_early = last->step < ingot_trainer_get_desc(run->trainer)->steps,
        .chats = tokenizer && ingot_tokenizer_get_info(tokenizer)->chat_template &&
                 !ingot_model_get_info(run->model)->plain,
    };
    if (reads_whole_texts(run->data))
        result.command = ingot_model_get_info(run->model)->class_count ? "predict" : "embed";
    const ingot_measure *measure;
    while (result.measure_count < MOST_MEASURES &&
           (measure = ingot_trainer_get_measure(run->trainer, result.measure_count)) != NULL)
        result.measures[result.measure_count++] = *measure;
    return result;
}

static void warn_of_outcome(const summary *result) {
    const ingot_step_report *last = &result->last;
    if (last->skipped_steps)
        note("warning: skipped %s whose gradients were not finite",
             counted((uint64_t)last->skipped_steps, "step").text);
    if (result->stopped_early)
        note("stopped after step %" PRId64 ", since the held-out loss was no longer falling",
             last->step);
    if (last->evaluated && last->kept_step == 0)
        note("warning: no step lowered the held-out loss, so the saved model is the one that the "
             "run started from; try a lower --lr, or add --resume --keep last to save the last "
             "step");
    else if (last->evaluated && last->eval_loss >= last->first_eval_loss)
        note("warning: the saved model does no better on the held-out data than the one that the "
             "run started from; try a lower --lr");
}

static void print_measure(const ingot_measure *measure) {
    if (isfinite(measure->eval_value) && isfinite(measure->first_eval_value))
        print("  held-out %s: %s, from %s", measure->name,
              measure_text(measure, measure->eval_value).text,
              measure_text(measure, measure->first_eval_value).text);
    else if (isfinite(measure->value))
        print("  %s in the last step: %s", measure->name,
              measure_text(measure, measure->value).text);
}

static void print_words(const session *run, const watch *seen, const summary *result) {
    const ingot_step_report *last = &result->last;
    const char *out = run->flags.out.text;
    phrase steps = counted((uint64_t)last->step, "step"), from = {""};
    if (seen->meter.steps)
        print("Trained %s in %s: loss %.4f, %s tokens/s, %s at the peak.", steps.text,
              duration_text(result->seconds).text, last->loss,
              number_text((uint64_t)result->speed).text, bytes_text(result->peak_bytes).text);
    else
        print("The run had taken its %s already: loss %.4f.", steps.text, last->loss);
    if (last->computed_tokens < last->total_tokens)
        print("Shared prefixes saved %.0f%% of the work: computed %s of the %s tokens.",
              floor(100 - 100 * (double)last->computed_tokens / (double)last->total_tokens),
              number_text((uint64_t)last->computed_tokens).text,
              number_text((uint64_t)last->total_tokens).text);
    if (isfinite(last->first_eval_loss))
        snprintf(from.text, sizeof from.text, ", from %.4f", last->first_eval_loss);
    // Without its first held-out loss, as in a folder of version 1, a run cannot know its best.
    bool best = last->kept_step != last->step || (last->step == last->best_step && from.text[0]);
    if (last->evaluated)
        print("Kept step %" PRId64 ", the %s: held-out loss %.4f as saved%s.", last->kept_step,
              best ? "best" : "last", last->eval_loss, from.text);
    const ingot_assessment *assessment = ingot_trainer_get_assessment(run->trainer);
    for (size_t i = 0; i < result->measure_count && !assessment; i++)
        print_measure(&result->measures[i]);
    if (isfinite(last->accuracy))
        print("On the held-out data it gets %.1f%% right%s, by --metric %s.", 100 * last->accuracy,
              isfinite(last->first_accuracy)
                  ? phrase_of(", from %.1f%%", 100 * last->first_accuracy).text
                  : "",
              quoted(run->flags.metric.text).text);
    if (assessment)
        print_assessment("Held out: ", assessment);
    print("The model is in %s, with a report.html. Try it:\n  ingot %s --model %s %s", out,
          result->command ? result->command : "generate", quoted(out).text,
          result->command ? "--data FILE" : "--prompt \"...\"");
    if (result->chats && !result->command)
        print("  ingot chat --model %s", quoted(out).text);
}

// Gives `fields`, or NULL if memory ran out.
static json_t *with_measures(json_t *fields, const summary *result) {
    for (const ingot_measure *m = result->measures; m < result->measures + result->measure_count;
         m++) {
        if (json_object_set_new(fields, m->name, json_finite(m->value)) ||
            json_object_set_new(fields, phrase_of("eval_%s", m->name).text,
                                json_finite(m->eval_value)) ||
            json_object_set_new(fields, phrase_of("eval_%s_before", m->name).text,
                                json_finite(m->first_eval_value))) {
            json_decref(fields);
            return NULL;
        }
    }
    return fields;
}

static outcome print_fields(const session *run, const watch *seen, const summary *result) {
    const ingot_step_report *last = &result->last;
    bool scored = run->flags.metric.given;
    json_int_t late = (json_int_t)(seen->last_allocations - seen->first_allocations);
    // clang-format off
    json_t *fields = json_pack("{ss sI so so so* so* so sI sI sI sI sf sI sI sI sf ss}",
        "objective", ingot_objective_name(ingot_dataset_get_info(run->data)->objective),
        "steps", (json_int_t)last->step,
        "loss", json_finite(last->loss),
        "eval_loss", json_finite(last->evaluated ? last->eval_loss : NAN),
        "accuracy", scored ? json_finite(last->accuracy) : NULL,
        "base_accuracy", scored ? json_finite(last->first_accuracy) : NULL,
        "best_step", last->best_step < 0 ? json_null() : json_integer(last->best_step),
        "kept_step", (json_int_t)last->kept_step,
        "skipped_steps", (json_int_t)last->skipped_steps,
        "tokens", (json_int_t)last->total_tokens,
        "computed_tokens", (json_int_t)last->computed_tokens,
        "tokens_per_second", result->speed,
        "planned_bytes", (json_int_t)result->planned_bytes,
        "peak_bytes", (json_int_t)result->peak_bytes,
        "allocations_after_first_step", late,
        "seconds", result->seconds,
        "device", ingot_device_get_info(run->device)->name);
    // clang-format on
    return print_json(with_measures(fields, result));
}

// What the trained model writes after a few of the data's prompts, beside what its base does.

enum { USUAL_SAMPLES = 3 };

static void show_sample(const ingot_sample *tuned, const ingot_sample *base) {
    show_passage("prompt", tuned->prompt, true, false); // a system prompt may fill the screen
    if (base)
        show_passage("base", base->generated, false, !base->stopped);
    show_passage("tuned", tuned->generated, false, !tuned->stopped);
    show_passage("data", tuned->expected, false, tuned->expected_cut);
    fputc('\n', stderr);
}

static ingot_status sample_base(session *run, const ingot_dataset *data,
                                const ingot_samples_desc *desc, ingot_samples **samples) {
    ingot_model_desc base = model_from_flags(run, true);
    base.trainable = false;
    base.lora = (ingot_lora_desc){0};
    ingot_status status = ingot_model_open(run->device, &base, &run->model);
    return status ? status : ingot_samples_new(run->model, data, desc, samples);
}

// Writes them on standard error. To make room for the base, it closes the session's trainer and
// model. The run is over by then, so a failure is only a warning.
static void show_samples(session *run) {
    const ingot_dataset *data = run->eval_data ? run->eval_data : run->data;
    ingot_samples_desc desc = {whole_or(run->flags.samples, USUAL_SAMPLES),
                               ingot_trainer_get_memory(run->trainer).activations_bytes};
    bool has_base = !ingot_model_get_info(run->model)->fresh;
    ingot_samples *tuned = ingot_trainer_take_samples(run->trainer), *base = NULL;
    ingot_status status = tuned ? INGOT_OK : ingot_samples_new(run->model, data, &desc, &tuned);
    ingot_trainer_free(run->trainer);
    ingot_model_close(run->model);
    run->trainer = NULL;
    run->model = NULL;
    if (has_base && ingot_samples_at(tuned, 0))
        status = sample_base(run, data, &desc, &base);
    if (status)
        note("warning: some samples are missing: %s", with_flags(ingot_error_message()).text);
    if (ingot_samples_at(tuned, 0))
        note("\nSamples from the %s data:\n", run->eval_data ? "held-out" : "training");
    for (size_t i = 0; ingot_samples_at(tuned, i); i++)
        show_sample(ingot_samples_at(tuned, i), ingot_samples_at(base, i));
    ingot_samples_free(tuned);
    ingot_samples_free(base);
}

static outcome train(session *run) {
    outlive_readers();
    TRY(join_cluster(run));
    TRY(prepare_trainer(run, false));
    watch seen = {.meter = {run->trainer}, .device = run->device};
    catch_interrupt();
    ingot_status status = ingot_trainer_run(run->trainer, on_step, &seen);
    release_interrupt();
    TRY(check(status));
    summary result = summarize(run, &seen);
    bool sharded = ingot_trainer_get_desc(run->trainer)->shard_weights;
    if (seen.meter.steps && !output_is_held() && !sharded && !result.command)
        show_samples(run);
    warn_of_outcome(&result);
    if (run->flags.json.given)
        TRY(print_fields(run, &seen, &result));
    else
        print_words(run, &seen, &result);
    // The result is the folder, so a reader that has gone is no failure. Windows says EINVAL.
    if ((fflush(stdout) != 0 || ferror(stdout)) && (errno == EPIPE || errno == EINVAL))
        clearerr(stdout);
    return SUCCESS;
}

const command train_command = {
    .name = "train",
    .bit = TRAIN,
    .summary = "Fine-tune a model, or train one from fresh weights",
    .details =
        "The folder gets the model, its tokenizer, metrics.jsonl and report.html.\n"
        "Ctrl-C saves a checkpoint and stops. Under mpirun or srun, all ranks train one model.",
    .example = "--model openai-community/gpt2 --data shakespeare.txt --out bard",
    .run = train,
};
