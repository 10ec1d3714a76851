/* Reading the transport out of NCCL's log. */
#include "comm/nccl_log.h"

#include "core/memory.h"
#include "tests/support/support.h"

#define CHANNEL(transport) "node:1:2 [0] NCCL INFO Channel 00/0 : 0[0] -> 1[1] via " transport "\n"

static void the_slowest_transport_in_the_log_is_named(void **state) {
    (void)state;
    static const struct {
        const char *log;
        const char *name;
    } rows[] = {{"", "NCCL"},
                {"NCCL INFO NET/IB : No device found.\nNCCL INFO Using network Socket\n", "NCCL"},
                {CHANNEL("P2P/CUMEM"), "NCCL P2P"},
                {CHANNEL("P2P/IPC") CHANNEL("SHM/direct/direct"), "NCCL SHM"},
                {CHANNEL("SHM/direct/direct") CHANNEL("NET/Socket/0"), "NCCL NET/Socket"},
                {CHANNEL("NET/IB/0/GDRDMA") CHANNEL("P2P/CUMEM"), "NCCL NET/IB"},
                {"cut short via NET/Sock", "NCCL NET/Sock"}};
    for (int i = 0; i < COUNT_OF(rows); i++) {
        char name[64];
        nccl_log_parse_transport(rows[i].log, name, sizeof name);
        assert_string_equal(name, rows[i].name);
    }
}

static void a_long_name_is_cut_to_the_buffer(void **state) {
    (void)state;
    char name[12];
    nccl_log_parse_transport(CHANNEL("NET/Socket/0"), name, sizeof name);
    assert_string_equal(name, "NCCL NET/So");
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_slowest_transport_in_the_log_is_named),
                                       cmocka_unit_test(a_long_name_is_cut_to_the_buffer)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
