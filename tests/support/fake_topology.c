#include "fake_topology.h"

#include "base/os.h"

enum {
    PROCESSORS_PER_NODE = FAKE_PROCESSORS / FAKE_NODES
};

bool fake_nodes_alternate;
__thread unsigned fake_processor;

unsigned fake_node_of(unsigned processor)
{
    return fake_nodes_alternate ? processor % FAKE_NODES : processor / PROCESSORS_PER_NODE;
}

unsigned fake_processor_on(unsigned node, unsigned index)
{
    return fake_nodes_alternate ? index * FAKE_NODES + node : node * PROCESSORS_PER_NODE + index;
}

size_t __wrap_mtp_os_processor_count(void)
{
    return FAKE_PROCESSORS;
}

unsigned __wrap_mtp_os_current_cpu(void)
{
    return fake_processor;
}

struct mtp_whereabouts __wrap_mtp_os_whereabouts(void)
{
    return (struct mtp_whereabouts){fake_processor, fake_node_of(fake_processor)};
}
