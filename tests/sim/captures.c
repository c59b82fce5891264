/* Stream capture: which streams take part, and what ruins it. */
#include "sim/queues.h"

#include <stdatomic.h>
#include <stdlib.h>

static struct sim_graph *_Atomic captures;

bool model_any_capture(void)
{
    return atomic_load_explicit(&captures, memory_order_relaxed) != NULL;
}

static bool involves(const struct sim_graph *graph, int device, bool only_blocking)
{
    for (const struct model_queue *branch = graph->branches; branch; branch = branch->next_branch)
        if ((device < 0 || queues_belongs_to(device, branch)) &&
            !(only_blocking && branch->kind == MODEL_STREAM_NON_BLOCKING))
            return true;
    return false;
}

static struct sim_graph *capture_on(int device, bool only_blocking)
{
    struct sim_graph *graph = captures;
    while (graph && !involves(graph, device, only_blocking))
        graph = graph->next_capture;
    return graph;
}

bool model_is_capturing(int device)
{
    return capture_on(device, false) != NULL;
}

bool model_test_is_capturing(void)
{
    for (const struct sim_graph *graph = captures; graph; graph = graph->next_capture)
        if (graph->of_test)
            return true;
    return false;
}

enum sim_result captures_ruin(struct sim_graph *graph, enum sim_result result, const char *mistake)
{
    graph->ruined = true;
    return model_refuse(result, mistake);
}

static bool bars_unsafe_calls(const struct sim_graph *graph)
{
    if (model_thread.capture_mode == MODEL_CAPTURE_RELAXED)
        return false;
    if (pthread_equal(graph->thread, pthread_self()))
        return graph->mode != MODEL_CAPTURE_RELAXED;
    return graph->mode == MODEL_CAPTURE_GLOBAL && model_thread.capture_mode == MODEL_CAPTURE_GLOBAL;
}

enum sim_result model_check_unsafe_call(void)
{
    for (struct sim_graph *graph = captures; graph; graph = graph->next_capture)
        if (bars_unsafe_calls(graph))
            return captures_ruin(graph, SIM_CAPTURE_FORBIDS, "an unsafe call has ruined a capture");
    return SIM_OK;
}

enum sim_result captures_check_device_wait(int device)
{
    struct sim_graph *graph = capture_on(device, false);
    if (!graph)
        return SIM_OK;
    return captures_ruin(graph, SIM_CAPTURE_FORBIDS,
                         "a wait for a device, or for a captured event, has ruined a capture");
}

static struct sim_graph *capture_in_the_way_of(const struct model_queue *queue)
{
    return queue->kind == MODEL_STREAM_DEFAULT ? capture_on(queues_context(queue), true) : NULL;
}

enum sim_result captures_check_default_stream(const struct model_queue *queue)
{
    struct sim_graph *graph = capture_in_the_way_of(queue);
    if (!graph)
        return SIM_OK;
    return captures_ruin(graph, SIM_CAPTURE_IN_THE_WAY,
                         "a use of the default stream has ruined a capture");
}

static void draw_in(struct sim_graph *graph, struct model_queue *queue)
{
    struct model_queue *branch = model_new(sizeof *branch);
    branch->kind = queue->kind;
    branch->context = queue->context;
    branch->next_branch = graph->branches;
    graph->branches = branch;
    queue->capture = graph;
    queue->branch = branch;
}

static void add_to_branch(struct model_queue *branch, struct work work)
{
    work.position = ++branch->queued;
    work_append(&branch->first, &branch->last, work);
}

enum sim_result captures_join(struct model_queue *queue, uint64_t id, struct model_mark mark)
{
    struct sim_graph *graph = captures;
    while (graph && graph->id != id)
        graph = graph->next_capture;
    if (!graph)
        return model_refuse(SIM_INVALID_VALUE, "a wait for an event of a capture that has ended");
    if (graph->ruined)
        return SIM_CAPTURE_RUINED;
    if (queue->kind == MODEL_STREAM_DEFAULT)
        return captures_ruin(graph, SIM_CAPTURE_IN_THE_WAY, "the default stream joins a capture");
    if (queue->capture && queue->capture != graph) {
        queue->capture->ruined = true;
        return captures_ruin(graph, SIM_CAPTURES_MERGE, "a wait would merge two captures");
    }
    if (!queue->capture)
        draw_in(graph, queue);
    add_to_branch(queue->branch, (struct work){.kind = WORK_WAIT, .awaited = mark});
    return SIM_OK;
}

