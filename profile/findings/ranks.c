/* Ranks that hold the others up in most steps.
 *
 * A rank is judged by its own phases against the other ranks' in the same steps, so whatever slows
 * them all cancels, and it does not matter where or in which step the others wait for it. A lag
 * counts only if it is both large and well outside its standard error. */
#include <math.h>

#include "profile/analysis/statistics.h"
#include "profile/findings/contention.h"

static const double least_share = 0.05;    /* of the step, for a steady lag in one phase */
static const double one_phase_share = 0.9; /* of a lag, to be told as that phase's alone */
/* On a CPU, about one healthy process in 400 is steadily slower in one compute phase alone, by up
 * to an eighth of it. So that much of a phase is let pass, up to a share of the step. */
static const double process_spread = 0.15;
static const double most_spread_share = 0.08;
static const double least_errors = 3.5;
static const double least_clock_loss = 0.03; /* against the other cards, to call a card slow */

/* The lag's cost, or 0 if it could be noise. Few steps need a wider margin. */
static double find_significant_ms(const Diagnosis *diagnosis, const Lag *lag) {
    double errors = least_errors + 20.0 / (double)diagnosis->summary->measured_steps;
    return lag->typical_ms > errors * lag->typical_error_ms ? lag->typical_ms : 0;
}

/* The part of a lag in forward or backward that comes from a slightly slower or faster device,
 * which the other of the two phases shows. */
static double find_ordinary_ms(const Diagnosis *diagnosis, int rank, Phase phase) {
    const Lag *lags = diagnosis->summary->ranks[rank].lag;
    if (phase != PHASE_FORWARD && phase != PHASE_BACKWARD) {
        return 0;
    }
    double slowness =
        contention_measure_slowness(&lags[phase == PHASE_FORWARD ? PHASE_BACKWARD : PHASE_FORWARD]);
    double tolerance = contention_find_speed_tolerance(diagnosis, rank);
    if (slowness < -tolerance) {
        /* The others are delayed in that phase, so it says nothing about this device. */
        return fmin(fmax(lags[phase].typical_ms, 0), tolerance * lags[phase].others_ms);
    }
    return fmin(slowness, contention_find_uniform_tolerance(diagnosis, rank)) *
           lags[phase].others_ms;
}

/* NVML's record tells a slow card from a slow host or a shared card. */
static Remedy examine_card(const Diagnosis *diagnosis, Finding *finding) {
    const RunFacts *facts = diagnosis->facts;
    const RankFacts *own = &facts->ranks[finding->rank];
    Moments others = {0};
    for (const RankFacts *other = facts->ranks; other < facts->ranks + facts->world_size; other++) {
        moments_add(&others, other != own && other->clock_mhz > 0 ? (double)other->clock_mhz : NAN,
                    1);
    }
    if (own->clock_mhz <= 0 || others.weight == 0) {
        return REMEDY_FREE_GPU;
    }
    FINDING_APPEND(finding->evidence, " Its GPU ran at %d MHz and theirs at %.0f", own->clock_mhz,
                   others.mean);
    if (own->clock_mhz > (1 - least_clock_loss) * others.mean) {
        FINDING_APPEND(finding->evidence, ", so its clock is not the cause.");
        return REMEDY_FREE_GPU;
    }
    FINDING_APPEND(finding->evidence, "%s%s.",
                   own->throttle_reasons[0] != '\0' ? "; it was throttled by " : "",
                   own->throttle_reasons);
    return REMEDY_COOL_GPU;
}

void findings_advise_on_rank(const Diagnosis *diagnosis, Finding *finding) {
    int rank = finding->rank;
    if (contention_has_rival_process(diagnosis, rank)) {
        FINDING_APPEND(finding->evidence,
                       " Something else has its core for %.0f%% of the time that it wants it.",
                       100 * diagnosis->facts->ranks[rank].core_wait_share);
    }
    if (finding->cause == CAUSE_INPUT) {
        findings_advise_on_input(diagnosis, &diagnosis->summary->ranks[rank], finding);
    } else if (!diagnosis->on_gpu || finding->phase == PHASE_HOST) {
        findings_advise(diagnosis, finding, REMEDY_FREE_CORES);
    } else {
        findings_advise(diagnosis, finding, examine_card(diagnosis, finding));
    }
}

