#include "command.h"
#include "platform.h"
#include "training.h"

#include <math.h>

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

static outcome print_result(const session *run, const watch *seen) {
    const ingot_step_report *last = ingot_trainer_get_report(run->trainer);
    ingot_device_memory memory = ingot_device_get_memory(run->device);
    const training_meter *pace = &seen->meter;
    double speed = pace->seconds > 0 ? pace->tokens / pace->seconds : 0;
    const char *out = run->flags.out.text;
    if (last->skipped_steps)
        note("warning: skipped %s whose gradients were not finite",
             counted((uint64_t)last->skipped_steps, "step").text);
    if (!run->flags.json.given) {
        phrase steps = counted((uint64_t)last->step, "step");
        if (pace->steps)
            print("Trained %s in %s: loss %.4f, %s tokens/s, %s at the peak.", steps.text,
                  duration_text(seconds_running()).text, last->loss,
                  number_text((uint64_t)speed).text, bytes_text(memory.peak_bytes).text);
        else
            print("The run had taken its %s already: loss %.4f.", steps.text, last->loss);
        const ingot_tokenizer *tokenizer = ingot_model_tokenizer(run->model);
        const char *held = ingot_model_get_info(run->model)->quantization ? " --quantize nf4" : "";
        print("The model is in %s, with a report.html. Try it:\n  ingot generate --model %s%s "
              "--prompt "
              "\"...\"",
              out, quoted(out).text, held);
        if (tokenizer && ingot_tokenizer_get_info(tokenizer)->chat_template)
            print("  ingot chat --model %s%s", quoted(out).text, held);
        return SUCCESS;
    }
    json_int_t planned = (json_int_t)ingot_trainer_get_memory(run->trainer).total_bytes;
    json_int_t late = (json_int_t)(seen->last_allocations - seen->first_allocations);
    // clang-format off
    return print_json(json_pack("{sI so so sI sf sI sI sI sf ss}",
        "steps", (json_int_t)last->step,
        "loss", json_finite(last->loss),
        "eval_loss", json_finite(last->evaluated ? last->eval_loss : NAN),
        "skipped_steps", (json_int_t)last->skipped_steps,
        "tokens_per_second", speed,
        "planned_bytes", planned,
        "peak_bytes", (json_int_t)memory.peak_bytes,
        "allocations_after_first_step", late,
        "seconds", seconds_running(),
        "device", ingot_device_get_info(run->device)->name));
    // clang-format on
}

static outcome train(session *run) {
    TRY(join_cluster(run));
    TRY(prepare_trainer(run, false));
    watch seen = {.device = run->device};
    catch_interrupt();
    ingot_status status = ingot_trainer_run(run->trainer, on_step, &seen);
    release_interrupt();
    TRY(check(status));
    return print_result(run, &seen);
}

const command train_command = {
    .name = "train",
    .bit = TRAIN,
    .summary = "Fine-tune a language model, or train one from fresh weights",
    .details =
        "The folder gets the model, its tokenizer, metrics.jsonl and report.html.\n"
        "Ctrl-C saves a checkpoint and stops. Under mpirun or srun, all ranks train one model.",
    .example = "--model openai-community/gpt2 --data shakespeare.txt --out bard",
    .run = train,
};
