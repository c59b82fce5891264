/* Every vendor's back end keeps the contract of backend.h. No pool is involved. */
#include "backend/place.h"
#include "base/error.h"
#include "devices/places.h"
#include "support/threads.h"

#include <sys/sysinfo.h>

#define CALL(place, function, ...) (place).backend.function((place).context, ##__VA_ARGS__)

static mtpool_status try_open(const char *ending, struct mtp_place *place)
{
    struct mtp_place_id id;
    *place = (struct mtp_place){0};
    mtpool_status status = mtp_place_resolve(place_name(ending), &id);
    return status == MTPOOL_OK ? id.kind->open(id.device, &(struct mtp_place_options){0}, place)
                               : status;
}

static struct mtp_place open_place(const char *ending)
{
    struct mtp_place place;
    CHECK_OK(try_open(ending, &place));
    CHECK(place.backend.alloc && place.backend.synchronize && place.backend.fence_record);
    return place;
}

static void *allocate(const struct mtp_place *place)
{
    void *base = NULL;
    CHECK_OK(CALL(*place, alloc, MIB, &base));
    return base;
}

static mtpool_status poll_often(const struct mtp_place *place, void *fence)
{
    mtpool_status status = MTPOOL_NOT_READY;
    for (int poll = 0; poll < 20 && status == MTPOOL_NOT_READY; poll++)
        status = CALL(*place, fence_query, fence);
    return status;
}

/* A fence on `handle` stands for the work on `stream`. */
static void check_fence_follows(const struct mtp_place *place, void *handle, void *stream)
{
    void *base = allocate(place);
    void *fence = NULL;
    CHECK_OK(CALL(*place, stream_check, handle));
    sim_stream_hold(stream);
    sim_launch(stream, base, MIB);
    CHECK_OK(CALL(*place, fence_record, handle, &fence));
    CHECK_EQ(poll_often(place, fence), MTPOOL_NOT_READY);
    sim_stream_release(stream);
    CHECK_OK(CALL(*place, fence_query, fence));
    CALL(*place, fence_destroy, fence);
    CHECK_OK(CALL(*place, free, base, MIB));
}

static void devices_are_counted_and_named(void)
{
    sim_machine()->devices = 3;
    struct mtp_place_id id;
    CHECK_OK(mtp_place_resolve(place_name(""), &id));
    CHECK_EQ(id.device, 0);
    sim_set_device(2);
    CHECK_OK(mtp_place_resolve(place_name(""), &id));
    CHECK_CONTAINS(id.name, place_name(":2"));
    int count = 0;
    CHECK_OK(id.kind->count_devices(&count));
    CHECK_EQ(count, 3);

    struct mtp_place place;
    CHECK_STATUS(try_open(":3", &place), MTPOOL_UNAVAILABLE);
    CHECK_CONTAINS(mtp_cause(), "device 3");
}

static void a_machine_without_devices_is_unavailable(void)
{
    sim_machine()->devices = 0;
    struct mtp_place place;
    for (const char *const *ending = (const char *[]){"", ":0", "-pinned", NULL}; *ending;
         ending++) {
        mtp_forget_cause();
        CHECK_STATUS(try_open(*ending, &place), MTPOOL_UNAVAILABLE);
        CHECK_CONTAINS(mtp_cause(), "device");
    }
    CHECK_EQ(sim_calls(SIM_INIT), 1);
}

static void resolve_current(void *context, size_t index)
{
    (void)index;
    struct mtp_place_id id;
    CHECK_OK(mtp_place_resolve(context, &id));
}

static void threads_load_the_driver_once(void)
{
    run_threads(8, resolve_current, (void *)sim_place());
    CHECK_EQ(sim_calls(SIM_INIT), 1);
}

static void memory_comes_from_the_named_device(void)
{
    struct mtp_place place = open_place(":1");
    CHECK_EQ(place.backend.flags, 0);
    void *base = allocate(&place);
    CHECK_EQ((uintptr_t)base % place.backend.alignment, 0);
    CHECK_EQ(sim_device_bytes(0), 0);
    CHECK_EQ(sim_device_bytes(1), MIB);

    size_t available = 0;
    size_t total = 0;
    CHECK_OK(CALL(place, memory_info, &available, &total));
    CHECK_EQ(total, sim_machine()->device_memory);
    CHECK_EQ(available, total - MIB);
    CHECK_OK(CALL(place, free, base, MIB));
    CHECK_EQ(sim_device_bytes(1), 0);
}

