/* The call log and the faults, played on the way into every exported function. */
#define _GNU_SOURCE
#include "sim.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { MAX_FAULTS = 256, POLL_US = 10000 };

static const char LOAD[] = "load";
static pthread_mutex_t library_lock = PTHREAD_MUTEX_INITIALIZER;
/* Calls that each fault has matched in this process, by the slot that Python gave it. */
static uint64_t matched[MAX_FAULTS];

uint64_t sim_now_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * UINT64_C(1000000) + now.tv_nsec / 1000;
}

/* A handled signal does not cut it short: a call stuck in a driver ignores Ctrl-C too. */
void sim_sleep_us(uint64_t microseconds) {
    struct timespec left = {microseconds / 1000000, microseconds % 1000000 * 1000};
    while (nanosleep(&left, &left)) {}
}

static void record(const sim_call *call, const char *symbol) {
    const char *log = sim_text(call, "log");
    int fd = log ? open(log, O_WRONLY | O_APPEND | O_CLOEXEC) : -1;
    if (fd < 0) return;
    /* One short write, so that lines of several processes do not mix. */
    dprintf(fd, "%s %s %d %d\n", sim_text(call, "vendor"), symbol, call->card, (int)getpid());
    close(fd);
}

static uint64_t setting(const sim_call *call, unsigned fault, const char *name) {
    return sim_number(call, 0, "faults.%u.%s", fault, name);
}

static bool strikes(const sim_call *call, unsigned fault, const char *symbol) {
    const char *pattern = sim_text(call, "faults.%u.symbol", fault);
    /* "*" means every call, and leaves loading alone. */
    if (symbol == LOAD ? strcmp(pattern, LOAD) : fnmatch(pattern, symbol, 0)) return false;
    const uint64_t *card = sim_numbers(call, NULL, "faults.%u.card", fault);
    if (card && (int)*card != call->card) return false;
    uint64_t *counter = &matched[setting(call, fault, "id") % MAX_FAULTS];
    uint64_t earlier = __atomic_fetch_add(counter, 1, __ATOMIC_RELAXED);
    uint64_t after = setting(call, fault, "after");
    return earlier >= after &&
           earlier - after < sim_number(call, UINT64_MAX, "faults.%u.times", fault);
}

static bool listed(const sim_call *call, uint64_t id) {
    for (unsigned fault = 0; fault < sim_number(call, 0, "faults.count"); fault++)
        if (setting(call, fault, "id") == id) return true;
    return false;
}

/* Every hang ends with the machine, so that a failed test leaves no process stuck. */
static void hang(uint64_t id, bool until_cleared) {
    SIM_CALL;
    while (sim_refresh(&call) && (!until_cleared || listed(&call, id))) sim_sleep_us(POLL_US);
}

static bool play(sim_call *call, unsigned fault) {
    const char *action = sim_text(call, "faults.%u.action", fault);
    bool locks = setting(call, fault, "lock");
    if (locks) pthread_mutex_lock(&library_lock);
    if (!strcmp(action, "hang"))
        hang(setting(call, fault, "id"), setting(call, fault, "until_cleared"));
    if (!strcmp(action, "delay")) sim_sleep_us(setting(call, fault, "microseconds"));
    if (locks) pthread_mutex_unlock(&library_lock);
    if (!strcmp(action, "crash")) sim_crash();
    if (!strcmp(action, "grow")) call->growth = setting(call, fault, "rows");
    if (!strcmp(action, "print")) {
        puts(sim_text(call, "faults.%u.text", fault));
        fflush(stdout);
    }
    if (strcmp(action, "return")) return false;
    call->code = (int)setting(call, fault, "code");
    return true;
}

bool sim_enter(sim_call *call, const char *symbol, int card) {
    call->card = card;
    record(call, symbol);
    pthread_mutex_lock(&library_lock);
    pthread_mutex_unlock(&library_lock);
    unsigned count = sim_number(call, 0, "faults.count");
    for (unsigned fault = 0; fault < count; fault++)
        if (strikes(call, fault, symbol) && play(call, fault)) return true;
    /* A call that was held up answers for the machine as it is now. */
    if (count) sim_refresh(call);
    return false;
}

/* The thread that held the lock does not exist in a child. */
static void forget_lock(void) { pthread_mutex_init(&library_lock, NULL); }

__attribute__((constructor(102))) static void loaded(void) {
    pthread_atfork(NULL, NULL, forget_lock);
    if (sim_is_alone()) return; /* A preload is in every program, and few of them use it. */
    SIM_CALL;
    sim_enter(&call, LOAD, SIM_NO_CARD);
}
