/* On a GPU: an engine that is made to give one wrong number is dropped, and a good one is not. */
#include <stdio.h>

#include "core/memory.h"
#include "device/back_ends.h"
#include "device/cuda/tuning/search.h"
#include "device/cuda/tuning/tuner.h"
#include "tests/support/support.h"

enum { CHANNELS = 16 };

static const Shape ACTIVATION = {8, CHANNELS, {1, 20, 24}};
static const Shape FILTER = {CHANNELS, CHANNELS, {1, 3, 3}};

static CudaDevice *cuda;

/* The faulty provider is `honest`, but its first `faulty_plans` plans damage `damaged`. */
static const Provider *honest;
static const Tensor *damaged;
static int faulty_plans;

static Status launch_faulty(const Plan *plan, const Task *task, StreamContext *stream_context,
                            void *workspace) {
    TRY(honest->launch(plan, task, stream_context, workspace));
    if (cuda->tuner.wrong_candidates >= faulty_plans) {
        return STATUS_OK;
    }
    /* One element becomes large but finite, or the second half of a mask wrong in half its bits. */
    size_t half = tensor_bytes(damaged) / 2;
    size_t bytes = damaged->type == NUMBER_UINT8 ? half : number_size(damaged->type);
    return CUDA_CALL(cudaMemsetAsync, (char *)damaged->data + half, 0x57, bytes,
                     stream_context->launch.stream);
}

/* Returns how many plans were dropped, after checking whether one was found. */
static int search_faulty(const Provider *provider, const Task *task, const Plan *unfused,
                         const Tensor *tensor, int count, bool expect_plan) {
    Provider faulty = *provider;
    faulty.launch = launch_faulty;
    honest = provider;
    damaged = tensor;
    faulty_plans = count;
    cuda->tuner.wrong_candidates = 0;
    Search search;
    assert_ok(search_begin(cuda, task, unfused, NULL, &search));
    search_ask(&search, &faulty, false);
    assert_false(search.broken);
    assert_int_equal(search.found, expect_plan);
    if (search.owns_best) {
        plan_destroy_state(&search.best);
    }
    return cuda->tuner.wrong_candidates;
}

static Tensor allocate(Shape shape, NumberType type) {
    Tensor tensor = {.shape = shape, .type = type};
    assert_ok(cuda_allocate(&cuda->base, MEMORY_DEVICE, tensor_bytes(&tensor), &tensor.data));
    return tensor;
}

static Operation make_convolution(OperationKind kind, NumberType type) {
    bool for_weight = kind == OPERATION_CONVOLUTION_WEIGHT_GRADIENT;
    Operation operation = {
        .kind = kind, .convolution = {{{1, 3, 3}, {1, 1, 1}, {0, 1, 1}, {1, 1, 1}}, .groups = 1}};
    operation.operands[OPERAND_INPUT] = allocate(ACTIVATION, type);
    operation.operands[for_weight ? OPERAND_SAVED : OPERAND_OUTPUT] = allocate(ACTIVATION, type);
    operation.operands[for_weight ? OPERAND_OUTPUT : OPERAND_WEIGHT] = allocate(FILTER, type);
    return operation;
}

static void a_wrong_cudnn_engine_gives_way_to_the_next(void **state) {
    (void)state;
    for (int i = 0; i < 3 * 2; i++) {
        Operation operation = make_convolution(OPERATION_CONVOLUTION_FORWARD + i % 3,
                                               i < 3 ? NUMBER_FP16 : NUMBER_FP32);
        Task task = {.operation = &operation};
        const Tensor *result = &operation.operands[OPERAND_OUTPUT];
        assert_int_equal(search_faulty(&PROVIDER_CUDNN, &task, NULL, result, 0, true), 0);
        assert_int_equal(search_faulty(&PROVIDER_CUDNN, &task, NULL, result, 1, true), 1);
    }
}

