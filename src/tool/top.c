/* `mtpool top`: keeps redrawing the state of a running process's pool, and who holds its memory. */
#include "base/size_text.h"
#include "tool/remote.h"
#include "tool/screen.h"
#include "tool/sites.h"
#include "tool/symbols.h"

#include <math.h>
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

/* The state that is kept from one frame to the next. */
struct top {
    struct remote remote;
    struct symbols symbols;
    struct sites baseline; /* of the first profile, from which growth counts; no `maps` */
    bool by_growth;
};

/* ---- Reading the answer: see control/protocol.h ---- */

/* Returns the text that follows a name on its line of the report, or "". */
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

/* NULL unless the pool has been sampling. */
static const char *profile_in(const char *answer)
{
    const char *line_end = strstr(answer, "\nheap profile:");
    return line_end ? line_end + 1 : NULL;
}

static char *ask_for_figures(struct top *top)
{
    char *answer = ask_process(&top->remote, "top", "");
    const char *profile = profile_in(answer);
    if (profile && !top->baseline.interval) {
        top->baseline = read_sites(profile);
        top->baseline.maps = NULL;
    }
    return answer;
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

/* Merges the neighbouring size bands that hold the fewest bytes, until the bands fit on the screen.
 */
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

/* Reads the resident size of the whole process. The kernel no longer reports it once the process's
 * first thread has ended. */
static struct mtp_size_text resident_size(pid_t process)
{
    struct mtp_size_text size = {"unknown"};
    char *path = new_text("/proc/%d/status", process);
    FILE *status = fopen(path, "re");
    free(path);
    for (char line[512]; status && fgets(line, sizeof line, status);)
        if (strncmp(line, "VmRSS:", strlen("VmRSS:")) == 0)
            size = mtp_size_text(strtoull(line + strlen("VmRSS:"), NULL, 10) << 10);
    if (status)
        fclose(status);
    return size;
}

static void draw_heading(struct screen *screen, const char *answer, pid_t process)
{
    const char *title = field(answer, "pool");
    size_t limit = figure(answer, "limit");
    screen_line(screen, "process %d, pool %.*s; resident %s%s", process, (int)strcspn(title, "\n"),
                title, resident_size(process).text,
                screen->is_terminal ? "  (q quits, g sorts)" : "");
    screen_line(screen, "reserved %s, peak %s, limit %s, metadata %s, refused %zu",
                SIZE(figure(answer, "reserved")), SIZE(figure(answer, "peak_reserved")),
                limit == SIZE_MAX ? "none" : SIZE(limit), SIZE(figure(answer, "metadata")),
                figure(answer, "failed_allocs"));
}

/* Prints the two tables side by side, in at most half of the rows that are left. */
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

static void draw_site(struct screen *screen, const struct top *top, const struct site *site)
{
    char growth[64] = "";
    if (top->by_growth)
        snprintf(growth, sizeof growth, "%s%s ",
                 site->growth > 0   ? "+"
                 : site->growth < 0 ? "-"
                                    : "",
                 SIZE(fabs(site->growth)));
    char chain[1024] = "";
    for (size_t depth = 0; depth < SITE_FRAMES && site->frames[depth]; depth++)
        snprintf(strchr(chain, '\0'), sizeof chain - strlen(chain), "%s%s", depth ? " < " : "",
                 symbols_name(&top->symbols, site->frames[depth]));
    screen_line(screen, "%*s%11s %9.0f  %s", top->by_growth ? 12 : 0, growth, SIZE(site->bytes),
                site->blocks, chain);
}

static void draw_sites(struct screen *screen, struct top *top, const char *profile)
{
    if (!profile) {
        screen_line(screen, "Call sites need sampling: mtpool ctl %d set profile=on%s%s",
                    top->remote.process, top->remote.pool ? " --pool " : "",
                    top->remote.pool ? top->remote.pool : "");
        return;
    }
    struct sites sites = read_sites(profile);
    sort_sites(&sites, &top->baseline, top->by_growth);
    size_t shown = min_size(sites.count, (size_t)screen->rows_left);
    for (size_t i = 0; i < shown; i++)
        for (size_t depth = 0; depth < SITE_FRAMES && sites.all[i].frames[depth]; depth++)
            symbols_want(&top->symbols, sites.all[i].frames[depth]);
    symbols_look_up(&top->symbols, sites.maps);

    if (top->symbols.lacks_binutils)
        screen_line(screen, "Names need nm and addr2line: install binutils");
    screen_line(screen, "%s%11s %9s  call site < its callers (one sample in %s)",
                top->by_growth ? "     growth " : "", "bytes", "blocks", SIZE(sites.interval));
    for (size_t i = 0; i < shown; i++)
        draw_site(screen, top, &sites.all[i]);
    free(sites.all);
}

static void draw_frame(struct top *top)
{
    char *answer = ask_for_figures(top);
    struct screen screen = screen_begin_frame();
    draw_heading(&screen, answer, top->remote.process);
    screen_line(&screen, "%s", "");
    draw_states_and_sizes(&screen, answer);
    screen_line(&screen, "%s", "");
    draw_sites(&screen, top, profile_in(answer));
    screen_end_frame(&screen);
    free(answer);
}

/* False if the user wants to quit. */
static bool pause_for_keys(struct top *top, double interval)
{
    int key = screen_pause(interval);
    if (key == 'g')
        top->by_growth = !top->by_growth;
    return key != 'q';
}

static int run_top(int argc, char **argv)
{
    struct top top = {.remote = REMOTE_DEFAULTS};
    const char *order = "bytes";
    double interval = 1;
    bool is_terminal = isatty(STDOUT_FILENO);
    uint64_t frames = is_terminal ? UINT64_MAX : 1;
    const struct flag flags[] = {
        {"sort", "ORDER", "of the call sites: bytes, or growth since the start (bytes)",
         .text = &order},
        {"interval", "SECONDS", "between frames (1)", .seconds = &interval},
        {"frames", "N", "stop after so many (1, unless on a terminal)", .count = &frames,
         .least = 1, .most = UINT32_MAX},
        REMOTE_FLAGS(top.remote),
        {0},
    };
    top.remote.process = top.symbols.process =
        parse_process_id(parse_arguments(&top_command, flags, "PID", argc, argv));
    top.by_growth = strcmp(order, "growth") == 0;
    if (!top.by_growth && strcmp(order, "bytes") != 0)
        give_up("--sort takes bytes or growth, not \"%s\"", order);

    /* Nothing has grown yet at the start, and in a file that frame may be the only one. */
    if (top.by_growth && !is_terminal) {
        free(ask_for_figures(&top));
        screen_pause(interval);
    }
    do
        draw_frame(&top);
    while (--frames && pause_for_keys(&top, interval));
    free(top.baseline.all);
    symbols_clear(&top.symbols);
    return EXIT_SUCCESS;
}

const struct command top_command = {
    .name = "top",
    .summary = "watch a running process's memory by state, size and call site",
    .usage = "PID [FLAGS]",
    .description =
        "Shows one pool of a process that has the option control=on: \"malloc\", or else the\n"
        "oldest. Call sites need the option profile too. Press g to sort them by growth or by\n"
        "bytes, and q to quit.\n",
    .run = run_top,
};
