/* Delays in some of the steps: one rank's pauses, delays that move between ranks, and standstills
 * of the whole job. */
#include <inttypes.h>
#include <math.h>

#include "core/memory.h"
#include "profile/findings/contention.h"

enum { FEWEST_STEPS = 5, FEWEST_DELAYS = 3 };

static const double least_share = 0.10;    /* of the step */
static const double steady_share = 0.75;   /* of the steps: a rank that is late in more is steady */
static const double one_rank_share = 0.75; /* of all delays: beyond it they do not move */
static const double certain_delay_ms = 200; /* no hiccup of a healthy machine is this long */
static const double certain_stop_ms = 50; /* nor does it keep one rank off its core for this long */

static Label format_duration(double ms) {
    Label label;
    TEXT_SET(label.characters, ms >= 1000 ? "%.3g s" : "%.3g ms", ms >= 1000 ? ms / 1000 : ms);
    return label;
}

static bool is_mostly_off_core(const Lateness *lateness) {
    return lateness->off_core_share > 0.5;
}

/* Whether the rank's delays say more about it than its typical lag does. */
static bool is_intermittent(const Diagnosis *diagnosis, const Lateness *lateness) {
    double share = (double)lateness->steps / (double)diagnosis->summary->measured_steps;
    return lateness->cost_ms >= least_share / 2 * diagnosis->step_ms && share < steady_share &&
           lateness->usual_lag_ms * share < lateness->cost_ms / 2;
}

/* Whether its delays are like the other ranks', and it keeps up with them between. Busy cores make
 * every rank late now and then, which must not hide one that is behind in the other steps too. */
static bool takes_turns(const Diagnosis *diagnosis, int rank) {
    const Summary *summary = diagnosis->summary;
    const Lateness *late = &summary->ranks[rank].lateness;
    double others_ms = 0;
    for (int other = 0; other < summary->facts.world_size; other++) {
        others_ms += other != rank ? summary->ranks[other].lateness.usual_lag_ms : 0;
    }
    others_ms /= summary->facts.world_size - 1;
    bool stays_behind = late->usual_lag_ms >= least_share / 2 * diagnosis->step_ms &&
                        late->usual_lag_ms >= one_rank_share * (late->usual_lag_ms + others_ms);
    return is_intermittent(diagnosis, late) && !stays_behind &&
           late->cost_ms < one_rank_share * summary->overall.lateness.cost_ms;
}

static bool is_beyond_chance(const Lateness *late) {
    return late->count >= FEWEST_DELAYS - is_mostly_off_core(late) ||
           late->longest_ms >= certain_delay_ms;
}

/* Goes on from a text that says who does what. */
static void describe_delays(const Summary *summary, const Lateness *late, Finding *finding) {
    FINDING_APPEND(finding->text, " in %" PRId64 " of %" PRId64 " steps, for %s%s", late->count,
                   summary->measured_steps, late->count > 1 ? "about " : "",
                   format_duration(late->mean_ms).characters);
    if (late->period_ms > 0 && 2 * late->count <= summary->measured_steps) {
        FINDING_APPEND(finding->text, " every %s", format_duration(late->period_ms).characters);
    }
    TEXT_SET(finding->evidence, "Its longest delay is %s%s%s.",
             format_duration(late->longest_ms).characters,
             late->phase >= 0 ? ", and the largest part falls into " : "",
             late->phase >= 0 ? phase_name((Phase)late->phase) : "");
    if (is_mostly_off_core(late)) {
        FINDING_APPEND(finding->evidence, " For %.0f%% of that time it could not run.",
                       100 * late->off_core_share);
    }
}

