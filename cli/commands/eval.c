#include "answering.h"
#include "assessment.h"
#include "command.h"
#include "training.h"

#include <math.h>

enum { MOST_MISSES = 5 };

static bool show_miss(void *shown, const ingot_answer *answer) {
    ingot_finish finish = answer->generation->finish;
    if (answer->right || (*(uint64_t *)shown)++ >= MOST_MISSES)
        return true;
    note("missed    %s, line %zu", answer->prompt->path, answer->prompt->line);
    show_passage("model", answer->generation->text, true,
                 finish == INGOT_FINISH_MAX_TOKENS || finish == INGOT_FINISH_MAX_LENGTH);
    if (answer->prompt->answer)
        show_passage("data", answer->prompt->answer, true, false);
    return true;
}

static outcome score(session *run) {
    const options *given = &run->flags;
    if (given->max_length.given || given->micro_tokens.given || given->share_prefixes.given)
        return misuse("--max-length, --micro-tokens and --share-prefixes do nothing with --metric");
    ingot_generate_desc greedy = {given->max_tokens.whole, .stop_texts = given->stop_texts};
    ingot_answers_summary found;
    TRY(answer_data(run, greedy, show_miss, &(uint64_t){0}, &found));
    double accuracy = (double)found.right / (double)found.answers;
    if (given->json.given)
        return print_json(
            json_pack("{sf sI}", "accuracy", accuracy, "examples", (json_int_t)found.answers));
    print("%.1f%% right: %s of %s", 100 * accuracy, number_text(found.right).text,
          counted(found.answers, "example").text);
    return SUCCESS;
}

static outcome assess(session *run, const ingot_evaluate_desc *desc) {
    ingot_assessment *found;
    TRY(check(ingot_assess(run->model, run->data, desc, &found)));
    outcome result = SUCCESS;
    if (run->flags.json.given) {
        result = print_json(assessment_json(found));
    } else {
        print_assessment("", found);
        print_classes(found);
    }
    ingot_assessment_free(found);
    return result;
}

static outcome eval(session *run) {
    TRY(open_device(run));
    TRY(open_model(run, false));
    describe_device(run);
    describe_model(run);
    if (run->flags.metric.given)
        return score(run);
    TRY(load_data(run));
    meter pace = {0};
    ingot_evaluate_desc desc = evaluation_from_flags(run, &pace);
    if (reads_whole_texts(run->data))
        return assess(run, &desc);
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
    .summary = "Measure a model on data: its loss, its answers, its classes or its retrieval",
    .example = "--model bard --data sonnets.txt",
    .run = eval,
};
