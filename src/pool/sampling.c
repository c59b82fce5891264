#include "pool/sampling.h"

#include "base/assert.h"
#include "base/os.h"

MTP_THREAD_LOCAL struct mtp_sampler mtpool_private_sampler;

enum {
    LOG_BITS = 31 /* the fraction bits of a logarithm */
};

#define LN_2 UINT64_C(0xb17217f7d1cf79ab) /* times 2^64 */

/* SplitMix64. */
uint64_t mtp_sampler_random(void)
{
    uint64_t *state = &mtpool_private_sampler.random;
    if (!*state)
        *state = mtp_os_coarse_time() ^ (uint64_t)mtp_os_thread_id() << 40;
    uint64_t bits = *state += UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return bits ^ bits >> 31;
}

/* Computes log2 in fixed point, because the floating-point flags and traps belong to the program.
 * Squaring a number doubles its logarithm, so each squaring yields one more bit of the fraction. */
static uint64_t binary_logarithm(uint64_t number)
{
    MTP_ASSERT(number > 0);
    uint64_t logarithm = highest_bit(number);
    uint64_t mantissa = number << (63 - logarithm) >> (63 - LOG_BITS); /* from 1 to 2 */
    for (unsigned i = 0; i < LOG_BITS; i++) {
        mantissa = mantissa * mantissa >> LOG_BITS;
        uint64_t bit = mantissa >> (LOG_BITS + 1);
        mantissa >>= bit;
        logarithm = logarithm << 1 | bit;
    }
    return logarithm;
}

/* The gaps between random points are exponential: -ln(u), for u uniform between 0 and 1. */
static uint64_t draw_gap(void)
{
    uint64_t bits = ((uint64_t)64 << LOG_BITS) - binary_logarithm(mtp_sampler_random() | 1);
    return (uint64_t)((unsigned __int128)(bits << (MTP_INTERVAL_BITS - LOG_BITS)) * LN_2 >> 64);
}

bool mtp_sampler_picks(uint64_t rate, size_t size)
{
    if (!mtpool_private_sampler.left)
        mtpool_private_sampler.left = draw_gap();
    uint64_t left;
    bool passes = mtp_sampler_passes(rate, size, &left);
    mtpool_private_sampler.left = passes ? left : draw_gap();
    return !passes;
}

int64_t mtpool_private_draw_guard_gap(uint64_t period)
{
    MTP_ASSERT(period > 0);
    const uint64_t half = UINT64_C(1) << (MTP_INTERVAL_BITS - 1);
    return (int64_t)(((unsigned __int128)draw_gap() * (period - 1) + half) >> MTP_INTERVAL_BITS);
}

void mtp_sampler_after_fork(void)
{
    mtpool_private_sampler = (struct mtp_sampler){.caller = mtpool_private_sampler.caller};
}
