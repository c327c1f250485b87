/* A preloaded library that sees every call, as one that hooks dlsym or the layer below does.
 * The kernel finds it in the process's memory map, and plays its part. */
const char sim_preload[] = "simulated";

__attribute__((visibility("default"))) int sim_is_preloaded(void) { return 1; }
