/* Which layers and operations the planner fuses. */
#include "tests/plan/planned.h"
#include "tests/plan/random_network.h"

static void every_convolution_of_resnet20_is_chained_to_its_batch_norms(void **state) {
    (void)state;
    ASSERT_COUNT(RESNET20(DEFAULTS),
                 is_operation(it, OPERATION_CONVOLUTION_FORWARD) && it[1].slot == SLOT_EPILOGUE,
                 CONVOLUTIONS);
    ASSERT_COUNT(RESNET20(DEFAULTS),
                 is_operation(it, OPERATION_CONVOLUTION_FORWARD) && it[-1].slot == SLOT_PROLOGUE,
                 CONVOLUTIONS - 1);
    ASSERT_COUNT(RESNET20(DEFAULTS),
                 is_operation(it, OPERATION_CONVOLUTION_INPUT_GRADIENT) &&
                     it[-1].slot == SLOT_PROLOGUE,
                 CONVOLUTIONS - 1);
    ASSERT_COUNT(RESNET20(DEFAULTS),
                 is_operation(it, OPERATION_CONVOLUTION_INPUT_GRADIENT) &&
                     it[1].slot == SLOT_EPILOGUE,
                 CONVOLUTIONS - 1);
}

static void a_concatenation_is_offered_to_the_convolution_that_reads_it(void **state) {
    (void)state;
    enum { SKIPS = 3 };
    ASSERT_COUNT(RESNET20(PER_VOXEL),
                 is_operation(it, OPERATION_CONCAT) && it->slot == SLOT_PROLOGUE, SKIPS);
    ASSERT_COUNT(RESNET20(PER_VOXEL),
                 is_operation(it, OPERATION_SPLIT) && it->slot == SLOT_EPILOGUE, SKIPS);
#define SHARED_GRADIENT                                                                            \
    "model.layers=[{type: conv, name: a, out: 3, kernel: 1}, {type: conv, name: b, out: 3,"        \
    " kernel: 1}, {type: conv, name: c, out: 6, kernel: 1}, {type: concat, name: d, input: [a,"    \
    " b]}, {type: add, input: [c, d]}, {type: conv, out: 3, kernel: 1}, linear]"
    ASSERT_COUNT(RESNET20("model.name=null", SHARED_GRADIENT),
                 is_operation(it, OPERATION_SPLIT) && it->slot == SLOT_OWN, 1);
}

static void an_instance_norm_is_chained_to_the_convolutions_on_both_sides(void **state) {
    (void)state;
#define INSTANCE_NORM                                                                              \
    "model.layers=[{type: conv, out: 8, kernel: 1}, {type: conv, out: 8, kernel: 3},"              \
    " instancenorm, leaky_relu, {type: conv, out: 8, kernel: 3}, linear]"
    ASSERT_COUNT(RESNET20("model.name=null", INSTANCE_NORM),
                 operation_is_groupnorm(it->operation.kind) && it->slot != SLOT_OWN, 4);
}

static void a_dense_block_extends_its_last_concatenation(void **state) {
    (void)state;
#define DENSE_BLOCK                                                                                \
    "model.layers=[{type: conv, name: a, out: 3, kernel: 1}, {type: conv, name: b, out: 3,"        \
    " kernel: 1}, {type: concat, input: [a, b]}, {type: conv, name: c, out: 3, kernel: 1},"        \
    " {type: concat, input: [a, b, c]}, {type: conv, name: d, out: 3, kernel: 1},"                 \
    " {type: concat, input: [a, b, c, d]}, global_avgpool, linear]"
    ASSERT_COUNT(RESNET20("model.name=null", DENSE_BLOCK), is_operation(it, OPERATION_CONCAT), 3);
    ASSERT_COUNT(RESNET20("model.name=null", DENSE_BLOCK), is_operation(it, OPERATION_SPLIT), 3);
    ASSERT_COUNT(RESNET20("model.name=null", DENSE_BLOCK_WITH_NORMS),
                 is_operation(it, OPERATION_CONCAT) && operation_has(&it->operation, OPERAND_SUMS),
                 3);
    ASSERT_COUNT(RESNET20("model.name=null", DENSE_BLOCK_WITH_NORMS),
                 operation_has(&it->operation, OPERAND_ADDEND), 2);
}

