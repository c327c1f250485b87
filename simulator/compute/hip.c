/* HIP, as AMD and Hygon ship it. AMD's preload wraps these symbols, and sees no other call. */
#include "compute.h"

#include <stdio.h>
#include <string.h>

enum { PROPERTIES_BYTES = 1472, TOTAL_AT = 288, UNITS_AT = 388 };

#define DESCRIBED(device)                                    \
    rt_device found;                                         \
    int code = rt_describe(device, &found, SEEN_IF_WRAPPED); \
    if (code) return code

static int total_of(size_t *bytes, int device) {
    DESCRIBED(device);
    *bytes = found.total;
    return RT_OK;
}

static int address_of(char *out, int room, int device) {
    DESCRIBED(device);
    snprintf(out, room, "%s", found.address);
    return RT_OK;
}

static int properties_of(char *out, int device) {
    DESCRIBED(device);
    strcpy(memset(out, 0, PROPERTIES_BYTES), found.name);
    memcpy(out + TOTAL_AT, &found.total, sizeof found.total);
    memcpy(out + UNITS_AT, &found.units, sizeof found.units);
    return RT_OK;
}

CALL(hipInit, (unsigned flags), flags ? RT_INVALID : rt_start())
CALL(hipGetDeviceCount, (int *count), STARTED(rt_count(count)))
CALL(hipSetDevice, (int ordinal), rt_choose(ordinal))
CALL(hipDeviceTotalMem, (size_t *bytes, int device), STARTED(total_of(bytes, device)))
CALL(hipDeviceGetPCIBusId, (char *out, int room, int at), STARTED(address_of(out, room, at)))
CALL(hipGetDevicePropertiesR0600, (char *out, int device), STARTED(properties_of(out, device)))
CALL(hipMemGetInfo, (size_t *free, size_t *total), IMPLIED(rt_memory(free, total, SEEN_IF_WRAPPED)))
CALL(hipMalloc, (void **out, size_t bytes), IMPLIED(rt_allocate(out, bytes, SEEN_IF_WRAPPED)))
CALL(hipFree, (void *pointer), rt_free(pointer))
CALL(hipDeviceSynchronize, (void), rt_implied())
