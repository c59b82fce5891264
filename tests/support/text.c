#include "text.h"

#include "checks.h"

#include <mtpool/profile.h>

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void write_to_file(void *file, const char *text, size_t length)
{
    fwrite(text, 1, length, file);
}

char *report_text(mtpool *pool, mtpool_format format)
{
    char *text;
    size_t length;
    FILE *file = open_memstream(&text, &length);
    CHECK_OK(mtpool_report(pool, format, write_to_file, file));
    fclose(file);
    return text;
}

void check_report_contains(mtpool *pool, mtpool_format format, const char *wanted)
{
    char *text = report_text(pool, format);
    CHECK_CONTAINS(text, wanted);
    free(text);
}

char *profile_text(mtpool *pool)
{
    char *text;
    size_t length;
    FILE *file = open_memstream(&text, &length);
    CHECK_OK(mtpool_write_profile(pool, write_to_file, file));
    fclose(file);
    return text;
}

char *file_text(const char *path)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return NULL;
    char *text = NULL;
    size_t capacity = 0;
    CHECK(getdelim(&text, &capacity, '\0', file) > 0);
    fclose(file);
    return text;
}

static char scratch[] = "/tmp/mtpool-test-XXXXXX";
static pid_t scratch_owner;

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return remove(path);
}

static void remove_scratch(void)
{
    if (getpid() == scratch_owner)
        nftw(scratch, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

void enter_scratch_folder(void)
{
    CHECK(mkdtemp(scratch) && chdir(scratch) == 0);
    scratch_owner = getpid();
    atexit(remove_scratch);
}

void write_file(const char *path, const char *text)
{
    FILE *file = fopen(path, "we");
    CHECK(file && fputs(text, file) >= 0 && fclose(file) == 0);
}
