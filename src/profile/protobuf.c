/* The writer for pprof's binary format, which is defined by its profile.proto.
 *
 * The fields of a message may come in any order, so samples are written as they are found, and the
 * tables that they refer to follow. A location's id is its return address. The values are estimates
 * for the whole heap, because readers of this format do not scale them. */
#include "base/assert.h"
#include "profile/formats.h"
#include "profile/gzip.h"
#include "profile/modules.h"

#include <string.h>
#include <sys/auxv.h>
#include <time.h>

/* The field numbers, named MESSAGE_FIELD. */
enum field {
    PROFILE_SAMPLE_TYPE = 1,
    PROFILE_SAMPLE = 2,
    PROFILE_MAPPING = 3,
    PROFILE_LOCATION = 4,
    PROFILE_STRING_TABLE = 6,
    PROFILE_TIME_NANOS = 9,
    PROFILE_PERIOD_TYPE = 11,
    PROFILE_PERIOD = 12,

    VALUE_TYPE_TYPE = 1,
    VALUE_TYPE_UNIT = 2,

    SAMPLE_LOCATION_ID = 1,
    SAMPLE_VALUE = 2,
    SAMPLE_LABEL = 3,

    LABEL_KEY = 1,
    LABEL_NUM = 3,

    MAPPING_ID = 1,
    MAPPING_MEMORY_START = 2,
    MAPPING_MEMORY_LIMIT = 3,
    MAPPING_FILE_OFFSET = 4,
    MAPPING_FILENAME = 5,
    MAPPING_BUILD_ID = 6,

    LOCATION_ID = 1,
    LOCATION_MAPPING_ID = 2,
    LOCATION_ADDRESS = 3
};

/* ---- The wire format ---- */

enum wire_type {
    VARINT = 0,
    LENGTH_DELIMITED = 2
};

enum {
    LONGEST_NUMBER_FIELD = 11,
    MOST_FIELDS = MTP_MOST_FRAMES + 8 /* a sample is the longest message */
};

/* A buffer of encoded fields. */
struct message {
    size_t size;
    unsigned char bytes[MOST_FIELDS * LONGEST_NUMBER_FIELD];
};

struct writer {
    struct mtp_gzip gzip;
    struct message message; /* the one that is being built */
    uint64_t string_count;
};

static void add_varint(struct message *message, uint64_t value)
{
    MTP_ASSERT(message->size + LONGEST_NUMBER_FIELD <= sizeof message->bytes);
    for (; value >= 0x80; value >>= 7)
        message->bytes[message->size++] = (unsigned char)(value | 0x80);
    message->bytes[message->size++] = (unsigned char)value;
}

static void add_number(struct message *message, enum field field, uint64_t value)
{
    add_varint(message, field << 3 | VARINT);
    add_varint(message, value);
}

/* Writes the buffered fields at the top level of the profile, and empties the buffer. */
static void write_fields(struct writer *writer, struct message *message)
{
    mtp_gzip_add(&writer->gzip, message->bytes, message->size);
    message->size = 0;
}

static void write_bytes(struct writer *writer, enum field field, const void *bytes, size_t size)
{
    struct message prefix;
    prefix.size = 0;
    add_varint(&prefix, field << 3 | LENGTH_DELIMITED);
    add_varint(&prefix, size);
    write_fields(writer, &prefix);
    mtp_gzip_add(&writer->gzip, bytes, size);
}

/* Writes the message that has been built as one field of the profile. */
static void write_message(struct writer *writer, enum field field)
{
    write_bytes(writer, field, writer->message.bytes, writer->message.size);
    writer->message.size = 0;
}

/* Adds a string to the profile's string table, and returns its index. */
static uint64_t write_string(struct writer *writer, const char *text)
{
    write_bytes(writer, PROFILE_STRING_TABLE, text, strlen(text));
    return writer->string_count++;
}

/* ---- The profile ---- */

static void write_value_type(struct writer *writer, enum field field, const char *type,
                             const char *unit)
{
    add_number(&writer->message, VALUE_TYPE_TYPE, write_string(writer, type));
    add_number(&writer->message, VALUE_TYPE_UNIT, write_string(writer, unit));
    write_message(writer, field);
}

/* The names match those of Go's heap profiles, which pprof's flags and other viewers recognize. */
static void write_heading(struct writer *writer, uint64_t interval)
{
    write_string(writer, ""); /* the format reserves the index 0 for this */
    write_value_type(writer, PROFILE_SAMPLE_TYPE, "inuse_objects", "count");
    write_value_type(writer, PROFILE_SAMPLE_TYPE, "inuse_space", "bytes");
    write_value_type(writer, PROFILE_PERIOD_TYPE, "space", "bytes");
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    add_number(&writer->message, PROFILE_PERIOD, interval);
    add_number(&writer->message, PROFILE_TIME_NANOS,
               (uint64_t)now.tv_sec * MTP_SECOND + (uint64_t)now.tv_nsec);
    write_fields(writer, &writer->message);
}

