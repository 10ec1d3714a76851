/* Each setting really changes the program. Equal results cannot show that: an ignored setting gives
 * them too. */
#include <stdlib.h>

#include "tests/plan/planned.h"
#include "tests/plan/random_network.h"
#include "trainer/job/plan_facts.h"

enum { PARAMETER_TENSORS = 59 };

#define SMALL_BUCKETS "comm.bucket_mib=0.05"

static bool is_pack(const Instruction *instruction) {
    return is_operation(instruction, OPERATION_COPY) &&
           instruction->references[OPERAND_OUTPUT].buffer == BUFFER_WIRE &&
           instruction->operation.copy.scale == 0.25F;
}

static int count_buckets_during_backward(const Planned *planned) {
    int count = 0;
    for (int index = 0;
         (index = planned_find(planned, index + 1, INSTRUCTION_REDUCE_BUCKET)) >= 0;) {
        count += planned_find_operation(planned, index, OPERATION_CONVOLUTION_WEIGHT_GRADIENT) >= 0;
    }
    return count;
}

static void all_buckets_but_the_last_start_during_backward_if_they_may(void **state) {
    (void)state;
    Planned *overlapped = RESNET20(SMALL_BUCKETS);
    Planned *serial = RESNET20(SMALL_BUCKETS, "comm.overlap=false");
    assert_true(overlapped->program.bucket_count > 5);
    assert_int_equal(count_buckets_during_backward(overlapped),
                     overlapped->program.bucket_count - 1);
    assert_int_equal(count_buckets_during_backward(serial), 0);
    planned_free(serial);
    planned_free(overlapped);
}

static void a_weight_gradient_is_offered_only_where_nothing_else_reads_the_gradient(void **state) {
    (void)state;
#define IS_OFFERED (program_find_weight_gradient(list, (int)(it - list->items)) >= 0)
    ASSERT_COUNT(RESNET20(DEFAULTS), IS_OFFERED, CONVOLUTIONS - 1);
    ASSERT_COUNT(RESNET20(SMALL_BUCKETS), IS_OFFERED, CONVOLUTIONS - 1);
    ASSERT_COUNT(RESNET20("exec.fuse=false"), IS_OFFERED, 0);
    /* The add passes the norm's gradient on to both convolutions. */
    ASSERT_COUNT(RESNET20("model.name=null",
                          "model.layers=[{type: conv, name: a, out: 8, kernel: 1}, "
                          "{type: conv, name: b, out: 8, kernel: 1}, {type: add, input: [a, b]}, "
                          "batchnorm, global_avgpool, linear]"),
                 it->slot == SLOT_WEIGHT_GRADIENT, 0);
}

static void the_buckets_carry_every_gradient_once_from_the_last_to_the_first(void **state) {
    (void)state;
    Planned *planned = RESNET20(SMALL_BUCKETS);
    size_t end = (size_t)planned->program.flat_elements * number_size(NUMBER_FP16);
    for (int index = 0;
         (index = planned_find(planned, index + 1, INSTRUCTION_REDUCE_BUCKET)) >= 0;) {
        const Instruction *sum = &planned->program.instructions.items[index];
        size_t bytes = tensor_bytes(&sum->operation.operands[OPERAND_OUTPUT]);
        assert_int_equal(sum->references[OPERAND_OUTPUT].offset + bytes, end);
        end -= bytes;
        assert_true((double)bytes >= planned->settings.bucket_bytes || end == 0);
    }
    assert_int_equal(end, 0);
    planned_free(planned);
    ASSERT_COUNT(RESNET20(DEFAULTS), it->kind == INSTRUCTION_REDUCE_BUCKET, 1);
}

static void no_gradient_is_summed_between_accumulated_passes(void **state) {
    (void)state;
    Planned *planned = RESNET20(SMALL_BUCKETS, "train.accumulate=3");
    int first_sum = planned_find(planned, 0, INSTRUCTION_REDUCE_BUCKET);
    assert_true(first_sum > 0);
    assert_int_equal(planned_find_operation(planned, first_sum, OPERATION_LOSS), -1);
    ASSERT_COUNT(planned, is_operation(it, OPERATION_LOSS), 3);
}