/* Returns whether it named the rank. */
static bool check_own_delays(Diagnosis *diagnosis, int rank) {
    const Summary *summary = diagnosis->summary;
    const Lateness *late = &summary->ranks[rank].lateness;
    bool is_off_core = is_mostly_off_core(late);
    if (late->own_cost_ms - findings_find_recording_ms(diagnosis, rank) <
            least_share * diagnosis->step_ms ||
        late->phase < 0 || !(is_off_core || is_intermittent(diagnosis, late)) ||
        !(is_beyond_chance(late) || (is_off_core && late->longest_ms >= certain_stop_ms))) {
        return false;
    }
    bool is_input = late->phase == PHASE_DATA && !is_off_core;
    Finding finding =
        findings_begin(is_input ? CAUSE_INPUT : CAUSE_STRAGGLER, late->phase, late->own_cost_ms);
    finding.rank = rank;
    TEXT_SET(finding.text, "Rank %d on %s %s", rank, diagnosis->facts->ranks[rank].hostname,
             is_input ? "waits for its batch" : "pauses");
    describe_delays(summary, late, &finding);
    FINDING_APPEND(finding.text, ", and the others wait for it.");
    findings_advise_on_rank(diagnosis, &finding);
    if (!is_input && !contention_has_rival_process(diagnosis, rank) &&
        (is_off_core || late->phase == PHASE_HOST || !diagnosis->on_gpu)) {
        findings_advise(diagnosis, &finding, REMEDY_FIND_PAUSES);
    }
    findings_add(diagnosis, &finding);
    return true;
}

/* "0 (31%), 3 (28%), 1 (22%)": the ranks with most of the delays. */
static void list_late_ranks(const Summary *summary, Finding *finding) {
    int listed[4];
    for (int count = 0; count < COUNT_OF(listed); count++) {
        int best = -1;
        double best_ms = 0;
        for (int rank = 0; rank < summary->facts.world_size; rank++) {
            bool is_new = true;
            for (int i = 0; i < count; i++) {
                is_new &= listed[i] != rank;
            }
            if (is_new && summary->ranks[rank].lateness.cost_ms > best_ms) {
                best = rank;
                best_ms = summary->ranks[rank].lateness.cost_ms;
            }
        }
        listed[count] = best;
        if (best >= 0) {
            FINDING_APPEND(finding->evidence, "%s%d (%.0f%%)", count > 0 ? ", " : "", best,
                           100 * best_ms / summary->overall.lateness.cost_ms);
        }
    }
}

/* `cost_ms` is of the delays that no rank was named for. */
static void add_imbalance(Diagnosis *diagnosis, double cost_ms) {
    const Summary *summary = diagnosis->summary;
    const Lateness *late = &summary->overall.lateness;
    bool is_input = late->phase == PHASE_DATA && !is_mostly_off_core(late);
    Finding finding = findings_begin(CAUSE_IMBALANCE, PHASE_WAIT, cost_ms);
    if (is_input) { /* what all ranks wait for their batch is part of the same trouble */
        double shared_ms =
            summary->overall.phase_ms[PHASE_DATA].mean - late->cost_ms / summary->facts.world_size;
        finding = findings_begin(CAUSE_INPUT, PHASE_DATA, cost_ms + fmax(shared_ms, 0));
    }
    TEXT_SET(finding.text, "Now one rank %s and now another, which takes %.0f%% of the step.",
             is_input ? "waits for its batch" : "is late",
             findings_percent(diagnosis, finding.cost_ms));
    TEXT_SET(finding.evidence,
             "The others wait for a rank in %" PRId64 " of %" PRId64 " steps, for up to %s. By the "
             "time lost, these are ranks ",
             late->steps, summary->measured_steps, format_duration(late->longest_ms).characters);
    list_late_ranks(summary, &finding);
    if (is_mostly_off_core(late)) {
        FINDING_APPEND(finding.evidence, ". For %.0f%% of that time the late rank could not run.",
                       100 * late->off_core_share);
    } else {
        FINDING_APPEND(finding.evidence, "%s%s.", late->phase >= 0 ? ", mostly in " : "",
                       late->phase >= 0 ? phase_name((Phase)late->phase) : "");
    }
    if (is_input) {
        findings_advise_on_input(diagnosis, &summary->overall, &finding);
    } else {
        findings_advise(diagnosis, &finding, REMEDY_EVEN_RANKS);
    }
    findings_add(diagnosis, &finding);
}