/* A label is shorter than 128 bytes, so its length takes one byte, which is filled in last. */
static void add_label(struct message *message, uint64_t key, uint64_t number)
{
    add_varint(message, SAMPLE_LABEL << 3 | LENGTH_DELIMITED);
    size_t start = ++message->size;
    add_number(message, LABEL_KEY, key);
    add_number(message, LABEL_NUM, number);
    message->bytes[start - 1] = (unsigned char)(message->size - start);
}

/* Writes the samples, and collects the address of every frame in `addresses`. */
static void write_samples(struct writer *writer, struct mtp_sample_walk walk,
                          struct mtp_records *addresses)
{
    uint64_t size_key = write_string(writer, "bytes");
    for (struct mtp_sample sample; mtp_samples_next(&walk, &sample);) {
        for (size_t i = 0; i < sample.depth && sample.frames[i]; i++) {
            add_number(&writer->message, SAMPLE_LOCATION_ID, sample.frames[i]);
            mtp_records_add(addresses, &sample.frames[i]);
        }
        double blocks = 1 / mtp_chance_of_sampling(max_size(sample.size, 1), sample.interval);
        add_number(&writer->message, SAMPLE_VALUE, (uint64_t)(blocks + sample.dither / 0x1p32));
        add_number(&writer->message, SAMPLE_VALUE, (uint64_t)(blocks * (double)sample.size));
        add_label(&writer->message, size_key, sample.size);
        write_message(writer, PROFILE_SAMPLE);
    }
}

/* Returns a module's mapping id. The id 0 means no mapping. */
static uint64_t id_of(const struct mtp_modules *modules, const struct mtp_module *module)
{
    return module ? (uint64_t)(module - (const struct mtp_module *)modules->list.items) + 1 : 0;
}

static void write_mapping(struct writer *writer, const struct mtp_modules *modules,
                          const struct mtp_module *module)
{
    add_number(&writer->message, MAPPING_ID, id_of(modules, module));
    add_number(&writer->message, MAPPING_MEMORY_START, module->start);
    add_number(&writer->message, MAPPING_MEMORY_LIMIT, module->end);
    add_number(&writer->message, MAPPING_FILE_OFFSET, module->file_offset);
    add_number(&writer->message, MAPPING_FILENAME, write_string(writer, module->path));
    add_number(&writer->message, MAPPING_BUILD_ID, write_string(writer, module->build_id));
    write_message(writer, PROFILE_MAPPING);
}

/* Readers assume that the first mapping is the main program, so write that one first. */
static void write_mappings(struct writer *writer, const struct mtp_modules *modules)
{
    const struct mtp_module *all = modules->list.items;
    const struct mtp_module *program = mtp_module_at(modules, getauxval(AT_ENTRY));
    if (program)
        write_mapping(writer, modules, program);
    for (size_t i = 0; i < modules->list.count; i++)
        if (&all[i] != program)
            write_mapping(writer, modules, &all[i]);
}

static void write_locations(struct writer *writer, const struct mtp_modules *modules,
                            struct mtp_records *addresses)
{
    mtp_records_sort(addresses, 0);
    const uintptr_t *sorted = addresses->items;
    for (size_t i = 0; i < addresses->count; i++) {
        if (i && sorted[i] == sorted[i - 1])
            continue;
        uintptr_t call = sorted[i] - 1; /* the return address may be on the next source line */
        add_number(&writer->message, LOCATION_ID, sorted[i]);
        add_number(&writer->message, LOCATION_MAPPING_ID,
                   id_of(modules, mtp_module_at(modules, call)));
        add_number(&writer->message, LOCATION_ADDRESS, call);
        write_message(writer, PROFILE_LOCATION);
    }
}

bool mtp_profile_print_protobuf(const struct mtp_profile *profile)
{
    struct writer writer = {0};
    struct mtp_records addresses = {.record_size = sizeof(uintptr_t)};
    struct mtp_modules modules;
    mtp_gzip_begin(&writer.gzip, profile->write, profile->context);
    write_heading(&writer, profile->interval);
    write_samples(&writer, profile->walk, &addresses);
    bool is_whole = mtp_modules_read(&modules) && !addresses.is_incomplete;
    if (is_whole) {
        write_mappings(&writer, &modules);
        write_locations(&writer, &modules, &addresses);
        mtp_gzip_end(&writer.gzip);
    }
    mtp_modules_destroy(&modules);
    mtp_records_destroy(&addresses);
    return is_whole;
}