static double find_others_mean_ms(const Summary *summary, int rank, Phase phase) {
    Moments others = {0};
    for (int other = 0; other < summary->facts.world_size; other++) {
        moments_add(&others, other != rank ? summary->ranks[other].phase_ms[phase].mean : NAN, 1);
    }
    return others.mean;
}

static void add_late_rank(Diagnosis *diagnosis, int rank, Phase phase, double cost_ms,
                          const char *qualifier) {
    if (cost_ms - findings_find_recording_ms(diagnosis, rank) <
        fmax(least_share * diagnosis->step_ms, STEP_CLOCK_NOISE_MS / 2)) {
        return;
    }
    const Summary *summary = diagnosis->summary;
    const RankSummary *figures = &summary->ranks[rank];
    const Lag *lag = &figures->lag[phase];
    double own_wait_ms = figures->phase_ms[PHASE_WAIT].mean;
    double others_wait_ms = find_others_mean_ms(summary, rank, PHASE_WAIT);
    if (phase == PHASE_HOST && own_wait_ms > others_wait_ms) {
        return; /* it was off its core while it would have waited anyway */
    }
    Finding finding =
        findings_begin(phase == PHASE_DATA ? CAUSE_INPUT : CAUSE_STRAGGLER, (int)phase, cost_ms);
    finding.rank = rank;
    TEXT_SET(finding.text, "Rank %d on %s is %.3f ms a step slower than the others%s in %s.", rank,
             diagnosis->facts->ranks[rank].hostname, cost_ms, qualifier, phase_name(phase));
    TEXT_SET(finding.evidence,
             "Its %s phase takes %.3f ms and theirs %.3f ms; within a step the difference is "
             "typically %.3f +/- %.3f ms. They wait %.3f ms a step, and it waits %.3f ms.",
             phase_name(phase), figures->phase_ms[phase].mean, lag->others_ms, lag->typical_ms,
             2 * lag->typical_error_ms, others_wait_ms, own_wait_ms);
    findings_advise_on_rank(diagnosis, &finding);
    findings_add(diagnosis, &finding);
}

/* Names a rank whose device is slow at everything. Returns whether that accounts for its phases. */
static bool check_whole_rank(Diagnosis *diagnosis, int rank) {
    const Lag *lags = diagnosis->summary->ranks[rank].lag;
    double tolerance = contention_find_speed_tolerance(diagnosis, rank);
    double forward_ms = find_significant_ms(diagnosis, &lags[PHASE_FORWARD]);
    double backward_ms = find_significant_ms(diagnosis, &lags[PHASE_BACKWARD]);
    double cost_ms =
        forward_ms + backward_ms + find_significant_ms(diagnosis, &lags[PHASE_OPTIMIZER]);
    if (forward_ms <= tolerance * lags[PHASE_FORWARD].others_ms ||
        backward_ms <= tolerance * lags[PHASE_BACKWARD].others_ms ||
        !(cost_ms >= least_share * diagnosis->step_ms)) {
        return false;
    }
    double slowness = fmin(forward_ms / lags[PHASE_FORWARD].others_ms,
                           backward_ms / lags[PHASE_BACKWARD].others_ms);
    if (slowness <= contention_find_uniform_tolerance(diagnosis, rank)) {
        contention_add_slow_core(diagnosis, rank, slowness);
        return false;
    }
    bool is_one_phase = fmax(forward_ms, backward_ms) >= one_phase_share * cost_ms;
    add_late_rank(diagnosis, rank, forward_ms > backward_ms ? PHASE_FORWARD : PHASE_BACKWARD,
                  cost_ms, is_one_phase ? "" : " in all its compute, most of all");
    return true;
}

