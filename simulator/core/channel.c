/* The line to a live machine's kernel, which is a thread in Python: see live/clients.py.
 * A container shares no file or socket with it, so we show it two pipes in a thread's name. */
#define _GNU_SOURCE
#include "sim.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

enum { BEACON_MS = 250, BEACONS = 240, LINE = 4096 };

/* A live machine overwrites this in the file with "MACHINE VENDOR SONAME". */
char sim_stamp[96] = "@not stamped for a live machine@";

static pthread_mutex_t guard = PTHREAD_MUTEX_INITIALIZER;
static int requests[2] = {-1, -1}, replies[2] = {-1, -1};
static enum { UNTRIED, OPEN, GONE } status;

bool sim_is_live(void) { return sim_stamp[0] != '@'; }

void sim_crash(void) {
    prctl(PR_SET_DUMPABLE, 0); /* No core file for a crash that was asked for. */
    *(volatile int *)NULL = 0;
}

static void *beacon(void *unused) {
    struct pollfd answer = {replies[0], POLLIN};
    return (void *)(intptr_t)(poll(&answer, 1, BEACON_MS) > 0);
}

/* The kernel looks only at new thread ids, so a beacon is born with its name. */
static void *call_out(void *unused) {
    char name[32];
    snprintf(name, sizeof name, "%.6s %x %x", sim_stamp, requests[0], replies[1]);
    prctl(PR_SET_NAME, name);
    void *answered = NULL;
    pthread_t thread;
    for (int i = 0; i < BEACONS && !answered; i++)
        if (!pthread_create(&thread, NULL, beacon, NULL)) pthread_join(thread, &answered);
    return answered;
}

static void connect_once(void) {
    if (status != UNTRIED) return;
    status = GONE;
    if (!sim_is_live() || pipe2(requests, O_CLOEXEC) || pipe2(replies, O_CLOEXEC)) return;
    dprintf(requests[1], "%s\n", sim_stamp);
    void *answered = NULL;
    pthread_t thread;
    if (!pthread_create(&thread, NULL, call_out, NULL)) pthread_join(thread, &answered);
    /* The kernel's end then shows as the end of the file. Our reader stays, against SIGPIPE. */
    close(replies[1]);
    replies[1] = -1;
    if (answered) status = OPEN;
}

static bool receive(char *into, size_t size) {
    while (size) {
        ssize_t got = read(replies[0], into, size);
        if (got < 0 && errno == EINTR) continue;
        if (got <= 0) return false;
        into += got, size -= got;
    }
    return true;
}

static bool receive_line(char *line) {
    for (size_t at = 0; at < LINE && receive(line + at, 1); at++)
        if (line[at] == '\n') return !(line[at] = 0);
    return false;
}

/* What the kernel has us do, so that it happens with our rights and in our namespaces. */
static void obey(char order, char *text) {
    if (order == 'e') {
        const char *value = getenv(text);
        dprintf(requests[1], "%c%.*s\n", value ? '+' : '-', (int)strcspn(value ?: "", "\n"),
                value ?: "");
    } else if (order == 'o') {
        int flags = strtol(text, &text, 10), fd = open(text + 1, flags | O_CLOEXEC, 0666);
        dprintf(requests[1], "%d\n", fd < 0 ? -errno : fd);
    } else if (order == 'c') close(atoi(text));
    else if (order == 's') dprintf(STDERR_FILENO, "%s\n", text);
    else if (order == 'k') sim_crash();
}

static bool converse(sim_reply *reply, const char *request) {
    char line[LINE];
    dprintf(requests[1], "%s\n", request);
    while (receive_line(line)) {
        char *at = line + 1;
        if (*line == 'b') {
            reply->size = strtoull(at, NULL, 10);
            if (!(reply->bytes = malloc(reply->size)) || !receive(reply->bytes, reply->size)) break;
        } else if (*line == '=') {
            for (int i = 0; i < SIM_REPLY_NUMBERS; i++) reply->n[i] = strtoull(at, &at, 10);
            snprintf(reply->text, sizeof reply->text, "%s", *at ? at + 2 : at);
            return true;
        } else obey(*line, at);
    }
    status = GONE;
    return false;
}

sim_reply sim_ask(uint64_t otherwise, const char *format, ...) {
    char request[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(request, sizeof request, format, arguments);
    va_end(arguments);
    request[strcspn(request, "\n")] = 0;
    sim_reply reply = {.n = {otherwise}};
    pthread_mutex_lock(&guard);
    connect_once();
    reply.answered = status == OPEN && converse(&reply, request);
    pthread_mutex_unlock(&guard);
    return reply;
}

/* A child is a process of its own, and must not keep its parent's line open. */
static void hang_up(void) {
    for (int i = 0; i < 2; i++) {
        if (requests[i] >= 0) close(requests[i]);
        if (replies[i] >= 0) close(replies[i]);
        requests[i] = replies[i] = -1;
    }
    status = UNTRIED;
    pthread_mutex_init(&guard, NULL);
}

__attribute__((constructor(101))) static void loaded(void) { pthread_atfork(NULL, NULL, hang_up); }