static void a_batch_norm_takes_one_collective_each_way(void **state) {
    (void)state;
    Planned *planned = RESNET20(DEFAULTS);
    const LayerGraph *graph = &planned->job.graph;
    for (int layer = 0; layer < graph->layer_count; layer++) {
        int counts[2] = {0};
        for (int index = 0;
             (index = planned_find(planned, index + 1, INSTRUCTION_REDUCE_STATISTICS)) >= 0;) {
            const Instruction *sum = &planned->program.instructions.items[index];
            counts[sum->direction != DIRECTION_FORWARD] += sum->layer == layer;
        }
        assert_int_equal(counts[0], graph->layers[layer].type == LAYER_BATCHNORM);
        assert_int_equal(counts[1], counts[0]);
    }
    ASSERT_COUNT(planned, it->kind == INSTRUCTION_REDUCE_STATISTICS, 2 * BATCH_NORMS);
    ASSERT_COUNT(RESNET20("model.sync_bn=false"), it->kind == INSTRUCTION_REDUCE_STATISTICS, 0);
    ASSERT_COUNT(RESNET20("comm.enabled=false"),
                 it->kind == INSTRUCTION_REDUCE_STATISTICS || it->kind == INSTRUCTION_REDUCE_BUCKET,
                 0);
}

static void labels_are_counted_only_where_some_may_be_missing(void **state) {
    (void)state;
    ASSERT_COUNT(RESNET20(PER_VOXEL, "data.augment=[crop]"), it->kind == INSTRUCTION_REDUCE_COUNT,
                 1);
    ASSERT_COUNT(RESNET20(PER_VOXEL, "data.augment=[flip]"), it->kind == INSTRUCTION_REDUCE_COUNT,
                 0);
    ASSERT_COUNT(RESNET20("data.augment=[crop]"), it->kind == INSTRUCTION_REDUCE_COUNT, 0);
}

/* The stem has no batch norm before it, and needs no input gradient. */
static void weight_gradients_take_the_side_streams_if_they_may(void **state) {
    (void)state;
#define IS_ON_SIDE (it->stream == STREAM_SIDE || it->stream == STREAM_SECOND_SIDE)
    ASSERT_COUNT(RESNET20(DEFAULTS),
                 is_operation(it, OPERATION_CONVOLUTION_WEIGHT_GRADIENT) && IS_ON_SIDE,
                 CONVOLUTIONS);
    ASSERT_COUNT(RESNET20(DEFAULTS),
                 is_operation(it, OPERATION_CONVOLUTION_WEIGHT_GRADIENT) &&
                     it->stream == STREAM_SECOND_SIDE,
                 (CONVOLUTIONS + 1) / 2); /* the linear layer had the first turn */
    ASSERT_COUNT(RESNET20("data.batch_per_rank=4096"),
                 it->stream == STREAM_SECOND_SIDE &&
                     is_operation(it, OPERATION_CONVOLUTION_WEIGHT_GRADIENT),
                 0);
    ASSERT_COUNT(RESNET20("exec.side_stream=false"), IS_ON_SIDE, 0);
    ASSERT_COUNT(RESNET20("timing.detail=layer"), IS_ON_SIDE, 0);
}

static void gradients_are_packed_only_where_the_division_cannot_be_folded(void **state) {
    (void)state;
    ASSERT_COUNT(RESNET20(DEFAULTS), is_pack(it), 0);
    ASSERT_COUNT(RESNET20("amp.precision=bf16"), is_pack(it), 0);
    ASSERT_COUNT(RESNET20("amp.loss_scale=8"), is_pack(it), 1);
    ASSERT_COUNT(RESNET20("comm.dtype=fp32"), is_pack(it), 1);
    ASSERT_COUNT(RESNET20("amp.level=O1"), is_pack(it), 1);
    ASSERT_COUNT(RESNET20("train.accumulate=2"), is_pack(it), 1);
}

static void the_default_wire_widens_before_a_sum_swamps_its_shares(void **state) {
    (void)state;
    static const struct {
        const char *precision;
        int ranks;
        NumberType wire_type;
    } rows[] = {{"amp.precision=fp16", 512, NUMBER_FP16},
                {"amp.precision=fp16", 513, NUMBER_FP32},
                {"amp.precision=bf16", 64, NUMBER_BF16},
                {"amp.precision=bf16", 65, NUMBER_FP32}};
    for (int i = 0; i < COUNT_OF(rows); i++) {
        Planned *planned = RESNET20(rows[i].precision);
        planned->job.ranks = rows[i].ranks;
        assert_int_equal(job_plan_settings(&planned->job, SPLIT_TRAIN, false).wire_type,
                         rows[i].wire_type);
        planned_free(planned);
    }
}

