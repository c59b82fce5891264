/* Capturing into a graph pool on the fake device. */
#ifndef TESTS_STREAM_CAPTURE_H
#define TESTS_STREAM_CAPTURE_H

#include "support/rig.h"

static inline void begin(const struct queue *queue, mtpool_graph_pool *graph_pool)
{
    CHECK_OK(mtpool_capture_begin(queue->stream, graph_pool));
    fake_stream_set_capturing(queue->native, true);
}

static inline void end(const struct queue *queue)
{
    fake_stream_set_capturing(queue->native, false);
    CHECK_OK(mtpool_capture_end(queue->stream));
}

static inline void *captured_alloc(const struct queue *queue, size_t size)
{
    return MUST(mtpool_alloc_async(queue->stream, size));
}

static inline void *alloc_in_new_capture(const struct queue *queue, mtpool_graph_pool *graph_pool,
                                         size_t size)
{
    begin(queue, graph_pool);
    void *block = captured_alloc(queue, size);
    end(queue);
    return block;
}

#endif
