// A policy learns to balance a pole on a cart, by REINFORCE, inside the program's own simulation.
// Then it times one action on each device. It links only ingot::core.
#include "support.h"

#include <math.h>
#include <stdio.h>

enum { CARTS = 32, STEPS = 500, HIDDEN = 32, SENSES = 4 };

typedef struct cart {
    float place, speed, angle, spin;
} cart;

static float jitter(void) {
    return (float)random_below(1001) * 1e-4F - 0.05F;
}

// Barto, Sutton and Anderson's cart (1983), pushed left or right for 0.02 s.
static cart push(cart c, int32_t right) {
    const float mass = 1.1F, pole_mass = 0.1F, length = 0.5F, gravity = 9.8F, tick = 0.02F;
    float sine = sinf(c.angle);
    float cosine = cosf(c.angle);
    float thrust = ((right ? 10.0F : -10.0F) + pole_mass * length * c.spin * c.spin * sine) / mass;
    float twist = (gravity * sine - cosine * thrust) /
                  (length * (4.0F / 3 - pole_mass * cosine * cosine / mass));
    thrust -= pole_mass * length * twist * cosine / mass;
    return (cart){c.place + tick * c.speed, c.speed + tick * thrust, c.angle + tick * c.spin,
                  c.spin + tick * twist};
}

static bool stands(cart c) {
    return fabsf(c.place) < 2.4F && fabsf(c.angle) < 0.21F;
}

// The logits of pushing left and right.
static ingot_tensor policy(ingot_tensor carts) {
    return ingot_dense_stack(carts, "policy", (int64_t[]){HIDDEN, 2}, 2, INGOT_TANH);
}

typedef struct actor {
    ingot_plan *plan;
    ingot_tensor carts, actions;
    size_t count;
} actor;

static actor actor_new(ingot_params *params, int count) {
    ingot_graph *graph = ingot_graph_new(params);
    actor a = {.carts = ingot_input(graph, "carts", INGOT_F32, INGOT_SHAPE(count, SENSES)),
               .count = (size_t)count};
    a.actions = ingot_categorical(policy(a.carts));
    check(ingot_compile(graph, &(ingot_plan_desc){.outputs = &a.actions, .output_count = 1},
                        &a.plan));
    ingot_graph_free(graph);
    return a;
}

static void act(const actor *a, const cart *carts, int32_t *actions) {
    check(ingot_write(a->plan, a->carts, carts, a->count * sizeof *carts));
    check(ingot_submit(a->plan));
    check(ingot_read(a->plan, a->actions, actions, a->count * sizeof *actions));
}

typedef struct history {
    cart carts[STEPS + 1][CARTS];
    int32_t actions[STEPS][CARTS];
    float merits[STEPS][CARTS];
    int lives[CARTS];
} history;

// Runs all carts until they have fallen or the time is up, and gives their mean life.
static double play(const actor *a, history *h) {
    for (int i = 0; i < CARTS; i++) {
        h->carts[0][i] = (cart){jitter(), jitter(), jitter(), jitter()};
        h->lives[i] = 0;
    }
    int total = 0;
    for (int step = 0, standing = CARTS; step < STEPS && standing; step++) {
        act(a, h->carts[step], h->actions[step]);
        standing = 0;
        for (int i = 0; i < CARTS; i++) {
            cart c = h->carts[step][i];
            h->carts[step + 1][i] = stands(c) ? push(c, h->actions[step][i]) : c;
            h->lives[i] += stands(c);
            standing += stands(c);
        }
        total += standing;
    }
    return (double)total / CARTS;
}

// An action's merit is how much longer its cart lived on than the others did, with the far future
// discounted.
static void judge(history *h) {
    for (int step = 0; step < STEPS; step++) {
        float *merits = h->merits[step];
        float sum = 0;
        int standing = 0;
        for (int i = 0; i < CARTS; i++) {
            merits[i] = 1 - powf(0.99F, fmaxf((float)(h->lives[i] - step), 0));
            sum += merits[i];
            standing += h->lives[i] > step;
        }
        for (int i = 0; i < CARTS; i++)
            merits[i] = h->lives[i] > step ? merits[i] - sum / (float)standing : 0;
    }
}