static void pinned_memory_is_the_machines(void)
{
    struct mtp_place place = open_place("-pinned");
    CHECK_EQ(place.backend.flags, MTPOOL_BACKEND_CPU_ACCESS);
    void *base = allocate(&place);
    memset(base, 1, MIB);
    CHECK(sim_can_reach(0, base, MIB) && sim_can_reach(1, base, MIB));

    struct sysinfo machine;
    size_t available = 0;
    size_t total = 0;
    CHECK_EQ(sysinfo(&machine), 0);
    CHECK_OK(CALL(place, memory_info, &available, &total));
    CHECK_EQ(total, machine.totalram * machine.mem_unit);
    CHECK_OK(CALL(place, free, base, MIB));
    CHECK_EQ(sim_pinned_bytes(), 0);
}

static void the_callers_device_is_restored(void)
{
    sim_set_device(0);
    struct mtp_place place = open_place(":1");
    void *stream = sim_stream_create(1);
    void *base = NULL;
    check_fence_follows(&place, stream, stream);
    CHECK_OK(CALL(place, synchronize));
    CHECK_STATUS(CALL(place, alloc, 2 * GIB, &base), MTPOOL_OUT_OF_MEMORY);
    place.close(place.context);
    CHECK_EQ(sim_current_device(), 0);
    CHECK(!sim_thread_is_disturbed());
}

static void only_lack_of_memory_is_reported_as_such(void)
{
    sim_machine()->pinned_memory = MIB;
    struct mtp_place places[] = {open_place(":0"), open_place("-pinned")};
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        void *base = NULL;
        CHECK_STATUS(CALL(places[i], alloc, 2 * GIB, &base), MTPOOL_OUT_OF_MEMORY);
        CHECK(strstr(mtp_cause(), "lloc") || strstr(mtp_cause(), "cuMemHostRegister"));
        sim_fail(SIM_ALLOC, 0, 1, SIM_UNKNOWN_ERROR);
        CHECK_STATUS(CALL(places[i], alloc, MIB, &base), MTPOOL_DRIVER_ERROR);
        sim_fail(SIM_SYNCHRONIZE, 0, 1, SIM_OUT_OF_MEMORY);
        CHECK_STATUS(CALL(places[i], synchronize), MTPOOL_DRIVER_ERROR);
    }
}

static void fences_follow_streams_of_every_device(void)
{
    struct mtp_place places[] = {open_place(":0"), open_place(":1"), open_place("-pinned")};
    for (size_t i = 0; i < COUNT_OF(places); i++)
        for (int round = 0; round < 4; round++) {
            void *stream = sim_stream_create(round % 2);
            check_fence_follows(&places[i], stream, stream);
        }
}

static void a_reused_handle_may_be_on_another_device(void)
{
    struct mtp_place place = open_place("-pinned");
    void *stream = sim_stream_create(0);
    for (int round = 1; round < 4; round++) {
        check_fence_follows(&place, stream, stream);
        sim_stream_destroy(stream);
        CHECK(sim_stream_create(round % 2) == stream);
    }
}

static void *hold_default_stream(const struct mtp_place *place, int device)
{
    void *fence = NULL;
    sim_set_device(device);
    sim_stream_hold(NULL);
    sim_launch(NULL, allocate(place), MIB);
    sim_set_device(!device);
    CHECK_OK(CALL(*place, stream_check, NULL));
    CHECK_OK(CALL(*place, fence_record, NULL, &fence));
    return fence;
}

static void the_default_stream_does_not_depend_on_the_thread(void)
{
    struct mtp_place places[] = {open_place(":1"), open_place("-pinned")};
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        void *fence = hold_default_stream(&places[i], 1);
        CHECK_EQ(poll_often(&places[i], fence), MTPOOL_NOT_READY);
        sim_release_all();
        CHECK_OK(CALL(places[i], fence_query, fence));
        CALL(places[i], fence_destroy, fence);
    }
}

static void pinned_synchronize_covers_devices_it_never_saw(void)
{
    sim_machine()->devices = 3;
    struct mtp_place place = open_place("-pinned");
    char *base = allocate(&place);
    for (int device = 0; device < 3; device++)
        sim_launch(sim_stream_create(device), base + device, 1);
    CHECK_OK(CALL(place, synchronize));
    CHECK(!sim_is_busy(base, MIB));
}

