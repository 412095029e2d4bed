"""Every constant of the search for a mixture, each with its reason, and what the search costs.

Work is counted rather than timed, in units of about a nanosecond, so that one seed gives one
result on any machine. "Tuned" means set on simulated mixtures and on real tables other than those
that benchmarks/mixture_optima.py reports as set aside.
"""

from typing import NamedTuple

from torch import Tensor

from ...ppl_models.mixture import Mixture

BUDGET = 4e9  # the work that a stage may take: a few seconds, which a user will wait for


class Effort(NamedTuple):
    """How hard to look for the best optimum of one structure and count."""

    budget: float
    patience: int  # rounds without a better optimum, before giving up
    passes: int  # for the winner of a race among starts
    tol: float  # nats per row


# Starts
MOST_STARTS, FEWEST_STARTS = 48, 6  # tuned; past 48, work is better spent on moves
STARTS_BUDGET = BUDGET / 4
GATHERED_STARTS = 3  # on a large table; with as many plain ones, they found groups of 0.5%
CELLS = 3  # for each component, before merging, so that a small group can get a cell to itself
LLOYD_STEPS = 6  # of k-means; EM makes the rest
TREE_ROWS = 1000  # that a hierarchy or a set of axes is worked out from; Ward's is quadratic
AXES, MERGING_AXES = 64, 16  # principal axes that distances and merges use, to bound their cost
BLUR = 0.2  # of a start's labels, for discrete columns: EM is slow to revive a level left at 0
START_ROWS = 20_000  # fill in what a user's start leaves open; plenty for a covariance
MATCHING_STEPS = 20  # from known responsibilities; the iterative M-steps have settled by then

# Races among starts
FIRST_HEAT = 8  # passes before the first starts are dropped; by then their order mostly holds
WARM_UP = 4  # passes before SQUAREM's first leap, after which the path is straight enough
GROWTH = 4.0  # of the longest leap allowed, after a good one, as in Varadhan and Roland's code
LEAST_GAIN = 1e-4  # nats per row; a rival that gains less is the same optimum, further converged

# Moves from one optimum to others
POPULATION = 8  # optima that moves start from; tuned, as one alone often stays in its basin
ALIKE = 0.75  # the mean Jaccard overlap of components at which two optima count as one; tuned
MOST_MOVES, FEWEST_MOVES = 40, 5  # in a round; the fewest is one of each kind
ROUNDS = 12  # that a budget should pay for, since later rounds build on earlier ones
SPARE_ROUNDS = 2  # with no gain, beyond one for each optimum in the population
LOOSENED = 0.05, 0.5  # the share of the rows that a move deals out afresh lies between these
ANY_PAIR = 0.05  # added to each pair's overlap, so that distant components are sometimes merged
CORE = 0.8  # of a component's typical distance from a row: about a third of it lies nearer
STRANGEST = 0.02  # the share of the rows, worst explained, among which a missed group is sought
HALVES_PASSES = 10  # for a fit's halved components, before they are merged again
CHANCE_GAIN = 1.0  # nats for each parameter that the halves add: twice what chance gives
AGREEING_STARTS = 3  # half of them; two often share a poor optimum where the groups overlap
PROBE_MOVES = 8  # in a round that only asks whether a large table has better optima
MISFIT_PROBES = 3  # such rounds, where the rows are not K Gaussians and so have many optima

# Components that are rejected as spurious
THIN = 30.0  # times the pooled precision; true small groups stay well below, slivers far above
APART = 4.0  # standard deviations beyond a component's typical radius, √d, where a group is real

