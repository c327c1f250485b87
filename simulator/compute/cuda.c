/* CUDA's driver API. PTX is not run: a launch takes as long as the process's share makes it. */
#include "compute.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { INVALID_PTX = 218, INVALID_HANDLE = 400, NOT_FOUND = 500 };
enum { MAX_THREADS = 1, WARP = 10, UNITS = 16, BUS = 33, DEVICE = 34, DOMAIN = 50 };
enum { MAJOR = 75, MINOR = 76 };

/* The device's clock counts only work, so a slow machine does not change an event's time. */
static _Atomic uint64_t device_clock_us, done_at_us;

typedef struct { uint64_t at_us; bool is_recorded; } event;
typedef uint64_t address;
typedef unsigned u32;

#define DESCRIBED(device) \
    rt_device found;      \
    int code = rt_describe(device, &found, ALWAYS_SEEN); \
    if (code) return code

static int total_of(size_t *bytes, int device) {
    DESCRIBED(device);
    *bytes = found.total;
    return RT_OK;
}

static int text_of(char *out, int room, int device, bool is_name) {
    DESCRIBED(device);
    if (!out || room <= 0) return RT_INVALID;
    for (char *at = found.address; *at; at++) *at -= *at >= 'a' ? 'a' - 'A' : 0;
    snprintf(out, room, "%s", is_name ? found.name : found.address);
    return RT_OK;
}

static int uuid_of(unsigned char *out, int device) {
    DESCRIBED(device);
    const char *at = strchr(found.uuid, '-') ?: "";
    memset(out, 0, 16);
    for (int i = 0; i < 16 && sscanf(at += *at == '-', "%2hhx", out + i) == 1; i++) at += 2;
    return RT_OK;
}

static int attribute_of(int *out, int which, int device) {
    DESCRIBED(device);
    u32 domain, bus, slot;
    sscanf(found.address, "%x:%x:%x", &domain, &bus, &slot);
    int known[] = {[MAX_THREADS] = 1024, [WARP] = 32,     [UNITS] = found.units, [BUS] = bus,
                   [DEVICE] = slot,      [DOMAIN] = domain, [MAJOR] = 9,         [MINOR] = 0};
    if (!out || which <= 0) return RT_INVALID;
    *out = which <= MINOR ? known[which] : 0;
    return RT_OK;
}

static int in_context(void) { return rt_current() < 0 ? RT_NO_CONTEXT : RT_OK; }

static int load(char **module, const char *ptx) {
    if (!module || !ptx) return RT_INVALID;
    if (!strstr(ptx, ".version") || !strstr(ptx, ".target") || !strstr(ptx, ".entry"))
        return INVALID_PTX;
    *module = strdup(ptx);
    return RT_OK;
}

static int find(const char **function, const char *module, const char *name) {
    char entry[256];
    if (!function || !module || !name) return RT_INVALID;
    int length = snprintf(entry, sizeof entry, ".entry %.200s", name);
    *function = strstr(module, entry);
    return *function && strchr("( \n", (*function)[length]) ? RT_OK : NOT_FOUND;
}

static int launch(const char *function, bool has_shape) {
    if (!function) return INVALID_HANDLE;
    if (!has_shape) return RT_INVALID;
    uint64_t now = sim_now_us();
    sim_reply reply = sim_ask(RT_NO_DEVICE, "launch %d", rt_current());
    device_clock_us += reply.n[1];
    done_at_us = (done_at_us > now ? done_at_us : now) + reply.n[1];
    return reply.n[0];
}

static int wait_for_work(void) {
    uint64_t now = sim_now_us(), done = done_at_us;
    if (done > now) sim_sleep_us(done - now);
    return in_context();
}

static int fill(address start, unsigned char value, size_t bytes) {
    char *kept = rt_backing(start, bytes, &bytes);
    if (kept) memset(kept, value, bytes);
    return kept ? RT_OK : RT_INVALID;
}

static int copy(address start, void *to_host, const void *from_host, size_t bytes) {
    size_t size;
    char *kept = rt_backing(start, bytes, &size);
    if (!kept || !(to_host || from_host)) return RT_INVALID;
    if (to_host) memcpy(memset(to_host, 0, bytes), kept, size);
    else memcpy(kept, from_host, size);
    return wait_for_work();
}

static int record(event *mark) {
    if (mark) *mark = (event){device_clock_us, true};
    return mark ? RT_OK : INVALID_HANDLE;
}

