/* For a preloaded library that works by interposing symbols: a lookup on the runtime's own handle
 * passes it by, as with the real one. */
#define _GNU_SOURCE
#include "sim.h"

#include <dlfcn.h>

/* glibc 2.34 gave these a new version, and a slice refuses a preload that older images lack. */
#ifdef __x86_64__
#define OLDEST(name) __asm__(".symver " #name "," #name "@GLIBC_2.2.5");
#else
#define OLDEST(name) __asm__(".symver " #name "," #name "@GLIBC_2.17");
#endif
OLDEST(dlopen)
OLDEST(dlsym)

static __thread int depth;

SIM_EXPORT int sim_is_wrapping(void) { return depth; }

#define WRAP(soname, name, parameters, arguments)                                    \
    SIM_EXPORT int name parameters {                                                 \
        void *library = dlopen(soname, RTLD_NOW | RTLD_NOLOAD);                      \
        int(*real) parameters = library ? dlsym(library, #name) : NULL;              \
        depth++;                                                                     \
        int code = real ? real arguments : 3; /* Not initialised, in CUDA's codes. */ \
        depth--;                                                                     \
        return code;                                                                 \
    }