/* Against what a core of this speed would take. A shared core slows the phases unevenly, so a
 * delay on top of it needs twice the usual share. */
static void check_phase_at_speed(Diagnosis *diagnosis, int rank, Phase phase, double slowness) {
    Lag lag = diagnosis->summary->ranks[rank].lag[phase];
    double ordinary_ms = slowness * lag.others_ms;
    lag.typical_ms -= ordinary_ms;
    double cost_ms = find_significant_ms(diagnosis, &lag);
    double least_ms = (slowness > 0 ? 2 : 1) * least_share * diagnosis->step_ms;
    if (cost_ms >= fmax(least_ms, fabs(ordinary_ms) / 2)) {
        add_late_rank(diagnosis, rank, phase, cost_ms, ", for the speed of its core,");
    }
}

static void check_phase(Diagnosis *diagnosis, int rank, Phase phase) {
    double core_slowness = contention_find_core_slowness(diagnosis, rank, phase);
    if (core_slowness != 0) {
        check_phase_at_speed(diagnosis, rank, phase, core_slowness);
        return;
    }
    const Lag *lag = &diagnosis->summary->ranks[rank].lag[phase];
    double lag_ms = find_significant_ms(diagnosis, lag);
    if (phase == PHASE_DATA) { /* the loader's reading ahead spares some steps */
        lag_ms = fmin(lag_ms, lag->mean_ms);
    }
    double ordinary_ms = find_ordinary_ms(diagnosis, rank, phase);
    double cost_ms = lag_ms - ordinary_ms;
    double least_ms = least_share * diagnosis->step_ms;
    if (!diagnosis->on_gpu && (phase == PHASE_FORWARD || phase == PHASE_BACKWARD) &&
        fmax(lag_ms, cost_ms) <
            fmin(process_spread * lag->others_ms, most_spread_share * diagnosis->step_ms)) {
        return;
    }
    /* A slow device does not slow both phases quite alike. */
    if (cost_ms >= fmax(least_ms, ordinary_ms / 2) && lag_ms >= 0.8 * least_ms) {
        add_late_rank(diagnosis, rank, phase, cost_ms, "");
    }
}

/* A rank that is slow for a part of the run costs its mean lag, whatever its typical one is. */
static bool check_slowdown(Diagnosis *diagnosis, int rank) {
    const Slowdown *slowdown = &diagnosis->summary->slowdown;
    if (slowdown->rank != rank) {
        return false;
    }
    const Lag *lags = diagnosis->summary->ranks[rank].lag;
    if (slowdown->phase >= 0 && step_is_own_phase((Phase)slowdown->phase)) {
        double cost_ms = fmax(slowdown->cost_ms, lags[slowdown->phase].mean_ms);
        add_late_rank(diagnosis, rank, (Phase)slowdown->phase, cost_ms, ", on average,");
        return true;
    }
    if (slowdown->added_ms <=
        contention_find_uniform_tolerance(diagnosis, rank) * slowdown->usual_ms) {
        return false;
    }
    bool is_forward = lags[PHASE_FORWARD].mean_ms > lags[PHASE_BACKWARD].mean_ms;
    add_late_rank(diagnosis, rank, is_forward ? PHASE_FORWARD : PHASE_BACKWARD, slowdown->cost_ms,
                  ", on average, in all its compute, most of all");
    return true;
}

void findings_check_steady_lag(Diagnosis *diagnosis, int rank) {
    if (check_slowdown(diagnosis, rank)) {
        return;
    }
    check_phase(diagnosis, rank, PHASE_DATA);
    check_phase(diagnosis, rank, PHASE_HOST);
    if (!check_whole_rank(diagnosis, rank)) {
        check_phase(diagnosis, rank, PHASE_FORWARD);
        check_phase(diagnosis, rank, PHASE_BACKWARD);
        check_phase(diagnosis, rank, PHASE_OPTIMIZER);
    }
}
