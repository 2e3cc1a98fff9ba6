// A trainer's settings: their limits, the length of the run, and the rate at each step.
#ifndef IG_TRAIN_SCHEDULE_H
#define IG_TRAIN_SCHEDULE_H

#include "ingot/trainer.h"

ingot_status ig_schedule_check(const ingot_trainer_desc *settings);
ingot_status ig_schedule_check_sharing(ingot_sharing sharing);
// Works out `steps`, `epochs` and `warmup`.
ingot_status ig_schedule_resolve(ingot_trainer_desc *settings, int64_t steps_per_epoch);
const char *ig_schedule_name(ingot_schedule schedule);
// `step` counts from 1.
double ig_schedule_rate(const ingot_trainer_desc *settings, int64_t step);
// The optimizer that the settings ask for, at their peak rate.
ingot_optimizer_desc ig_schedule_optimizer(const ingot_trainer_desc *settings);

#endif
