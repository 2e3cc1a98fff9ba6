// A small UNet learns to take the noise out of Fashion-MNIST, and then draws clothes of each kind
// from noise alone.
//
// At an angle from 0 to 90 degrees, a picture is cos(angle) clean + sin(angle) noise. The network
// predicts how that changes with the angle (Salimans and Ho, 2022), and drawing turns it back to 0.
#include "fashion.h"
#include "png.h"
#include "support.h"

#include <math.h>
#include <stdio.h>

static const float RIGHT_ANGLE = 1.5707963F;

typedef struct unet {
    ingot_tensor setting; // what the angle and the kind of clothing say to every block
    int layers;
    char name[16];
} unet;

// Layers are numbered, so that building the network again finds the same weights.
static const char *next_name(unet *net) {
    snprintf(net->name, sizeof net->name, "%d", net->layers++);
    return net->name;
}

static ingot_tensor conv(unet *net, ingot_tensor x, int64_t outputs, int64_t size, int64_t stride) {
    ingot_conv_desc desc = {
        .outputs = outputs,
        .size = INGOT_SHAPE(size, size),
        .window = {.stride = {stride, stride}, .padding = {size / 2, size / 2}}};
    return ingot_conv(x, next_name(net), &desc);
}

static ingot_tensor norm(unet *net, ingot_tensor x) {
    return ingot_norm(x, next_name(net), &(ingot_norm_desc){.kind = INGOT_NORM_GROUP, .groups = 4});
}

static ingot_tensor block(unet *net, ingot_tensor x, int64_t outputs) {
    if (ingot_tensor_shape(x).dims[1] != outputs)
        x = conv(net, x, outputs, 1, 1);
    ingot_tensor h = conv(net, ingot_activate(norm(net, x), INGOT_SILU), outputs, 3, 1);
    ingot_tensor shift =
        ingot_dense(net->setting, next_name(net), &(ingot_dense_desc){.outputs = outputs});
    h = ingot_add(h, ingot_reshape(shift, INGOT_SHAPE(-1, outputs, 1, 1)));
    return ingot_add(x, conv(net, ingot_activate(norm(net, h), INGOT_SILU), outputs, 3, 1));
}

// Every place of the picture is a token.
static ingot_tensor attend(unet *net, ingot_tensor x) {
    ingot_shape shape = ingot_tensor_shape(x);
    ingot_tensor rows = ingot_reshape(norm(net, x), INGOT_SHAPE(shape.dims[0], shape.dims[1], -1));
    ingot_tensor tokens = ingot_transpose(rows, 1, 2);
    tokens =
        ingot_multi_head(tokens, next_name(net), &(ingot_multi_head_desc){.attention.heads = 2});
    return ingot_add(x, ingot_reshape(ingot_transpose(tokens, 1, 2), shape));
}

static ingot_tensor setting_of(ingot_tensor angles, ingot_tensor kinds) {
    static const float pitches[] = {1, 2, 4, 8, 16, 32};
    ingot_tensor phases =
        ingot_mul(ingot_reshape(angles, INGOT_SHAPE(-1, 1)),
                  ingot_constant(angles.graph, INGOT_F32, INGOT_SHAPE(6), pitches));
    ingot_tensor parts[] = {
        ingot_sin(phases), ingot_cos(phases),
        ingot_embedding(kinds, "kinds", &(ingot_embedding_desc){.rows = KINDS, .width = 20})};
    return ingot_dense(ingot_concat(parts, 3, 1), "setting",
                       &(ingot_dense_desc){.outputs = 128, .activation = INGOT_SILU});
}

// x is [batch, 1, SIDE, SIDE], angles [batch, 1, 1, 1] and kinds [batch].
static ingot_tensor network(int64_t width, ingot_tensor x, ingot_tensor angles,
                            ingot_tensor kinds) {
    unet *net = &(unet){.setting = setting_of(angles, kinds)};
    ingot_tensor full = block(net, conv(net, x, width, 3, 1), width);
    ingot_tensor half = block(net, conv(net, full, 2 * width, 3, 2), 2 * width);
    x = block(net, conv(net, half, 4 * width, 3, 2), 4 * width);
    x = ingot_conv(attend(net, x), "grow",
                   &(ingot_conv_desc){.outputs = 2 * width,
                                      .size = INGOT_SHAPE(2, 2),
                                      .window.stride = {2, 2},
                                      .transposed = true});
    x = block(net, ingot_concat((ingot_tensor[]){x, half}, 2, 1), 2 * width);
    x = ingot_upsample(x, INGOT_SHAPE(2, 2));
    x = block(net, ingot_concat((ingot_tensor[]){x, full}, 2, 1), width);
    return conv(net, ingot_activate(norm(net, x), INGOT_SILU), 1, 3, 1);
}

