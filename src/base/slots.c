#include "base/slots.h"

#include "base/assert.h"

static bool replace(struct mtp_append_list *lines, void *old, void *new)
{
    for (struct mtp_link *link = mtp_append_list_first(lines); link; link = link->next) {
        struct mtp_slot_line *line = container_of(link, struct mtp_slot_line, link);
        for (size_t i = 0; i < countof(line->slots); i++) {
            void *seen = load_relaxed(&line->slots[i]);
            if (seen == old && compare_swap(&line->slots[i], &seen, new))
                return true;
        }
    }
    return false;
}

bool mtp_slots_add(struct mtp_append_list *lines, struct mtp_meta *meta, void *item)
{
    MTP_ASSERT(item);
    if (replace(lines, NULL, item))
        return true;
    struct mtp_slot_line *line = mtp_meta_alloc(meta, sizeof *line);
    if (!line)
        return false;
    store_relaxed(&line->slots[0], item);
    mtp_append_list_add(lines, &line->link);
    return true;
}

void mtp_slots_remove(struct mtp_append_list *lines, void *item)
{
    replace(lines, item, NULL);
}
