/* A vendor's tool as it runs inside a container. The kernel writes its output. */
#include "sim.h"

#include <stdio.h>

int main(void) {
    sim_reply reply = sim_ask(1, "tool");
    fwrite(reply.bytes, 1, reply.size, stdout);
    return reply.n[0];
}