static void an_excluded_engine_is_not_chosen(void **state) {
    (void)state;
    Operation operation = make_convolution(OPERATION_CONVOLUTION_FORWARD, NUMBER_FP16);
    Task task = {.operation = &operation};
    Search first;
    assert_ok(search_begin(cuda, &task, NULL, NULL, &first));
    search_ask(&first, &PROVIDER_CUDNN, false);
    assert_int_equal(regcomp(&cuda->tuner.excluded, first.best.info.engine, REG_NOSUB), 0);
    cuda->tuner.excludes = true;
    Search second;
    assert_ok(search_begin(cuda, &task, NULL, NULL, &second));
    search_ask(&second, &PROVIDER_CUDNN, false);
    cuda->tuner.excludes = false;
    regfree(&cuda->tuner.excluded);
    assert_true(second.found);
    assert_string_not_equal(second.best.info.engine, first.best.info.engine);
    plan_destroy_state(&first.best);
    plan_destroy_state(&second.best);
}

static void a_fused_kernel_is_dropped_for_any_wrong_output(void **state) {
    (void)state;
    Operation convolution = make_convolution(OPERATION_CONVOLUTION_FORWARD, NUMBER_FP16);
    const Shape pairs = shape_vector(2L * CHANNELS);
    const int64_t elements = shape_elements(&ACTIVATION);
    Operation apply = {
        .kind = OPERATION_BATCHNORM_APPLY,
        .activation.kind = ACTIVATION_RELU,
        .operands = {[OPERAND_INPUT] = allocate(ACTIVATION, NUMBER_FP16),
                     [OPERAND_OUTPUT] = convolution.operands[OPERAND_INPUT],
                     [OPERAND_WEIGHT] = allocate(shape_vector(CHANNELS), NUMBER_FP32),
                     [OPERAND_BIAS] = allocate(shape_vector(CHANNELS), NUMBER_FP32),
                     [OPERAND_MASK] = allocate(shape_vector(elements / 8), NUMBER_UINT8),
                     [OPERAND_SUMS] = allocate(pairs, NUMBER_FP64),
                     [OPERAND_MOMENTS] = allocate(pairs, NUMBER_FP32),
                     [OPERAND_RUNNING] = allocate(pairs, NUMBER_FP32)},
        .batchnorm = {.count = (double)elements / CHANNELS, .epsilon = 1e-5F, .momentum = 0.1F}};
    Operation statistics = {.kind = OPERATION_BATCHNORM_STATISTICS,
                            .operands = {[OPERAND_INPUT] = convolution.operands[OPERAND_OUTPUT],
                                         [OPERAND_SUMS] = allocate(pairs, NUMBER_FP64)}};
    Task task = {&apply, &convolution, &statistics, STREAM_COMPUTE, NULL};
    if (!PROVIDER_CONV3X3.applies(&PROVIDER_CONV3X3, cuda, &task)) {
        skip();
    }
    const Plan *unfused = NULL;
    assert_ok(tuner_choose(cuda, &(Task){.operation = &convolution}, &unfused));
    const Tensor *outputs[] = {
        &apply.operands[OPERAND_OUTPUT],    &apply.operands[OPERAND_MOMENTS],
        &apply.operands[OPERAND_RUNNING],   &convolution.operands[OPERAND_OUTPUT],
        &statistics.operands[OPERAND_SUMS], &apply.operands[OPERAND_MASK]};
    assert_int_equal(search_faulty(&PROVIDER_CONV3X3, &task, unfused, outputs[0], 0, true), 0);
    for (int i = 0; i < COUNT_OF(outputs); i++) {
        assert_true(search_faulty(&PROVIDER_CONV3X3, &task, unfused, outputs[i], INT16_MAX, false) >
                    0);
    }
}

int main(void) {
    Label reason;
    Device *device = NULL;
    DeviceSettings settings = {
        .kind = DEVICE_CUDA, .autotune = true, .own_convolutions = true, .tensor_cores = true};
    if (!cuda_is_present(&reason)) {
        printf("skipped: %s\n", reason.characters);
        return TEST_SKIPPED;
    }
    assert_ok(cuda_open(&settings, &device));
    cuda = (CudaDevice *)device;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_wrong_cudnn_engine_gives_way_to_the_next),
        cmocka_unit_test(an_excluded_engine_is_not_chosen),
        cmocka_unit_test(a_fused_kernel_is_dropped_for_any_wrong_output),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    device->functions->close(device);
    return failures;
}
