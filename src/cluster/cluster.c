#include "cluster/cluster.h"

#include "base/memory.h"
#include "base/sizes.h"
#include "base/system.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_RANKS = 1 << 16,
    MOST_AT_ONCE = 1 << 26, // elements: MPI counts in ints, and may buffer a whole message
    THREAD_SERIALIZED = 2,  // MPI's level at which any one thread at a time may call it
};

static const ingot_cluster_info alone = {.ranks = 1, .local_ranks = 1, .device_ranks = 1};

// The number of ranks that the launcher reports; 0 if there is none.
static long launched_ranks(void) {
    static const char *const names[] = {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"};
    for (size_t i = 0; i < IG_COUNT(names); i++)
        if (ig_environment(names[i]))
            return strtol(ig_environment(names[i]), NULL, 10);
    return 0;
}

// Everything on a Slurm cluster is started by srun, so one task alone does not ask for MPI.
bool ingot_cluster_launched(void) {
    return launched_ranks() > 1 || ig_environment("OMPI_COMM_WORLD_SIZE");
}

static ingot_status start_mpi(ingot_cluster *cluster, const void *given, ig_mpi_handle *parent) {
    IG_TRY(ig_mpi_load());
    int started, ended, level;
    IG_TRY(IG_MPI(Initialized, &started));
    IG_TRY(IG_MPI(Finalized, &ended));
    if (ended || (given && !started))
        return ig_fail(INGOT_ERROR_ARGUMENT, "ingot_cluster_open: MPI %s",
                       ended ? "has ended, and cannot start again"
                             : "must be started before it has a communicator to give");
    if (!started)
        IG_TRY(IG_MPI(Init_thread, NULL, NULL, THREAD_SERIALIZED, &level));
    cluster->ends_mpi = !started;
    *parent = given ? 0 : ig_mpi.world;
    if (given)
        memcpy(parent, given, ig_mpi.handle_bytes);
    return INGOT_OK;
}

static ingot_status join(ingot_cluster *cluster, const void *given) {
    ingot_cluster_info *info = &cluster->info;
    ig_mpi_handle parent;
    IG_TRY(start_mpi(cluster, given, &parent));
    IG_TRY(IG_MPI(Comm_dup, parent, &cluster->communicator));
    IG_TRY(IG_MPI(Comm_set_errhandler, cluster->communicator, ig_mpi.errors_return));
    IG_TRY(IG_MPI(Comm_rank, cluster->communicator, &info->rank));
    IG_TRY(IG_MPI(Comm_size, cluster->communicator, &info->ranks));
    if (!given && info->ranks == 1 && launched_ranks() > 1)
        return ig_fail(INGOT_ERROR_UNSUPPORTED,
                       "%ld processes were launched, but MPI finds this one alone; use the mpirun "
                       "of the same MPI (INGOT_MPI names the library), or srun --mpi=pmix",
                       launched_ranks());
    IG_TRY(IG_MPI(Comm_split_type, cluster->communicator, ig_mpi.shared_memory, info->rank,
                  ig_mpi.no_info, &cluster->local));
    IG_TRY(IG_MPI(Comm_rank, cluster->local, &info->local_rank));
    IG_TRY(IG_MPI(Comm_size, cluster->local, &info->local_ranks));
    cluster->counts = ig_allocate((size_t)info->ranks, 2 * sizeof(int));
    if (!cluster->counts)
        return INGOT_ERROR_MEMORY;
    cluster->starts = cluster->counts + info->ranks;
    return INGOT_OK;
}

ingot_status ingot_cluster_open(const ingot_cluster_desc *desc, ingot_cluster **opened) {
    if (!opened)
        return ig_fail(INGOT_ERROR_ARGUMENT, "ingot_cluster_open: `cluster` is NULL");
    *opened = NULL;
    IG_TRY(IG_CHECK_RESERVED(ingot_cluster_desc, desc));
    ingot_cluster_desc options = desc ? *desc : (ingot_cluster_desc){0};
    if (options.stand_in_ranks < 0 || options.stand_in_ranks > MOST_RANKS)
        return ig_fail(INGOT_ERROR_ARGUMENT, "a cluster has from 1 to %d ranks", MOST_RANKS);
    ingot_cluster *cluster = ig_allocate(1, sizeof *cluster);
    if (!cluster)
        return INGOT_ERROR_MEMORY;
    *cluster = (ingot_cluster){alone, .holds = 1};
    cluster->info.ranks = options.stand_in_ranks;
    ingot_status status = options.stand_in_ranks ? INGOT_OK : join(cluster, options.communicator);
    if (status == INGOT_OK)
        *opened = cluster;
    else
        free(cluster); // ending MPI would wait for the other ranks
    return status;
}

ingot_cluster *ig_cluster_hold(ingot_cluster *cluster) {
    cluster->holds++;
    return cluster;
}

static bool has_mpi(const ingot_cluster *cluster) {
    return cluster && cluster->communicator;
}

void ingot_cluster_close(ingot_cluster *cluster) {
    if (!cluster || --cluster->holds > 0)
        return;
    int ended = 1;
    if (has_mpi(cluster))
        ig_mpi.Finalized(&ended);
    if (!ended) {
        ig_mpi.Comm_free(&cluster->local);
        ig_mpi.Comm_free(&cluster->communicator);
    }
    if (!ended && cluster->ends_mpi)
        ig_mpi.Finalize();
    free(cluster->counts);
    free(cluster);
}

void ingot_cluster_abort(ingot_cluster *cluster, int exit_status) {
    if (has_mpi(cluster))
        ig_mpi.Abort(ig_mpi.world, exit_status);
}

const ingot_cluster_info *ingot_cluster_get_info(const ingot_cluster *cluster) {
    return cluster ? &cluster->info : &alone;
}

ig_portion ig_portion_of(uint64_t count, int rank, int ranks) {
    uint64_t each = ig_round_up(ig_divide_up(count, (uint64_t)ranks), IG_SHARD_ALIGNMENT);
    uint64_t first = IG_MIN(each * (uint64_t)rank, count);
    return (ig_portion){first, IG_MIN(each, count - first)};
}

// In elements times `factor`.
static void list_shards(ingot_cluster *cluster, uint64_t count, size_t factor) {
    for (int rank = 0; rank < cluster->info.ranks; rank++) {
        ig_portion part = ig_portion_of(count, rank, cluster->info.ranks);
        cluster->starts[rank] = (int)(part.first * factor);
        cluster->counts[rank] = (int)(part.count * factor);
    }
}

static ingot_status reduce_scatter(ingot_cluster *cluster, float *data, uint64_t count) {
    list_shards(cluster, count, 1);
    IG_TRY(IG_MPI(Reduce_scatter, ig_mpi.in_place, data, cluster->counts, ig_mpi.f32, ig_mpi.sum,
                  cluster->communicator));
    int rank = cluster->info.rank; // MPI leaves its shard at the start
    memmove(data + cluster->starts[rank], data, (size_t)cluster->counts[rank] * sizeof *data);
    return INGOT_OK;
}

ingot_status ig_cluster_run(ingot_cluster *cluster, ig_collective what, void *data, uint64_t count,
                            size_t size) {
    if (!has_mpi(cluster) || cluster->info.ranks == 1)
        return INGOT_OK;
    if (what == IG_REDUCE_SCATTER)
        return reduce_scatter(cluster, data, count);
    if (what == IG_ALL_GATHER) {
        list_shards(cluster, count, size);
        return IG_MPI(Allgatherv, ig_mpi.in_place, 0, ig_mpi.byte, data, cluster->counts,
                      cluster->starts, ig_mpi.byte, cluster->communicator);
    }
    ig_mpi_handle type = size == 1 ? ig_mpi.byte : size == sizeof(double) ? ig_mpi.f64 : ig_mpi.f32;
    ig_mpi_handle op = size == 1 ? ig_mpi.bit_or : ig_mpi.sum;
    for (uint64_t done = 0; done < count; done += MOST_AT_ONCE) {
        char *piece = (char *)data + done * size;
        int length = (int)IG_MIN(count - done, (uint64_t)MOST_AT_ONCE);
        IG_TRY(
            what == IG_ALL_REDUCE
                ? IG_MPI(Allreduce, ig_mpi.in_place, piece, length, type, op, cluster->communicator)
                : IG_MPI(Bcast, piece, length * (int)size, ig_mpi.byte, 0, cluster->communicator));
    }
    return INGOT_OK;
}

ingot_status ingot_cluster_sum(ingot_cluster *cluster, double *numbers, size_t count) {
    if (!numbers && count > 0)
        return ig_fail(INGOT_ERROR_ARGUMENT, "ingot_cluster_sum: `numbers` is NULL");
    return ig_cluster_run(cluster, IG_ALL_REDUCE, numbers, count, sizeof *numbers);
}

ingot_status ingot_private_cluster_least(ingot_cluster *cluster, double *numbers, size_t count) {
    return has_mpi(cluster) ? IG_MPI(Allreduce, ig_mpi.in_place, numbers, (int)count, ig_mpi.f64,
                                     ig_mpi.min, cluster->communicator)
                            : INGOT_OK;
}

ingot_status ingot_cluster_broadcast(ingot_cluster *cluster, void *data, size_t bytes) {
    if (!data && bytes > 0)
        return ig_fail(INGOT_ERROR_ARGUMENT, "ingot_cluster_broadcast: `data` is NULL");
    return ig_cluster_run(cluster, IG_BROADCAST, data, bytes, 1);
}

// A launcher may show each rank other GPUs under the same numbers, so only their UUIDs tell who
// shares.
static ingot_status count_device_ranks(ingot_cluster *cluster) {
    const uint64_t *own = cluster->memory_id;
    int sharers = 0;
    for (int rank = 0; rank < cluster->info.local_ranks; rank++) {
        uint64_t other[] = {own[0], own[1]};
        IG_TRY(IG_MPI(Bcast, other, (int)sizeof other, ig_mpi.byte, rank, cluster->local));
        sharers += memcmp(other, own, sizeof other) == 0;
    }
    cluster->info.device_ranks = own[0] || own[1] ? sharers : 1;
    cluster->uncounted = false;
    return INGOT_OK;
}

ingot_status ingot_cluster_agree(ingot_cluster *cluster, ingot_status status) {
    if (!has_mpi(cluster))
        return status;
    struct {
        double first_failed, all_counted;
    } least = {status ? cluster->info.rank : cluster->info.ranks, !cluster->uncounted};
    IG_TRY(IG_MPI(Allreduce, ig_mpi.in_place, &least, 2, ig_mpi.f64, ig_mpi.min,
                  cluster->communicator));
    // Opening a device is not collective, so the ranks compare theirs here.
    if (least.all_counted == 0)
        IG_TRY(count_device_ranks(cluster));
    int rank = (int)least.first_failed;
    if (rank == cluster->info.ranks)
        return INGOT_OK;
    struct {
        ingot_status status;
        char message[IG_MESSAGE_SIZE];
    } failure = {status};
    snprintf(failure.message, sizeof failure.message, "%s", ingot_error_message());
    IG_TRY(IG_MPI(Bcast, &failure, (int)sizeof failure, ig_mpi.byte, rank, cluster->communicator));
    ig_error_set("%s", failure.message);
    return rank == 0 ? failure.status : ig_fail_in(failure.status, "rank %d", rank);
}