static void the_host_reads_back_as_often_as_it_was_asked_to(void **state) {
    (void)state;
    ASSERT_COUNT(RESNET20(DEFAULTS), it->kind == INSTRUCTION_READ_BACK, 0);
    ASSERT_COUNT(RESNET20("amp.overflow_check=host"), it->kind == INSTRUCTION_READ_BACK, 1);
    ASSERT_COUNT(RESNET20("amp.overflow_check=per_tensor"), it->kind == INSTRUCTION_READ_BACK,
                 PARAMETER_TENSORS);
}

static void each_level_keeps_the_weights_that_it_names(void **state) {
    (void)state;
    static const struct {
        const char *level;
        size_t master_bytes, copy_bytes, gradient_bytes; /* per element */
    } rows[] = {{"amp.level=O1", 4, 0, 4}, {"amp.level=O2", 4, 2, 2}, {"amp.level=O3", 2, 0, 2}};
    for (int i = 0; i < COUNT_OF(rows); i++) {
        Planned *planned = RESNET20(rows[i].level);
        const Buffer *buffers = planned->program.buffers;
        size_t elements = (size_t)planned->program.flat_elements;
        assert_int_equal(buffers[BUFFER_MASTER].bytes, rows[i].master_bytes * elements);
        assert_int_equal(buffers[BUFFER_WEIGHTS].bytes, rows[i].copy_bytes * elements);
        assert_int_equal(buffers[BUFFER_GRADIENTS].bytes, rows[i].gradient_bytes * elements);
        planned_free(planned);
    }
}

static void reuse_makes_the_arena_smaller(void **state) {
    (void)state;
    Planned *planned = RESNET20("exec.side_stream=false");
    Program separate;
    planned->settings.separate_memory = true;
    assert_ok(job_plan(&planned->job, &planned->settings, &separate));
    assert_true(planned->program.arena_bytes < separate.arena_bytes);
    program_free(&separate);
    planned_free(planned);
}

/* Or the end of the spans. */
static const Span *find_next_compute_span(const Program *program, const Span *span) {
    while (span < program->spans + program->span_count && span->track != TRACK_COMPUTE) {
        span++;
    }
    return span;
}

/* Walks the compute stream: each stamp ends one span and begins the next, and all that lies between
 * belongs to that span's phase. */
static void expect_partition(TimingDetail detail, bool streams_data) {
    Planned *planned = RESNET20(SMALL_BUCKETS, "train.accumulate=2", "exec.side_stream=false");
    Program *program = &planned->program;
    assert_ok(plan_add_stamps(program, detail, streams_data));
    assert_ok(plan_verify(program));
    Span current = streams_data ? program->spans[0] : (Span){.end_stamp = STAMP_FIRST_PLANNED};
    const Span *rest = program->spans + streams_data;
    assert_int_equal(program->spans[0].begin_stamp,
                     streams_data ? STAMP_ARRIVAL : STAMP_FIRST_PLANNED);
    for (int index = 0; index < program->instructions.count; index++) {
        const Instruction *it = &program->instructions.items[index];
        if (it->stream != STREAM_COMPUTE || it->kind == INSTRUCTION_RECORD ||
            it->kind == INSTRUCTION_AWAIT) {
            continue;
        }
        if (!is_operation(it, OPERATION_STAMP)) {
            assert_int_equal(it->phase, current.phase);
            assert_true(detail != TIMING_LAYER || it->layer == current.layer);
            continue;
        }
        size_t stamp = it->references[OPERAND_OUTPUT].offset / sizeof(int64_t);
        assert_int_equal(current.end_stamp, stamp);
        rest = find_next_compute_span(program, rest);
        assert_true(rest < program->spans + program->span_count);
        current = *rest++;
        assert_int_equal(current.begin_stamp, stamp);
    }
    assert_ptr_equal(find_next_compute_span(program, rest), program->spans + program->span_count);
    assert_int_equal(current.end_stamp, program->stamp_count - 1);
    planned_free(planned);
}

static void a_collective_that_takes_stamps_needs_no_stamp_kernels(void **state) {
    (void)state;
    Planned *planned = RESNET20(DEFAULTS);
    Planned *apart = RESNET20(DEFAULTS);
    Program *program = &planned->program;
    program->statistics_take_stamps = true;
    assert_ok(plan_add_stamps(program, TIMING_PHASE, false));
    assert_ok(plan_add_stamps(&apart->program, TIMING_PHASE, false));
    assert_int_equal(program->instructions.count, apart->program.instructions.count - 2 * 38);
    assert_int_equal(program->span_count, apart->program.span_count);
    const Span *span = program->spans;
    for (int index = 0; index < program->instructions.count; index++) {
        const Instruction *it = &program->instructions.items[index];
        if (it->kind == INSTRUCTION_REDUCE_STATISTICS) {
            while (span->phase != PHASE_SYNCBN) {
                span++;
            }
            assert_int_equal(it->references[OPERAND_SECOND_OUTPUT].offset,
                             span->begin_stamp * sizeof(int64_t));
            assert_int_equal(span->end_stamp, span->begin_stamp + 1);
            assert_int_equal(find_next_compute_span(program, span + 1)->begin_stamp,
                             span->end_stamp);
            span++;
        }
    }
    planned_free(planned);
    planned_free(apart);
}

