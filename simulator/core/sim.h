/* What every simulated library shares: the machine's state, faults and the call log. */
#ifndef SIM_H
#define SIM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Everything else is hidden, so that two simulated libraries never share a symbol. */
#define SIM_EXPORT __attribute__((visibility("default")))
#define SIM_KEY(at) __attribute__((format(printf, at, at + 1)))

enum { SIM_NO_CARD = -1, SIM_BAD_HANDLE = -2 };

typedef struct sim_state sim_state;

/* One call into the library. It sees one state throughout, whatever replaces the file. */
typedef struct {
    sim_state *state;
    int card;
    int code;        /* What to return when sim_enter says so. */
    unsigned growth; /* Not 0: answer "too small", and ask for this many more rows. */
} sim_call;

/* Declares `call`, and releases its state on every return. */
#define SIM_CALL __attribute__((cleanup(sim_end))) sim_call call = sim_begin()

sim_call sim_begin(void);
void sim_end(sim_call *call);

/* Logs the call and plays its faults. True: return call->code at once. */
bool sim_enter(sim_call *call, const char *symbol, int card);

/* Moves a waiting call on to the newest state. False: the machine has been removed. */
bool sim_refresh(sim_call *call);

/* Keys are the dotted paths of the vendor's state(). A null value has no key. */
const char *sim_text(const sim_call *call, const char *key, ...) SIM_KEY(2);
const uint64_t *sim_numbers(const sim_call *call, size_t *count, const char *key, ...) SIM_KEY(3);
uint64_t sim_number(const sim_call *call, uint64_t otherwise, const char *key, ...) SIM_KEY(3);

enum { SIM_REPLY_NUMBERS = 4 };

typedef struct {
    bool answered;
    uint64_t n[SIM_REPLY_NUMBERS];
    char text[256];
    char *bytes; /* The caller frees it. */
    size_t size;
} sim_reply;

/* Asks a live machine's kernel. If there is none, the first number is `otherwise`. */
sim_reply sim_ask(uint64_t otherwise, const char *request, ...) SIM_KEY(2);
bool sim_is_live(void);
/* No state file is beside the library, as in a container, so the kernel sends the state. */
bool sim_is_alone(void);

void sim_crash(void);
uint64_t sim_now_us(void);
void sim_sleep_us(uint64_t microseconds);

#endif
