#include "train/report/report.h"

#include "base/file.h"
#include "train/schedule.h"

#include <math.h>

static ig_text time_text(double seconds) {
    if (seconds < 100)
        return ig_text_of("%.1f s", seconds);
    return seconds < 6000 ? ig_text_of("%.1f min", seconds / 60)
                          : ig_text_of("%.1f h", seconds / 3600);
}

// `text` between two pieces of markup.
static void enclose(ig_writing *page, const char *before, const char *text, const char *after) {
    ig_put(page, "%s", before);
    ig_html_text(page, ig_slice_of(text));
    ig_put(page, "%s", after);
}

static const ingot_device_info *device_of(const ig_report *report) {
    return ingot_device_get_info(ingot_params_device(report->model->params));
}

static const char *run_name(const ig_report *report) {
    const char *name = ig_path_name(report->settings->out);
    return *name ? name : report->settings->out;
}

// The report's style sheet. Its four data colours stay apart for colour-blind readers.
// clang-format off
// NOLINTBEGIN(bugprone-suspicious-missing-comma): long rules take several lines
static const char *const style[] = {
    ":root{color-scheme:light dark;--page:#f6f5f2;--card:#fff;--ink:#1c1d21;--soft:#63666e;"
        "--rule:#e4e2dc;--well:#f3f2ee;--good:#1a7548;--bad:#b3261e;"
        "--c0:#2a66c9;--c1:#c9640f;--c2:#13928a;--c3:#9a86cf}",
    "@media(prefers-color-scheme:dark){:root{--page:#121316;--card:#1b1d22;--ink:#e9e8e4;"
        "--soft:#9b9ea7;--rule:#2d3038;--well:#23262c;--good:#5fcb92;--bad:#ff8d84;"
        "--c0:#6ea5ff;--c1:#f2a351;--c2:#3fc1b6;--c3:#c9b8f5}}",
    "*{box-sizing:border-box;margin:0;min-width:0}",
    "body{background:var(--page);color:var(--ink);max-width:1080px;margin:auto;"
        "padding:40px clamp(12px,3vw,28px);font:15px/1.5 Inter,system-ui,sans-serif;"
        "overflow-wrap:anywhere}",
    "header{display:flex;flex-wrap:wrap;align-items:center;gap:2px 14px;margin-bottom:22px}",
    "header p{flex-basis:100%}",
    "h1{font-size:30px;letter-spacing:-.02em}",
    "h2{font-size:18px;margin:34px 0 10px}",
    "h2+.note{margin:-8px 0 12px}",
    "h3{font-size:14px;font-weight:600}",
    "h4{font-size:12px;font-weight:500;color:var(--soft);margin-bottom:3px}",
    ".note,dt,footer,figcaption span{color:var(--soft)}",
    "footer{margin-top:30px;font-size:13px}",
    ".state{font-size:13px;font-weight:600;padding:1px 11px;border:1px solid;border-radius:99px}",
    ".good{color:var(--good)}.bad{color:var(--bad)}",
    ".card{background:var(--card);border:1px solid var(--rule);border-radius:10px;"
        "padding:15px 18px;break-inside:avoid}",
    ".alert{border-color:var(--bad);margin-bottom:12px}",
    ".tiles,.row,.stack{display:grid;gap:12px}",
    ".tiles{grid-template-columns:repeat(auto-fit,minmax(150px,1fr));margin-bottom:12px}",
    ".tiles b{display:block;font-size:24px;font-weight:600;letter-spacing:-.02em}",
    ".tiles p,figcaption span{font-size:13px}",
    ".row{grid-template-columns:repeat(auto-fit,minmax(min(270px,100%),1fr))}",
    ".wide{grid-column:1/-1}",
    "figcaption{display:flex;gap:16px;align-items:baseline}",
    "figcaption h3{flex:1}",
    "i{display:inline-block;width:9px;height:9px;border-radius:3px;margin-right:7px}",
    ".c0{background:var(--c0)}.c1{background:var(--c1)}",
    ".c2{background:var(--c2)}.c3{background:var(--c3)}",
    ".plot{position:relative;height:130px;margin:18px 8px 22px 46px}",
    ".wide .plot{height:280px}",
    ".plot span{position:absolute;font-size:11px;color:var(--soft);white-space:nowrap}",
    ".y{right:calc(100% + 8px);transform:translateY(50%)}",
    ".x{top:calc(100% + 6px);transform:translateX(-50%)}",
    "svg{display:block;width:100%;height:100%;overflow:visible}",
    "path{fill:none;stroke:var(--c0);stroke-width:2;stroke-linecap:round;stroke-linejoin:round;"
        "vector-effect:non-scaling-stroke}",
    ".grid{stroke:var(--rule);stroke-width:1}",
    ".faint{stroke-width:1;opacity:.35}",
    ".held{stroke:var(--c1)}.held:not(.dots){stroke-width:1.5;stroke-dasharray:3 5}",
    ".dots{stroke-width:8}",
    "rect{fill:var(--ink);opacity:0}rect:hover{opacity:.07}",
    "pre{white-space:pre-wrap;unicode-bidi:plaintext;background:var(--well);border-radius:6px;"
        "padding:8px 11px;font:13px/1.5 ui-monospace,Menlo,Consolas,monospace;"
        "max-height:19em;overflow:auto}",
    ".ours pre{box-shadow:inset 3px 0 var(--c0)}",
    ".bar{display:flex;gap:2px;height:22px;border-radius:6px;overflow:hidden;margin:2px 0 14px}",
    ".bar div{min-width:3px}",
    ".parts{display:flex;flex-wrap:wrap;gap:4px 30px;margin-bottom:10px}",
    ".parts b{font-weight:600;margin-left:4px}",
    "dl{display:grid;grid-template-columns:max-content 1fr;gap:4px 16px;margin-top:8px;"
        "font-size:14px}",
    "dd{text-align:right}",
    ".scroll{overflow-x:auto}table{border-collapse:collapse;font-size:14px;margin-top:6px}",
    "td,th{padding:4px 12px;text-align:right;white-space:nowrap;unicode-bidi:plaintext}",
    "th{font-weight:500;color:var(--soft)}th:first-child{text-align:left}",
    "@media print{*{print-color-adjust:exact}pre{max-height:none}}",
    NULL,
};
// NOLINTEND(bugprone-suspicious-missing-comma)
// clang-format on

