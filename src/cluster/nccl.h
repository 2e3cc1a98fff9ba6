// Collectives between cuda devices, by NCCL on a stream beside the device's own. It is opened at
// run time, and needs no header to build.
#ifndef IG_CLUSTER_NCCL_H
#define IG_CLUSTER_NCCL_H

#include "cluster/cluster.h"
#include "device/device.h"

typedef struct ig_nccl ig_nccl;

// Collective. Gives NULL, on all ranks alike, unless each has NCCL and a cuda GPU to itself.
ingot_status ig_nccl_new(ingot_cluster *cluster, ingot_device *device, ig_nccl **made);
void ig_nccl_free(ig_nccl *nccl);

// As ig_exchange_start and ig_exchange_await. A start waits only if many collectives are under
// way. After a network fault, every start and every wait on the device fails.
ingot_status ig_nccl_start(ig_nccl *nccl, ig_collective what, ig_view view);
ingot_status ig_nccl_await(ig_nccl *nccl, uint64_t count);

#endif