static void synchronize_covers_attached_peers(void)
{
    struct mtp_place place = open_place(":0");
    void *peer = sim_stream_create(1);
    CHECK_OK(CALL(place, synchronize));
    CHECK_EQ(sim_calls(SIM_SYNCHRONIZE), 1);

    void *base = allocate(&place);
    CHECK_OK(CALL(place, stream_check, peer));
    sim_launch(peer, base, MIB);
    CHECK_OK(CALL(place, synchronize));
    CHECK(!sim_is_busy(base, MIB));
}

static void fence_repeatedly(void *context, size_t index)
{
    (void)index;
    const struct mtp_place *place = context;
    char *base = allocate(place);
    void *stream = sim_stream_create(0);
    for (int round = 0; round < 2000; round++) {
        void *fence = NULL;
        sim_launch(stream, base, MIB);
        CHECK_OK(CALL(*place, fence_record, stream, &fence));
        CHECK_OK(poll_often(place, fence));
        CHECK(!sim_is_busy(base, MIB));
        CALL(*place, fence_destroy, fence);
    }
}

static void events_are_reused_and_never_shared(void)
{
    struct mtp_place place = open_place(":0");
    run_threads(4, fence_repeatedly, &place);
    CHECK_LE(sim_calls(SIM_EVENT_CREATE), 100);
    place.close(place.context);
    CHECK_EQ(sim_live_events(), 0);
}

static void many_fences_may_be_destroyed_finished_or_not(void)
{
    struct mtp_place place = open_place(":0");
    void *stream = sim_stream_create(0);
    void *base = allocate(&place);
    void *fences[300];
    for (int finish = 0; finish < 3; finish++) {
        sim_stream_hold(stream);
        sim_launch(stream, base, MIB);
        for (size_t i = 0; i < COUNT_OF(fences); i++)
            CHECK_OK(CALL(place, fence_record, stream, &fences[i]));
        if (finish % 2)
            sim_stream_release(stream);
        for (size_t i = 0; i < COUNT_OF(fences); i++) {
            CHECK_EQ(CALL(place, fence_query, fences[i]) == MTPOOL_OK, finish % 2);
            CALL(place, fence_destroy, fences[i]);
        }
        CHECK_LE(sim_live_events(), COUNT_OF(fences) / 2);
    }
}

static void a_failed_record_gives_no_fence(void)
{
    sim_set_device(1);
    struct mtp_place place = open_place("-pinned");
    sim_set_device(0);
    for (enum sim_call call = SIM_EVENT_CREATE; call <= SIM_EVENT_RECORD; call++)
        for (unsigned successes = 0; successes < 2; successes++) {
            void *fence = NULL;
            sim_fail(call, successes, 1, SIM_OUT_OF_MEMORY);
            CHECK_STATUS(CALL(place, fence_record, NULL, &fence), MTPOOL_DRIVER_ERROR);
            CHECK(!fence);
            CHECK_EQ(sim_live_events(), 0);
        }
    check_fence_follows(&place, NULL, NULL);
}

static void a_lost_device_finishes_nothing(void)
{
    struct mtp_place place = open_place(":0");
    void *stream = sim_stream_create(0);
    void *base = allocate(&place);
    void *fence = NULL;
    sim_launch(stream, base, MIB);
    CHECK_OK(CALL(place, fence_record, stream, &fence));
    sim_lose_devices();
    CHECK_STATUS(poll_often(&place, fence), MTPOOL_DRIVER_ERROR);
    CALL(place, fence_destroy, fence);
    CHECK_STATUS(CALL(place, fence_record, stream, &fence), MTPOOL_DRIVER_ERROR);
    CHECK_STATUS(CALL(place, synchronize), MTPOOL_DRIVER_ERROR);
    CHECK_STATUS(CALL(place, alloc, MIB, &base), MTPOOL_DRIVER_ERROR);
    CHECK(!sim_thread_is_disturbed());
}

static void find_nothing_available(void)
{
    size_t calls = sim_calls(SIM_ANY_CALL);
    struct mtp_place place;
    struct mtp_place_id id;
    int count;
    CHECK_STATUS(try_open("", &place), MTPOOL_UNAVAILABLE);
    CHECK_STATUS(try_open(":1", &place), MTPOOL_UNAVAILABLE);
    CHECK_STATUS(try_open("-pinned", &place), MTPOOL_UNAVAILABLE);
    CHECK_OK(mtp_place_resolve(place_name(":0"), &id));
    CHECK_STATUS(id.kind->count_devices(&count), MTPOOL_UNAVAILABLE);
    CHECK_CONTAINS(mtp_cause(), "fork");
    CHECK_EQ(sim_calls(SIM_ANY_CALL), calls);
}

