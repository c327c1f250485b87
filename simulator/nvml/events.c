/* Event sets. Each delivers, once, the XIDs appended to a card after it was registered. */
#include <pthread.h>

enum { MAX_SETS = 128, XID_EVENT = 8, POLL_US = 5000 };

typedef struct {
    bool open;
    device *watched[MAX_CARDS];
    size_t delivered[MAX_CARDS];
} event_set;

static pthread_mutex_t sets_guard = PTHREAD_MUTEX_INITIALIZER;
static event_set sets[MAX_SETS];
static device *registered[MAX_CARDS];

/* The header promises only that an event names its device, and not which sets it comes to. */
enum { OWN_SET, EVERY_SET, FIRST_SET };

static bool reaches(const sim_call *call, const event_set *set, int card) {
    u64 reach = sim_number(call, OWN_SET, "events_reach");
    if (reach == OWN_SET) return set->watched[card];
    return registered[card] && (reach == EVERY_SET || set == sets);
}

static bool is_open(const event_set *set) {
    uintptr_t offset = (uintptr_t)set - (uintptr_t)sets;
    return offset < sizeof sets && offset % sizeof *set == 0 && set->open;
}

API N(EventSetCreate)(event_set **out) {
    LIBRARY_CALL(SIM_NO_CARD);
    REQUIRE(out);
    int code = ERROR(MEMORY);
    pthread_mutex_lock(&sets_guard);
    for (event_set *set = sets; code && set < sets + MAX_SETS; set++) {
        if (set->open) continue;
        *set = (event_set){.open = true};
        *out = set;
        code = SUCCESS;
    }
    pthread_mutex_unlock(&sets_guard);
    return code;
}

API N(EventSetFree)(event_set *set) {
    LIBRARY_CALL(SIM_NO_CARD);
    REQUIRE(is_open(set));
    pthread_mutex_lock(&sets_guard);
    set->open = false;
    pthread_mutex_unlock(&sets_guard);
    return SUCCESS;
}

API N(DeviceRegisterEvents)(handle_t given, u64 types, event_set *set) {
    DEVICE_CALL;
    REQUIRE(is_open(set));
    const u64 *offered = NUMBERS("event_types");
    SUPPORTED(offered && !(types & ~*offered));
    pthread_mutex_lock(&sets_guard);
    if (types & XID_EVENT && !set->watched[handle->card]) {
        set->watched[handle->card] = handle;
        for (int card = 0; card < MAX_CARDS; card++)
            if (card == handle->card || !set->watched[card])
                sim_numbers(&call, &set->delivered[card], "cards.%d.xids", card);
        registered[handle->card] = handle;
    }
    pthread_mutex_unlock(&sets_guard);
    return SUCCESS;
}

/* Waiting events come before the news of a lost card: XID 79 is how a card announces that. */
static int take(const sim_call *call, event_set *set, N(EventData_t) *event) {
    int code = ERROR(TIMEOUT);
    pthread_mutex_lock(&sets_guard);
    for (int card = 0; code && card < MAX_CARDS; card++) {
        if (!reaches(call, set, card)) continue;
        size_t count, *next = &set->delivered[card];
        const u64 *xids = sim_numbers(call, &count, "cards.%d.xids", card);
        if (*next > count) *next = count;
        if (*next < count) {
            *event = (N(EventData_t)){registered[card], XID_EVENT, xids[(*next)++], NO_INSTANCE,
                                       NO_INSTANCE};
            code = SUCCESS;
        } else if (set->watched[card] && sim_number(call, 1, "cards.%d.lost", card)) {
            code = ERROR(GPU_IS_LOST);
        }
    }
    pthread_mutex_unlock(&sets_guard);
    return code;
}

static int await(sim_call *call, event_set *set, N(EventData_t) *out, u32 timeout_ms) {
    REQUIRE(is_open(set) && out);
    u64 deadline = sim_now_us() + timeout_ms * UINT64_C(1000);
    int code;
    while ((code = take(call, set, out)) == ERROR(TIMEOUT) && sim_now_us() < deadline) {
        sim_sleep_us(POLL_US);
        if (!sim_refresh(call)) break;
    }
    return code;
}

API N(EventSetWait_v2)(event_set *set, N(EventData_t) *out, u32 timeout_ms) {
    LIBRARY_CALL(SIM_NO_CARD);
    return await(&call, set, out, timeout_ms);
}

/* The first version knows no instance ids, so its caller's struct may end before them. */
API N(EventSetWait)(event_set *set, void *out, u32 timeout_ms) {
    LIBRARY_CALL(SIM_NO_CARD);
    REQUIRE(out);
    N(EventData_t) event;
    int code = await(&call, set, &event, timeout_ms);
    if (!code) __builtin_memcpy(out, &event, offsetof(N(EventData_t), gpuInstanceId));
    return code;
}
