/* The config: one struct, filled from defaults, a YAML file and `key=value` overrides through one
 * table of keys. Fields are named as their keys; the table holds defaults, ranges and help. */
#ifndef AMPTRAIN_TRAINER_CONFIG_CONFIG_H
#define AMPTRAIN_TRAINER_CONFIG_CONFIG_H

#include "core/collective.h"
#include "core/phase.h"
#include "data/dataset.h"
#include "device/device.h"
#include "models/graph.h"
#include "profile/records.h"

enum { CONFIG_MAX_LIST = 64, NO_IGNORE_LABEL = INT32_MIN };

typedef struct IntegerList {
    int count;
    int64_t values[CONFIG_MAX_LIST]; /* also holds lists of enum values */
} IntegerList;

typedef struct NumberList {
    int count;
    double values[CONFIG_MAX_LIST];
} NumberList;

typedef enum AugmentKind {
    AUGMENT_CROP,
    AUGMENT_FLIP,
    AUGMENT_RESIZED_CROP,
    AUGMENT_MIRROR
} AugmentKind;
typedef enum DecoderKind { DECODER_AUTO, DECODER_GPU, DECODER_CPU } DecoderKind;
typedef enum Residency { RESIDENT_AUTO, RESIDENT_NO, RESIDENT_YES } Residency;
typedef enum AmpLevel { AMP_O0, AMP_O1, AMP_O2, AMP_O3 } AmpLevel;
typedef enum MilestoneUnit { UNIT_OF_THE_RUN, UNIT_STEPS, UNIT_EPOCHS } MilestoneUnit;
typedef enum LossScaleMode { LOSS_SCALE_AUTO, LOSS_SCALE_DYNAMIC, LOSS_SCALE_FIXED } LossScaleMode;
typedef enum OverflowCheck { CHECK_ON_DEVICE, CHECK_ON_HOST, CHECK_PER_TENSOR } OverflowCheck;
typedef enum CommChoice { COMM_CHOICE_AUTO, COMM_CHOICE_NCCL, COMM_CHOICE_MPI } CommChoice;
typedef enum WireChoice { WIRE_AUTO, WIRE_FP16, WIRE_BF16, WIRE_FP32 } WireChoice;
typedef enum KernelChoice { KERNELS_AUTO, KERNELS_LIBRARY } KernelChoice;

typedef struct LossScale {
    LossScaleMode mode;
    double value; /* when fixed */
} LossScale;

typedef struct ModelConfig {
    char *name; /* NULL with `layers`; setting one clears the other */
    LayerSpec *layers;
    int layer_count;
    NamedOutputs outputs;
    int classes; /* 0: from the data */
    ShortcutKind shortcut;
    double dropout;
    bool sync_bn;
    int sync_bn_ranks; /* 0: all */
    char *weights;
    bool new_head;
} ModelConfig;

typedef struct DataConfig {
    IntegerList name; /* DataFormat */
    char *path;
    IntegerList shape;
    int batch_per_rank;   /* of one forward pass; 0 when global_batch is set */
    int64_t global_batch; /* batch_per_rank x ranks x accumulate; 0 when batch_per_rank is set */
    bool shuffle;
    IntegerList augment; /* AugmentKind */
    int crop_padding;
    double foreground;
    double overlap;
    NumberList mean;
    NumberList std;
    int64_t train_samples; /* 0: all, or synthetic data's default */
    int64_t test_samples;
    double holdout;   /* -1 when unset */
    int ignore_label; /* NO_IGNORE_LABEL when unset */
    int first_label;
    ClassOrder class_order;
    BadFiles bad_files;
    int workers; /* 0: by the cores this rank has */
    DecoderKind decoder;
    Residency resident;
    const char *split; /* these two are no keys, and only `evaluate` sets them */
    bool takes_unlabelled;
} DataConfig;

typedef struct TrainConfig {
    int64_t steps;      /* -1 when epochs is set */
    int64_t epochs;     /* -1 when steps is set */
    double max_minutes; /* 0: no limit */
    int accumulate;
    int64_t seed;
    bool deterministic;
    LossKind loss;
    double label_smoothing;
    bool evaluate;          /* at the end */
    int64_t evaluate_every; /* steps; 0: only at the end; of these two, one is -1 */
    int64_t evaluate_every_epochs;
    int64_t checkpoint_every;
    double checkpoint_minutes;
    int keep_checkpoints;
    char *resume; /* a run folder, a checkpoint file, "auto" or NULL */
} TrainConfig;

typedef struct OptimizerConfig {
    OptimizerKind name;
    double lr;
    int64_t reference_batch; /* 0: the rate is not scaled */
    double momentum;
    bool nesterov;
    double weight_decay;
    bool decay_norm_and_bias;
    double trust_coefficient;
    NumberList betas; /* two */
    double eps;
    double clip_norm; /* 0: none */
    ScheduleKind schedule;
    int64_t warmup_steps; /* of these two, one is -1 */
    double warmup_epochs;
    IntegerList milestones;
    MilestoneUnit milestone_unit;
    double gamma;
    double power;
} OptimizerConfig;

typedef struct AmpConfig {
    Precision precision;
    AmpLevel level;
    LossScale loss_scale;
    double initial_scale;
    double min_scale;
    int growth_interval;
    OverflowCheck overflow_check;
    LayerPrecision *layer_precision; /* a mapping from layer name to precision */
    int layer_precision_count;
} AmpConfig;