void captures_add(struct model_queue *queue, struct work work)
{
    struct sim_graph *graph = queue->capture;
    add_to_branch(queue->branch, work);
    work_append(&graph->first, &graph->last, work);
    graph->nodes++;
}

static enum sim_result begin(struct model_queue *queue, int mode)
{
    if (queue->kind == MODEL_STREAM_DEFAULT || queue->capture)
        return model_refuse(queue->capture ? SIM_ILLEGAL_STATE : SIM_CAPTURE_FORBIDS,
                            "this stream cannot begin a capture");
    struct sim_graph *graph = graphs_create();
    graph->origin = queue;
    graph->thread = pthread_self();
    graph->mode = mode;
    graph->next_capture = captures;
    captures = graph;
    draw_in(graph, queue);
    return SIM_OK;
}

static bool all_work_has_joined(const struct sim_graph *graph)
{
    for (struct model_queue *branch = graph->branches; branch; branch = branch->next_branch) {
        struct model_mark end = {branch, 0};
        for (const struct work *work = branch->first; work; work = work->next)
            if (work->kind != WORK_WAIT)
                end.position = work->position;
        if (end.position && !races_follows(graph->origin->branch, end))
            return false;
    }
    return true;
}

static void end(struct sim_graph *graph)
{
    for (struct model_queue *queue = queues; queue < queues + queue_count; queue++)
        if (queue->capture == graph) {
            queue->capture = NULL;
            queue->branch = NULL;
        }
    while (graph->branches) {
        struct model_queue *branch = graph->branches;
        graph->branches = branch->next_branch;
        work_free_list(branch->first);
        free(branch);
    }
    for (struct sim_graph *other = captures; other; other = other->next_capture)
        if (other->next_capture == graph)
            other->next_capture = graph->next_capture;
    if (captures == graph)
        captures = graph->next_capture;
}

static enum sim_result verdict_on(const struct sim_graph *graph)
{
    if (graph->mode != MODEL_CAPTURE_RELAXED && !pthread_equal(graph->thread, pthread_self()))
        return SIM_CAPTURE_WRONG_THREAD;
    if (graph->ruined)
        return SIM_CAPTURE_RUINED;
    return all_work_has_joined(graph) ? SIM_OK : SIM_CAPTURE_UNJOINED;
}

enum sim_result model_capture_begin(void *stream, int mode)
{
    DRIVER_CALL(SIM_QUERY);
    return begin(streams_queue(stream), mode);
}

enum sim_result model_capture_end(void *stream, struct sim_graph **captured)
{
    DRIVER_CALL(SIM_QUERY);
    struct model_queue *queue = streams_queue(stream);
    struct sim_graph *graph = queue->capture;
    if (!graph)
        return SIM_ILLEGAL_STATE;
    if (graph->origin != queue)
        return captures_ruin(graph, SIM_CAPTURE_UNMATCHED, "a capture ends on another stream");
    enum sim_result result = verdict_on(graph);
    end(graph);
    if (result == SIM_OK)
        *captured = graph;
    else
        graphs_release(graph);
    return result;
}

enum sim_result model_capture_info(void *stream, struct model_capture_info *info)
{
    DRIVER_CALL(SIM_QUERY);
    const struct model_queue *queue = streams_queue(stream);
    if (capture_in_the_way_of(queue))
        return SIM_CAPTURE_IN_THE_WAY;
    struct sim_graph *graph = queue->capture;
    *info = (struct model_capture_info){graph, graph ? graph->id : 0, graph && graph->ruined};
    return SIM_OK;
}

enum sim_result model_stream_is_capturing(void *stream, bool *capturing)
{
    struct model_capture_info info = {0};
    TRY(model_capture_info(stream, &info));
    *capturing = info.graph != NULL;
    return SIM_OK;
}

void sim_capture_begin(void *stream)
{
    LOCKED;
    struct model_queue *queue = streams_queue(stream);
    if (begin(queue, MODEL_CAPTURE_GLOBAL) == SIM_OK)
        queue->capture->of_test = true;
}

struct sim_graph *sim_capture_end(void *stream)
{
    LOCKED;
    struct sim_graph *graph = streams_queue(stream)->capture;
    REQUIRE(graph, "this stream is not capturing");
    REQUIRE(!graph->ruined && all_work_has_joined(graph), "the capture is ruined or unjoined");
    end(graph);
    return graph;
}