static ingot_tensor loss_of(int width, ingot_tensor images, ingot_tensor kinds) {
    ingot_graph *graph = images.graph;
    ingot_shape shape = ingot_tensor_shape(images);
    ingot_tensor clean = ingot_sub(ingot_scale(images, 2), ingot_number(graph, 1));
    ingot_tensor noise = ingot_normal(graph, shape);
    ingot_tensor angles =
        ingot_scale(ingot_uniform(graph, INGOT_SHAPE(shape.dims[0], 1, 1, 1)), RIGHT_ANGLE);
    ingot_tensor cosine = ingot_cos(angles);
    ingot_tensor sine = ingot_sin(angles);
    ingot_tensor noisy = ingot_add(ingot_mul(cosine, clean), ingot_mul(sine, noise));
    ingot_tensor change = ingot_sub(ingot_mul(cosine, noise), ingot_mul(sine, clean));
    return ingot_mse(network(width, noisy, angles, kinds), change, INGOT_REDUCE_MEAN);
}

// Gives the last step's loss.
static float train(ingot_params *params, int width, pictures set, int batch, int steps) {
    ingot_graph *graph = ingot_graph_new(params);
    ingot_tensor images =
        ingot_input(graph, "images", INGOT_F32, INGOT_SHAPE(batch, 1, SIDE, SIDE));
    ingot_tensor kinds = ingot_input(graph, "kinds", INGOT_I32, INGOT_SHAPE(batch));
    ingot_tensor loss = loss_of(width, images, kinds);
    ingot_optimizer_desc adamw = ingot_adamw(3e-3F);
    adamw.clip = 1;
    ingot_optimizer *optimizer;
    ingot_plan *step;
    check(ingot_optimizer_new(params, &adamw, &optimizer));
    check(
        ingot_compile(graph, &(ingot_plan_desc){.minimize = loss, .optimizer = optimizer}, &step));

    pictures drawn = new_pictures(batch);
    float value = 0;
    double start = seconds_now();
    for (int i = 1; i <= steps; i++) {
        draw_pictures(set, drawn);
        float done = (float)i / (float)(steps + 1);
        check(ingot_optimizer_set_rate(optimizer, adamw.rate * fminf(20 * done, 1 - done)));
        check(ingot_write(step, images, drawn.pixels, (size_t)batch * sizeof(float[PIXELS])));
        check(ingot_write(step, kinds, drawn.labels, (size_t)batch * sizeof(int32_t)));
        check(ingot_submit(step));
        if (i % 250 == 0 || i == steps) {
            check(ingot_read(step, loss, &value, sizeof value));
            fprintf(stderr, "step %d: loss %.4f, %.1f s\n", i, value, seconds_now() - start);
        }
    }
    free_pictures(drawn);
    ingot_plan_free(step);
    ingot_optimizer_free(optimizer);
    ingot_graph_free(graph);
    return value;
}

// The pictures and their angle stay on the device, so each turn is one submission.
static void generate(ingot_params *params, int width, pictures made, int turns) {
    ingot_graph *graph = ingot_graph_new(params);
    ingot_tensor kinds = ingot_input(graph, "kinds", INGOT_I32, INGOT_SHAPE(made.count));
    ingot_tensor x =
        ingot_param(graph, "pictures",
                    &(ingot_param_desc){.shape = INGOT_SHAPE(made.count, 1, SIDE, SIDE),
                                        .role = INGOT_PARAM_STATE,
                                        .init = INGOT_INIT_NORMAL,
                                        .scale = 1});
    ingot_tensor angles = ingot_param(graph, "angles",
                                      &(ingot_param_desc){.shape = INGOT_SHAPE(made.count, 1, 1, 1),
                                                          .role = INGOT_PARAM_STATE,
                                                          .scale = RIGHT_ANGLE});
    float turn = RIGHT_ANGLE / (float)turns;
    ingot_tensor change = network(width, x, angles, kinds);
    x = ingot_assign(x, ingot_sub(ingot_scale(x, cosf(turn)), ingot_scale(change, sinf(turn))));
    ingot_assign(angles, ingot_sub(angles, ingot_number(graph, turn)));

    ingot_plan *plan;
    check(ingot_compile(graph, &(ingot_plan_desc){.outputs = &x, .output_count = 1}, &plan));
    check(ingot_write(plan, kinds, made.labels, (size_t)made.count * sizeof(int32_t)));
    for (int i = 0; i < turns; i++)
        check(ingot_submit(plan));
    check(ingot_read(plan, x, made.pixels, (size_t)made.count * sizeof(float[PIXELS])));
    ingot_plan_free(plan);
    ingot_graph_free(graph);
}

int main(int argc, char **argv) {
    check_flags(argc, argv,
                "diffusion [--device NAME] [--steps 3000] [--batch 64] [--width 32] [--rows 6] "
                "[--turns 50] [--data FOLDER] [--pictures 60000] [--out diffusion.png]");
    int width = number_flag(argv, "--width", 32);
    int rows = number_flag(argv, "--rows", 6);
    pictures set = read_fashion(argv, "train");
    ingot_params *params = open_store(argv);
    float loss = train(params, width, set, number_flag(argv, "--batch", 64),
                       number_flag(argv, "--steps", 3000));

    pictures made = new_pictures(rows * KINDS);
    for (int i = 0; i < made.count; i++)
        made.labels[i] = i % KINDS;
    generate(params, width, made, number_flag(argv, "--turns", 50));
    write_png(text_flag(argv, "--out", "diffusion.png"), made.pixels, rows, KINDS);
    printf("loss %.4f\n", loss);
    ingot_params_free(params);
    free_pictures(set);
    free_pictures(made);
    return 0;
}
