// Plans from the inside. This folder builds and runs a plan's pass; src/nn adds the optimizer.
#ifndef IG_GRAPH_PLAN_H
#define IG_GRAPH_PLAN_H

#include "graph/planner.h"
#include "ingot/plan.h"
#include "store/replicas.h"

enum { IG_KEPT_BY_NAME = -1 }; // the id of a debug plan's named tensors
#define IG_GRADIENT_SUFFIX ".grad"

// An input or output, by its id in the graph that was compiled.
typedef struct ig_port {
    int32_t id;
    bool input;
    char *name;
    ig_type type;
    ig_view view; // of a device buffer; absent for an input that the plan never reads
} ig_port;

typedef IG_ARRAY(ingot_block_info) ig_block_infos;

struct ingot_plan {
    ingot_params *params;
    ingot_optimizer *optimizer;
    uint32_t serial;                // of the graph
    ig_program *program;            // NULL in a dry run
    ig_program *first_program;      // the pass while gradients are stale; optional
    unsigned first_choice;          // the store's `choices` that it was made for
    ig_pieces pieces, first_pieces; // the same two, for a step's last pass in a cluster
    bool trains, debug;
    bool has_run; // or has been recorded into a program's commands
    size_t pass_launches;
    ig_arena kept, scratch, parked;
    bool recorded; // the store counts it among its `plans`
    // As in ig_launch_cost: of a pass with its waits for transfers, and of the optimizer's step.
    double pass_cost, step_cost;
    IG_ARRAY(ig_port) ports;
    IG_ARRAY(ig_check) checks;
    ig_buffers buffers; // that it reads, each with a hold
    ig_faults faults;
    ig_view pass_scale; // in a debug plan, the loss scale that the last pass used
    // What it reports.
    ingot_plan_memory memory;
    ig_block_infos blocks;
    ig_block_infos named; // tensors, which may be parts of blocks
    IG_ARRAY(ingot_launch_info) launches;
};

// The few ops that compiling itself records.
typedef struct ig_toolkit {
    ingot_tensor (*add)(ingot_tensor, ingot_tensor); // two gradients
    ingot_tensor (*copy)(ingot_tensor);
    ingot_tensor (*seed)(ingot_tensor loss); // the gradient that a backward pass starts from
} ig_toolkit;

// Compiles the pass, and reports the store's memory up to `slot`. Leaves `optimizer` unset.
ingot_status ig_plan_new(ingot_graph *graph, const ingot_plan_desc *desc, const ig_toolkit *toolkit,
                         ingot_slot slot, ingot_plan **plan);
void ig_plan_free(ingot_plan *plan);
// Fails, naming `function`, unless the plan can run.
ingot_status ig_plan_check(const ingot_plan *plan, const char *function);

// The program for the plan's next pass, which the caller is to run.
ingot_status ig_plan_next_pass(ingot_plan *plan, ig_program **program);

// overwrite.c

// Records `first_program` from the pass's launches, still on blocks, if the plan can have one.
ingot_status ig_record_first_pass(ingot_plan *plan, const ig_launches *launches);

// For good: every pass then adds to the gradients and every step clears them, in whatever order
// they come.
ingot_status ig_stop_overwriting(ingot_params *params);

// inspect.c

// Whether `full` is the name of that slot of the tensor `name`.
bool ig_names_slot(const char *full, const char *name, ingot_slot slot);

// report.c
// Those of the pass, and then in another call those of the optimizer's step.
ingot_status ig_report_launches(ingot_plan *plan, const ig_launches *launches);
ingot_status ig_report_memory(ingot_plan *plan, const ig_blocks *blocks, ingot_slot slot);
ingot_status ig_report_name(ingot_plan *plan, const char *name, ingot_tensor x);
void ig_report_free(ingot_plan *plan);

#endif
