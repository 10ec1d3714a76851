/* The one table of config keys: name, type, default, help, and range or choices. */
#include "trainer/config/keys.h"

#include <string.h>

#define FIELD(path) #path, offsetof(Config, path), sizeof(((Config *)0)->path)
#define WORDS(...)                                                                                 \
    .choices = &(const Choices) {                                                                  \
        .count = COUNT_OF(((const char *const[]){__VA_ARGS__})), .names = (const char *const[]) {  \
            __VA_ARGS__                                                                            \
        }                                                                                          \
    }
#define FROM(low, high) .range = {.minimum = (low), .maximum = (high)}
#define POSITIVE(high) .range = {.maximum = (high), .above_minimum = true}
#define FRACTION .range = {.maximum = 1, .below_maximum = true}
#define UNSET_AS(value) .can_be_unset = true, .unset_value = (value)

/* Bounds that keep products of settings far from overflow, and numbers inside FP32. */
#define MAX_STEPS 1e12
#define MAX_COUNT 2147483647
#define MAX_RANKS 1048576
#define MAX_FLOAT 1e30

enum { MAX_ZOO_NAMES = 64 };

static const char *name_model(int value) {
    const char *const *name = zoo_list_names();
    for (int i = 0; i < value && *name != NULL; i++) {
        name++;
    }
    return *name;
}

static const char *name_format(int value) {
    return data_format_name((DataFormat)value);
}

static const char *name_delayable_phase(int value) {
    bool delayable = value == PHASE_DATA || value == PHASE_FORWARD || value == PHASE_BACKWARD ||
                     value == PHASE_OPTIMIZER;
    return delayable ? phase_name((Phase)value) : NULL;
}

static const Choices MODELS = {.count = MAX_ZOO_NAMES, .name = name_model};
static const Choices FORMATS = {.count = DATA_FORMAT_COUNT, .name = name_format};
static const Choices PHASES = {.count = PHASE_COUNT, .name = name_delayable_phase};

