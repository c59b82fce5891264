#include "base/size_text.h"
#include "tool/remote.h"
#include "tool/screen.h"
#include "tool/sites.h"
#include "tool/symbols.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SIZE(bytes) (mtp_size_text((size_t)(bytes)).text)

enum {
    MOST_BANDS = 64,
    STATES = 5,
    BAR_WIDTH = 10,
    STATE_WIDTH = 38
};

/* The live blocks of up to 2^power bytes that are in no smaller band. */
struct band {
    size_t power;
    size_t blocks;
    size_t bytes;
};

/* ---- Reading the answer: see control/protocol.h ---- */

/* What follows the name on its line, or "". */
static const char *field(const char *answer, const char *name)
{
    size_t length = strlen(name);
    for (const char *line = answer, *end; (end = strchr(line, '\n')); line = end + 1)
        if (strncmp(line, name, length) == 0 && line[length] == ' ')
            return line + length + 1;
    return "";
}

static size_t figure(const char *answer, const char *name)
{
    return strtoull(field(answer, name), NULL, 10);
}

static size_t read_bands(const char *answer, struct band bands[MOST_BANDS])
{
    size_t count = 0;
    for (char *next = (char *)answer; count < MOST_BANDS && *(next = (char *)field(next, "band"));
         count++) {
        bands[count].power = strtoull(next, &next, 10) % MOST_BANDS;
        bands[count].blocks = strtoull(next, &next, 10);
        bands[count].bytes = strtoull(next, &next, 10);
    }
    return count;
}

/* Joins the neighbours that hold least, until the bands fit. */
static size_t fit_bands(struct band *bands, size_t count, size_t rows)
{
    for (; count > rows; count--) {
        size_t least = 0;
        for (size_t i = 1; i + 1 < count; i++)
            if (bands[i].bytes + bands[i + 1].bytes < bands[least].bytes + bands[least + 1].bytes)
                least = i;
        bands[least + 1].blocks += bands[least].blocks;
        bands[least + 1].bytes += bands[least].bytes;
        memmove(bands + least, bands + least + 1, (count - least - 1) * sizeof *bands);
    }
    return count;
}

/* ---- Drawing ---- */

static int share(double part, size_t whole, int scale)
{
    return part >= (double)whole ? (whole ? scale : 0) : (int)(part / (double)whole * scale + 0.5);
}

static const char *bar(size_t part, size_t whole)
{
    static const char full[BAR_WIDTH + 1] = "##########";
    return full + BAR_WIDTH - share((double)part, whole, BAR_WIDTH);
}

static void draw_heading(struct screen *screen, const char *answer, pid_t process)
{
    const char *title = field(answer, "pool");
    size_t limit = figure(answer, "limit");
    screen_line(screen, "process %d, pool %.*s%s", process, (int)strcspn(title, "\n"), title,
                screen->is_terminal ? "   (q quits)" : "");
    screen_line(screen, "reserved %s, peak %s, limit %s, metadata %s, refused %zu",
                SIZE(figure(answer, "reserved")), SIZE(figure(answer, "peak_reserved")),
                limit == SIZE_MAX ? "none" : SIZE(limit), SIZE(figure(answer, "metadata")),
                figure(answer, "failed_allocs"));
}

/* Side by side, in at most half of the rows that are left. */
static void draw_states_and_sizes(struct screen *screen, const char *answer)
{
    static const char *const states[STATES] = {"allocated", "cached", "pending", "free",
                                               "unusable"};
    size_t reserved = figure(answer, "reserved");
    struct band bands[MOST_BANDS];
    size_t rows = (size_t)(screen->rows_left / 2 - 1 > STATES ? screen->rows_left / 2 - 1 : STATES);
    size_t count = fit_bands(bands, read_bands(answer, bands), rows);

    screen_line(screen, "%-9s %11s%*s%10s %9s %11s", "state", "bytes", STATE_WIDTH - 21, "",
                "size up to", "blocks", "bytes");
    for (size_t row = 0; row < STATES || row < count; row++) {
        char state[2 * STATE_WIDTH] = "";
        if (row < STATES) {
            size_t bytes = figure(answer, states[row]);
            snprintf(state, sizeof state, "%-9s %11s %3d%% %s", states[row], SIZE(bytes),
                     share((double)bytes, reserved, 100), bar(bytes, reserved));
        }
        if (row < count)
            screen_line(screen, "%-*s%10s %9zu %11s %s", STATE_WIDTH, state,
                        SIZE((size_t)1 << bands[row].power), bands[row].blocks,
                        SIZE(bands[row].bytes), bar(bands[row].bytes, reserved));
        else
            screen_line(screen, "%s", state);
    }
}

static void draw_sites(struct screen *screen, const char *answer, const struct remote *remote)
{
    const char *profile = strstr(answer, "\nheap profile:");
    if (!profile) {
        screen_line(screen, "Call sites need sampling: mtpool ctl %d set profile=on",
                    remote->process);
        return;
    }
    struct sites sites = read_sites(profile + 1);
    screen_line(screen, "%11s %9s  call site < its callers (one sample in %s)", "bytes", "blocks",
                SIZE(sites.interval));
    for (size_t i = 0; i < sites.count && screen->rows_left > 0; i++) {
        const struct site *site = &sites.largest_first[i];
        char chain[1024] = "";
        for (size_t depth = 0; depth < SITE_FRAMES && site->frames[depth]; depth++)
            snprintf(strchr(chain, '\0'), sizeof chain - strlen(chain), "%s%s", depth ? " < " : "",
                     name_of_caller(remote->process, sites.maps, site->frames[depth]));
        screen_line(screen, "%11s %9.0f  %s", SIZE(site->bytes), site->blocks, chain);
    }
    free(sites.largest_first);
}

static void draw_frame(const struct remote *remote)
{
    char *answer = ask_process(remote, "top", "");
    struct screen screen = screen_begin_frame();
    draw_heading(&screen, answer, remote->process);
    screen_line(&screen, "%s", "");
    draw_states_and_sizes(&screen, answer);
    screen_line(&screen, "%s", "");
    draw_sites(&screen, answer, remote);
    screen_end_frame(&screen);
    free(answer);
}

static int run_top(int argc, char **argv)
{
    struct remote remote = REMOTE_DEFAULTS;
    double interval = 1;
    uint64_t frames = isatty(STDOUT_FILENO) ? UINT64_MAX : 1;
    const struct flag flags[] = {
        {"interval", "SECONDS", "between frames (1)", .seconds = &interval},
        {"frames", "N", "stop after so many (1, unless on a terminal)", .count = &frames,
         .least = 1, .most = UINT32_MAX},
        REMOTE_FLAGS(remote),
        {0},
    };
    remote.process = parse_process_id(parse_arguments(&top_command, flags, "PID", argc, argv));
    do
        draw_frame(&remote);
    while (--frames && screen_pause(interval));
    return EXIT_SUCCESS;
}

const struct command top_command = {
    .name = "top",
    .summary = "watch a running process's memory by state, size and call site",
    .usage = "PID [FLAGS]",
    .description =
        "Shows one pool of a process that has the option control=on: \"malloc\", or else the\n"
        "oldest. Call sites need the option profile too. Press q to quit.\n",
    .run = run_top,
};