// The policy forbids scripts and requests, so that even a slip in escaping could do no harm.
static void write_head(ig_writing *page, const ig_report *report) {
    ig_put(page, "<!doctype html>\n<html lang=en><head><meta charset=utf-8>\n"
                 "<meta name=viewport content=\"width=device-width,initial-scale=1\">\n"
                 "<meta http-equiv=Content-Security-Policy "
                 "content=\"default-src 'none';style-src 'unsafe-inline'\">\n");
    enclose(page, "<title>", run_name(report), ": training report</title>\n<style>\n");
    for (const char *const *rule = style; *rule; rule++)
        ig_put(page, "%s\n", *rule);
    ig_put(page, "</style></head><body>\n");
}

static bool has_gained_nothing(const ig_report *report) {
    const ingot_step_report *last = report->last;
    return report->state == IG_RUN_FINISHED && last->evaluated &&
           (last->kept_step == 0 || last->eval_loss >= last->first_eval_loss);
}

static void write_outcome(ig_writing *page, const ig_report *report) {
    const ingot_step_report *last = report->last;
    if (has_gained_nothing(report))
        ig_put(page, "<p class=\"card alert\">%s Try a lower rate, or more data.</p>\n",
               last->kept_step ? "The saved model does no better on the held-out data than "
                                 "the one that the run started from."
                               : "No step lowered the held-out loss, so the saved model is "
                                 "the one that the run started from.");
    else if (report->state == IG_RUN_FINISHED && last->kept_step < last->step)
        ig_put(page,
               "<p class=card>The saved model is that of step %s, which had the lowest "
               "held-out loss.</p>\n",
               ig_count_text(last->kept_step).text);
}

static void write_header(ig_writing *page, const ig_report *report) {
    static const struct {
        const char *word, *tone;
    } states[] = {
        [IG_RUN_GOING] = {"Training", "note"},
        [IG_RUN_STOPPED] = {"Stopped", "note"},
        [IG_RUN_FAILED] = {"Failed", "bad"},
        [IG_RUN_FINISHED] = {"Finished", "good"},
    };
    const ingot_model *model = report->model;
    bool in_vain = has_gained_nothing(report);
    enclose(page, "<header><h1>", run_name(report), "</h1>");
    ig_put(page, "<span class=\"state %s\">%s: step %s of %s</span>\n<p class=note>%s",
           in_vain ? "bad" : states[report->state].tone,
           in_vain ? "No gain" : states[report->state].word, ig_count_text(report->last->step).text,
           ig_count_text(report->settings->steps).text,
           model->info.lora_rank ? "A LoRA adapter for "
           : model->folder       ? "A full fine-tune of "
                                 : "Training from ");
    enclose(page, "", model->folder ? ig_folder_name(model->folder) : "fresh weights", ", on ");
    enclose(page, "", device_of(report)->name, "</p></header>\n");
    write_outcome(page, report);
    if (report->reason)
        enclose(page, "<p class=\"card alert\">", report->reason, "</p>\n");
    if (report->history->skipped)
        ig_put(page,
               "<p class=\"card alert\">Steps skipped because their gradients were not "
               "finite: %s</p>\n",
               ig_count_text(report->history->skipped).text);
}

