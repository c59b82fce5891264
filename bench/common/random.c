#include "random.h"

void size_mix_init(struct size_mix *mix, size_t smallest, size_t largest)
{
    /* Square roots are one instruction, whereas pow() would add libm to every measured process. */
    double step = (double)largest / (double)smallest;
    for (unsigned parts = 1; parts < MIX_QUANTILES; parts *= 2)
        step = __builtin_sqrt(step);

    double size = (double)smallest * __builtin_sqrt(step);
    for (size_t i = 0; i < MIX_QUANTILES; i++) {
        mix->quantiles[i] = (uint32_t)size;
        size *= step;
    }
}
