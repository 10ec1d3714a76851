/* Ranks that share a GPU or cores, with each other, with other processes or with a hyperthread. */
#include "profile/findings/contention.h"

#include <math.h>
#include <string.h>

#include "core/memory.h"
#include "profile/analysis/statistics.h"

/* Shares of the time that a rank wants a core. */
static const double least_rival_wait = 0.15; /* beyond the other ranks' */
static const double least_core_wait = 0.25;
/* In single steps a shared core can be twice as slow as it ever is throughout. */
static const double most_step_slowness = 2 * STEP_SIBLING_SLOWNESS;
static const double most_off_core_share = 0.25; /* of the delays */
static const double least_share = 0.05;         /* of the step */

double contention_measure_slowness(const Lag *lag) {
    return lag->others_ms > 0 ? lag->typical_ms / lag->others_ms : 0;
}

static double measure_mean_slowness(const Lag *lag) {
    return lag->others_ms > 0 ? lag->mean_ms / lag->others_ms : 0;
}

double contention_find_speed_tolerance(const Diagnosis *diagnosis, int rank) {
    const RankFacts *facts = &diagnosis->facts->ranks[rank];
    if (facts->shares_device || facts->shares_cores) {
        return 0.30;
    }
    return diagnosis->on_gpu ? 0.05 : 0.15;
}

bool contention_has_rival_process(const Diagnosis *diagnosis, int rank) {
    return diagnosis->facts->ranks[rank].core_wait_share >=
           diagnosis->common_core_wait_share + least_rival_wait;
}

/* The cores of one machine are alike. If one is slower although the kernel kept the rank on it, the
 * rank shares the physical core, with a hyperthread or another virtual machine. */
static bool may_have_sibling(const Diagnosis *diagnosis, int rank) {
    bool keeps_core = diagnosis->facts->ranks[rank].core_wait_share > 0 &&
                      !contention_has_rival_process(diagnosis, rank);
    return !diagnosis->on_gpu && diagnosis->on_one_host && keeps_core;
}

double contention_find_uniform_tolerance(const Diagnosis *diagnosis, int rank) {
    return may_have_sibling(diagnosis, rank) ? STEP_SIBLING_SLOWNESS
                                             : contention_find_speed_tolerance(diagnosis, rank);
}

double contention_find_core_slowness(const Diagnosis *diagnosis, int rank, Phase phase) {
    const Lag *lags = diagnosis->summary->ranks[rank].lag;
    double limit = STEP_SIBLING_SLOWNESS;
    if (!may_have_sibling(diagnosis, rank) || (phase != PHASE_FORWARD && phase != PHASE_BACKWARD)) {
        return 0;
    }
    double peer =
        contention_measure_slowness(&lags[phase == PHASE_FORWARD ? PHASE_BACKWARD : PHASE_FORWARD]);
    double votes[] = {contention_measure_slowness(&lags[PHASE_DATA]),
                      contention_measure_slowness(&lags[PHASE_OPTIMIZER]), peer};
    double slowness = statistics_select(votes, 3, 1);
    /* On a fast core, a phase that merely keeps up counts as delayed. To accuse a rank on that
     * ground alone takes all three votes. */
    if (slowness < 0 && contention_measure_slowness(&lags[phase]) < -slowness / 2 &&
        statistics_select(votes, 3, 2) > slowness / 2) {
        return 0;
    }
    /* The other compute phase is the best gauge, where the two short ones roughly bear it out. */
    if (fabs(peer - slowness) < fabs(slowness) / 2) {
        slowness = peer;
    }
    double tolerance = contention_find_speed_tolerance(diagnosis, rank);
    bool is_far = slowness > tolerance || slowness < -tolerance / (1 + tolerance);
    return is_far ? fmax(fmin(slowness, limit), -limit / (1 + limit)) : 0;
}

void contention_add_slow_core(Diagnosis *diagnosis, int rank, double slowness) {
    const RankFacts *facts = &diagnosis->facts->ranks[rank];
    const Lag *lags = diagnosis->summary->ranks[rank].lag;
    double others_ms = lags[PHASE_FORWARD].others_ms + lags[PHASE_BACKWARD].others_ms;
    Finding finding = findings_begin(CAUSE_OVERSUBSCRIBED, -1, slowness * others_ms);
    finding.rank = rank;
    TEXT_SET(finding.text,
             "Rank %d's core does all its work %.0f%% slower than the others on %s, as when a "
             "hyperthread or a virtual machine shares the physical core.",
             rank, 100 * slowness, facts->hostname);
    TEXT_SET(finding.evidence,
             "On average forward takes %.0f%% longer and backward %.0f%%, yet it waits for cores "
             "%s for only %.0f%% of the time that it wants them.",
             100 * measure_mean_slowness(&lags[PHASE_FORWARD]),
             100 * measure_mean_slowness(&lags[PHASE_BACKWARD]), facts->cores,
             100 * facts->core_wait_share);
    findings_advise(diagnosis, &finding, REMEDY_WHOLE_CORES);
    findings_add(diagnosis, &finding);
}

