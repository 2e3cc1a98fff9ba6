// The paths and folders of file.h.
#include "base/file.h"
#include "base/file_error.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

char *ig_path_join(const char *folder, const char *name) {
    bool separated = !folder[0] || ig_path_ends_with(folder, "/");
    return ig_format("%s%s%s", folder, separated ? "" : "/", name);
}

char *ig_path_folder(const char *path) {
    size_t length = strlen(path);
    while (length > 1 && path[length - 1] == '/')
        length--;
    while (length > 0 && path[length - 1] != '/')
        length--;
    while (length > 1 && path[length - 1] == '/')
        length--;
    return length ? ig_format("%.*s", (int)length, path) : ig_format(".");
}

const char *ig_path_name(const char *path) {
    const char *separator = strrchr(path, '/');
    return separator ? separator + 1 : path;
}

bool ig_path_ends_with(const char *path, const char *ending) {
    size_t length = strlen(path);
    size_t tail = strlen(ending);
    return length >= tail && strcmp(path + length - tail, ending) == 0;
}

bool ig_path_stays_inside(const char *name) {
    for (const char *c = name; *c; c++)
        if ((unsigned char)*c < ' ' || *c == '\\' || *c == ':')
            return false;
    for (const char *part = name;; part++) {
        size_t length = strcspn(part, "/");
        if (strspn(part, ". ") >= length) // empty, "." or "..", which Windows also reads in ".. "
            return false;
        part += length;
        if (!*part)
            return true;
    }
}

ingot_status ig_cache_path(const char *name, char **path) {
    *path = NULL;
    const char *cache = getenv("XDG_CACHE_HOME");
    const char *home = getenv("HOME");
    if (cache && cache[0])
        *path = ig_path_join(cache, name);
    else if (home && home[0])
        *path = ig_format("%s/.cache/%s", home, name);
    else
        return ig_fail(INGOT_ERROR_NOT_FOUND, "no cache folder; set HOME or XDG_CACHE_HOME");
    return *path ? INGOT_OK : INGOT_ERROR_MEMORY;
}

char *ig_path_expand(const char *path) {
    const char *home = getenv("HOME");
    if (home && path[0] == '~' && (path[1] == '/' || !path[1]))
        return ig_format("%s%s", home, path + 1);
    return ig_format("%s", path);
}

ingot_status ig_path_absolute(const char *path, char **absolute) {
    *absolute = realpath(path, NULL);
    return *absolute ? INGOT_OK : ig_fail_file("find", path);
}

bool ig_path_exists(const char *path) {
    struct stat about;
    return stat(path, &about) == 0;
}

bool ig_is_folder(const char *path) {
    struct stat about;
    return stat(path, &about) == 0 && S_ISDIR(about.st_mode);
}

bool ig_is_file(const char *path) {
    struct stat about;
    return stat(path, &about) == 0 && S_ISREG(about.st_mode);
}

bool ig_path_same(const char *a, const char *b) {
    struct stat first;
    struct stat second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

ingot_status ig_file_size(const char *path, uint64_t *bytes) {
    struct stat about;
    *bytes = 0;
    if (stat(path, &about) != 0)
        return ig_fail_file("find", path);
    *bytes = (uint64_t)about.st_size;
    return INGOT_OK;
}

static ingot_status create_one_folder(const char *path) {
    if (mkdir(path, 0777) == 0)
        return INGOT_OK;
    ingot_status status = errno == EEXIST
                              ? ig_fail(INGOT_ERROR_IO, "%s exists and is not a folder", path)
                              : ig_fail_file("create the folder", path);
    return ig_is_folder(path) ? INGOT_OK : status;
}

ingot_status ig_folder_create(const char *path) {
    if (ig_is_folder(path))
        return INGOT_OK;
    char *part = ig_format("%s", path);
    if (!part)
        return INGOT_ERROR_MEMORY;
    ingot_status status = INGOT_OK;
    for (size_t i = 0; part[i] && !status; i++) {
        if (i == 0 || part[i] != '/')
            continue;
        part[i] = '\0';
        status = create_one_folder(part);
        part[i] = '/';
    }
    free(part);
    return status ? status : create_one_folder(path);
}

static int compare_names(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static ingot_status read_names(DIR *folder, const char *path, ig_names *names) {
    for (;;) {
        errno = 0;
        const struct dirent *entry = readdir(folder);
        if (!entry)
            return errno ? ig_fail_file("list", path) : INGOT_OK;
        if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0)
            continue;
        IG_TRY(IG_RESERVE(names, 1));
        char *name = ig_format("%s", entry->d_name);
        if (!name)
            return INGOT_ERROR_MEMORY;
        names->items[names->count++] = name;
    }
}

ingot_status ig_folder_list(const char *path, ig_names *names) {
    *names = (ig_names){0};
    DIR *folder = opendir(path);
    if (!folder)
        return ig_fail_file("list", path);
    ingot_status status = read_names(folder, path, names);
    closedir(folder);
    if (status)
        ig_names_free(names);
    else if (names->count > 1)
        qsort(names->items, names->count, sizeof(char *), compare_names);
    return status;
}

void ig_names_free(ig_names *names) {
    for (size_t i = 0; i < names->count; i++)
        free(names->items[i]);
    free(names->items);
    *names = (ig_names){0};
}

ingot_status ig_remove(const char *path) {
    struct stat about;
    if (lstat(path, &about) != 0)
        return errno == ENOENT ? INGOT_OK : ig_fail_file("remove", path);
    ig_names names = {0};
    ingot_status status = S_ISDIR(about.st_mode) ? ig_folder_list(path, &names) : INGOT_OK;
    for (size_t i = 0; i < names.count && !status; i++) {
        char *inner = ig_path_join(path, names.items[i]);
        status = inner ? ig_remove(inner) : INGOT_ERROR_MEMORY;
        free(inner);
    }
    ig_names_free(&names);
    if (!status && remove(path) != 0 && errno != ENOENT)
        return ig_fail_file("remove", path);
    return status;
}

// A new name lasts through a power cut only once its folder is on the disk. Some file systems
// cannot be asked for that, so failing to is no error.
static void sync_folder_of(const char *path) {
    char *folder = ig_path_folder(path);
    int descriptor = folder ? open(folder, O_RDONLY | O_CLOEXEC) : -1;
    free(folder);
    if (descriptor >= 0) {
        (void)fsync(descriptor);
        close(descriptor);
    }
}

ingot_status ig_rename(const char *from, const char *to) {
    if (rename(from, to) != 0) {
        ingot_status status = ig_fail_file("move it to", to);
        return ig_fail_in(status, "%s", from);
    }
    sync_folder_of(to);
    return INGOT_OK;
}

ingot_status ig_link(const char *target, const char *path) {
    unlink(path);
    if (symlink(target, path) == 0 || errno == EEXIST) // another program made it meanwhile
        return INGOT_OK;
    bool unsupported = errno == EPERM || errno == EOPNOTSUPP || errno == ENOSYS;
    ingot_status status = ig_fail_file("create the link", path);
    return unsupported ? INGOT_ERROR_UNSUPPORTED : status;
}
