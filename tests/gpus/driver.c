/* A pretend NVIDIA driver: the parts of libnvidia-ml and libcuda that Shepherd calls.
 *
 * Its state is the folder $PRETEND_DRIVER, so that processes and containers share it:
 *   devices  a line for each card or slice: UUID, MiB (0 if it tells none), kind, and a slice's card
 *   error    what nvmlInit returns
 *   refusal  what the call for the utilization returns
 *   garbled  names are not UTF-8
 *   lag      for how many readings the memory of a dead process stays in use
 *   leak, corrupt, stray   faults: cuMemFree frees nothing; copies change a byte; all GPUs are visible
 *   held-*   an allocation, which its owner keeps locked. It grows by a byte with each reading after that
 */
#define _GNU_SOURCE
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

typedef unsigned long long bytes;
typedef struct { char uuid[64], kind[16]; bytes total; int card; } Device;
typedef struct { char path[512]; int lock; char data[]; } Block;

enum { NOT_SUPPORTED = 3, NO_PERMISSION = 4, NOT_FOUND = 6, TOO_SMALL = 7, LOST = 15 };
static const bytes MIB = 1 << 20, RESERVED = 300 << 20, CONTEXT = 400 << 20;
static Device devices[32], *visible[32], *current;
static int count, count_visible;

static FILE *open_state(const char *name) {
    char path[512];
    snprintf(path, sizeof path, "%s/%s", getenv("PRETEND_DRIVER"), name);
    return fopen(path, "r");
}

static int setting(const char *name) {
    int value = 0;
    FILE *file = open_state(name);
    if (file && fscanf(file, "%d", &value) != 1) value = 0;
    if (file) fclose(file);
    return value;
}

__attribute__((constructor)) static void read_devices(void) {
    FILE *file = open_state("devices");
    for (Device *d = devices; fscanf(file, "%s %llu %s %d", d->uuid, &d->total, d->kind, &d->card) == 4; d++)
        d->total *= MIB, count++;
    fclose(file);
}

static int is(Device *device, const char *kind) { return !strcmp(device->kind, kind); }

static bytes used(Device *device, int is_reading, unsigned *owned) {
    bytes sum = RESERVED, size;
    int number;
    DIR *folder = opendir(getenv("PRETEND_DRIVER"));
    for (struct dirent *entry; (entry = readdir(folder));) {
        if (sscanf(entry->d_name, "held-%d-%llu", &number, &size) != 2 || number != device - devices) continue;
        int file = openat(dirfd(folder), entry->d_name, O_WRONLY | O_APPEND);
        if (file < 0) continue;
        if (flock(file, LOCK_SH | LOCK_NB)) sum += size, *owned += 1;
        else if (lseek(file, 0, SEEK_END) < setting("lag") && (!is_reading || write(file, ".", 1))) sum += size;
        close(file);
    }
    closedir(folder);
    return sum;
}

static Block *hold(Device *device, bytes size) {
    unsigned owned = 0;
    if (device->total && used(device, 0, &owned) + size > device->total) return NULL;
    Block *block = calloc(1, sizeof(Block) + (size < 1024 * MIB ? size : 0)); /* Larger ones are never filled. */
    sprintf(block->path, "%s/held-%d-%llu-XXXXXX", getenv("PRETEND_DRIVER"), (int)(device - devices), size);
    flock(block->lock = mkstemp(block->path), LOCK_EX);
    return block;
}

/* NVML */

int nvmlInitWithFlags(int flags) { return setting("error"); }
int nvmlShutdown(void) { return 0; }
int nvmlDeviceGetUUID(Device *device, char *out, unsigned size) { return !strcpy(out, device->uuid); }
int nvmlDeviceGetName(Device *device, char *out, unsigned size) { return !strcpy(out, setting("garbled") ? "\xf8" : "Pretend"); }
int nvmlDeviceGetMinorNumber(Device *device, unsigned *out) { return *out = device - devices, 0; }
int nvmlDeviceGetUtilizationRates(Device *device, unsigned *out) { return setting("refusal") ?: NOT_SUPPORTED; }
int nvmlDeviceGetMaxMigDeviceCount(Device *device, unsigned *out) { return *out = 7, 0; }

int nvmlDeviceGetCount_v2(unsigned *out) {
    for (*out = 0; *out < count && !is(&devices[*out], "slice");) ++*out;
    return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Device **out) {
    return is(*out = &devices[index], "lost") ? LOST : 0;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, Device **out) {
    for (*out = devices; *out < devices + count; ++*out)
        if (!strcmp((*out)->uuid, uuid)) return 0;
    return NOT_FOUND;
}

int nvmlDeviceGetMigMode(Device *device, unsigned *now, unsigned *pending) {
    return *now = *pending = 1, is(device, "sliced") ? 0 : NOT_SUPPORTED;
}

int nvmlDeviceGetMigDeviceHandleByIndex(Device *card, unsigned place, Device **out) {
    unsigned next = 1; /* Slices need not stand side by side. */
    for (*out = devices; *out < devices + count; ++*out)
        if (is(*out, "slice") && (*out)->card == card - devices && (next += 2) - 2 == place) return 0;
    return NOT_FOUND;
}

int nvmlDeviceGetMemoryInfo(Device *device, bytes *out) {
    unsigned owned = 0;
    if (is(device, "sliced")) return NO_PERMISSION;
    if (!device->total) return NOT_SUPPORTED;
    out[0] = device->total, out[2] = used(device, 1, &owned), out[1] = out[0] - out[2];
    return 0;
}

int nvmlDeviceGetComputeRunningProcesses_v3(Device *device, unsigned *room, void *out) {
    unsigned owned = 0;
    used(device, 0, &owned);
    *room = owned && !setting("unlisted");
    return *room && !out ? TOO_SMALL : 0;
}

/* CUDA */

int cuInit(int flags) {
    const char *names = getenv("CUDA_VISIBLE_DEVICES") ?: getenv("NVIDIA_VISIBLE_DEVICES");
    count_visible = 0;
    for (Device *device = devices; device < devices + count; device++)
        if (setting("stray") || strstr(names, device->uuid)) visible[count_visible++] = device;
    return count_visible ? 0 : 100;
}

int cuGetErrorName(int code, const char **out) {
    return *out = code == 2 ? "CUDA_ERROR_OUT_OF_MEMORY" : "CUDA_ERROR_NO_DEVICE", 0;
}

int cuDeviceGetCount(int *out) { return *out = count_visible, 0; }
int cuDeviceGet(int *out, int number) { return *out = number, 0; }
int cuCtxSetCurrent(Device *context) { return current = context, 0; }
int cuDevicePrimaryCtxRetain(Device **out, int device) { return hold(*out = visible[device], CONTEXT) ? 0 : 2; }
int cuMemAlloc_v2(Block **out, size_t size) { return (*out = hold(current, size)) ? 0 : 2; }
int cuMemcpyDtoH_v2(void *to, Block *block, size_t size) { return !memcpy(to, block->data, size); }

int cuDeviceGetUuid_v2(unsigned char *out, int device) {
    for (const char *text = visible[device]->uuid + 4; *text; text += 2)
        sscanf(text += *text == '-', "%2hhx", out++);
    return 0;
}

int cuMemcpyHtoD_v2(Block *block, void *from, size_t size) {
    static int copies;
    memcpy(block->data, from, size);
    block->data[size / 2] ^= setting("corrupt") && copies++;
    return 0;
}

int cuMemFree_v2(Block *block) {
    if (!setting("leak")) unlink(block->path), close(block->lock), free(block);
    return 0;
}
