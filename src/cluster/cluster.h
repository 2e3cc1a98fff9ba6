// A cluster from the inside, and collectives on host memory.
#ifndef IG_CLUSTER_CLUSTER_H
#define IG_CLUSTER_CLUSTER_H

#include "cluster/mpi.h"
#include "ingot/cluster.h"

struct ingot_cluster {
    ingot_cluster_info info;
    ig_mpi_handle communicator; // its own duplicate; 0 in a stand-in
    ig_mpi_handle local;        // the ranks on this machine
    bool ends_mpi;
    // What tells the memory of this rank's device from that of the machine's others; zero until
    // ingot_cluster_open_device.
    uint64_t memory_id[2];
    bool uncounted; // the other ranks have not seen it yet
    int holds;
    int *counts, *starts; // one of each for a rank, since shards may be uneven
};

ingot_cluster *ig_cluster_hold(ingot_cluster *cluster);

typedef struct ig_portion {
    uint64_t first, count;
} ig_portion;

// Shards start at multiples of this many elements, so that they stay aligned in any type.
enum { IG_SHARD_ALIGNMENT = 128 };

// What `rank` owns of `count` elements. None has more than rank 0, and the last may have nothing.
ig_portion ig_portion_of(uint64_t count, int rank, int ranks);

// Each works in place.
typedef enum ig_collective {
    IG_ALL_REDUCE,     // sums f32 or f64, or on the host takes the bitwise OR of bytes
    IG_REDUCE_SCATTER, // sums f32, but a rank gets only its shard, and the rest is left undefined
    IG_ALL_GATHER,     // every rank gets every rank's shard
    IG_BROADCAST,      // from rank 0
} ig_collective;

// Collective. Replaces each number with the least that any rank has.
INGOT_API ingot_status ingot_private_cluster_least(ingot_cluster *cluster, double *numbers,
                                                   size_t count);

// On `count` elements of `size` bytes. Reduce-scatter and all-gather take less than 2 GiB.
ingot_status ig_cluster_run(ingot_cluster *cluster, ig_collective what, void *data, uint64_t count,
                            size_t size);

#endif