static void a_forked_child_stays_out_of_the_driver(void)
{
    CHECK_EQ(exit_status_of(memory_comes_from_the_named_device), 0);
    struct mtp_place place = open_place(":0");
    CHECK_EQ(exit_status_of(find_nothing_available), 0);
    allocate(&place);
}

static void a_stalled_stream_delays_no_other_fence(void)
{
    struct mtp_place place = open_place(":0");
    void *stalled = sim_stream_create(0);
    void *other = sim_stream_create(0);
    void *fence = NULL;
    sim_stream_hold(stalled);
    sim_launch(stalled, allocate(&place), MIB);
    CHECK_OK(CALL(place, fence_record, stalled, &fence));
    check_fence_follows(&place, other, other);
    CALL(place, fence_destroy, fence);
    check_fence_follows(&place, other, other);
}

/* A call that fails replaces the error, and CNRT may count "not ready" as a failure. */
static void an_error_that_the_program_has_not_read_stays(void)
{
    if (!vendor_is("hip") && !vendor_is("mlu"))
        tap_skip("this driver keeps no last error");
    struct mtp_place place = open_place(":0");
    void *stream = sim_stream_create(0);
    sim_set_last_error(SIM_UNKNOWN_ERROR);
    check_fence_follows(&place, stream, stream);
    CHECK_NE(sim_last_error(), SIM_OK);
    if (vendor_is("hip"))
        CHECK_EQ(sim_last_error(), SIM_UNKNOWN_ERROR);
    CHECK_STATUS(CALL(place, alloc, 2 * GIB, &(void *){NULL}), MTPOOL_OUT_OF_MEMORY);
    CHECK_NE(sim_last_error(), SIM_OK);
}

static void a_stream_is_found_on_the_last_of_several_devices(void)
{
    sim_machine()->devices = SIM_MAX_DEVICES;
    struct mtp_place place = open_place(":0");
    void *stream = sim_stream_create(SIM_MAX_DEVICES - 1);
    check_fence_follows(&place, stream, stream);
    CHECK(!sim_thread_is_disturbed());
}

static void a_failed_record_is_not_blamed_on_the_stream(void)
{
    struct mtp_place place = open_place(":0");
    void *stream = sim_stream_create(0);
    CHECK_OK(CALL(place, stream_check, stream));
    sim_fail(SIM_EVENT_RECORD, 0, 1, SIM_OUT_OF_MEMORY);
    CHECK_STATUS(CALL(place, fence_record, stream, &(void *){NULL}), MTPOOL_DRIVER_ERROR);
    CHECK(strcasestr(mtp_cause(), "memory"));
}

TAP_MAIN(TAP_CASE(devices_are_counted_and_named),
         TAP_CASE(a_machine_without_devices_is_unavailable), TAP_CASE(threads_load_the_driver_once),
         TAP_CASE(memory_comes_from_the_named_device), TAP_CASE(pinned_memory_is_the_machines),
         TAP_CASE(the_callers_device_is_restored),
         TAP_CASE(only_lack_of_memory_is_reported_as_such),
         TAP_CASE(fences_follow_streams_of_every_device),
         TAP_CASE(a_reused_handle_may_be_on_another_device),
         TAP_CASE(the_default_stream_does_not_depend_on_the_thread),
         TAP_CASE(pinned_synchronize_covers_devices_it_never_saw),
         TAP_CASE(synchronize_covers_attached_peers), TAP_CASE(events_are_reused_and_never_shared),
         TAP_CASE(many_fences_may_be_destroyed_finished_or_not),
         TAP_CASE(a_failed_record_gives_no_fence), TAP_CASE(a_lost_device_finishes_nothing),
         TAP_CASE(a_forked_child_stays_out_of_the_driver),
         TAP_CASE(a_stalled_stream_delays_no_other_fence),
         TAP_CASE(an_error_that_the_program_has_not_read_stays),
         TAP_CASE(a_stream_is_found_on_the_last_of_several_devices),
         TAP_CASE(a_failed_record_is_not_blamed_on_the_stream))