typedef struct CommConfig {
    CommChoice backend;
    SyncbnChoice syncbn;
    WireChoice dtype;
    double bucket_mib;
    bool overlap;
    bool enabled; /* false: no collectives at all, so ranks drift apart; for measuring only */
    double timeout_s;
} CommConfig;

typedef struct EmulateConfig {
    int ranks; /* 0: the job is real */
    int ranks_per_node;
    char *within; /* for config_parse_link() */
    char *between;
} EmulateConfig;

typedef struct ExecConfig {
    DeviceKind device;
    bool graph;
    bool fuse;
    bool autotune;
    KernelChoice kernels;
    Layout layout;
    bool tensor_cores;
    bool side_stream;     /* weight gradients run beside the next input gradient */
    double recompute_mib; /* 0: keep every activation; -1 when unset */
    int threads;          /* CPU back end; 0: this rank's share of its cores */
} ExecConfig;

typedef struct TimingConfig {
    TimingDetail detail;
    bool sync;
    int warmup_steps;
    int trace_steps;
    int record_every;
} TimingConfig;

typedef struct InjectConfig {
    int rank; /* -1: all */
    Phase phase;
    double delay_ms;
    double launch_us;
    int64_t overflow_step; /* 0: never */
} InjectConfig;

typedef struct OutputConfig {
    char *dir; /* NULL: runs/NAME-TIMESTAMP */
    bool save_weights;
    bool save_best;
    bool tensorboard;
} OutputConfig;

typedef struct Config {
    char name[128]; /* the file's, without folder and extension */
    ModelConfig model;
    DataConfig data;
    TrainConfig train;
    OptimizerConfig optimizer;
    AmpConfig amp;
    CommConfig comm;
    EmulateConfig emulate;
    ExecConfig exec;
    TimingConfig timing;
    InjectConfig inject;
    OutputConfig output;
    struct ConfigOrigins *origins; /* where each value came from, and the variants */
} Config;

/* Reads the file, applies the overrides in order and checks the keys against each other. An error
 * names the file and line, or the override. Free the config even after an error. */
Status config_load(const char *path, const char *const *overrides, int override_count,
                   Config *config);
/* The same from text in memory; `path` is only a name. */
Status config_parse(const char *path, const char *text, size_t size, const char *const *overrides,
                    int override_count, Config *config);
/* A deep copy with further overrides, checked again. */
Status config_derive(const Config *base, const char *const *overrides, int override_count,
                     Config *config);
void config_free(Config *config); /* accepts {0} */

/* As link_parse(), or "none": a link on which transfers take no time. */
Status config_parse_link(const char *words, LinkCost *link);

size_t config_measure_key(const char *override); /* the length of `key` in `key=value` */

/* The file's `variants`, in order, each as overrides for config_derive(). */
typedef struct Variant {
    const char *name;
    const char *const *overrides;
    int override_count;
} Variant;

const Variant *config_list_variants(const Config *config, int *count);
/* The file's `study`: a name or NULL, and the options and lists of `scale` or `sweep`. */
const Variant *config_find_study(const Config *config);
/* config_write_yaml(), the config's variants, and that `study`. */
Status config_write_study(const Config *config, const Variant *study, Text *yaml);

/* For errors found later: puts "FILE:LINE: KEY" or the override that set `key` before the message,
 * unless `status` is STATUS_OK. Returns `status`. */
Status config_blame(const Config *config, const char *key, Status status);
/* Whether the file or an override gave the key a value other than its default. */
bool config_is_changed(const Config *config, const char *key);
/* Whether `key` was given after `other`: defaults come first, then the file, then the overrides of
 * each call together. */
bool config_is_later(const Config *config, const char *key, const char *other);
bool config_is_given(const Config *config, const char *key);
bool config_is_overridden(const Config *config, const char *key);
bool config_has_milestones_in_epochs(const Config *config);
bool config_trains(const Config *config); /* or only evaluates */

/* Every key with its value, as YAML that gives the same config again. It leaves out output.dir,
 * train.resume and the variants, and makes paths absolute. */
Status config_write_yaml(const Config *config, Text *yaml);
/* Only the keys that are stored with weights. */
Status config_write_model(const Config *config, Text *yaml);
Status config_write_value(const Config *config, const char *key, Text *yaml);
/* Every key as dotted pairs, in one allocation: free `*settings`. */
Status config_list_settings(const Config *config, Setting **settings, int *count);

/* A record of a launch is config_write_yaml() with comments that say which of the file's values
 * were overridden, so that a resume can tell those from edits. */
Status config_write_record(const Config *config, Text *record);
bool config_is_record(const char *text); /* also one of 0.1.0, which has no such comments */
/* Takes from `earlier`, the parsed `record`, each key that was neither overridden nor edited in the
 * file since, and lists in `kept` those that this changes. Where the record cannot show an edit,
 * the file wins only for the keys in `trusted`, which ends with NULL. */
Status config_continue(Config *config, const Config *earlier, const char *record,
                       const char *const *trusted, Text *kept);
/* Applies "key=value" as something that the launch recorded at `place` implies. */
Status config_keep(Config *config, const char *override, const char *place);

#endif
