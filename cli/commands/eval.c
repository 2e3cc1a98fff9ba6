#include "command.h"
#include "training.h"

#include <math.h>

static outcome eval(session *run) {
    TRY(open_device(run));
    TRY(open_model(run, false));
    describe_device(run);
    describe_model(run);
    TRY(load_data(run));
    meter pace = {0};
    ingot_evaluate_desc desc = {.micro_tokens = run->flags.micro_tokens.whole,
                                .memory_bytes = (uint64_t)run->flags.memory.whole,
                                .on_progress = show_evaluation,
                                .user = &pace,
                                .share_prefixes = sharing_of(&run->flags)};
    ingot_evaluation result;
    TRY(check(ingot_evaluate(run->model, run->data, &desc, &result)));
    if (!isfinite(result.loss))
        return fail("the loss is not finite; the weights are damaged, or need --precision f32");
    if (run->flags.json.given)
        return print_json(json_pack("{sf so sI}", "loss", result.loss, "perplexity",
                                    json_finite(exp(result.loss)), "tokens",
                                    (json_int_t)result.targets));
    print("loss %.4f, perplexity %.2f, over %s", result.loss, exp(result.loss),
          counted((uint64_t)result.targets, "token").text);
    return SUCCESS;
}

const command eval_command = {
    .name = "eval",
    .bit = EVAL,
    .summary = "Measure a model's loss on data",
    .example = "--model bard --data sonnets.txt",
    .run = eval,
};
