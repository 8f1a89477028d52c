"""The solver's constants that no theory gives. `benchmarks/tuning.py` derives them from simulations."""

# The noise that an extended scene's model is expected to leave, before its residual has been measured.
MODEL_ERROR = 5e-4  # of the power at a frequency
MODEL_ERROR_LOW, MODEL_ERROR_HIGH = 0.12, 0.3  # of the cut-off: beyond each it has doubled
SPILL_EVEN, SPILL_LOW = 0.02, 0.004  # of the edges' mismatch over the field: evenly, and as 1 / frequency²
EDGE_LIGHT = 4e-3  # of the images' contrast, which the edges spread over all frequencies
USUAL_SHARE = 0.2  # how much of these allowances a good fit does leave
LEAST_NOISE = 0.1  # of what a good fit leaves: a lower residual is taken for chance
SPECKLE_WEIGHT = 8.0  # what each rad² of turbulence beyond the last mode adds to the noise, as a share
MODEL_ERROR_WEIGHT = 5.0  # what it leaves does not average out, so it counts so many times as much as noise

# Priors.
PRIOR_RMS = 0.8  # radians; the prior has heavy tails, so far larger aberrations cost little
USUAL_SEEING, SPECKLE_SEEING = 6.0, 10.0  # D / r₀ that a burst starts from; for low orders with no diversity
LOW_ORDERS_WARM, LOW_ORDERS_AFRESH = 2.0, 0.4  # of their usual prior, in the two runs of annealing
POOR_SEEING = 2.2  # the same, for all orders in the third run
FINE_SHARE = 0.4  # of that prior: the size of fine modes that the first test looks for
FINE_MOST = 2.0  # the same: the largest that their learned prior may be
OTHER_ORDERS_WEIGHT = 4.0  # measured modes that all orders together are worth, in one order's learned prior
TERM_TAILS = 20.0  # degrees of freedom of a freed term's prior
OCCAM_SHARE = 0.65  # of the log-determinant's slope that goes with the power of the transfer functions

# Freeing a term. Evidence is the logarithm of a Bayes factor.
FREEING_LOG_ODDS = 1.0  # it is dropped again as far below zero, so that none goes in and out
PRIOR_LOG_ODDS = -1.0  # that an instrument has any one flaw, before its others are known
PRIOR_ODDS_WEIGHT = 1.5  # tested terms that those odds are worth
PROMISE_LOG_ODDS = -7.0  # of a flaw that the user promised was not there
CALM_LOG_ODDS = -3.0  # of fine modes in the mean frame, below which a burst does without them
FRAME_EVIDENCE = 5.0  # the most that one frame of a burst counts for, since it may only have lost its way
NEGLIGIBLE_GAIN = 10.0  # a term that gains less, and moves the modes within their bars, needs no descent
RESTING_GAIN = 30.0  # a round that lowers the cost by less is near enough to the answer to drop a term
SLIGHT_GAIN = 0.15  # of the cost: a round that gains less will not cure a high misfit
HIGH_MISFIT = 2.0  # from here it is the residual, more than the light, that makes error bars wide
UNEXPLAINED_MISFIT = 1.5  # above it the finest terms are tried, whatever the first tests say

# The search.
SUSPECT_MISFIT = 1.2
SUSPECT_RMS = 0.9  # radians; from here a second run checks the first
STRONG_RMS = 1.25  # from here two runs can agree on a wrong minimum, and the blur outgrows the usual grids
STRONG_POOR_RMS = 2.0  # the same, for a run whose misfit is high
STRONG_REACH, STRONG_PRIOR = 8.0, 2.0  # λ/D of such a wavefront's blur; and its prior over the usual
SUSPECT_FRAME = 1.12  # a frame's misfit over its burst's
LAST_ALLOWANCE, COOLING = 0.12, 3.2  # in annealing: of the signal's power, and its fall at each stage
SAME_PLACE = 0.1  # radians beyond the error bars, within which two runs agree
RIVAL_DISTANCE = 1.0  # radians in all modes, beyond which a frame's two runs of annealing do not
POOR_RUN_HANDICAP = 0.25  # of a run's cost beyond the noise: the lead that it needs over an earlier one
SEARCH_TOLERANCE = 0.3  # the last step of a run, squared, in error bars a mode
LINEAR_STEP = 1.5  # the same, for a step that is taken without a look at where it leads
DESCENT_TOLERANCE = 0.03  # the fall in cost, for each frame, that is not worth a step; valleys promise little
ROUND_TOLERANCE = 0.05  # the fall in cost, for each unknown, that is not worth another round

# Error bars.
MODEL_BIAS = 0.008  # of the wavefront: what the edges and the pupil's sampling do to noiseless images
VALLEY_DISPERSION = 2.0  # how far a parabola overstates the data, with several terms free
EXCESS_DISPERSION = 8.0  # the same, for each unit of misfit that an extended scene keeps to the end
ROUGH_RMS = 0.35  # radians beyond the fifth order, at which their second-order error equals the noise's
