#include "model/config.h"

#include "base/memory.h"

#include <math.h>
#include <string.h>

#define TURN 6.283185307179586

enum { BETA_FAST = 32, BETA_SLOW = 1 }; // the defaults of YaRN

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
    double first =
        pairs_per_log * log(context / TURN / ig_setting_positive(form, "beta_fast", BETA_FAST));
    double last =
        pairs_per_log * log(context / TURN / ig_setting_positive(form, "beta_slow", BETA_SLOW));
    if (ig_setting_flag(form, "truncate", true)) {
        first = floor(first);
        last = ceil(last);
    }
    first = fmax(first, 0);
    last = fmin(last, (double)head_size - 1);
    return fmin(fmax(((double)pair - first) / (last == first ? 0.001 : last - first), 0), 1);
}

static bool has_usual_ramp(ig_settings *form) {
    return ig_setting_positive(form, "beta_fast", BETA_FAST) == BETA_FAST &&
           ig_setting_positive(form, "beta_slow", BETA_SLOW) == BETA_SLOW;
}

// What YaRN lengthens queries and keys by.
static double yarn_gain(ig_settings *form, double factor) {
    double growth = 0.1 * log(fmax(factor, 1)), gain = 1 + growth;
    if (ig_setting_is_on(form, "mscale") && ig_setting_is_on(form, "mscale_all_dim"))
        gain = (1 + growth * ig_setting_positive(form, "mscale", 0)) /
               (1 + growth * ig_setting_positive(form, "mscale_all_dim", 0));
    return ig_setting_positive(form, "attention_factor", gain);
}

// LongRoPE lists a divisor for each pair.
static void divide_by_list(ig_settings *form, const char *key, const ig_rope *rope,
                           float *frequencies) {
    const json_t *list = ig_setting(form, key);
    for (int64_t pair = 0; pair < rope->pairs; pair++) {
        double divisor = json_number_value(json_array_get(list, (size_t)pair));
        if (json_array_size(list) != (size_t)rope->pairs || !(divisor >= 1e-9 && divisor <= 1e9))
            ig_settings_fail(form, INGOT_ERROR_FORMAT, "%s must list %lld numbers above zero", key,
                             (long long)rope->pairs);
        else
            frequencies[pair] =
                (float)(pow(rope->theta, -(double)pair / (double)rope->pairs) / divisor);
    }
}

static void compute_long_rope(ig_settings *form, double longest, double context, ig_rope *rope) {
    if (context < 2 || context > INT32_MAX) {
        ig_settings_fail(form, INGOT_ERROR_FORMAT,
                         "original_max_position_embeddings must be from 2 to %d", INT32_MAX);
        return;
    }
    rope->long_frequencies = rope->frequencies + rope->pairs;
    rope->short_length = (int64_t)context;
    divide_by_list(form, "short_factor", rope, rope->frequencies);
    divide_by_list(form, "long_factor", rope, rope->long_frequencies);
    for (int64_t pair = 0; pair < rope->pairs; pair++)
        rope->switches |= rope->frequencies[pair] != rope->long_frequencies[pair];
    double factor = fmax(ig_setting_positive(form, "factor", longest / context), 1);
    rope->gain =
        ig_setting_positive(form, "attention_factor", sqrt(1 + log(factor) / log(context)));
}

// Unlike a partial RoPE's, the pairs that turn keep their places and frequencies in a whole head.
static void compute_proportional(ig_settings *form, double theta, ig_rope *rope) {
    double share = ig_setting_positive(form, "partial_rotary_factor", 1);
    double factor = ig_setting_positive(form, "factor", 1);
    if (share > 1)
        ig_settings_fail(form, INGOT_ERROR_FORMAT, "partial_rotary_factor must be at most 1");
    rope->theta = ig_setting_positive(form, "rope_theta", theta);
    rope->gain = 1;
    for (int64_t pair = 0; pair < (int64_t)(fmin(share, 1) * (double)rope->pairs); pair++)
        rope->frequencies[pair] =
            (float)(pow(rope->theta, -(double)pair / (double)rope->pairs) / factor);
}

