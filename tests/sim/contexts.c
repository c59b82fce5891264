/* The simulated driver's contexts: which ones exist, and which one each thread has current. */
#include "sim/model.h"

#include <stdatomic.h>

static int references[SIM_MAX_DEVICES];
/* Whether the primary context has been reset, and has not been retained since. */
static bool is_reset[SIM_MAX_DEVICES];
static bool has_created_context[SIM_MAX_DEVICES];
static atomic_bool used_by_application[SIM_MAX_DEVICES];
/* Whether a thread of the application has the green context current. */
static bool green_is_current[SIM_MAX_DEVICES];

static void require_device(int device)
{
    REQUIRE(device >= 0 && device < sim_machine()->devices, "there is no device %d", device);
}

void model_application_uses(int device)
{
    model_start();
    require_device(device);
    references[device] += !used_by_application[device];
    used_by_application[device] = true;
}

static bool is_created(int context)
{
    return context >= MODEL_CREATED && context < MODEL_GREEN;
}

static bool primary_is_active(int device)
{
    return references[device] > 0 && !is_reset[device];
}

enum sim_result model_check_context(void)
{
    int context = model_regular_context(model_thread.context);
    if (!sim_machine()->serves_programs)
        return SIM_OK;
    if (context < 0)
        return SIM_NO_CONTEXT;
    int device = context % SIM_MAX_DEVICES;
    bool is_alive = is_created(context) ? has_created_context[device] : primary_is_active(device);
    return is_alive ? SIM_OK : SIM_CONTEXT_DESTROYED;
}

int model_device(void)
{
    return model_context() % SIM_MAX_DEVICES;
}

int model_context(void)
{
    int context = sim_machine()->serves_programs ? model_regular_context(model_thread.context)
                                                 : model_thread.context;
    if (is_created(context))
        return context;
    if (!model_vendor.needs_context)
        return context < 0 ? 0 : context;
    REQUIRE(context >= 0, "a call that needs a context, with none current");
    REQUIRE(context < SIM_MAX_DEVICES, "a call in a context that is not the primary one");
    REQUIRE(references[context] > 0, "the context of device %d is not retained", context);
    return context;
}

enum sim_result model_retain(int device)
{
    DRIVER_CALL(SIM_RETAIN);
    require_device(device);
    references[device]++;
    is_reset[device] = false;
    return SIM_OK;
}

enum sim_result model_release(int device)
{
    DRIVER_CALL(SIM_QUERY);
    require_device(device);
    REQUIRE(references[device] > used_by_application[device],
            "the context of device %d is released more often than retained", device);
    if (--references[device] == 0 && sim_machine()->serves_programs)
        model_end_context(device);
    return SIM_OK;
}

enum sim_result model_reset(int device)
{
    DRIVER_CALL(SIM_QUERY);
    require_device(device);
    model_end_context(device);
    is_reset[device] = true;
    return SIM_OK;
}

bool model_primary_is_active(int device)
{
    LOCKED;
    require_device(device);
    return primary_is_active(device);
}

enum sim_result model_context_create(int device)
{
    DRIVER_CALL(SIM_RETAIN);
    require_device(device);
    REQUIRE(!has_created_context[device], "two created contexts on a device are not simulated");
    has_created_context[device] = true;
    return SIM_OK;
}

enum sim_result model_context_destroy(int context)
{
    DRIVER_CALL(SIM_QUERY);
    if (!is_created(context))
        return SIM_NO_CONTEXT;
    REQUIRE(has_created_context[context % SIM_MAX_DEVICES], "a context is destroyed twice");
    model_end_context(context);
    has_created_context[context % SIM_MAX_DEVICES] = false;
    return SIM_OK;
}

enum sim_result model_use_device(int device)
{
    if (device < 0 || device >= sim_machine()->devices)
        return SIM_INVALID_DEVICE;
    if (!used_by_application[device]) {
        DRIVER_CALL(SIM_RETAIN);
        model_application_uses(device);
    }
    model_thread.context = device;
    return SIM_OK;
}

enum sim_result model_switch(int context)
{
    DRIVER_CALL(SIM_QUERY);
    require_device(context % SIM_MAX_DEVICES);
    REQUIRE(!is_created(context) || has_created_context[context % SIM_MAX_DEVICES],
            "a context is used after it was destroyed");
    REQUIRE(context < MODEL_GREEN || !green_is_current[context - MODEL_GREEN] ||
                context == model_thread.context,
            "a green context is made current on a second thread");
    model_thread.context = context;
    return SIM_OK;
}

static void set_context(int device, int context)
{
    LOCKED;
    model_application_uses(device);
    if (model_thread.context >= MODEL_GREEN)
        green_is_current[model_thread.context - MODEL_GREEN] = false;
    green_is_current[device] |= context >= MODEL_GREEN;
    model_thread.context = context;
}

void sim_set_device(int device)
{
    set_context(device, device);
}

void sim_set_green_context(int device)
{
    set_context(device, MODEL_GREEN + device);
}

int sim_current_device(void)
{
    return model_thread.context;
}

int sim_context_references(int device)
{
    LOCKED;
    require_device(device);
    return references[device];
}