#define KEY(path, kind, initial, text, ...)                                                        \
    { FIELD(path), .type = KEY_##kind, .fallback = (initial), .help = (text), __VA_ARGS__ }

const Key KEYS[] = {
    KEY(model.name, NAME, NULL, "a built-in model", .choices = &MODELS, .rival = "model.layers",
        .stored_with_weights = true),
    KEY(model.layers, LAYERS, NULL, "a model of one's own, as a list of layers",
        .rival = "model.name", .stored_with_weights = true),
    KEY(model.outputs, OUTPUTS, NULL,
        "layers that get a loss, with weights; the first is evaluated",
        .stored_with_weights = true),
    KEY(model.classes, INTEGER, NULL, "number of classes; unset: from the data", FROM(0, 1e7),
        UNSET_AS(0), .stored_with_weights = true),
    KEY(model.shortcut, CHOICE, "pad", "shortcuts of the CIFAR ResNets",
        WORDS([SHORTCUT_PAD] = "pad", [SHORTCUT_PROJECTION] = "projection"),
        .stored_with_weights = true),
    KEY(model.dropout, NUMBER, "0.5", "dropout in the VGGs' classifier", FRACTION,
        .stored_with_weights = true),
    KEY(model.sync_bn, BOOLEAN, "true", "share batch norm statistics between ranks", ),
    KEY(model.sync_bn_ranks, INTEGER, NULL, "ranks in a batch norm group; unset: all",
        FROM(0, MAX_RANKS), UNSET_AS(0)),
    KEY(model.weights, PATH, NULL, "a safetensors file, index of shards or folder to start from", ),
    KEY(model.new_head, BOOLEAN, "false",
        "start the last layer with weights afresh, not from model.weights", ),

    KEY(data.name, CHOICE_LIST, "synthetic", "the data set; of a list, the first one present",
        .choices = &FORMATS),
    KEY(data.path, PATH, NULL, "the data's file or folder", ),
    KEY(data.shape, INTEGER_LIST, NULL, "one sample or patch: channels, then two or three sizes",
        FROM(1, 65536), .stored_with_weights = true),
    KEY(data.batch_per_rank, INTEGER, "32", "samples per rank and forward pass", FROM(1, 1048576),
        UNSET_AS(0), .rival = "data.global_batch"),
    KEY(data.global_batch, INTEGER, NULL, "samples per optimizer step, over all ranks",
        FROM(1, MAX_COUNT), UNSET_AS(0), .rival = "data.batch_per_rank"),
    KEY(data.shuffle, BOOLEAN, "true", "take the samples in a new order each epoch", ),
    KEY(data.augment, CHOICE_LIST, NULL, "random changes to training samples",
        WORDS([AUGMENT_CROP] = "crop", [AUGMENT_FLIP] = "flip",
              [AUGMENT_RESIZED_CROP] = "resized_crop", [AUGMENT_MIRROR] = "mirror"),
        .stored_with_weights = true),
    KEY(data.crop_padding, INTEGER, "4", "pixels added on each side before a crop", FROM(0, 1024)),
    KEY(data.foreground, NUMBER, "0.33", "volumes: the share of patches centred on a class but 0",
        FROM(0, 1)),
    KEY(data.overlap, NUMBER, "0.25", "volumes: how much the sliding windows overlap",
        FROM(0, 0.9)),
    KEY(data.mean, NUMBER_LIST, NULL,
        "subtracted per channel; unset: the weights' or the set's own", FROM(-MAX_FLOAT, MAX_FLOAT),
        .stored_with_weights = true),
    KEY(data.std, NUMBER_LIST, NULL, "divided by per channel; unset: the weights' or the set's own",
        FROM(1e-30, MAX_FLOAT), .stored_with_weights = true),
    KEY(data.train_samples, INTEGER, "0", "training samples to use or make; 0: the whole set",
        FROM(0, MAX_COUNT)),
    KEY(data.test_samples, INTEGER, "0", "test samples to use or make; 0: the whole set",
        FROM(0, MAX_COUNT)),
    KEY(data.holdout, NUMBER, NULL, "the share to evaluate on, where the data has no such split",
        FRACTION, UNSET_AS(-1)),
    KEY(data.ignore_label, INTEGER, NULL, "a stored label that counts in neither loss nor accuracy",
        FROM(-MAX_COUNT, MAX_COUNT), UNSET_AS(NO_IGNORE_LABEL), .stored_with_weights = true),
    KEY(data.first_label, INTEGER, "0", "the stored label that stands for the first class",
        FROM(-1e6, 1e6), .stored_with_weights = true),
    KEY(data.class_order, CHOICE, "auto", "how class folders named 0, 1, ... 10 are numbered",
        WORDS([CLASS_ORDER_AUTO] = "auto", [CLASS_ORDER_NAME] = "name",
              [CLASS_ORDER_NUMBER] = "number")),
    KEY(data.bad_files, CHOICE, "stop", "what to do at a picture that cannot be read",
        WORDS([BAD_FILES_STOP] = "stop", [BAD_FILES_SKIP] = "skip")),
    KEY(data.workers, INTEGER, "0", "loader threads per rank; 0: by its cores", FROM(0, 256),
        .of_this_launch = true),
    KEY(data.decoder, CHOICE, "auto", "where JPEG files are decoded, cropped and resized",
        WORDS([DECODER_AUTO] = "auto", [DECODER_GPU] = "gpu", [DECODER_CPU] = "cpu")),
    KEY(data.resident, CHOICE, "auto", "keep the whole set on the device",
        WORDS([RESIDENT_AUTO] = "auto", [RESIDENT_NO] = "false", [RESIDENT_YES] = "true"),
        .of_this_launch = true),

    KEY(train.steps, INTEGER, "300", "optimizer steps; 0 only evaluates", FROM(0, MAX_STEPS),
        UNSET_AS(-1), .rival = "train.epochs"),
    KEY(train.epochs, INTEGER, NULL, "passes over the training set", FROM(0, 1e6), UNSET_AS(-1),
        .rival = "train.steps"),
    KEY(train.max_minutes, NUMBER, NULL, "write a checkpoint and stop after this long",
        FROM(0, 1e7), UNSET_AS(0), .of_this_launch = true),
    KEY(train.accumulate, INTEGER, "1", "forward and backward passes per step", FROM(1, 256)),
    KEY(train.seed, INTEGER, "0", "seeds weights, order, augmentation and dropout",
        FROM(0, 0x1p63)),
    KEY(train.deterministic, BOOLEAN, "false", "use only algorithms that repeat bit for bit", ),
    KEY(train.loss, CHOICE, "cross_entropy", "what training minimizes",
        WORDS([LOSS_CROSS_ENTROPY] = "cross_entropy", [LOSS_DICE] = "dice",
              [LOSS_DICE_CROSS_ENTROPY] = "dice_cross_entropy")),
    KEY(train.label_smoothing, NUMBER, "0", "share of the target spread over all classes",
        FROM(0, 1)),
    KEY(train.evaluate, BOOLEAN, "true", "evaluate at the end", ),
    KEY(train.evaluate_every, INTEGER, "0", "steps between evaluations; 0: only at the end",
        FROM(0, MAX_STEPS), UNSET_AS(-1), .rival = "train.evaluate_every_epochs"),
    KEY(train.evaluate_every_epochs, INTEGER, NULL, "epochs between evaluations", FROM(0, 1e6),
        UNSET_AS(-1), .rival = "train.evaluate_every"),
    KEY(train.checkpoint_every, INTEGER, "0", "steps between checkpoints; 0: none on a schedule",
        FROM(0, MAX_STEPS)),
    KEY(train.checkpoint_minutes, NUMBER, "5", "minutes between checkpoints; 0: none by the clock",
        FROM(0, 1e7)),
    KEY(train.keep_checkpoints, INTEGER, "3", "how many checkpoints to keep", FROM(1, 1e6)),
    KEY(train.resume, PATH, NULL, "a run folder or checkpoint; auto: output.dir, if it has one",
        .of_this_run_only = true),

    KEY(optimizer.name, CHOICE, "sgd", "the update rule",
        WORDS([OPTIMIZER_SGD] = "sgd", [OPTIMIZER_ADAMW] = "adamw", [OPTIMIZER_LARS] = "lars")),
    KEY(optimizer.lr, NUMBER, "0.1", "learning rate", FROM(0, MAX_FLOAT),
        .adamw_fallback = "0.001"),
    KEY(optimizer.reference_batch, INTEGER, NULL, "scale the rate by the global batch over this",
        FROM(1, MAX_COUNT), UNSET_AS(0)),
    KEY(optimizer.momentum, NUMBER, "0.9", "momentum of SGD and LARS", FRACTION),
    KEY(optimizer.nesterov, BOOLEAN, "false", "Nesterov momentum", ),
    KEY(optimizer.weight_decay, NUMBER, "1e-4", "weight decay", FROM(0, MAX_FLOAT),
        .adamw_fallback = "0.01"),
    KEY(optimizer.decay_norm_and_bias, BOOLEAN, "true",
        "false: parameters of one axis get no decay and no LARS trust ratio", ),
    KEY(optimizer.trust_coefficient, NUMBER, "0.001", "LARS's factor", POSITIVE(MAX_FLOAT)),
    KEY(optimizer.betas, NUMBER_LIST, "[0.9, 0.999]", "AdamW's two decay rates", FRACTION),
    KEY(optimizer.eps, NUMBER, "1e-8", "added to the denominator of AdamW and LARS",
        FROM(1e-30, MAX_FLOAT)),
    KEY(optimizer.clip_norm, NUMBER, "0", "largest gradient norm; 0: no clipping",
        FROM(0, MAX_FLOAT)),
    KEY(optimizer.schedule, CHOICE, "constant", "how the learning rate moves",
        WORDS([SCHEDULE_CONSTANT] = "constant", [SCHEDULE_COSINE] = "cosine",
              [SCHEDULE_MULTISTEP] = "multistep", [SCHEDULE_POLY] = "poly")),
    KEY(optimizer.warmup_steps, INTEGER, "0", "steps of linear warm-up", FROM(0, MAX_STEPS),
        UNSET_AS(-1), .rival = "optimizer.warmup_epochs"),
    KEY(optimizer.warmup_epochs, NUMBER, NULL, "epochs of linear warm-up", FROM(0, 1e6),
        UNSET_AS(-1), .rival = "optimizer.warmup_steps"),
    KEY(optimizer.milestones, INTEGER_LIST, NULL, "where multistep cuts the rate",
        FROM(1, MAX_STEPS)),
    KEY(optimizer.milestone_unit, CHOICE, "auto", "auto: that of the length given beside them",
        WORDS([UNIT_OF_THE_RUN] = "auto", [UNIT_STEPS] = "steps", [UNIT_EPOCHS] = "epochs")),
    KEY(optimizer.gamma, NUMBER, "0.1", "the factor at each milestone", POSITIVE(1000)),
    KEY(optimizer.power, NUMBER, "1", "the exponent of poly", POSITIVE(100)),

    KEY(amp.precision, CHOICE, "fp16", "number format of the computation",
        .choices = &PRECISION_CHOICES),
    KEY(amp.level, CHOICE, "O2",
        "O0: fp32; O1: FP32 weights; O2: 16-bit with FP32 masters; O3: no masters",
        WORDS([AMP_O0] = "O0", [AMP_O1] = "O1", [AMP_O2] = "O2", [AMP_O3] = "O3")),
    KEY(amp.loss_scale, LOSS_SCALE, "auto",
        "a mode or a fixed number; auto: dynamic for fp16 at O1 and O2", FROM(1e-30, MAX_FLOAT),
        WORDS([LOSS_SCALE_AUTO] = "auto", [LOSS_SCALE_DYNAMIC] = "dynamic")),
    KEY(amp.initial_scale, NUMBER, "65536", "where a dynamic scale starts", FROM(1e-30, MAX_FLOAT)),
    KEY(amp.min_scale, NUMBER, "1", "a dynamic scale's floor", FROM(1e-30, MAX_FLOAT)),
    KEY(amp.growth_interval, INTEGER, "2000", "clean steps before a dynamic scale doubles",
        FROM(1, MAX_COUNT)),
    KEY(amp.overflow_check, CHOICE, "device", "where an overflow is noticed",
        WORDS([CHECK_ON_DEVICE] = "device", [CHECK_ON_HOST] = "host",
              [CHECK_PER_TENSOR] = "per_tensor")),
    KEY(amp.layer_precision, LAYER_PRECISIONS, NULL, "a mapping from layer name to precision"),

    KEY(comm.backend, CHOICE, "auto", "what carries the collectives",
        WORDS([COMM_CHOICE_AUTO] = "auto", [COMM_CHOICE_NCCL] = "nccl", [COMM_CHOICE_MPI] = "mpi"),
        .of_this_launch = true),
    KEY(comm.syncbn, CHOICE, "auto",
        "what carries batch norm's sums; auto: peer memory, where it proves right and faster",
        WORDS([SYNCBN_AUTO] = "auto", [SYNCBN_PEER] = "peer", [SYNCBN_NCCL] = "nccl"),
        .of_this_launch = true),
    KEY(comm.dtype, CHOICE, "auto", "type of the gradients on the wire",
        WORDS([WIRE_AUTO] = "auto", [WIRE_FP16] = "fp16", [WIRE_BF16] = "bf16",
              [WIRE_FP32] = "fp32")),
    KEY(comm.bucket_mib, NUMBER, "25", "size of a gradient bucket on the wire", POSITIVE(1048576)),
    KEY(comm.overlap, BOOLEAN, "true", "all-reduce while backward runs", ),
    KEY(comm.enabled, BOOLEAN, "true", "false: no collectives, for measuring only", ),
    KEY(comm.timeout_s, NUMBER, "300", "end the job when a collective takes this long",
        POSITIVE(1e7)),

    KEY(emulate.ranks, INTEGER, NULL, "time rank 0 of so many in one process; it trains nothing",
        FROM(0, 4096), UNSET_AS(0), .of_this_launch = true),
    KEY(emulate.ranks_per_node, INTEGER, "8", "emulated ranks on one node", FROM(1, 4096),
        .of_this_launch = true),
    KEY(emulate.within, LINK, "nvlink4", "the link in a node: a name, US,GB_PER_S or none",
        .of_this_launch = true),
    KEY(emulate.between, LINK, "ethernet-100g", "the link between nodes, likewise",
        .of_this_launch = true),

    KEY(exec.device, CHOICE, "auto", "the back end",
        WORDS([DEVICE_AUTO] = "auto", [DEVICE_CUDA] = "cuda", [DEVICE_CPU] = "cpu"),
        .of_this_launch = true),
    KEY(exec.graph, BOOLEAN, "true", "run the step as one CUDA graph", ),
    KEY(exec.fuse, BOOLEAN, "true", "fuse neighbouring operations", ),
    KEY(exec.autotune, BOOLEAN, "true", "pick kernels by measuring them", ),
    KEY(exec.kernels, CHOICE, "auto", "library: convolutions by cuDNN only",
        WORDS([KERNELS_AUTO] = "auto", [KERNELS_LIBRARY] = "library")),
    KEY(exec.layout, CHOICE, "channels_last", "memory order of activations",
        WORDS([LAYOUT_CHANNELS_LAST] = "channels_last", [LAYOUT_CHANNELS_FIRST] =
                                                            "channels_first")),
    KEY(exec.tensor_cores, BOOLEAN, "true", "allow kernels that use tensor cores", ),
    KEY(exec.side_stream, BOOLEAN, "true", "run weight gradients beside input gradients", ),
    KEY(exec.recompute_mib, NUMBER, NULL,
        "compute cheap activations from this size twice; 0: none; unset: the cheapest from 256",
        FROM(0, 1048576), UNSET_AS(-1)),
    KEY(exec.threads, INTEGER, "0", "CPU threads per rank; 0: its share of the cores",
        FROM(0, 1024), .of_this_launch = true),

    KEY(timing.detail, CHOICE, "phase", "what is timed",
        WORDS([TIMING_OFF] = "off", [TIMING_PHASE] = "phase", [TIMING_LAYER] = "layer")),
    KEY(timing.sync, BOOLEAN, "false", "wait for the device around every timed region", ),
    KEY(timing.warmup_steps, INTEGER, "10", "first steps, reported apart", FROM(0, 1e9)),
    KEY(timing.trace_steps, INTEGER, "0", "steps to write as a trace", FROM(0, 10000)),
    KEY(timing.record_every, INTEGER, "1", "keep every Nth step in steps.csv", FROM(1, 1e9)),

    KEY(inject.rank, INTEGER, NULL, "the rank that has the faults; unset: all", FROM(-1, MAX_RANKS),
        UNSET_AS(-1), .of_this_launch = true),
    KEY(inject.phase, CHOICE, "backward", "the phase to delay", .choices = &PHASES,
        .of_this_launch = true),
    KEY(inject.delay_ms, NUMBER, "0", "delay per step", FROM(0, 1e9), .of_this_launch = true),
    KEY(inject.launch_us, NUMBER, "0", "host time added to each operation", FROM(0, 1e6),
        .of_this_launch = true),
    KEY(inject.overflow_step, INTEGER, NULL, "make an activation infinite at this step, from 1",
        FROM(0, MAX_STEPS), UNSET_AS(0), .of_this_launch = true),

    KEY(output.dir, PATH, NULL, "the run folder; unset: runs/NAME-TIMESTAMP",
        .of_this_run_only = true),
    KEY(output.save_weights, BOOLEAN, "true",
        "write model.safetensors and a checkpoint at the end", ),
    KEY(output.save_best, BOOLEAN, "false",
        "keep the weights with the best Dice or accuracy; by default, evaluate each epoch", ),
    KEY(output.tensorboard, BOOLEAN, "true", "write TensorBoard scalars", ),
};

const int KEY_COUNT = COUNT_OF(KEYS);
_Static_assert(COUNT_OF(KEYS) <= KEYS_MAX, "KEYS_MAX is too small");

const Key *keys_find(const char *name) {
    for (int i = 0; i < KEY_COUNT; i++) {
        if (strcmp(KEYS[i].name, name) == 0) {
            return &KEYS[i];
        }
    }
    return NULL;
}