# Stage 1: screening
SAMPLE_ROWS = 4000  # holds 40 rows of a group of 1%, and keeps a pass near a millisecond
WIDE_COLUMNS, WIDE_SAMPLE_ROWS = 256, 1500  # on wider rows, 4,000 would use up the budget
SAMPLE_MARGIN = 10  # a sample has this many times the rows that its candidates need at least
LONE_ROWS = 2.5  # times a sample's size; up to there, a lone candidate is searched on all rows
CHECK_ROWS = 20_000  # that score a sample's fits; five times the sample, so its luck is not theirs
USUAL_COMPONENTS, MOST_COMPONENTS = 10, 30  # the range widens while the best count is at its end
ROWS_PER_COMPONENT = 5  # the range stops there; fewer rows are no evidence for a group
STALLED_COUNTS = 3  # counts in a row with no better fit, before all but the leader drop out
CLOSE = 10.0  # a gap in the criterion that a better optimum may well close
WIDEST = 2**20  # K·d² beyond which correlated structures are too slow to try unasked
LEADER_STARTS = BUDGET / 40, 24  # the work and the most starts at a count, for the best structure
FOLLOWER_STARTS = BUDGET / 200, 8  # and for the others, which also inherit its partitions
SCREENING_TIME = 0.6  # the share of a time limit, which leaves enough for the later stages
CATCH_UP_BUDGET = BUDGET / 3  # for structures that dropped out, at the best count
# As the budget goes, fewer structures go on: (share that is spent, structures).
NARROWING = (0.5, 3), (1.0, 1)
WIDENING_BUDGET = 1.5 * BUDGET  # past this, the range stays at the usual number of components
SCREENING = Effort(0, 0, passes=32, tol=1e-3)  # enough to rank candidates
FOLDS, FOLD_STARTS = 5, (BUDGET / 200, 9)  # of the held-out criterion
FOLD_TOL = 1e-4  # a fold's fit is never polished, so it runs further than a screened one

# Stage 2: polishing
FINALISTS = 3  # the winner on all rows was seldom further down a sample's ranking
FINALIST = SCREENING._replace(budget=BUDGET / 10, patience=1)
LONE = Effort(2 * BUDGET, patience=8, passes=64, tol=1e-5)  # when there is just one candidate
LONE_ON_A_SAMPLE = SCREENING._replace(budget=BUDGET, patience=3)  # last digits are its noise
LARGER_SAMPLE = 1 / 6  # of the rows: passes there are cheap, and shed most of the sample's noise
WORTH_ENLARGING = 3  # times the sample's size, below which a larger one saves no passes
NOISE_SHARE = 1 / 30  # of a larger sample's own noise, to which its fit is converged

# Stage 3: confirming
TRIAL_PASSES = 4  # on all rows, before a rival is first judged
HOPE = 2.0  # a rival goes on while this many times its recent gain would win
FINISHING_BUDGET = 2 * BUDGET  # for one candidate's passes over all rows
FEWEST_PASSES, MOST_PASSES = 30, 1000  # whatever the budget
PROPOSAL_ROWS = 20_000  # that merges and splits are tried on; holds 20 rows of a group of 0.1%
PROPOSAL_BUDGET, PROPOSAL_PASSES = BUDGET / 8, 10  # or so many passes over all rows, if more
MOST_PROPOSALS = 16  # merges or splits that race, enough to try each of the usual components
PROPOSAL = Effort(0, 0, passes=16, tol=1e-4)  # a group of 1% may gain under 0.01 nats per row
SURE_SPLITS, SPLITTING_BUDGET = 2, 2 * BUDGET  # rounds whatever they cost; more within the budget
ROWS_PER_PARAMETER = 10  # before a structure can stand in for those that it contains
M_STEPS = 5  # of an iterative M-step, when it bounds what a structure loses
SLOW = 5  # passes to converge, for each time over that a bound may be too high; tuned

OVERHEAD = 8e5  # the work of handling one piece of rows, however small


def pass_work(model: Mixture, n_rows: int, blanks: Tensor | None) -> tuple[float, float]:
    """The work of one pass: for each start, and for the pass itself. Fitted to timings.

    `blanks` holds the number of blank cells in each of some typical rows.
    """
    gaussians, k, width = model.decoder.gaussians, model.decoder.k, model.decoder.width
    cells = 0 if gaussians is None else gaussians.d
    row, update, pieces = 12 + 3 * cells + (width - cells) / 2, 0.0, 1
    if gaussians is not None and not gaussians.structure.diagonal:
        row, update = row + cells**2 / 8, 150 * cells**2 + cells**3
        if blanks is not None:
            row += float((row * (blanks > 0) + 10 * blanks.square()).mean())
            pieces = len(blanks.unique())
    return k * (n_rows * row + update), OVERHEAD * (1 + pieces) + 15 * n_rows * width