/* NCCL may make the next collective wait for it. */
static void a_bucket_starts_just_after_a_batch_norm_collective(void **state) {
    (void)state;
    Planned *planned = RESNET20(SMALL_BUCKETS);
    const InstructionList *list = &planned->program.instructions;
    int collectives = 0;
    int early_buckets = 0;
    const Instruction *last_work = list->items;
    for (const Instruction *it = list->items; it < list->items + list->count; it++) {
        collectives += it->kind == INSTRUCTION_REDUCE_STATISTICS;
        if (it->kind == INSTRUCTION_REDUCE_BUCKET && collectives < 38) {
            assert_int_equal(last_work->kind, INSTRUCTION_REDUCE_STATISTICS);
            early_buckets++;
        } else if (it->stream == STREAM_COMPUTE && it->kind != INSTRUCTION_RECORD) {
            last_work = it;
        }
    }
    assert_true(early_buckets > 1);
    planned_free(planned);
}

static void the_spans_partition_the_step(void **state) {
    (void)state;
    expect_partition(TIMING_PHASE, false);
    expect_partition(TIMING_PHASE, true);
    expect_partition(TIMING_LAYER, false);
    Planned *untimed = RESNET20(DEFAULTS);
    assert_ok(plan_add_stamps(&untimed->program, TIMING_OFF, false));
    ASSERT_COUNT(untimed, is_operation(it, OPERATION_STAMP), 0);
}

static void folded_work_is_charged_to_its_convolution_across_a_stamp(void **state) {
    (void)state;
    Planned *planned = RESNET20("model.sync_bn=false", "timing.detail=layer");
    InstructionList *list = &planned->program.instructions;
    for (int index = 0; index < list->count; index++) {
        list->items[index].is_folded = list->items[index].slot != SLOT_OWN;
    }
    assert_ok(plan_add_stamps(&planned->program, TIMING_LAYER, false));
    LayerFacts *layers = NULL;
    assert_ok(plan_facts_describe_layers(&planned->job.graph, &planned->settings, &planned->program,
                                         &layers));
    assert_string_equal(layers[4].name, "layer1.0.conv1");
    assert_string_equal(layers[4].passes[DIRECTION_FORWARD].fused, "bn1, relu, layer1.0.bn1");
    assert_string_equal(layers[2].name, "bn1");
    assert_true(layers[2].passes[DIRECTION_FORWARD].bytes == 0);
    free(layers);
    planned_free(planned);
}

static void ranks_that_fuse_differently_can_have_the_same_spans(void **state) {
    (void)state;
    Planned *ranks[2];
    for (int rank = 0; rank < COUNT_OF(ranks); rank++) {
        ranks[rank] = RESNET20("timing.detail=layer");
        Program *program = &ranks[rank]->program;
        for (int index = 0; rank == 1 && index < program->instructions.count; index++) {
            Instruction *instruction = &program->instructions.items[index];
            instruction->is_folded = instruction->slot != SLOT_OWN;
        }
        program->stamps_folded = true;
        assert_ok(plan_add_stamps(program, TIMING_LAYER, false));
    }
    int count = ranks[0]->program.span_count;
    assert_int_equal(ranks[1]->program.span_count, count);
    assert_memory_equal(ranks[0]->program.spans, ranks[1]->program.spans, count * sizeof(Span));
    planned_free(ranks[0]);
    planned_free(ranks[1]);
}

static void a_folded_epilogue_adds_no_write_of_its_own(void **state) {
    (void)state;
    Planned *planned = RESNET20(DEFAULTS);
    Instruction *sums = planned->program.instructions.items;
    while (sums->slot != SLOT_EPILOGUE || !operation_has(&sums->operation, OPERAND_OUTPUT)) {
        sums++;
    }
    sums->is_folded = true;
    double bytes[2];
    for (int i = 0; i < COUNT_OF(bytes); i++) {
        LayerFacts *layers = NULL;
        assert_ok(plan_facts_describe_layers(&planned->job.graph, &planned->settings,
                                             &planned->program, &layers));
        bytes[i] = layers[sums[-1].layer].passes[DIRECTION_INPUT_GRADIENT].bytes;
        free(layers);
        sums->operation.operands[OPERAND_OUTPUT] = (Tensor){0};
    }
    assert_true(bytes[0] > 0 && bytes[0] == bytes[1]);
    planned_free(planned);
}

