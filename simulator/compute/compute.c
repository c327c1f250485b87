#define _GNU_SOURCE
#include "compute.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { KEPT_BYTES = 1 << 20, ALIGNMENT = 512 };

typedef struct block {
    uint64_t address, bytes, ticket;
    char *kept;
    struct block *next;
} block;

static pthread_mutex_t guard = PTHREAD_MUTEX_INITIALIZER;
static block *blocks;
static uint64_t next_address = UINT64_C(0x7f00000000);
static _Atomic int devices;
static __thread int current = -1, card = SIM_NO_CARD;

int rt_current(void) { return current; }
int rt_card(void) { return card; }

static int is_seen(rt_route route) {
    int (*is_wrapping)(void) = dlsym(RTLD_DEFAULT, "sim_is_wrapping");
    return route == ALWAYS_SEEN || (is_wrapping && is_wrapping());
}

int rt_start(void) {
    if (devices) return RT_OK;
    sim_reply reply = sim_ask(RT_NO_DEVICE, "start");
    devices = reply.n[1];
    return reply.n[0];
}

static int check(int ordinal) {
    return !devices ? RT_NOT_STARTED : ordinal < 0 || ordinal >= devices ? RT_BAD_DEVICE : RT_OK;
}

static int check_context(void) {
    return !devices ? RT_NOT_STARTED : current < 0 ? RT_NO_CONTEXT : RT_OK;
}

int rt_count(int *count) {
    if (!count) return RT_INVALID;
    *count = devices;
    return check(0);
}

int rt_describe(int ordinal, rt_device *out, rt_route route) {
    if (check(ordinal)) return check(ordinal);
    sim_reply reply = sim_ask(RT_NO_DEVICE, "describe %d %d", ordinal, is_seen(route));
    *out = (rt_device){reply.n[1], reply.n[2]};
    sscanf(reply.text, "%31s %63s %127[^\n]", out->address, out->uuid, out->name);
    return reply.n[0];
}

int rt_open(int ordinal) {
    if (check(ordinal)) return check(ordinal);
    sim_reply reply = sim_ask(RT_NO_DEVICE, "open %d", ordinal);
    if (!reply.n[0]) card = reply.n[1];
    return reply.n[0];
}

int rt_get_device(int *device, int ordinal) {
    if (!device) return RT_INVALID;
    *device = ordinal;
    return check(ordinal);
}

int rt_retain(void **context, int device) {
    if (!context) return RT_INVALID;
    *context = (void *)(intptr_t)(device + 1);
    return rt_open(device);
}

int rt_set_current(void *context) {
    int ordinal = (intptr_t)context - 1, code = context ? rt_open(ordinal) : RT_OK;
    if (!code) current = ordinal;
    return code == RT_BAD_DEVICE ? RT_NO_CONTEXT : code;
}

int rt_choose(int ordinal) {
    int code = rt_start() ?: rt_open(ordinal);
    if (!code) current = ordinal;
    return code;
}

int rt_implied(void) { return current < 0 ? rt_choose(0) : RT_OK; }

int rt_memory(size_t *free, size_t *total, rt_route route) {
    if (check_context()) return check_context();
    if (!free || !total) return RT_INVALID;
    sim_reply reply = sim_ask(RT_NO_DEVICE, "memory %d %d", current, is_seen(route));
    *free = reply.n[1], *total = reply.n[2];
    return reply.n[0];
}

int rt_allocate(void **pointer, size_t bytes, rt_route route) {
    if (check_context()) return check_context();
    if (!pointer || !bytes) return RT_INVALID;
    sim_reply reply = sim_ask(RT_NO_DEVICE, "allocate %d %zu %d", current, bytes, is_seen(route));
    if (reply.n[0]) return reply.n[0];
    block *made = malloc(sizeof *made);
    pthread_mutex_lock(&guard);
    *made = (block){next_address, bytes, reply.n[1], NULL, blocks};
    blocks = made;
    next_address += (bytes / ALIGNMENT + 1) * ALIGNMENT;
    pthread_mutex_unlock(&guard);
    *pointer = (void *)made->address;
    return RT_OK;
}

int rt_free(void *pointer) {
    pthread_mutex_lock(&guard);
    block **link = &blocks;
    while (*link && (*link)->address != (uint64_t)pointer) link = &(*link)->next;
    block *found = *link;
    if (found) *link = found->next;
    pthread_mutex_unlock(&guard);
    if (!found) return pointer ? RT_INVALID : RT_OK;
    int code = sim_ask(RT_NO_DEVICE, "free %llu", (unsigned long long)found->ticket).n[0];
    free(found->kept);
    free(found);
    return code;
}

char *rt_backing(uint64_t pointer, size_t bytes, size_t *kept) {
    char *start = NULL;
    pthread_mutex_lock(&guard);
    for (block *each = blocks; each && !start; each = each->next) {
        uint64_t offset = pointer - each->address;
        if (offset >= each->bytes || bytes > each->bytes - offset) continue;
        each->kept = each->kept ?: calloc(1, KEPT_BYTES);
        if (offset > KEPT_BYTES) offset = KEPT_BYTES;
        start = each->kept + offset;
        *kept = bytes < KEPT_BYTES - offset ? bytes : KEPT_BYTES - offset;
    }
    pthread_mutex_unlock(&guard);
    return start;
}

/* No vendor has this call. It stands in for kernels, for workload.c.
 * The answer is the lowest share since work began, in millionths of the card. */
SIM_EXPORT long simulated_compute(int busy) {
    if (check_context()) return -1;
    sim_reply reply = sim_ask(RT_NO_DEVICE, "compute %d %d", current, busy);
    return reply.n[0] ? -1 : (long)reply.n[1];
}