static void residual_blocks_mask_their_gradient_in_place(void **state) {
    (void)state;
    enum { BLOCKS = 9 };
    ASSERT_COUNT(RESNET20(DEFAULTS),
                 is_operation(it, OPERATION_BATCHNORM_GRADIENT_SUMS) &&
                     operation_has(&it->operation, OPERAND_OUTPUT) &&
                     it->references[OPERAND_OUTPUT].buffer == it->references[OPERAND_INPUT].buffer,
                 BLOCKS);
    ASSERT_COUNT(RESNET20(DEFAULTS),
                 is_operation(it, OPERATION_BATCHNORM_BACKWARD) &&
                     !operation_has(&it->operation, OPERAND_MASK) &&
                     !operation_has(&it->operation, OPERAND_SECOND_OUTPUT),
                 BLOCKS);
}

static void a_norm_spares_the_passes_around_it(void **state) {
    (void)state;
#define LAYERS(list) RESNET20("model.name=null", "model.layers=[" list ", linear]")
    ASSERT_COUNT(LAYERS("{type: conv, out: 8, kernel: 1}, instancenorm"),
                 it->layer == 1 && operation_flops(&it->operation) == 0 &&
                     it->kind == INSTRUCTION_OPERATION && !is_operation(it, OPERATION_ZERO),
                 0);
    ASSERT_COUNT(LAYERS("batchnorm, relu, {type: maxpool, kernel: 2}"),
                 is_operation(it, OPERATION_BATCHNORM_APPLY) &&
                     is_operation(it - 1, OPERATION_POOL_FORWARD),
                 1);
    ASSERT_COUNT(LAYERS("{type: conv, name: c, out: 6, kernel: 1}, {type: batchnorm, name: n},"
                        "{type: concat, input: [c, n]}"),
                 is_operation(it, OPERATION_BATCHNORM_BACKWARD) && it->operation.accumulate, 1);
    ASSERT_COUNT(LAYERS("{type: conv, out: 8, kernel: 1}, batchnorm, {type: maxpool, kernel: 2}"),
                 is_operation(it, OPERATION_BATCHNORM_BACKWARD), 0);
    ASSERT_COUNT(LAYERS("{type: batchnorm, name: a}, {type: batchnorm, name: b, input: input},"
                        "{type: add, input: [a, b]}, relu"),
                 is_operation(it, OPERATION_BATCHNORM_APPLY), 1);
}

static void relu_is_undone_on_a_max_pools_winners_alone(void **state) {
    (void)state;
    ASSERT_COUNT(LAYERS("{type: conv, out: 8, kernel: 1}, relu, {type: maxpool, kernel: 2}"),
                 is_operation(it, OPERATION_POINTWISE_BACKWARD) &&
                     it->operation.operands[OPERAND_SAVED].shape.size[AXIS_WIDTH] == 16,
                 1);
}

static void without_fusion_each_layer_has_its_own_operations(void **state) {
    (void)state;
    ASSERT_COUNT(RESNET20("exec.fuse=false"), it->slot != SLOT_OWN, 0);
    ASSERT_COUNT(RESNET20("exec.layout=channels_first"), it->slot != SLOT_OWN, 0);
    ASSERT_COUNT(RESNET20("exec.fuse=false"),
                 is_operation(it, OPERATION_POINTWISE) &&
                     it->operation.activation.kind == ACTIVATION_RELU,
                 BATCH_NORMS);
    ASSERT_COUNT(RESNET20(DEFAULTS),
                 is_operation(it, OPERATION_POINTWISE) &&
                     it->operation.activation.kind == ACTIVATION_RELU,
                 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_convolution_of_resnet20_is_chained_to_its_batch_norms),
        cmocka_unit_test(a_concatenation_is_offered_to_the_convolution_that_reads_it),
        cmocka_unit_test(an_instance_norm_is_chained_to_the_convolutions_on_both_sides),
        cmocka_unit_test(a_dense_block_extends_its_last_concatenation),
        cmocka_unit_test(residual_blocks_mask_their_gradient_in_place),
        cmocka_unit_test(a_norm_spares_the_passes_around_it),
        cmocka_unit_test(relu_is_undone_on_a_max_pools_winners_alone),
        cmocka_unit_test(without_fusion_each_layer_has_its_own_operations)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
