// MPI, opened at run time. One build serves both binary interfaces in use: Open MPI's, and the one
// that MPICH shares with Intel MPI, MVAPICH and Cray's.
#ifndef IG_CLUSTER_MPI_H
#define IG_CLUSTER_MPI_H

#include "base/error.h"

// A pointer in Open MPI, and an int in MPICH. On the 64-bit little-endian systems that Ingot runs
// on, both are passed alike, and an int that is written into a zeroed handle fills its low half.
typedef uintptr_t ig_mpi_handle;

// clang-format off
#define IG_MPI_FUNCTIONS(X)                                                                        \
    X(Initialized, (int *))                                                                        \
    X(Finalized, (int *))                                                                          \
    X(Init_thread, (int *, char ***, int, int *))                                                  \
    X(Finalize, (void))                                                                            \
    X(Abort, (ig_mpi_handle, int))                                                                 \
    X(Get_library_version, (char *, int *))                                                        \
    X(Error_string, (int, char *, int *))                                                          \
    X(Comm_dup, (ig_mpi_handle, ig_mpi_handle *))                                                  \
    X(Comm_split_type, (ig_mpi_handle, int, int, ig_mpi_handle, ig_mpi_handle *))                  \
    X(Comm_free, (ig_mpi_handle *))                                                                \
    X(Comm_rank, (ig_mpi_handle, int *))                                                           \
    X(Comm_size, (ig_mpi_handle, int *))                                                           \
    X(Comm_set_errhandler, (ig_mpi_handle, ig_mpi_handle))                                         \
    X(Bcast, (void *, int, ig_mpi_handle, int, ig_mpi_handle))                                     \
    X(Allreduce, (ig_mpi_handle, void *, int, ig_mpi_handle, ig_mpi_handle, ig_mpi_handle))        \
    X(Reduce_scatter, (ig_mpi_handle, void *, const int *, ig_mpi_handle, ig_mpi_handle,           \
                       ig_mpi_handle))                                                             \
    X(Allgatherv, (ig_mpi_handle, int, ig_mpi_handle, void *, const int *, const int *,            \
                   ig_mpi_handle, ig_mpi_handle))
// clang-format on

// NOLINTNEXTLINE(bugprone-macro-parentheses): declares a field
#define IG_MPI_POINTER(name, parameters) int(*name) parameters;

typedef struct ig_mpi_library {
    IG_MPI_FUNCTIONS(IG_MPI_POINTER)
    ig_mpi_handle world, byte, f32, f64, sum, min, bit_or, no_info, errors_return, in_place;
    int shared_memory; // MPI_COMM_TYPE_SHARED
    size_t handle_bytes;
} ig_mpi_library;

// Filled by the first success of ig_mpi_load.
extern ig_mpi_library ig_mpi;

// Takes the MPI that the program links, or else finds one.
ingot_status ig_mpi_load(void);
ingot_status ig_mpi_status(int result, const char *function);

// Calls MPI_<function>, and gives an ingot_status.
#define IG_MPI(function, ...) ig_mpi_status(ig_mpi.function(__VA_ARGS__), "MPI_" #function)

#endif