static bool is_named(const Summary *summary, int rank) {
    bool named = false;
    for (int i = 0; i < summary->finding_count; i++) {
        named |= summary->findings[i].rank == rank;
    }
    return named;
}

void findings_check_ranks(Diagnosis *diagnosis) {
    const Summary *summary = diagnosis->summary;
    if (summary->facts.world_size < 2 || summary->measured_steps < FEWEST_STEPS) {
        return;
    }
    double unnamed_ms = 0;
    double most_ms = 0; /* of one rank */
    int64_t unnamed_steps = 0;
    for (int rank = 0; rank < summary->facts.world_size; rank++) {
        const Lateness *late = &summary->ranks[rank].lateness;
        if (!is_named(summary, rank) && is_intermittent(diagnosis, late)) {
            contention_check_slow_steps(diagnosis, rank);
        }
        /* A trace's steady lags are already named, from playing each rank back alone. */
        if (!is_named(summary, rank) && !check_own_delays(diagnosis, rank) &&
            !takes_turns(diagnosis, rank) && summary->facts.trace == NULL) {
            findings_check_steady_lag(diagnosis, rank);
        }
        if (!is_named(summary, rank)) {
            double ms = fmax(late->cost_ms - findings_find_recording_ms(diagnosis, rank), 0);
            unnamed_ms += ms;
            most_ms = fmax(most_ms, ms);
            unnamed_steps += late->steps;
        }
    }
    /* Ranks that take turns are late in turn, and `oversubscribed` says so. */
    if (unnamed_ms >= least_share * diagnosis->step_ms && most_ms < one_rank_share * unnamed_ms &&
        unnamed_steps >= FEWEST_DELAYS && diagnosis->sharing == NULL) {
        add_imbalance(diagnosis, unnamed_ms);
    }
}

/* A loader or a link may well be slow now and then, and their rules say so. A trace's pauses are
 * named by their place, and a stretch of slow steps by its first. */
void findings_find_standstills(Diagnosis *diagnosis) {
    const Summary *summary = diagnosis->summary;
    const Lateness *still = &summary->standstills;
    bool has_own_rule = still->phase == PHASE_DATA || still->phase == PHASE_SYNCBN ||
                        still->phase == PHASE_ALLREDUCE;
    if ((is_mostly_off_core(still) || !has_own_rule) && summary->facts.trace == NULL &&
        summary->slowdown.cost_ms < still->cost_ms / 2) {
        diagnosis->standstill_ms = still->cost_ms;
    }
}

void findings_check_standstills(Diagnosis *diagnosis) {
    const Summary *summary = diagnosis->summary;
    const Lateness *still = &summary->standstills;
    if (diagnosis->standstill_ms < least_share * diagnosis->step_ms || summary->includes_warmup ||
        diagnosis->sharing != NULL) {
        return;
    }
    bool was_stopped = is_mostly_off_core(still) || still->phase == PHASE_HOST;
    Finding finding = findings_begin(CAUSE_UNEXPLAINED, still->phase, diagnosis->standstill_ms);
    TEXT_SET(finding.text, "The job stands still");
    if (summary->facts.world_size == 1 && was_stopped && is_beyond_chance(still)) {
        finding.cause = CAUSE_STRAGGLER;
        finding.rank = 0;
        TEXT_SET(finding.text, "Rank 0 on %s pauses", summary->facts.ranks[0].hostname);
    }
    describe_delays(summary, still, &finding);
    FINDING_APPEND(finding.text, ".");
    FINDING_APPEND(finding.evidence, " The median step takes %.3f ms.",
                   summary->overall.step_ms.median);
    if (was_stopped) {
        findings_advise(diagnosis, &finding, REMEDY_FIND_PAUSES);
        findings_add(diagnosis, &finding);
    } else {
        findings_add_unexplained(diagnosis, &finding);
    }
}