static void write_tile(ig_writing *page, const char *label, ig_text value, ig_text note) {
    enclose(page, "<div class=card><h4>", label, "</h4>");
    enclose(page, "<b>", value.text, "</b>");
    enclose(page, "<p class=note>", note.text, "</p></div>\n");
}

static void write_loss_tile(ig_writing *page, const char *label, const ig_series *loss) {
    if (loss->count)
        write_tile(page, label, ig_number_text(loss->last),
                   ig_text_of("from %s", ig_number_text(loss->first).text));
}

static void write_score_tile(ig_writing *page, const ig_report *report) {
    double before = 100 * report->last->first_accuracy, after = 100 * report->last->accuracy;
    if (!report->settings->metric || (isnan(before) && isnan(after)))
        return;
    ig_text metric = ig_excerpt(ig_slice_of(report->settings->metric));
    if (isnan(after))
        write_tile(page, "Right answers", ig_text_of("%.1f%%", before),
                   ig_text_of("before training, by %s", metric.text));
    else
        write_tile(page, "Right answers", ig_text_of("%.1f%%", after),
                   isnan(before) ? ig_text_of("by %s", metric.text)
                                 : ig_text_of("from %.1f%%, by %s", before, metric.text));
}

static ig_text measure_text(const ingot_measure *measure, double value) {
    return measure->share ? ig_text_of("%.1f%%", 100 * value) : ig_number_text(value);
}

// Those beside the loss, on the held-out data if they were measured there.
static void write_measure_tiles(ig_writing *page, const ig_report *report) {
    const ig_objective *objective = ig_objective_of(report->data);
    for (size_t i = 1; i < ig_measure_count(objective); i++) {
        const ingot_measure *measure = &report->measures[i];
        const ig_series *own = &report->history->training[i];
        if (isfinite(measure->eval_value) && isfinite(measure->first_eval_value))
            write_tile(page, objective->measures[i].title,
                       measure_text(measure, measure->eval_value),
                       ig_text_of("held out, from %s",
                                  measure_text(measure, measure->first_eval_value).text));
        else if (own->count)
            write_tile(page, objective->measures[i].title, measure_text(measure, own->last),
                       ig_text_of("from %s", measure_text(measure, own->first).text));
    }
}

static void write_tiles(ig_writing *page, const ig_report *report) {
    const ig_history *history = report->history;
    ig_put(page, "<section class=tiles>\n");
    write_score_tile(page, report);
    write_measure_tiles(page, report);
    write_loss_tile(page, "Training loss", history->training);
    const ig_series *held_out = history->held_out;
    if (report->state == IG_RUN_FINISHED && report->last->evaluated && held_out->count)
        write_tile(page, "Held-out loss", ig_number_text(report->last->eval_loss),
                   ig_text_of("as saved, from %s", ig_number_text(held_out->first).text));
    else
        write_loss_tile(page, "Held-out loss", held_out);
    if (history->seconds > 0) {
        write_tile(page, "Speed", ig_number_text(history->tokens / history->seconds),
                   ig_text_of("tokens a second"));
        write_tile(
            page, "Time in steps", time_text(history->seconds),
            ig_text_of("for %s tokens", ig_count_text((uint64_t)fmin(history->tokens, 1e18)).text));
    }
    const ingot_step_report *last = report->last;
    if (last->computed_tokens < last->total_tokens)
        write_tile(page, "Shared prefixes",
                   ig_text_of("%.0f%%", floor(100 - 100 * (double)last->computed_tokens /
                                                        (double)last->total_tokens)),
                   ig_text_of("of the tokens were not computed again"));
    write_tile(page, "Memory", ig_bytes_text(report->memory.total_bytes),
               ig_text_of("of %s allowed", ig_bytes_text(report->settings->memory_bytes).text));
    ig_put(page, "</section>\n");
}

