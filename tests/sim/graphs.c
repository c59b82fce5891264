/* Captured graphs. A replay runs the work in the order of its capture, which respects every
 * dependency. Races between branches were looked for then. */
#include "sim/queues.h"

#include <stdlib.h>

struct model_user_object {
    struct model_user_object *next;
    void (*destroy)(void *);
    void *object;
};

static struct sim_graph *graphs;
static uint64_t last_id;

struct sim_graph *graphs_create(void)
{
    struct sim_graph *graph = model_new(sizeof *graph);
    *graph = (struct sim_graph){.next = graphs, .id = ++last_id, .references = 1};
    return graphs = graph;
}

static struct sim_graph **link_to(const struct sim_graph *graph)
{
    struct sim_graph **link = &graphs;
    while (*link && *link != graph)
        link = &(*link)->next;
    REQUIRE(*link, "graph %p is used after it was destroyed", (const void *)graph);
    return link;
}

void graphs_release(struct sim_graph *graph)
{
    struct sim_graph **link = link_to(graph);
    if (--graph->references > 0)
        return;
    *link = graph->next;
    for (struct model_user_object *ended; (ended = graph->user_objects); free(ended)) {
        graph->user_objects = ended->next;
        ended->destroy(ended->object);
    }
    work_free_list(graph->first);
    free(graph);
}

/* A program may free a graph's memory and never replay it. A test's graph might be replayed at any
 * time. */
void graphs_note_release(struct model_span span, bool only_unmapped)
{
    for (struct sim_graph *graph = graphs; graph; graph = graph->next) {
        if (!races_list_touches(graph->first, span))
            continue;
        REQUIRE(!graph->of_test || (only_unmapped && sim_machine()->graphs_survive_unmapping),
                "%p goes back to the driver while a graph uses it", (void *)span.start);
        if (!only_unmapped)
            graph->released = (void *)span.start;
    }
}

/* Kernels that touch nothing are queued as one, or a long graph would push out its own start. */
static void replay(const struct sim_graph *graph, struct model_queue *queue)
{
    REQUIRE(!graph->released, "a graph is replayed after %p, which it uses, was freed",
            graph->released);
    for (const struct work *work = graph->first; work; work = work->next)
        if (work->kind != WORK_KERNEL || work->written.width || !work->next)
            launches_submit(queue, *work);
}

enum sim_result model_graph_retain(struct sim_graph *graph)
{
    DRIVER_CALL(SIM_QUERY);
    (*link_to(graph))->references++;
    return SIM_OK;
}

enum sim_result model_graph_release(struct sim_graph *graph)
{
    DRIVER_CALL(SIM_QUERY);
    graphs_release(graph);
    return SIM_OK;
}

enum sim_result model_graph_attach(struct sim_graph *graph, void (*destroy)(void *), void *object)
{
    DRIVER_CALL(SIM_QUERY);
    struct model_user_object *added = model_new(sizeof *added);
    *added = (struct model_user_object){(*link_to(graph))->user_objects, destroy, object};
    graph->user_objects = added;
    return SIM_OK;
}

enum sim_result model_graph_count_nodes(struct sim_graph *graph, size_t *count)
{
    DRIVER_CALL(SIM_QUERY);
    *count = (*link_to(graph))->nodes;
    return SIM_OK;
}

enum sim_result model_graph_launch(struct sim_graph *graph, void *stream)
{
    DRIVER_CALL(SIM_LAUNCH);
    struct model_queue *queue = streams_queue(stream);
    if (queue->capture)
        return captures_ruin(queue->capture, SIM_CAPTURE_FORBIDS, "a replay has ruined a capture");
    TRY(streams_prepare(queue));
    replay(*link_to(graph), queue);
    return SIM_OK;
}

void sim_graph_launch(struct sim_graph *graph, void *stream)
{
    LOCKED;
    struct model_queue *queue = streams_queue(stream);
    streams_apply_implicit_order(queue);
    replay(graph, queue);
}

void sim_graph_destroy(struct sim_graph *graph)
{
    LOCKED;
    graphs_release(graph);
}
