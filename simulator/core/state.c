/* The state file beside the library: sorted "key\0value\0" pairs, parsed once for each version.
 * A value starts with 't' (text) or 'n' (numbers, a space before each). */
#define _GNU_SOURCE
#include "sim.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct {
    const char *key, *text;
    uint64_t *numbers;
    size_t count;
} entry;

struct sim_state {
    char *bytes; /* The mapping pins the inode, so a newer file cannot reuse its number. */
    size_t size, count;
    uint64_t version; /* The inode, or the kernel's count. */
    entry *entries;
    unsigned holders;
};

static pthread_mutex_t guard = PTHREAD_MUTEX_INITIALIZER;
static sim_state *current;
static bool alone;
static char path[PATH_MAX + 8];

static void *must(void *pointer) {
    if (pointer && pointer != MAP_FAILED) return pointer;
    fprintf(stderr, "simulator: cannot load %s\n", path);
    abort();
}

static void parse_numbers(entry *into, char *text) {
    for (const char *at = text; *at; at++) into->count += *at == ' ';
    into->numbers = must(calloc(into->count + 1, sizeof(uint64_t)));
    for (size_t i = 0; i < into->count; i++) into->numbers[i] = strtoull(text, &text, 10);
}

static sim_state *parse(char *at, size_t size, uint64_t version) {
    sim_state *state = must(calloc(1, sizeof *state));
    *state = (sim_state){.bytes = at, .size = size, .version = version, .holders = 1};
    for (size_t i = 0; i < state->size; i++) state->count += !at[i];
    state->count /= 2;
    state->entries = must(calloc(state->count, sizeof(entry)));
    for (entry *next = state->entries; next < state->entries + state->count; next++) {
        char *value = at + strlen(at) + 1;
        next->key = at;
        if (*value == 'n') parse_numbers(next, value + 1);
        else next->text = value + 1;
        at = value + strlen(value) + 1;
    }
    return state;
}

/* Each of these two gives a state only if it is newer than the current one. */
static sim_state *from_file(bool *present) {
    struct stat file;
    *present = stat(path, &file) == 0;
    if (!*present || (current && current->version == file.st_ino)) return NULL;
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return NULL;
    fstat(fd, &file);
    char *bytes = must(mmap(NULL, file.st_size, PROT_READ, MAP_PRIVATE, fd, 0));
    close(fd);
    return parse(bytes, file.st_size, file.st_ino);
}

static sim_state *from_kernel(bool *present) {
    sim_reply reply = sim_ask(0, "state %llu", current ? current->version : 0ULL);
    *present = reply.answered;
    if (reply.answered && reply.bytes) return parse(reply.bytes, reply.size, reply.n[0]);
    return current ? NULL : parse(NULL, 0, 0);
}

bool sim_is_alone(void) { return alone; }

static void release(sim_state *state) {
    if (!state || --state->holders) return;
    for (size_t i = 0; i < state->count; i++) free(state->entries[i].numbers);
    if (alone) free(state->bytes);
    else munmap(state->bytes, state->size);
    free(state->entries);
    free(state);
}

static void lock(void) { pthread_mutex_lock(&guard); }
static void unlock(void) { pthread_mutex_unlock(&guard); }

bool sim_refresh(sim_call *call) {
    bool present;
    lock();
    sim_state *newer = alone ? from_kernel(&present) : from_file(&present);
    if (newer) {
        release(current);
        current = newer;
    }
    must(current);
    current->holders++;
    release(call->state);
    call->state = current;
    unlock();
    return present;
}

sim_call sim_begin(void) {
    sim_call call = {.card = SIM_NO_CARD};
    sim_refresh(&call);
    return call;
}

void sim_end(sim_call *call) {
    lock();
    release(call->state);
    unlock();
}

static int by_key(const void *key, const void *other) {
    return strcmp(key, ((const entry *)other)->key);
}

static const entry *find(const sim_call *call, const char *format, va_list arguments) {
    static const entry nothing;
    char key[256];
    vsnprintf(key, sizeof key, format, arguments);
    entry *found = bsearch(key, call->state->entries, call->state->count, sizeof(entry), by_key);
    return found ? found : &nothing;
}

#define FIND                                         \
    va_list arguments;                               \
    va_start(arguments, key);                        \
    const entry *found = find(call, key, arguments); \
    va_end(arguments)

const char *sim_text(const sim_call *call, const char *key, ...) {
    FIND;
    return found->text;
}

const uint64_t *sim_numbers(const sim_call *call, size_t *count, const char *key, ...) {
    FIND;
    if (count) *count = found->count;
    return found->numbers;
}

uint64_t sim_number(const sim_call *call, uint64_t otherwise, const char *key, ...) {
    FIND;
    return found->count ? found->numbers[0] : otherwise;
}

/* Runs before the constructor that plays the "load" faults. */
__attribute__((constructor(101))) static void locate(void) {
    Dl_info self;
    dladdr(path, &self);
    must(realpath(self.dli_fname, path));
    strcat(path, ".state");
    alone = sim_is_live() && access(path, R_OK);
    pthread_atfork(lock, unlock, unlock);
}