static int elapsed(float *milliseconds, const event *start, const event *end) {
    if (!start || !end || !start->is_recorded || !end->is_recorded) return INVALID_HANDLE;
    *milliseconds = (int64_t)(end->at_us - start->at_us) / 1000.0f;
    return RT_OK;
}

static int name_of(int code, const char **name) {
    *name = code == RT_OK          ? "CUDA_SUCCESS"
            : code == RT_NO_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY"
            : code == RT_NO_DEVICE ? "CUDA_ERROR_NO_DEVICE"
                                   : "CUDA_ERROR_UNKNOWN";
    return RT_OK;
}

CALL(cuInit, (u32 flags), flags ? RT_INVALID : rt_start())
CALL(cuGetErrorName, (int error, const char **name), name_of(error, name))
CALL(cuDeviceGetCount, (int *count), rt_count(count))
CALL(cuDeviceGet, (int *device, int ordinal), rt_get_device(device, ordinal))
CALL(cuDeviceGetName, (char *out, int room, int device), text_of(out, room, device, true))
CALL(cuDeviceGetPCIBusId, (char *out, int room, int device), text_of(out, room, device, false))
CALL(cuDeviceGetUuid, (unsigned char *out, int device), uuid_of(out, device))
CALL(cuDeviceGetUuid_v2, (unsigned char *out, int device), uuid_of(out, device))
CALL(cuDeviceGetAttribute, (int *out, int which, int device), attribute_of(out, which, device))
CALL(cuDeviceTotalMem_v2, (size_t *bytes, int device), total_of(bytes, device))
CALL(cuDevicePrimaryCtxRetain, (void **context, int device), rt_retain(context, device))
CALL(cuDevicePrimaryCtxRelease_v2, (int device), rt_get_device(&device, device))
CALL(cuCtxCreate_v2, (void **context, u32 flags, int device),
     rt_retain(context, device) ?: rt_set_current(*context))
CALL(cuCtxSetCurrent, (void *context), rt_set_current(context))
CALL(cuCtxSynchronize, (void), wait_for_work())
CALL(cuStreamSynchronize, (void *stream), wait_for_work())
CALL(cuMemGetInfo_v2, (size_t *free, size_t *total), rt_memory(free, total, ALWAYS_SEEN))
CALL(cuMemAlloc_v2, (void **out, size_t bytes), rt_allocate(out, bytes, ALWAYS_SEEN))
CALL(cuMemAllocManaged, (void **out, size_t bytes, u32 flags), rt_allocate(out, bytes, ALWAYS_SEEN))
CALL(cuMemAllocAsync, (void **out, size_t bytes, void *stream),
     rt_allocate(out, bytes, ALWAYS_SEEN))
/* HAMi-core lets this one pass. */
CALL(cuMemAllocFromPoolAsync, (void **out, size_t bytes, void *pool, void *stream),
     rt_allocate(out, bytes, SEEN_IF_WRAPPED))
CALL(cuMemFree_v2, (void *pointer), rt_free(pointer))
CALL(cuMemsetD8_v2, (address start, unsigned char value, size_t bytes), fill(start, value, bytes))
CALL(cuMemcpyDtoH_v2, (void *to, address from, size_t bytes), copy(from, to, NULL, bytes))
CALL(cuMemcpyHtoD_v2, (address to, const void *from, size_t bytes), copy(to, NULL, from, bytes))
CALL(cuModuleLoadData, (char **module, const char *ptx), in_context() ?: load(module, ptx))
CALL(cuModuleGetFunction, (const char **out, char *module, char *name), find(out, module, name))
CALL(cuModuleUnload, (char *module), (free(module), RT_OK))
CALL(cuLaunchKernel, (const char *function, u32 gx, u32 gy, u32 gz, u32 bx, u32 by, u32 bz),
     in_context() ?: launch(function, gx && gy && gz && bx && by && bz && bx * by * bz <= 1024))
CALL(cuEventCreate, (event **out, u32 flags), in_context() ?: !(*out = calloc(1, sizeof(event))))
CALL(cuEventRecord, (event *mark, void *stream), record(mark))
CALL(cuEventSynchronize, (event *mark), wait_for_work())
CALL(cuEventElapsedTime, (float *out, event *start, event *end), elapsed(out, start, end))
CALL(cuEventDestroy_v2, (event *mark), (free(mark), RT_OK))
