/* What the planner's passes share. Emitting never returns a status: the first error sticks in the
 * planner, and plan_build() reports it. */
#ifndef AMPTRAIN_TRAINER_PLAN_PLANNER_H
#define AMPTRAIN_TRAINER_PLAN_PLANNER_H

#include "trainer/plan/plan.h"

/* A tensor in a buffer; {0} is absent. */
typedef struct View {
    Tensor tensor;
    Reference reference;
} View;

typedef struct Operands {
    View views[OPERAND_COUNT];
} Operands;

/* A layer's tensors during one microbatch. */
typedef struct LayerState {
    int last;              /* the last layer fused into this one; itself as a rule */
    int addend;            /* the layer whose output a fused add brings in, or -1 */
    int pool;              /* the max pool that a batch norm or a convolution takes, or -1 */
    Activation activation; /* its own, or one that is fused in */
    bool needs_gradient;
    bool is_applied_as_addend; /* a batch norm whose `output` is still its input */
    int centred_by; /* the norm that subtracts this layer's bias again with the mean, or -1 */

    View input; /* as this layer read it */
    View output;
    View weight;
    View saved;   /* what the backward pass needs beside the input */
    View winners; /* of `pool`, before they are normalized */
    View mask;
    View moments;
    View coefficients; /* with `is_applied_as_addend` */
    View gradient;
    bool gradient_is_shared; /* another layer reads it too, so it must not change in place */
    /* For a weight and a bias that several layers use: this one's gradient, and the sum so far. */
    View parameter_shares[2];
    View parameter_sums[2];
} LayerState;

typedef struct Planner {
    const LayerGraph *graph;
    const PlanSettings *settings;
    Program *program;
    LayerState *layers;
    Status status;

    NumberType gradient_type;
    bool packs; /* gradients are divided and cast into BUFFER_WIRE before they are summed */
    int64_t batch_offset;
    View group_sums; /* what no group norm has taken yet */
    View labels[LAYER_GRAPH_MAX_OUTPUTS];
    View labelled; /* per output: how many positions of the step have a label; absent if all do */

    /* Where the next instruction goes, and what it is labelled with. */
    InstructionList *target;
    Stream stream;
    Phase phase;
    Direction direction;
    int layer;
} Planner;

/* emit.c */
void planner_check(Planner *planner, Status status);
void planner_label(Planner *planner, Phase phase, int layer, Direction direction);
void emit_instruction(Planner *planner, Instruction instruction, const Operands *operands);
void emit_operation(Planner *planner, Operation operation, Operands operands);
void emit_copy(Planner *planner, View target, View source, float scale, bool accumulate);
View emit_cast(Planner *planner, View source, NumberType type); /* `source`, if it has that type */
int emit_record(Planner *planner, Stream stream);
void emit_await(Planner *planner, Stream stream, int event);
void emit_delay(Planner *planner, Phase phase);

View view_create(Planner *planner, Shape shape, NumberType type);
View view_like(Planner *planner, View model);
/* Elements of a fixed buffer, which grows to hold them. */
View view_fixed(Planner *planner, FixedBuffer buffer, NumberType type, int64_t first,
                int64_t count);
View view_parameter(Planner *planner, FixedBuffer buffer, NumberType type, int parameter);
View view_master(Planner *planner, int parameter); /* absent for -1 */
View view_state(Planner *planner);
View view_reshape(View view, Shape shape, Layout layout);
bool view_is_present(View view);
NumberType planner_layer_type(const Planner *planner, int layer);
Shape planner_layer_shape(const Planner *planner, int layer); /* with the batch */
View view_output(Planner *planner, int layer); /* new, in the layer's shape and type */

/* gradient.c: how gradients reach the layer that produced a tensor */

/* Where an operation should write its share of `producer`'s gradient, given the tensor that the
 * forward pass read. Pass `accumulate` if it offers that. Hand the view to gradient_add() after. */
