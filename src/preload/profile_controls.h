/* The mallctl() names for heap profiles ("prof.*" and "opt.prof*"). The table in controls.c refers
 * to these functions. Each returns 0 or an error number. */
#ifndef MTP_PRELOAD_PROFILE_CONTROLS_H
#define MTP_PRELOAD_PROFILE_CONTROLS_H

#include "preload/controls.h"

int mtp_prof_read_enabled(struct mtp_control_call *call);
int mtp_prof_read_prefix(struct mtp_control_call *call);
int mtp_prof_read_lg_sample(struct mtp_control_call *call);
int mtp_prof_use_active(struct mtp_control_call *call);
int mtp_prof_dump(struct mtp_control_call *call);
int mtp_prof_reset(struct mtp_control_call *call);

#endif
