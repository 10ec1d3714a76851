/* The verifier accepts what the planner makes, and catches faults planted in it. */
#include "tests/plan/planned.h"
#include "tests/plan/random_network.h"

static void random_networks_plan_without_races_in_any_schedule(void **state) {
    (void)state;
    static const char *const settings[] = {
        "amp.precision=fp16",  "amp.precision=bf16",         "train.accumulate=3",
        "comm.overlap=false",  "exec.side_stream=false",     "exec.fuse=false",
        "model.sync_bn=false", "exec.layout=channels_first", "comm.dtype=bf16"};
    static const char *const levels[] = {"amp.level=O1", "amp.level=O2", "amp.level=O3"};
    int seen[LAYER_TYPE_COUNT] = {0};
    for (int seed = 0; seed < 1000; seed++) {
        unsigned ingredients = (unsigned)seed % 4;
        const char *overrides[] = {"comm.bucket_mib=0.0005", settings[seed % COUNT_OF(settings)],
                                   settings[seed / 7 % COUNT_OF(settings)],
                                   levels[seed / 5 % COUNT_OF(levels)], NULL};
        Planned *planned = planned_try(random_network_configure(seed, ingredients, overrides),
                                       seed % 11 == 0 ? SPLIT_TEST : SPLIT_TRAIN);
        if (planned->status != STATUS_OK) {
            random_network_print(seed, ingredients);
            fail_msg("with %s %s %s: %s", overrides[1], overrides[2], overrides[3],
                     status_message());
        }
        for (int index = 0; index < planned->job.graph.layer_count; index++) {
            seen[MINIMUM(planned->job.graph.layers[index].type, LAYER_ACTIVATION)]++;
        }
        planned_free(planned);
    }
    for (int type = 0; type <= LAYER_ACTIVATION; type++) {
        assert_true(seen[type] >= 50);
    }
}

/* Makes the waits of a stream void at one place: the first that it has, or its last. */
static void expect_missing_wait_caught(Stream stream, bool is_last, const char *words) {
    Planned *planned = RESNET20("comm.bucket_mib=0.05");
    Instruction *items = planned->program.instructions.items;
    int chosen = -1;
    for (int index = 0; (index = planned_find(planned, index + 1, INSTRUCTION_AWAIT)) >= 0;) {
        chosen = items[index].stream == stream && (is_last || chosen < 0) ? index : chosen;
    }
    assert_true(chosen >= 0);
    for (; items[chosen].kind == INSTRUCTION_AWAIT && items[chosen].stream == stream; chosen--) {
        items[chosen] = (Instruction){
            .kind = INSTRUCTION_RECORD, .stream = stream, .event = planned->program.event_count++};
    }
    assert_failed(plan_verify(&planned->program), words);
    planned_free(planned);
}

static void a_missing_wait_is_caught_on_every_stream(void **state) {
    (void)state;
    expect_missing_wait_caught(STREAM_SIDE, false, "races");
    expect_missing_wait_caught(STREAM_SECOND_SIDE, true, "races");
    expect_missing_wait_caught(STREAM_COMM, true, "races");
    expect_missing_wait_caught(STREAM_COMPUTE, true, "races");
}

static void live_buffers_that_overlap_by_one_byte_are_caught(void **state) {
    (void)state;
    Planned *planned = RESNET20("exec.side_stream=false");
    Program *program = &planned->program;
    const Instruction *convolution =
        &program->instructions
             .items[planned_find_operation(planned, 0, OPERATION_CONVOLUTION_FORWARD)];
    Buffer *input = &program->buffers[convolution->references[OPERAND_INPUT].buffer];
    Buffer *output = &program->buffers[convolution->references[OPERAND_OUTPUT].buffer];
    input->arena_offset = program->arena_bytes;
    output->arena_offset = input->arena_offset + input->bytes;
    assert_ok(plan_verify(program));
    output->arena_offset--;
    assert_failed(plan_verify(program), "overwrites a live buffer");
    planned_free(planned);
}

static void a_read_of_what_nothing_wrote_is_caught(void **state) {
    (void)state;
    Planned *planned = RESNET20("exec.fuse=false");
    int writer = planned_find_operation(planned, 0, OPERATION_CONVOLUTION_FORWARD);
    planned->program.instructions.items[writer] =
        (Instruction){.kind = INSTRUCTION_RECORD, .event = planned->program.event_count++};
    assert_failed(plan_verify(&planned->program), "reads what nothing wrote");
    planned_free(planned);
}

static void a_tensor_past_32_bit_indices_is_refused_with_the_largest_batch(void **state) {
    (void)state;
    Planned *largest = RESNET20("data.batch_per_rank=131071"); /* of 16 x 32 x 32 = 2^14 each */
    Config config;
    assert_ok(config_derive(&largest->config, (const char *[]){"data.batch_per_rank=131072"}, 1,
                            &config));
    Planned *refused = planned_try(config, SPLIT_TRAIN);
    assert_refused(refused->status, "data.batch_per_rank");
    assert_refused(refused->status,
                   "2^31 elements or more; the largest batch per rank below that is 131071");
    planned_free(refused);
    planned_free(largest);
}

static void parameters_past_32_bit_indices_are_refused(void **state) {
    (void)state;
    static const char yaml[] =
        "model: {layers: [{type: linear, out: 40000}, {type: linear, out: 40000},\n"
        "                 {type: linear, out: 40000}, {type: linear}]}\n";
    Config config;
    Job job;
    Program program = {0};
    assert_ok(config_parse("job.yml", yaml, sizeof yaml - 1, NULL, 0, &config));
    Status status = job_open(&config, 0, 1, false, &job);
    if (status == STATUS_OK) {
        PlanSettings settings = job_plan_settings(&job, SPLIT_TRAIN, false);
        status = job_plan(&job, &settings, &program);
    }
    assert_refused(status, "parameters");
    program_free(&program);
    job_close(&job);
    config_free(&config);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_networks_plan_without_races_in_any_schedule),
        cmocka_unit_test(a_missing_wait_is_caught_on_every_stream),
        cmocka_unit_test(live_buffers_that_overlap_by_one_byte_are_caught),
        cmocka_unit_test(a_read_of_what_nothing_wrote_is_caught),
        cmocka_unit_test(a_tensor_past_32_bit_indices_is_refused_with_the_largest_batch),
        cmocka_unit_test(parameters_past_32_bit_indices_are_refused)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
