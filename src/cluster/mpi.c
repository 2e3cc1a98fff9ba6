#include "cluster/mpi.h"

#include "base/sizes.h"
#include "base/system.h"
#include "base/thread.h"

#include <string.h>

enum { LONGEST_TEXT = 8192 }; // that either interface writes: a version, or an error

ig_mpi_library ig_mpi;

// A program that links MPI holds its own copies of Open MPI's constants, and those are the ones in
// use; so NULL, the program itself, comes first. The launcher tells which kind to try next.
static ingot_status find_library(void **library) {
    *library = NULL;
    int (*linked)(int *);
    if (ig_library_function(NULL, "MPI_Initialized", &linked))
        return INGOT_OK;
    const char *named[] = {ig_environment("INGOT_MPI"), NULL};
    static const char *const open_mpi[] = {"libmpi.so.40", "libmpi.so.12", "libmpich.so.12", NULL};
    static const char *const mpich[] = {"libmpi.so.12", "libmpich.so.12", "libmpi_cray.so.12",
                                        "libmpi.so.40", NULL};
    *library = ig_library_open(named[0] ? named : ig_environment("PMI_SIZE") ? mpich : open_mpi);
    if (!*library)
        return ig_fail_in(INGOT_ERROR_NOT_FOUND,
                          "MPI is missing; install Open MPI or MPICH, and set INGOT_MPI to the "
                          "path of its libmpi if it is somewhere unusual");
    return INGOT_OK;
}

static bool take_open_mpi_constants(void *library) {
    const struct {
        const char *name;
        ig_mpi_handle *handle;
    } constants[] = {
        {"ompi_mpi_comm_world", &ig_mpi.world},
        {"ompi_mpi_byte", &ig_mpi.byte},
        {"ompi_mpi_float", &ig_mpi.f32},
        {"ompi_mpi_double", &ig_mpi.f64},
        {"ompi_mpi_op_sum", &ig_mpi.sum},
        {"ompi_mpi_op_min", &ig_mpi.min},
        {"ompi_mpi_op_bor", &ig_mpi.bit_or},
        {"ompi_mpi_info_null", &ig_mpi.no_info},
        {"ompi_mpi_errors_return", &ig_mpi.errors_return},
    };
    for (size_t i = 0; i < IG_COUNT(constants); i++)
        if (!ig_library_function(library, constants[i].name, constants[i].handle))
            return false;
    ig_mpi.in_place = 1;
    ig_mpi.shared_memory = 0;
    ig_mpi.handle_bytes = sizeof(void *);
    return true;
}

static ingot_status take_mpich_constants(void) {
    char version[LONGEST_TEXT] = "";
    int length;
    ig_mpi.Get_library_version(version, &length);
    if (!strstr(version, "MPICH") && !strstr(version, "MVAPICH") && !strstr(version, "Intel"))
        return ig_fail(INGOT_ERROR_UNSUPPORTED,
                       "this MPI (%.60s) is built like neither Open MPI nor MPICH; use one that is",
                       version);
    ig_mpi.world = 0x44000000;
    ig_mpi.byte = 0x4c00010d;
    ig_mpi.f32 = 0x4c00040a;
    ig_mpi.f64 = 0x4c00080b;
    ig_mpi.min = 0x58000002;
    ig_mpi.sum = 0x58000003;
    ig_mpi.bit_or = 0x58000008;
    ig_mpi.no_info = 0x1c000000;
    ig_mpi.errors_return = 0x54000001;
    ig_mpi.in_place = UINTPTR_MAX;
    ig_mpi.shared_memory = 1;
    ig_mpi.handle_bytes = sizeof(int);
    return INGOT_OK;
}

#define FIND(name, parameters)                                                                     \
    if (!ig_library_function(library, "MPI_" #name, &ig_mpi.name))                                 \
        missing = "MPI_" #name;

static ingot_status load(void) {
    void *library;
    IG_TRY(find_library(&library));
    const char *missing = NULL;
    IG_MPI_FUNCTIONS(FIND)
    if (missing)
        return ig_fail(INGOT_ERROR_UNSUPPORTED, "the MPI library lacks %s; it must offer MPI 3",
                       missing);
    return take_open_mpi_constants(library) ? INGOT_OK : take_mpich_constants();
}

ingot_status ig_mpi_load(void) {
    static ig_mutex loading = IG_MUTEX_INIT;
    ig_lock(&loading);
    ingot_status status = ig_mpi.handle_bytes ? INGOT_OK : load();
    ig_unlock(&loading);
    return status;
}

ingot_status ig_mpi_status(int result, const char *function) {
    if (result == 0)
        return INGOT_OK;
    char reason[LONGEST_TEXT] = "";
    int length;
    ig_mpi.Error_string(result, reason, &length);
    return ig_fail(INGOT_ERROR_IO, "%s failed, as it does if another rank has died: %.400s",
                   function, reason);
}
