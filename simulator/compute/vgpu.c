/* libvgpu.so. It hooks dlsym and so sees every call: hami.py plays its part wherever it is mapped. */
#include "wrapper.h"

WRAP("libcuda.so.1", cuMemAlloc_v2, (void **out, size_t bytes), (out, bytes))
