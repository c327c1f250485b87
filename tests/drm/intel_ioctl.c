/* Answers the memory queries of i915 and xe as the kernel does, when preloaded.
 *
 * The node is a plain file that lists the regions, one "class total used" a line.
 * A negative class makes the query fail with that errno.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

struct i915_query { uint32_t num_items, flags; uint64_t items_ptr; };
struct i915_item { uint64_t query_id; int32_t length; uint32_t flags; uint64_t data_ptr; };
struct i915_region { uint16_t class, instance; uint32_t rsvd0; uint64_t probed, unallocated, rsvd1[8]; };
struct i915_regions { uint32_t count, rsvd[3]; struct i915_region regions[]; };

struct xe_query { uint64_t extensions; uint32_t query, size; uint64_t data, reserved[2]; };
struct xe_region {
    uint16_t class, instance;
    uint32_t min_page_size;
    uint64_t total, used, visible, visible_used, reserved[6];
};
struct xe_regions { uint32_t count, pad; struct xe_region regions[]; };

struct card { int count, class[8]; unsigned long long total[8], used[8]; };

static struct card load(int fd)
{
    struct card card = {0};
    char text[512] = {0}, *next = text;
    int length;

    if (pread(fd, text, sizeof text - 1, 0) < 0)
        return card;
    for (int i = 0; i < 8; i++, card.count++, next += length)
        if (sscanf(next, "%d %llu %llu%n", &card.class[i], &card.total[i], &card.used[i], &length) != 3)
            break;
    return card;
}

static int fail(int error)
{
    errno = error;
    return -1;
}

static int i915_item(const struct card *card, const struct i915_item *item)
{
    struct i915_regions *out = (void *)(uintptr_t)item->data_ptr;
    int size = sizeof *out + card->count * sizeof *out->regions;

    if (item->query_id != 4 || item->flags)
        return -EINVAL;
    if (card->class[0] < 0)
        return card->class[0];
    if (item->length == 0)
        return size;
    if (item->length < size || out->rsvd[0] || out->rsvd[1] || out->rsvd[2])
        return -EINVAL;
    out->count = card->count;
    for (int i = 0; i < card->count; i++)
        out->regions[i] = (struct i915_region){
            .class = card->class[i], .instance = i,
            .probed = card->total[i], .unallocated = card->total[i] - card->used[i]};
    return size;
}

static int i915(struct card card, const struct i915_query *query)
{
    struct i915_item *items = (void *)(uintptr_t)query->items_ptr;

    if (query->flags)
        return fail(EINVAL);
    for (uint32_t i = 0; i < query->num_items; i++)
        items[i].length = i915_item(&card, &items[i]);
    return 0;
}

static int xe(struct card card, struct xe_query *query)
{
    struct xe_regions *out = (void *)(uintptr_t)query->data;
    uint32_t size = sizeof *out + card.count * sizeof *out->regions;

    if (query->extensions || query->reserved[0] || query->reserved[1] || query->query != 1)
        return fail(EINVAL);
    if (card.class[0] < 0)
        return fail(-card.class[0]);
    if (query->size == 0) {
        query->size = size;
        return 0;
    }
    if (query->size != size)
        return fail(EINVAL);
    out->count = card.count;
    for (int i = 0; i < card.count; i++)
        out->regions[i] = (struct xe_region){
            .class = card.class[i], .instance = i, .min_page_size = 65536,
            .total = card.total[i], .used = card.used[i], .visible = 1 << 28, .visible_used = 1};
    return 0;
}

int ioctl(int fd, unsigned long request, ...)
{
    int (*next)(int, unsigned long, ...) = dlsym(RTLD_NEXT, "ioctl");
    va_list arguments;

    va_start(arguments, request);
    void *argument = va_arg(arguments, void *);
    va_end(arguments);
    if ((uint32_t)request == _IOWR('d', 0x79, struct i915_query))
        return i915(load(fd), argument);
    if ((uint32_t)request == _IOWR('d', 0x40, struct xe_query))
        return xe(load(fd), argument);
    return next(fd, request, argument);
}
