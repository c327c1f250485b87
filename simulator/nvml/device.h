/* Handles, and the checks that come before every answer.
 *
 * A vendor's library.c includes this folder's files as one unit. It first defines N(name) and
 * ERROR(name), which add its prefixes, and longest_row, its longest form of a process. */
#ifndef DEVICE_H
#define DEVICE_H

#include "sim.h"

#define API SIM_EXPORT int
#define NO_INSTANCE UINT32_MAX

enum { SUCCESS = 0, MAX_CARDS = 64, MIG_SLOTS = 7, WHOLE_CARD = -1 };

typedef struct {
    int card, slot;
    bool issued;  /* Only a look-up makes a handle valid, and the last shutdown undoes that. */
    char key[32]; /* Where its figures are in the state. */
} device;

#ifdef HANDLE_STRUCT
typedef HANDLE_STRUCT handle_t;
#define DEVICE_OF(given) ((device *)(given).handle)
#else
typedef device *handle_t;
#define DEVICE_OF(given) (given)
#endif

#define REQUIRE(condition) \
    if (!(condition)) return ERROR(INVALID_ARGUMENT)
#define SUPPORTED(condition) \
    if (!(condition)) return ERROR(NOT_SUPPORTED)

#define LIBRARY_CALL(card) \
    SIM_CALL;              \
    if (enter_library(&call, __func__, card)) return call.code
#define DEVICE_CALL                    \
    SIM_CALL;                          \
    device *handle = DEVICE_OF(given); \
    if (enter_device(&call, __func__, handle)) return call.code

/* A MIG instance has few figures in the state, so the rest are refused on its handle. */
#define NUMBERS(name) sim_numbers(&call, NULL, "%s.%s", handle->key, name)
#define TEXT(name) sim_text(&call, "%s.%s", handle->key, name)

#endif
