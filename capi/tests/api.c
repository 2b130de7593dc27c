// The C API as a caller meets it, mistakes included. Usage: api STORE SCRATCH-FILE, where STORE has
// one table, `table`, of 1,000 rows of 4 floats, in which row r is all r.

#include <math.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include <tilefeed.h>

#define LEN(array) (sizeof(array) / sizeof *(array))
#define INPUT(array, type) ((tilefeed_input){array, LEN(array), type})
#define FLOATS(array) ((tilefeed_output){array, LEN(array), TILEFEED_F32})

#define ASSERT(condition)                                                                      \
    do {                                                                                       \
        if (!(condition)) {                                                                    \
            fprintf(stderr, "line %d: %s (%s)\n", __LINE__, #condition, tilefeed_last_error()); \
            exit(1);                                                                           \
        }                                                                                      \
    } while (0)
#define OK(call) ASSERT((call) == TILEFEED_OK)
#define FAILS(call, status, words) ASSERT((call) == (status) && strstr(tilefeed_last_error(), words))

static const char *path, *scratch;
static tilefeed_store store;
static tilefeed_table table;
static tilefeed_reader reader;

static const int32_t IDS[] = {3, 500, 997};

static tilefeed_request gather(void) {
    return (tilefeed_request){sizeof(tilefeed_request), table, INPUT(IDS, TILEFEED_I32)};
}

static tilefeed_reader open_reader(tilefeed_reader_options options) {
    tilefeed_reader opened;
    options.size = sizeof options;
    OK(tilefeed_reader_open(store, &options, &opened));
    return opened;
}

static void describes(void) {
    tilefeed_table_info info = {.size = sizeof info};
    OK(tilefeed_table_describe(table, &info));
    ASSERT(info.rows == 1000 && info.width == 4 && info.row_bytes == 16 && !info.has_keys);
    ASSERT(!strcmp(info.name, "table") && !strcmp(info.dtype, "f32") && info.size == sizeof info);
    tilefeed_table other;
    FAILS(tilefeed_table_open(store, "x", &other), TILEFEED_NOT_FOUND, "has no table \"x\"");
    FAILS(tilefeed_table_open(store, "\xff", &other), TILEFEED_INVALID, "UTF-8");
    FAILS(tilefeed_table_open_nth(store, 1, &other), TILEFEED_NOT_FOUND, "1 tables");
}

static void pools_and_gathers_in_one_batch(void) {
    const int64_t starts[] = {0, 2};
    const float weights[] = {2, 1, 1};
    tilefeed_request batch[] = {gather(), gather()};
    batch[0].mode = TILEFEED_SUM;
    batch[0].flags = TILEFEED_NO_LAST_OFFSET | TILEFEED_HAS_PADDING;
    batch[0].offsets = INPUT(starts, TILEFEED_I64);
    batch[0].weights = INPUT(weights, TILEFEED_F32);
    batch[0].padding_id = -3;
    float rows[5][4];
    OK(tilefeed_lookup(reader, batch, 2, (tilefeed_output){rows, 20, TILEFEED_F32}));
    ASSERT(rows[0][0] == 506 && rows[1][3] == 0 && rows[2][0] == 3 && rows[4][3] == 997);

    uint16_t halves[12];
    OK(tilefeed_lookup(reader, &batch[1], 1, (tilefeed_output){halves, 12, TILEFEED_BF16}));
    ASSERT(halves[0] == 0x4040);
    OK(tilefeed_lookup(reader, &batch[1], 1, (tilefeed_output){rows, 48, TILEFEED_STORED}));
    ASSERT(rows[1][0] == 500);
    OK(tilefeed_lookup(reader, NULL, 0, (tilefeed_output){NULL, 0, TILEFEED_F32}));
}

static void refuses_bad_arguments(void) {
    float rows[12] = {-1};
    const int64_t wild[] = {1, -1, 2};
    tilefeed_request request;
#define REFUSES(change, status, words) \
    request = gather(), request.change; \
    FAILS(tilefeed_lookup(reader, &request, 1, FLOATS(rows)), status, words)
    REFUSES(size = 0, TILEFEED_INVALID, "sizeof");
    REFUSES(table.id = store.id, TILEFEED_CLOSED, "table");
    REFUSES(ids.data = NULL, TILEFEED_INVALID, "`ids` is null");
    REFUSES(ids.data = (const char *)IDS + 1, TILEFEED_INVALID, "aligned");
    REFUSES(ids.len = SIZE_MAX, TILEFEED_INVALID, "cannot have");
    REFUSES(ids.len = 2, TILEFEED_INVALID, "the result has 8");
    REFUSES(ids.dtype = TILEFEED_F32, TILEFEED_INVALID, "no integer type");
    REFUSES(ids = INPUT(wild, TILEFEED_I64), TILEFEED_BAD_ID, "id -1 at position 1");
    REFUSES(mode = 9, TILEFEED_INVALID, "no mode 9");
    REFUSES(mode = TILEFEED_SUM, TILEFEED_INVALID, "no offsets");
    REFUSES(flags = 64, TILEFEED_UNSUPPORTED, "flags");
    REFUSES(offsets = INPUT(IDS, TILEFEED_I32), TILEFEED_INVALID, "set `mode`");
    REFUSES(weights = INPUT(IDS, TILEFEED_I32), TILEFEED_INVALID, "not TILEFEED_F32");
    request = gather();
    // More often than the queue has places: a refusal keeps none.
    for (int round = 0; round < 40; round++) {
        FAILS(tilefeed_lookup(reader, &request, 1, (tilefeed_output){NULL, 12, TILEFEED_F32}), TILEFEED_INVALID, "null");
    }
    FAILS(tilefeed_lookup(reader, &request, 1, (tilefeed_output){rows, 12, TILEFEED_I32}), TILEFEED_INVALID, "type");
    FAILS(tilefeed_lookup(reader, NULL, 1, FLOATS(rows)), TILEFEED_INVALID, "`requests` is null");
    FAILS(tilefeed_submit(reader, &request, 1, 0, NULL), TILEFEED_INVALID, "`ticket` is null");
    ASSERT(rows[0] == -1);

    tilefeed_store other;
    FAILS(tilefeed_store_open(NULL, NULL, &other), TILEFEED_INVALID, "`path` is null");
    FAILS(tilefeed_store_open(path, NULL, NULL), TILEFEED_INVALID, "`store` is null");
    FAILS(tilefeed_store_open("/no/such/file", NULL, &other), TILEFEED_NOT_FOUND, "/no/such/file");
    FAILS(tilefeed_store_open(__FILE__, NULL, &other), TILEFEED_BAD_FILE, "api.c");
    FAILS(tilefeed_store_open(path, &(tilefeed_store_options){sizeof(tilefeed_store_options), .io = "x"}, &other),
          TILEFEED_INVALID, "I/O back end");
}

static void keeps_the_message_in_one_place(void) {
    const char *message = tilefeed_last_error();
    static char name[4000];
    memset(name, 'x', sizeof name - 1);
    tilefeed_table other;
    ASSERT(tilefeed_table_open(store, name, &other) == TILEFEED_NOT_FOUND);
    ASSERT(strstr(message, "has no table \"xxx") && strlen(message) == 2047);
}

// Programs that are already compiled have these numbers in them.
#define FIRST_ENDS(type, field, bytes) \
    _Static_assert(offsetof(type, field) + sizeof((type){0}.field) == bytes, #type)
FIRST_ENDS(tilefeed_request, padding_id, 104);
FIRST_ENDS(tilefeed_reader_options, device, 48);
FIRST_ENDS(tilefeed_store_options, replicas, 72);
FIRST_ENDS(tilefeed_table_info, name, 1136);
FIRST_ENDS(tilefeed_stats, bad_reads, 96);
FIRST_ENDS(tilefeed_search_request, memory_bytes, 80);
FIRST_ENDS(tilefeed_update, rows, 64);
_Static_assert(sizeof(tilefeed_output) == 24 && sizeof(tilefeed_ticket) == 16, "passed by value");

static void takes_the_structs_of_the_first_header(void) {
    tilefeed_request request = gather();
    request.size = 104;
    float rows[12];
    OK(tilefeed_lookup(reader, &request, 1, FLOATS(rows)));
    request.size = 96;
    FAILS(tilefeed_lookup(reader, &request, 1, FLOATS(rows)), TILEFEED_INVALID, "sizeof");
    OK(tilefeed_table_describe(table, &(tilefeed_table_info){1136}));
    OK(tilefeed_store_stats(store, &(tilefeed_stats){96}));
}

static void takes_the_structs_of_a_later_header(void) {
    struct { tilefeed_request known; uint64_t newer; } batch[2] = {{gather(), 0}, {gather(), 0}};
    batch[0].known.size = batch[1].known.size = sizeof *batch;
    float rows[24];
    OK(tilefeed_lookup(reader, &batch[0].known, 2, FLOATS(rows)));
    ASSERT(rows[23] == 997);
    batch[1].newer = 1;
    FAILS(tilefeed_lookup(reader, &batch[0].known, 2, FLOATS(rows)), TILEFEED_UNSUPPORTED, "later version");
    batch[1].known.size = 4096;
    FAILS(tilefeed_lookup(reader, &batch[0].known, 2, FLOATS(rows)), TILEFEED_INVALID, "`requests[1]`");

    struct { tilefeed_stats known; uint64_t newer; } stats = {{.size = sizeof stats}, 7};
    OK(tilefeed_store_stats(store, &stats.known));
    ASSERT(stats.known.ids >= 6 && stats.newer == 0);
}

static void tickets_and_handles_outlive_one_another(void) {
    tilefeed_reader own = open_reader((tilefeed_reader_options){.batches = 2});
    tilefeed_request request = gather();
    OK(tilefeed_table_open_nth(store, 0, &request.table));
    tilefeed_ticket first, second, third;
    struct pollfd watched = {.events = POLLIN};
    OK(tilefeed_reader_descriptor(own, &watched.fd));
    OK(tilefeed_submit(own, &request, 1, 0, &first));
    OK(tilefeed_submit(own, &request, 1, 0, &second));
    FAILS(tilefeed_submit(own, &request, 1, 0, &third), TILEFEED_FULL, "full");
    OK(tilefeed_cancel(first));
    FAILS(tilefeed_cancel(first), TILEFEED_CLOSED, "ticket");
    OK(tilefeed_submit(own, &request, 1, 0, &third));
    OK(tilefeed_table_close(request.table));
    FAILS(tilefeed_table_close(request.table), TILEFEED_CLOSED, "table");
    FAILS(tilefeed_submit(own, &request, 1, 0, &first), TILEFEED_CLOSED, "table");

    for (bool is_ready = false; !is_ready;) {
        ASSERT(poll(&watched, 1, 60000) == 1);
        OK(tilefeed_poll(second, &is_ready));
    }
    float rows[12];
    FAILS(tilefeed_wait(second, (tilefeed_output){rows, 11, TILEFEED_F32}), TILEFEED_INVALID, "has 12");
    OK(tilefeed_wait(second, FLOATS(rows)));
    ASSERT(rows[4] == 500);
    FAILS(tilefeed_wait(second, FLOATS(rows)), TILEFEED_CLOSED, "ticket");
    OK(tilefeed_reader_close(own));
    FAILS(tilefeed_wait(third, FLOATS(rows)), TILEFEED_CLOSED, "reader");
}

static void sets_the_flag_whatever_happens(void) {
    tilefeed_reader own = open_reader((tilefeed_reader_options){.progress_thread = 1});
    tilefeed_request request = gather();
    uint32_t flag = 0;
    float *rows = calloc(12, sizeof *rows);
    tilefeed_output output = {rows, 12, TILEFEED_F32};
    OK(tilefeed_submit_to(own, &request, 1, 0, output, &flag, 1));
    OK(tilefeed_flag_wait(&flag, 1, 0));
    ASSERT(flag == 1 << 8 && rows[11] == 997);
    FAILS(tilefeed_flag_wait(&flag, 2, 100), TILEFEED_BUSY, "not ended");
    FAILS(tilefeed_submit_to(own, NULL, 1, 0, output, &flag, 2), TILEFEED_INVALID, "null");
    FAILS(tilefeed_flag_wait(&flag, 2, 0), TILEFEED_INVALID, "refused");
    FAILS(tilefeed_submit_to(own, &request, 1, 0, output, NULL, 3), TILEFEED_INVALID, "`flag` is null");
    OK(tilefeed_submit_to(own, &request, 1, 0, output, &flag, 3));
    OK(tilefeed_reader_close(own));
    free(rows);
    ASSERT(flag >> 8 == 3);
}

static void *share_the_reader(void *unused) {
    for (int served = 0; served < 100;) {
        tilefeed_request request = gather();
        float rows[12] = {0};
        tilefeed_status status = tilefeed_lookup(reader, &request, 1, FLOATS(rows));
        ASSERT(status == TILEFEED_BUSY || (status == TILEFEED_OK && rows[8] == 997));
        served += status == TILEFEED_OK;
    }
    return unused;
}

static void survives_a_second_thread_and_a_fork(void) {
    pthread_t other;
    ASSERT(!pthread_create(&other, NULL, share_the_reader, NULL));
    share_the_reader(NULL);
    ASSERT(!pthread_join(other, NULL));
    pid_t child = fork();
    if (child == 0) share_the_reader(NULL), _exit(0);
    int status;
    ASSERT(waitpid(child, &status, 0) == child && status == 0);
}

static void count_cpus(void *count, const tilefeed_backend *backend) {
    *(int *)count += !strcmp(backend->name, "cpu") && !strcmp(backend->kind, "compute") && !backend->reason;
}

static void searches_and_pools_on_a_device(void) {
    int cpus = 0;
    OK(tilefeed_list_backends(count_cpus, &cpus));
    ASSERT(cpus == 1);
    tilefeed_device device;
    char name[3];
    FAILS(tilefeed_device_open("abacus", &device), TILEFEED_DEVICE, "abacus");
    OK(tilefeed_device_open("cpu", &device));
    OK(tilefeed_device_name(device, name, sizeof name));
    ASSERT(!strcmp(name, "cp"));

    const float query[] = {7.5, 7.5, 7.5, 7.5};
    static int64_t ids[1001];
    static float distances[1001];
    tilefeed_search_request search = {sizeof search, table, INPUT(query, TILEFEED_F32), TILEFEED_L2, 1001, ids, distances};
    OK(tilefeed_search(device, &search));
    ASSERT(ids[0] == 7 && ids[1] == 8 && distances[1] == 1 && ids[1000] == -1 && isinf(distances[1000]));
    search.queries.len = 3;
    ASSERT(tilefeed_search(device, &search) == TILEFEED_INVALID);
    search.queries.len = 4, search.k = 0;
    ASSERT(tilefeed_search(device, &search) == TILEFEED_INVALID);
    search.k = 1, search.ids = NULL;
    FAILS(tilefeed_search(device, &search), TILEFEED_INVALID, "`ids` is null");

    tilefeed_reader own = open_reader((tilefeed_reader_options){.device = device});
    OK(tilefeed_device_close(device));
    const int32_t offsets[] = {0, 3};
    tilefeed_request request = gather();
    request.mode = TILEFEED_MEAN, request.offsets = INPUT(offsets, TILEFEED_I32);
    float mean[4];
    OK(tilefeed_lookup(own, &request, 1, FLOATS(mean)));
    ASSERT(mean[3] == 500);
    const int32_t empty_bag[] = {0, 0};
    request.ids = (tilefeed_input){0}, request.offsets = INPUT(empty_bag, TILEFEED_I32);
    OK(tilefeed_lookup(own, &request, 1, FLOATS(mean)));
    ASSERT(mean[3] == 0);
    OK(tilefeed_reader_close(own));
}

static void updates_and_reports(void) {
    tilefeed_writer writer, second;
    tilefeed_timeline timeline;
    OK(tilefeed_timeline_start(100, &timeline));
    OK(tilefeed_writer_open(store, 0, &writer));
    FAILS(tilefeed_writer_open(store, 0, &second), TILEFEED_BUSY, "another writer");
    const uint32_t id[] = {500};
    const float row[] = {1, 2, 3, 4};
    tilefeed_update update = {sizeof update, table, INPUT(id, TILEFEED_U32), INPUT(row, TILEFEED_F32)};
    OK(tilefeed_commit(writer, &update, 1));
    OK(tilefeed_compact(writer));
    OK(tilefeed_writer_close(writer));
    OK(tilefeed_store_refresh(store));
    tilefeed_request request = gather();
    float rows[12];
    OK(tilefeed_lookup(reader, &request, 1, FLOATS(rows)));
    ASSERT(!memcmp(&rows[4], row, sizeof row));

    FAILS(tilefeed_timeline_finish(timeline, "/no/such/file", NULL), TILEFEED_IO, "cannot write");
    FAILS(tilefeed_timeline_finish(timeline, path, NULL), TILEFEED_INVALID, "would replace a store");
    OK(tilefeed_timeline_finish(timeline, scratch, NULL));
    char text[8192] = {0};
    FILE *file = fopen(scratch, "r");
    ASSERT(fread(text, 1, sizeof text - 1, file) > 0 && strstr(text, "\"read\"") && !fclose(file));
    uint64_t dropped = 0;
    OK(tilefeed_timeline_start(1, &timeline));
    OK(tilefeed_lookup(reader, &request, 1, FLOATS(rows)));
    OK(tilefeed_timeline_finish(timeline, scratch, &dropped));
    ASSERT(dropped > 0);
    size_t length;
    OK(tilefeed_metrics(&store, 1, false, NULL, 0, &length));
    OK(tilefeed_metrics(&store, 1, false, text, sizeof text, &length));
    ASSERT(length == strlen(text) && strstr(text, "tilefeed_generation{"));
}

int main(int argc, char **argv) {
    ASSERT(argc == 3);
    path = argv[1], scratch = argv[2];
    tilefeed_store_options uncached = {.size = sizeof uncached, .cache_bytes = -1};
    OK(tilefeed_store_open(path, &uncached, &store));
    OK(tilefeed_table_open(store, NULL, &table));
    OK(tilefeed_reader_open(store, NULL, &reader));
    void (*const tests[])(void) = {
        describes,
        pools_and_gathers_in_one_batch,
        refuses_bad_arguments,
        keeps_the_message_in_one_place,
        takes_the_structs_of_the_first_header,
        takes_the_structs_of_a_later_header,
        tickets_and_handles_outlive_one_another,
        sets_the_flag_whatever_happens,
        survives_a_second_thread_and_a_fork,
        searches_and_pools_on_a_device,
        updates_and_reports,
    };
    for (size_t at = 0; at < LEN(tests); at++) tests[at]();
    OK(tilefeed_store_close(store));
    OK(tilefeed_table_close(table));
    OK(tilefeed_reader_close(reader));
    printf("%zu passed, 0 failed\n", LEN(tests));
    return 0;
}