static bool is_repeated(const Instruction *instruction) {
    return is_operation(instruction, OPERATION_CONVOLUTION_FORWARD) &&
           instruction->phase == PHASE_BACKWARD;
}

static void three_repeated_convolutions_save_a_tenth_of_resnet50s_activations(void **state) {
    (void)state;
#define LARGE "model.name=resnet50", "data.shape=[3,224,224]", "data.batch_per_rank=256"
    Planned *lean = RESNET20(LARGE, "exec.recompute_mib=256");
    Planned *kept = RESNET20(LARGE);
    assert_true(lean->program.arena_bytes < kept->program.arena_bytes / 10 * 9);
    ASSERT_COUNT(lean, is_repeated(it), 3);
    ASSERT_COUNT(kept, is_repeated(it), 0);
    ASSERT_COUNT(RESNET20("exec.recompute_mib=256"), is_repeated(it), 0);
}

static void a_sixfold_widening_is_repeated_although_memory_is_not_short(void **state) {
    (void)state;
    for (int widening = 4; widening <= 6; widening += 2) {
        Label layers;
        TEXT_SET(layers.characters,
                 "model.layers=[{type: conv, out: %d, kernel: 1, bias: false}, batchnorm, "
                 "global_avgpool, linear]",
                 16 * widening);
        ASSERT_COUNT(RESNET20("model.name=null", "data.shape=[16,112,112]",
                              "data.batch_per_rank=256", layers.characters),
                     is_repeated(it), widening == 6);
    }
}

static void the_side_stream_adds_at_most_a_tenth_to_the_temporaries(void **state) {
    (void)state;
    static const char *const models[][3] = {
        {"model.name=unet3d", "data.shape=[1,128,128,128]", "data.batch_per_rank=2"},
        {"model.name=r3d_18", "data.shape=[3,16,112,112]", "data.batch_per_rank=4"},
        {"model.name=vgg19", "data.shape=[3,32,32]", "data.batch_per_rank=200"}};
    for (int i = 0; i < COUNT_OF(models); i++) {
        Planned *two = RESNET20(models[i][0], models[i][1], models[i][2]);
        Planned *one = RESNET20(models[i][0], models[i][1], models[i][2], "exec.side_stream=false");
        assert_true(two->program.arena_bytes < one->program.arena_bytes / 10 * 11);
        planned_free(one);
        planned_free(two);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(folded_work_is_charged_to_its_convolution_across_a_stamp),
        cmocka_unit_test(ranks_that_fuse_differently_can_have_the_same_spans),
        cmocka_unit_test(a_folded_epilogue_adds_no_write_of_its_own),
        cmocka_unit_test(a_sixfold_widening_is_repeated_although_memory_is_not_short),
        cmocka_unit_test(the_side_stream_adds_at_most_a_tenth_to_the_temporaries),
        cmocka_unit_test(three_repeated_convolutions_save_a_tenth_of_resnet50s_activations),
        cmocka_unit_test(all_buckets_but_the_last_start_during_backward_if_they_may),
        cmocka_unit_test(a_weight_gradient_is_offered_only_where_nothing_else_reads_the_gradient),
        cmocka_unit_test(the_buckets_carry_every_gradient_once_from_the_last_to_the_first),
        cmocka_unit_test(no_gradient_is_summed_between_accumulated_passes),
        cmocka_unit_test(a_batch_norm_takes_one_collective_each_way),
        cmocka_unit_test(labels_are_counted_only_where_some_may_be_missing),
        cmocka_unit_test(weight_gradients_take_the_side_streams_if_they_may),
        cmocka_unit_test(gradients_are_packed_only_where_the_division_cannot_be_folded),
        cmocka_unit_test(the_default_wire_widens_before_a_sum_swamps_its_shares),
        cmocka_unit_test(the_host_reads_back_as_often_as_it_was_asked_to),
        cmocka_unit_test(each_level_keeps_the_weights_that_it_names),
        cmocka_unit_test(reuse_makes_the_arena_smaller),
        cmocka_unit_test(a_collective_that_takes_stamps_needs_no_stamp_kernels),
        cmocka_unit_test(a_bucket_starts_just_after_a_batch_norm_collective),
        cmocka_unit_test(the_spans_partition_the_step)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