void contention_check_slow_steps(Diagnosis *diagnosis, int rank) {
    const RankSummary *figures = &diagnosis->summary->ranks[rank];
    const Lateness *late = &figures->lateness;
    const Lag *lags = figures->lag;
    double others_ms = lags[PHASE_FORWARD].others_ms + lags[PHASE_BACKWARD].others_ms;
    double forward = measure_mean_slowness(&lags[PHASE_FORWARD]);
    double backward = measure_mean_slowness(&lags[PHASE_BACKWARD]);
    double slowness = fmin(forward, backward);
    double off_core_share =
        fmax(late->off_core_share, diagnosis->summary->overall.lateness.off_core_share);
    bool keeps_core = may_have_sibling(diagnosis, rank) && off_core_share < most_off_core_share;
    bool are_short = late->steps > 0 && late->cost_ms * (double)diagnosis->summary->measured_steps <
                                            most_step_slowness * others_ms * (double)late->steps;
    bool is_even = slowness > fmax(forward, backward) / 2 && slowness <= STEP_SIBLING_SLOWNESS;
    bool explains_delays =
        slowness * others_ms >= fmax(late->cost_ms / 2, least_share * diagnosis->step_ms);
    if (keeps_core && are_short && is_even && explains_delays) {
        contention_add_slow_core(diagnosis, rank, slowness);
    }
}

/* In a list such as "0-3,8". */
static double count_cores(const char *list) {
    double count = 0;
    while (*list >= '0' && *list <= '9') {
        char *end = NULL;
        double first = (double)strtol(list, &end, 10);
        double last = *end == '-' ? (double)strtol(end + 1, &end, 10) : first;
        count += last - first + 1;
        list = *end == ',' ? end + 1 : end;
    }
    return count;
}

/* The ranks on this one's GPU, or the threads on its cores. */
static double count_users(const RunFacts *facts, const RankFacts *rank) {
    const RankFacts own = *rank; /* through the pointer, GCC 12 with UBSan warns falsely */
    double users = 0;
    for (int index = 0; index < facts->world_size; index++) {
        const RankFacts *other = &facts->ranks[index];
        if (own.shares_device) {
            users += strcmp(other->device_identity, own.device_identity) == 0;
        } else if (strcmp(other->hostname, own.hostname) == 0 &&
                   strcmp(other->cores, own.cores) == 0) {
            users += MAXIMUM(other->threads, 1);
        }
    }
    return users;
}

void findings_find_sharing(Diagnosis *diagnosis) {
    const RunFacts *facts = diagnosis->facts;
    const RankFacts *sharing = NULL;
    diagnosis->least_turn_share = 1;
    for (const RankFacts *rank = facts->ranks; rank < facts->ranks + facts->world_size; rank++) {
        if (!diagnosis->on_gpu && rank->core_wait_share >= least_core_wait) {
            diagnosis->least_turn_share =
                fmin(diagnosis->least_turn_share, 1 - rank->core_wait_share);
        }
        if (sharing == NULL ? rank->shares_device || rank->shares_cores
                            : rank->shares_device && !sharing->shares_device) {
            sharing = rank;
        }
    }
    diagnosis->sharing = sharing;
    diagnosis->turn_share = 1;
    if (sharing != NULL && (sharing->shares_device || !diagnosis->on_gpu)) {
        double users = count_users(facts, sharing);
        double places = sharing->shares_device ? 1 : count_cores(sharing->cores);
        diagnosis->turn_share = places > 0 && users > places ? places / users : 1;
    } else if (!diagnosis->on_gpu && diagnosis->common_core_wait_share >= least_core_wait) {
        diagnosis->sharing = &facts->ranks[0]; /* with processes that are not this job's */
        diagnosis->turn_share = 1 - fmin(diagnosis->common_core_wait_share, 1);
    }
}

/* What the latest rank costs the others, which more devices would not give back. */
static double find_lateness_ms(const Summary *summary) {
    for (int i = 0; i < summary->finding_count; i++) {
        const Finding *finding = &summary->findings[i];
        if (finding->cause == CAUSE_STRAGGLER || finding->cause == CAUSE_INPUT) {
            return finding->cost_ms;
        }
    }
    return 0;
}

void findings_check_sharing(Diagnosis *diagnosis) {
    const RankFacts *rank = diagnosis->sharing;
    if (rank == NULL) {
        return;
    }
    double users = count_users(diagnosis->facts, rank);
    double late_ms = find_lateness_ms(diagnosis->summary);
    /* A GPU with its own rank loses only the time that the rank's host falls behind. */
    double cost_ms = fmax(diagnosis->summary->overall.phase_ms[PHASE_WAIT].mean - late_ms, 0);
    if (diagnosis->turn_share < 1) {
        cost_ms = fmax(diagnosis->step_ms - late_ms, 0) * (1 - diagnosis->turn_share);
    }
    Finding finding = findings_begin(CAUSE_OVERSUBSCRIBED, -1, cost_ms);
    TEXT_SET(finding.text, "%s, so these times are not those of a job with enough of them.",
             rank->shares_device ? "Ranks take turns on GPUs" : "Threads take turns on cores");
    if (rank->shares_device) {
        TEXT_SET(finding.evidence, "%.0f ranks use GPU %d of %s. The cost is an estimate.", users,
                 rank->device_index, rank->hostname);
        findings_advise(diagnosis, &finding, REMEDY_OWN_GPU);
    } else if (!rank->shares_cores) {
        TEXT_SET(finding.text,
                 "Other processes or threads take turns on the ranks' cores, so these "
                 "times are not those of a quiet machine.");
        TEXT_SET(finding.evidence,
                 "Most ranks wait for a core for at least %.0f%% of the time that they want one. "
                 "The cost is an estimate.",
                 100 * diagnosis->common_core_wait_share);
        findings_advise(diagnosis, &finding, REMEDY_QUIET_CORES);
    } else {
        TEXT_SET(finding.evidence,
                 "At least %.0f threads use cores %s of %s. The cost is an estimate.", users,
                 rank->cores, rank->hostname);
        findings_advise(diagnosis, &finding, REMEDY_OWN_CORES);
    }
    findings_add(diagnosis, &finding);
}