View gradient_prepare(Planner *planner, int producer, View like, bool *accumulate);
void gradient_add(Planner *planner, int producer, View share, bool is_shared);
/* Where the layer writes the gradient of its weight or bias; absent if it has none. */
View gradient_view_weight(Planner *planner, int index);
View gradient_view_bias(Planner *planner, int index);
/* After the layer's backward pass: sums the gradients of parameters that several layers use. */
void gradient_sum_shared(Planner *planner, int index);

/* loss.c */

/* Fills `labels` from the first output's. `labelled` may be absent. */
void loss_resize_labels(Planner *planner, View labels, View labelled);
void loss_emit(Planner *planner);

/* Each emits one layer. A backward function reads the gradient of the layer's `last`. */
View layer_read_input(Planner *planner, int index, int input);
void layer_forward(Planner *planner, int index);
void layer_backward(Planner *planner, int index);
View convolution_forward(Planner *planner, int index);
void convolution_backward(Planner *planner, int index);
View batchnorm_forward(Planner *planner, int index);
void batchnorm_backward(Planner *planner, int index);
View concat_forward(Planner *planner, int index);
void concat_backward(Planner *planner, int index);
void groupnorm_clear_sums(Planner *planner); /* first in each microbatch */
View groupnorm_forward(Planner *planner, int index);
void groupnorm_backward(Planner *planner, int index);
View layernorm_forward(Planner *planner, int index);
void layernorm_backward(Planner *planner, int index);
View multiply_forward(Planner *planner, int index);
void multiply_backward(Planner *planner, int index);
View resampling_forward(Planner *planner, int index);
void resampling_backward(Planner *planner, int index);
/* The same for a layer that another one runs on tensors of its own. */
View resampling_apply(Planner *planner, int index, View input, View weight);
/* The way back, to a new tensor like the pool's input. */
View resampling_scatter(Planner *planner, int index, View gradient);
/* The same through the batch norm `norm` as well, to the layer that feeds it. */
void resampling_undo(Planner *planner, int index, View gradient, int norm, View coefficients);
/* The layer's `before` and `after` zeros around its input, and the way back to the producer. */
View padding_forward(Planner *planner, int index);
void padding_backward(Planner *planner, int index, View gradient);
/* The layer's activation of input + [bias] + [addend], in `input` itself if allowed and possible.
 */
View pointwise_forward(Planner *planner, int index, View input, View bias, View addend,
                       bool in_place);
/* Undoes the layer's activation, and takes the bias gradient, if one is given. */
void pointwise_backward(Planner *planner, int index, View bias_gradient);
View flatten_forward(Planner *planner, View input);
void flatten_backward(Planner *planner, int producer, View gradient, bool is_shared);

/* Whether it is an operation of that kind, and neither a prologue nor an epilogue. */
bool is_free_operation(const Instruction *instruction, OperationKind kind);

/* The planner passes, in order. */
void fusion_group_layers(Planner *planner);
void fusion_chain_operations(InstructionList *list);
void concat_merge_with_norms(InstructionList *list);
void recompute_cheap_outputs(Planner *planner, InstructionList *list);
void buckets_assign(Planner *planner);
/* Moves one microbatch into the program, spread over the streams, with the buckets' all-reduces. */
void schedule_microbatch(Planner *planner, const InstructionList *list, int microbatch);
void emit_optimizer(Planner *planner);
void emit_finish(Planner *planner);

/* buckets.c */
void bucket_emit(Planner *planner, int index);
View bucket_view_summed(Planner *planner, int64_t first,
                        int64_t count); /* what the optimizer reads */
void bucket_accumulate(Planner *planner, int64_t first, int64_t count, bool is_first_microbatch);

/* arena.c */

/* Of the temporaries, at each instruction of a list that has one stream. Free the result. */
Status arena_count_live_bytes(const Program *program, const InstructionList *list, double **bytes);
Status arena_place(Program *program, const Ordering *orderings, bool separate);

#endif