static void write_charts(ig_writing *page, const ig_objective *objective,
                         const ig_history *history) {
    const ig_series *series = history->series;
    int64_t steps = history->steps;
    const ig_chart small[] = {
        {"Tokens a second", steps, &series[IG_METRIC_SPEED], .smooth = true, .from_zero = true},
        {"Gradient norm", steps, &series[IG_METRIC_GRADIENT_NORM], .smooth = true,
         .from_zero = true},
        {"Learning rate", steps, &series[IG_METRIC_RATE], .from_zero = true},
    };
    ig_put(page, "<section class=row>\n");
    ig_chart_write(page, &(ig_chart){"Loss", steps, history->training, history->held_out,
                                     .smooth = true, .wide = true});
    for (size_t i = 1; i < ig_measure_count(objective); i++)
        if (history->training[i].count || history->held_out[i].count)
            ig_chart_write(page,
                           &(ig_chart){objective->measures[i].title, steps, &history->training[i],
                                       &history->held_out[i], .smooth = true});
    for (size_t i = 0; i < IG_COUNT(small); i++)
        ig_chart_write(page, &small[i]);
    ig_put(page, "</section>\n");
}

// A browser drops a line feed that follows <pre>, so it gets one that is not the text's.
static void write_passage(ig_writing *page, const char *kind, const char *label, ig_slice text,
                          bool cut) {
    ig_put(page, "<div class=%s><h4>%s</h4><pre>\n", kind, label);
    ig_html_text(page, text);
    ig_put(page, "%s</pre></div>\n", cut ? "<span class=note>&hellip;</span>" : "");
}

static void write_samples(ig_writing *page, const ig_report *report) {
    if (!ingot_samples_at(report->samples, 0))
        return;
    ig_put(page,
           "<h2>Samples</h2><p class=note>What the trained model writes after prompts "
           "from the %s data.</p>\n<section class=stack>\n",
           report->settings->eval_data ? "held-out" : "training");
    const ingot_sample *sample;
    for (size_t i = 0; (sample = ingot_samples_at(report->samples, i)) != NULL; i++) {
        ig_put(page, "<article class=\"card stack\">");
        write_passage(page, "prompt", "Prompt", (ig_slice){sample->prompt, sample->prompt_bytes},
                      false);
        ig_put(page, "<div class=row>");
        write_passage(page, "ours",
                      ig_text_of("The model, at temperature %g", sample->temperature).text,
                      (ig_slice){sample->generated, sample->generated_bytes}, !sample->stopped);
        write_passage(page, "expected", "The data",
                      (ig_slice){sample->expected, sample->expected_bytes}, sample->expected_cut);
        ig_put(page, "</div></article>\n");
    }
    ig_put(page, "</section>\n");
}

static void write_memory(ig_writing *page, const ig_report *report) {
    const ingot_plan_memory *memory = &report->memory;
    const struct {
        const char *name;
        uint64_t bytes;
    } parts[] = {
        {"Weights", memory->weights_bytes},
        {"Gradients", memory->gradients_bytes},
        {"Optimizer", memory->optimizer_bytes},
        {"Activations", memory->activations_bytes},
    };
    ig_put(page, "<h2>Memory plan</h2>\n<section class=card><div class=bar>");
    for (size_t i = 0; i < IG_COUNT(parts); i++)
        ig_put(page, "<div class=c%zu style=\"flex:%ld\"></div>", i,
               lround(1000 * (double)parts[i].bytes / (double)memory->total_bytes));
    ig_put(page, "</div>\n<div class=parts>");
    for (size_t i = 0; i < IG_COUNT(parts); i++)
        ig_put(page, "<span><i class=c%zu></i>%s <b>%s</b></span>", i, parts[i].name,
               ig_bytes_text(parts[i].bytes).text);
    ig_put(page,
           "</div>\n<p class=note>%s in all, for passes of up to %s tokens, %s "
           "recomputation.</p></section>\n",
           ig_bytes_text(memory->total_bytes).text,
           ig_count_text(report->settings->micro_tokens).text,
           report->settings->recompute ? "with" : "without");
}

static void write_fact(ig_writing *page, const char *label, const char *value) {
    enclose(page, "<dt>", label, "</dt>");
    enclose(page, "<dd>", value, "</dd>\n");
}

