// Collectives on device memory, which overlap the work that is submitted after they start.
#ifndef IG_CLUSTER_EXCHANGE_H
#define IG_CLUSTER_EXCHANGE_H

#include "cluster/cluster.h"
#include "device/device.h"

typedef struct ig_exchange ig_exchange;

// Collective. The cluster and the device must outlive it.
ingot_status ig_exchange_new(ingot_cluster *cluster, ingot_device *device, ig_exchange **made);
void ig_exchange_free(ig_exchange *exchange);

// Collective. It follows the work submitted so far; until the finish, no later work may touch
// `view`. It may wait for the collective before it.
ingot_status ig_exchange_start(ig_exchange *exchange, ig_collective what, ig_view view);
// Work that is submitted from now on sees the results of all that were started.
ingot_status ig_exchange_finish(ig_exchange *exchange);
// How many have been started, and the same as a finish for only the first `count` of them.
uint64_t ig_exchange_count(const ig_exchange *exchange);
ingot_status ig_exchange_await(ig_exchange *exchange, uint64_t count);

#endif