static void compute(ig_settings *form, double theta, ig_rope_sizes sizes, ig_rope *rope) {
    int64_t head_size = 2 * rope->pairs;
    const char *kind = ig_setting_text(form, "rope_type", ig_setting_text(form, "type", "default"));
    bool plain = !strcmp(kind, "default"), linear = !strcmp(kind, "linear");
    bool llama3 = !strcmp(kind, "llama3"), yarn = !strcmp(kind, "yarn");
    bool long_rope = sizes.long_rope && (yarn || !strcmp(kind, "longrope") || !strcmp(kind, "su"));
    if (!plain && !linear && !llama3 && !yarn && !long_rope)
        ig_settings_fail(form, INGOT_ERROR_UNSUPPORTED,
                         "rope_type \"%s\" is not supported; the kinds are default, linear, llama3 "
                         "and yarn",
                         kind);
    rope->theta = theta = ig_setting_positive(form, "rope_theta", theta);
    double longest = (double)sizes.max_length, context = (double)sizes.original_length;
    if (context < 1)
        context = ig_setting_positive(form, "original_max_position_embeddings", longest);
    if (long_rope) {
        compute_long_rope(form, longest, context, rope);
        return;
    }
    double factor = plain ? 1 : ig_setting_positive(form, "factor", yarn ? longest / context : 0);

    if (yarn && has_usual_ramp(form)) {
        rope->yarn_factor = factor;
        rope->yarn_context = context;
        rope->yarn_unrounded = !ig_setting_flag(form, "truncate", true);
    }
    rope->gain = yarn ? yarn_gain(form, factor) : 1;
    for (int64_t pair = 0; pair < head_size / 2; pair++) {
        double frequency = pow(theta, -2.0 * (double)pair / (double)head_size);
        double share = llama3 ? llama3_share(form, frequency, context)
                       : yarn ? yarn_share(form, pair, head_size, theta, context)
                              : 1;
        rope->frequencies[pair] = (float)(frequency * (1 - share + share / factor));
    }
}

const json_t *ig_rope_form(const ig_settings *config) {
    bool older = ig_setting_is_on(config, "rope_scaling");
    return ig_setting(config, older ? "rope_scaling" : "rope_parameters");
}

// How many columns of a head rotate.
static int64_t read_rotated_size(ig_settings *config, const json_t *form, ig_rope_sizes sizes) {
    static const char key[] = "partial_rotary_factor";
    ig_settings own = {form, config->status};
    double share = ig_setting_positive(&own, key, ig_setting_positive(config, key, 1));
    config->status = config->status ? config->status : own.status;
    if (share != 1 && !sizes.partial)
        ig_settings_fail(config, INGOT_ERROR_UNSUPPORTED, "%s is not supported in this family",
                         key);
    int64_t size = (int64_t)((double)sizes.head_size * fmin(share, 1));
    if (share != 1 && (share > 1 || size == 0 || size % 2))
        ig_settings_fail(config, INGOT_ERROR_FORMAT,
                         "%s must take an even number of a head's %lld columns", key,
                         (long long)sizes.head_size);
    return size;
}

void ig_rope_read(ig_settings *config, const json_t *form, double theta, ig_rope_sizes sizes,
                  ig_rope *rope) {
    if (form && !json_is_object(form))
        ig_settings_fail(config, INGOT_ERROR_FORMAT,
                         "rope_parameters and rope_scaling must each be an object or null");
    if (sizes.head_size % 2)
        ig_settings_fail(config, INGOT_ERROR_FORMAT,
                         "head_dim (%lld) must be even for rotary embeddings",
                         (long long)sizes.head_size);
    const char *kind = json_string_value(json_object_get(form, "rope_type"));
    bool proportional = sizes.proportional && kind && !strcmp(kind, "proportional");
    rope->pairs = (proportional ? sizes.head_size : read_rotated_size(config, form, sizes)) / 2;
    if (config->status)
        return;
    rope->frequencies = ig_allocate((size_t)rope->pairs, 2 * sizeof(float));
    if (!rope->frequencies) {
        config->status = INGOT_ERROR_MEMORY;
        return;
    }
    ig_settings settings = {form};
    if (proportional)
        compute_proportional(&settings, theta, rope);
    else
        compute(&settings, theta, sizes, rope);
    config->status = settings.status;
    // A gain on the whole of both queries and keys is its square on the scores, which costs
    // nothing.
    bool whole = 2 * rope->pairs == sizes.head_size;
    rope->score_scale = whole ? rope->gain * rope->gain : 1;
    rope->gain = whole ? 1 : rope->gain;
}

float ig_rope_divisor(const ig_rope *rope, int64_t pair) {
    float plain = (float)pow(rope->theta, -(double)pair / (double)rope->pairs);
    return rope->frequencies[pair] != 0 ? plain / rope->frequencies[pair] : 1e30F;
}

double ig_usual_yarn_gain(const ig_rope *rope) {
    return 1 + 0.1 * log(fmax(rope->yarn_factor, 1));
}

bool ig_rope_is_linear(const ig_rope *rope, float divisor) {
    for (int64_t pair = 0; pair < rope->pairs; pair++)
        if (fabsf(ig_rope_divisor(rope, pair) / divisor - 1) > 1e-6F)
            return false;
    return true;
}