static void write_model(ig_writing *page, const ig_report *report) {
    const ingot_model_info *info = &report->model->info;
    ig_put(page, "<div class=card><h3>Model</h3><dl>\n");
    write_fact(page, "Family", info->family);
    write_fact(page, "Layers", ig_count_text(info->layers).text);
    write_fact(page, "Parameters", ig_count_text(info->parameters).text);
    write_fact(page, "Trained", ig_count_text(info->trained_parameters).text);
    if (info->lora_rank)
        write_fact(page, "LoRA rank", ig_count_text(info->lora_rank).text);
    if (info->quantization == INGOT_QUANTIZE_NF4)
        write_fact(page, "Base weights", "NF4");
    write_fact(page, "Precision", info->precision);
    write_fact(page, "Back end", device_of(report)->backend);
    ig_put(page, "</dl></div>\n");
}

static void write_data(ig_writing *page, const ig_report *report) {
    const ingot_dataset_info *data = ingot_dataset_get_info(report->data);
    const ingot_dataset *held_out = report->settings->eval_data;
    ig_put(page, "<div class=card><h3>Data</h3><dl>\n");
    write_fact(page, "Objective", ingot_objective_name(data->objective));
    write_fact(page, "Examples", ig_count_text(data->examples).text);
    write_fact(page, "Tokens", ig_count_text(data->tokens).text);
    write_fact(page, "Trained on",
               ig_text_of("%.0f%%", 100 * (double)data->targets / (double)data->tokens).text);
    write_fact(page, "Longest", ig_count_text(data->longest).text);
    write_fact(page, "Cut", ig_count_text(data->cut).text);
    write_fact(page, "Dropped", ig_count_text(data->dropped).text);
    write_fact(page, "Held out",
               ig_count_text(held_out ? ingot_dataset_get_info(held_out)->examples : 0).text);
    ig_put(page, "</dl></div>\n");
}

// A program is not named, since the page may be shared and its arguments may hold a secret.
static void write_reward(ig_writing *page, const ingot_grpo_desc *grpo, int64_t max_tokens) {
    const char *own = grpo->reward_command ? "a program" : "a function";
    write_fact(page, "Rewarded by", grpo->reward ? grpo->reward : own);
    write_fact(page, "Group size", ig_count_text(grpo->group_size).text);
    write_fact(page, "Answer limit", ig_count_text(max_tokens).text);
}

static void write_training(ig_writing *page, const ig_report *report) {
    const ingot_trainer_desc *settings = report->settings;
    ingot_optimizer_desc optimizer = ig_schedule_optimizer(settings);
    ig_put(page, "<div class=card><h3>Training</h3><dl>\n");
    write_fact(page, "Optimizer", ingot_optimizer_name(&optimizer));
    if (ig_objective_of(report->data)->has_beta)
        write_fact(page, "Beta", ig_text_of("%g", settings->beta).text);
    if (settings->grpo)
        write_reward(page, settings->grpo, settings->max_tokens);
    write_fact(page, "Batch size", ig_count_text(settings->batch_size).text);
    write_fact(page, "Peak rate", ig_text_of("%g", settings->rate).text);
    write_fact(page, "Schedule", ig_schedule_name(settings->schedule));
    write_fact(page, "Warm-up steps", ig_count_text(settings->warmup).text);
    write_fact(page, "Weight decay", ig_text_of("%g", settings->weight_decay).text);
    write_fact(page, "Clipping", settings->clip ? ig_text_of("%g", settings->clip).text : "off");
    write_fact(page, "Seed",
               ig_text_of("%llu%s", (unsigned long long)settings->seed,
                          settings->shuffle ? "" : ", not shuffled")
                   .text);
    ig_put(page, "</dl></div>\n");
}

ingot_status ig_report_write(const ig_report *report, const char *path) {
    ig_writing page = {0};
    write_head(&page, report);
    write_header(&page, report);
    write_tiles(&page, report);
    write_charts(&page, ig_objective_of(report->data), report->history);
    ig_assessment_write(&page, report->assessment);
    write_samples(&page, report);
    write_memory(&page, report);
    ig_put(&page, "<h2>Settings</h2>\n<section class=row>\n");
    write_model(&page, report);
    write_data(&page, report);
    write_training(&page, report);
    ig_put(&page,
           "</section>\n<footer>Written by Ingot %s. Every step is in metrics.jsonl."
           "</footer></body></html>\n",
           ingot_version());
    ingot_status status =
        page.status ? page.status : ig_file_write(path, page.text.data, page.text.length);
    ig_string_free(&page.text);
    return status;
}