// Gives the mean life in the last round.
static double train(ingot_params *params, int rounds) {
    ingot_graph *graph = ingot_graph_new(params);
    ingot_tensor carts = ingot_input(graph, "carts", INGOT_F32, INGOT_SHAPE(STEPS, CARTS, SENSES));
    ingot_tensor actions = ingot_input(graph, "actions", INGOT_I32, INGOT_SHAPE(STEPS, CARTS, 1));
    ingot_tensor merits = ingot_input(graph, "merits", INGOT_F32, INGOT_SHAPE(STEPS, CARTS, 1));
    ingot_tensor chances = ingot_gather(ingot_log_softmax(policy(carts), -1, 1), -1, actions);
    ingot_tensor loss = ingot_neg(ingot_dot(chances, merits));
    ingot_optimizer_desc adam = ingot_adam(0.02F);
    ingot_optimizer *optimizer;
    ingot_plan *learn;
    check(ingot_optimizer_new(params, &adam, &optimizer));
    check(
        ingot_compile(graph, &(ingot_plan_desc){.minimize = loss, .optimizer = optimizer}, &learn));

    static history h;
    actor a = actor_new(params, CARTS);
    double start = seconds_now();
    double life = play(&a, &h);
    for (int round = 1; round <= rounds && life < STEPS; round++) {
        judge(&h);
        check(ingot_write(learn, carts, h.carts, sizeof(cart[STEPS][CARTS])));
        check(ingot_write(learn, actions, h.actions, sizeof h.actions));
        check(ingot_write(learn, merits, h.merits, sizeof h.merits));
        check(ingot_submit(learn));
        life = play(&a, &h);
        if (round % 10 == 0 || life == STEPS)
            fprintf(stderr, "round %d: %.1f steps, %.2f s\n", round, life, seconds_now() - start);
    }
    ingot_plan_free(a.plan);
    ingot_plan_free(learn);
    ingot_optimizer_free(optimizer);
    ingot_graph_free(graph);
    return life;
}

static void copy_weights(ingot_params *to, ingot_params *from) {
    const char *name;
    for (size_t i = 0; (name = ingot_params_name(from, i)); i++) {
        const ingot_param_desc *desc = ingot_params_find(from, name);
        float values[HIDDEN * SENSES];
        size_t count = (size_t)ingot_shape_count(desc->shape);
        if (desc->role != INGOT_PARAM_TRAINED)
            continue;
        check(ingot_params_read(from, name, INGOT_SLOT_VALUE, INGOT_F32, values, count));
        check(ingot_params_write(to, name, INGOT_SLOT_VALUE, INGOT_F32, values, count));
    }
}

// From the cart's state on the host to the action on the host, with the learned weights.
static void time_one_action(ingot_params *learned, const ingot_device_info *info) {
    enum { ACTIONS = 1000 };
    char index[16];
    snprintf(index, sizeof index, "%d", info->index);
    ingot_device *device;
    ingot_params *params;
    check(ingot_device_open(&(ingot_device_desc){.name = index, .threads = 1}, &device));
    check(ingot_params_new(device, NULL, &params));
    actor a = actor_new(params, 1);
    copy_weights(params, learned);
    cart c = {0};
    double start = 0;
    for (int i = -ACTIONS; i < ACTIONS; i++) { // the first half warms the device up
        int32_t action;
        start = i == 0 ? seconds_now() : start;
        act(&a, &c, &action);
        c = stands(c) ? push(c, action) : (cart){0};
    }
    printf("one action: %.1f us on %s, %s\n", (seconds_now() - start) * 1e6 / ACTIONS,
           info->backend, info->name);
    ingot_plan_free(a.plan);
    ingot_params_free(params);
    ingot_device_close(device);
}

int main(int argc, char **argv) {
    check_flags(argc, argv, "cartpole [--device NAME] [--rounds 200]");
    ingot_params *params = open_store(argv);
    double life = train(params, number_flag(argv, "--rounds", 200));
    ingot_device_list *list;
    check(ingot_device_list_new(&list));
    const ingot_device_info *info;
    for (int i = 0; (info = ingot_device_list_entry(list, i)); i++)
        if (!info->software)
            time_one_action(params, info);
    printf("balanced %.1f of %d steps\n", life, STEPS);
    ingot_device_list_free(list);
    ingot_params_free(params);
    return 0;
}
