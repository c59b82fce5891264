/* A machine of 2 nodes and 192 processors, for a program that links the core itself, with
 * $(FAKE_TOPOLOGY_LINK). Each thread says where it runs. */
#ifndef TESTS_FAKE_TOPOLOGY_H
#define TESTS_FAKE_TOPOLOGY_H

#include <stdbool.h>

enum {
    FAKE_PROCESSORS = 192,
    FAKE_NODES = 2
};

/* Some firmware numbers the processors of the nodes in turn. Set it before any thread moves. */
extern bool fake_nodes_alternate;
extern __thread unsigned fake_processor;

unsigned fake_node_of(unsigned processor);
/* The processor that comes `index`th on a node. */
unsigned fake_processor_on(unsigned node, unsigned index);

#endif
