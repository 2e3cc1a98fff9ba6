#include "lm/rope.h"

#include "base/memory.h"

#include <math.h>
#include <string.h>

#define TURN 6.283185307179586

// Each scaled form slows some pairs by `factor`. These give a pair's share of that, from 0 to 1.

// Llama 3 goes by how often a pair turns within the original context.
static double llama3_share(ig_settings *form, double frequency, double context) {
    double low = ig_setting_positive(form, "low_freq_factor", 0);
    double high = ig_setting_positive(form, "high_freq_factor", 0);
    if (high < low)
        ig_settings_fail(form, INGOT_ERROR_FORMAT, "high_freq_factor is below low_freq_factor");
    double turns = context * frequency / TURN;
    if (turns <= low)
        return 1;
    return turns >= high ? 0 : (high - turns) / (high - low);
}

// YaRN goes by the pair's index, between the pairs that turn beta_fast and beta_slow times.
static double yarn_share(ig_settings *form, int64_t pair, int64_t head_size, double theta,
                         double context) {
    double pairs_per_log = (double)head_size / (2 * log(theta));
    double first = pairs_per_log * log(context / TURN / ig_setting_positive(form, "beta_fast", 32));
    double last = pairs_per_log * log(context / TURN / ig_setting_positive(form, "beta_slow", 1));
    if (ig_setting_flag(form, "truncate", true)) {
        first = floor(first);
        last = ceil(last);
    }
    first = fmax(first, 0);
    last = fmin(last, (double)head_size - 1);
    return fmin(fmax(((double)pair - first) / (last == first ? 0.001 : last - first), 0), 1);
}

// YaRN lengthens queries and keys alike, so the scores grow by the square.
static double yarn_score_scale(ig_settings *form, double factor) {
    ig_settings_refuse(form, (const char *const[]){"mscale", "mscale_all_dim", NULL});
    double gain = ig_setting_positive(form, "attention_factor", 1 + 0.1 * log(fmax(factor, 1)));
    return gain * gain;
}

static void compute(ig_settings *form, const ig_settings *config, double theta, int64_t head_size,
                    int64_t max_length, ig_rope *rope) {
    const char *kind = ig_setting_text(form, "rope_type", ig_setting_text(form, "type", "default"));
    bool plain = !strcmp(kind, "default"), linear = !strcmp(kind, "linear");
    bool llama3 = !strcmp(kind, "llama3"), yarn = !strcmp(kind, "yarn");
    if (!plain && !linear && !llama3 && !yarn)
        ig_settings_fail(form, INGOT_ERROR_UNSUPPORTED,
                         "rope_type \"%s\" is not supported; the kinds are default, linear, llama3 "
                         "and yarn",
                         kind);
    if (ig_setting_positive(form, "partial_rotary_factor", 1) != 1)
        ig_settings_fail(form, INGOT_ERROR_UNSUPPORTED, "partial_rotary_factor is not supported");
    theta = ig_setting_positive(form, "rope_theta", theta);
    double factor = plain ? 1 : ig_setting_positive(form, "factor", 0);

    static const char context_key[] = "original_max_position_embeddings";
    double context = json_number_value(ig_setting(config, context_key));
    if (context < 1)
        context = ig_setting_positive(form, context_key, (double)max_length);

    rope->theta = theta;
    rope->score_scale = yarn ? yarn_score_scale(form, factor) : 1;
    for (int64_t pair = 0; pair < head_size / 2; pair++) {
        double frequency = pow(theta, -2.0 * (double)pair / (double)head_size);
        double share = llama3 ? llama3_share(form, frequency, context)
                       : yarn ? yarn_share(form, pair, head_size, theta, context)
                              : 1;
        rope->frequencies[pair] = (float)(frequency * (1 - share + share / factor));
    }
}

void ig_rope_read(ig_settings *config, const json_t *form, double theta, int64_t head_size,
                  int64_t max_length, ig_rope *rope) {
    if (form && !json_is_object(form))
        ig_settings_fail(config, INGOT_ERROR_FORMAT,
                         "rope_parameters and rope_scaling must each be an object or null");
    if (config->status)
        return;
    rope->frequencies = ig_allocate((size_t)head_size / 2, sizeof(float));
    if (!rope->frequencies) {
        config->status = INGOT_ERROR_MEMORY;
        return;
    }
    ig_settings settings = {form};
    compute(&settings, config, theta, head_size, max_length, rope);
    config->status = settings.status;
}
