"""Every constant of the solver that was set by trial and not derived. `benchmarks/tuning.py` repeats the trials."""

# The noise that an extended scene's model is expected to leave, before its residual has been measured.
MODEL_ERROR = 5e-4  # of the power at a frequency
EDGE_LIGHT = 4e-3  # of the images' contrast, which the edges spread over all frequencies
USUAL_SHARE = 0.2  # how much of these allowances a good fit does leave
LEAST_NOISE = 0.1  # of what a good fit leaves: a lower residual is taken for chance

# Priors.
PRIOR_RMS = 0.8  # radians; the prior has heavy tails, so far larger aberrations cost little
TERM_TAILS = 20.0  # degrees of freedom of a freed term's prior
FINE_START = 0.5
FINE_MOST = 2.0
TRY_ALL = 1.0
DISTRUST = 1.0
DISTRUST_ROUND = 4.0
CAL_TOL = 0.05
FINE_SHARE = 0.2  # of that prior: the size of fine modes that the first test looks for

# Freeing a term. Evidence is the logarithm of a Bayes factor.
FREEING_EVIDENCE = 2.0
PRIOR_LOG_ODDS = -1.0  # that an instrument has any one flaw
UNEXPLAINED_MISFIT = 1.5  # above it the finest terms are tried, whatever the first tests say

# The search.
SUSPECT_MISFIT = 1.2
SUSPECT_RMS = 0.9  # radians; from here a second run checks the first
TREACHEROUS_RMS = 1.25  # from here two runs can agree on a wrong minimum
SUSPECT_FRAME = 1.12  # a frame's misfit over its burst's
SEARCH_TOLERANCE = 0.3  # the last step of a run, squared, in error bars a mode
LINEAR_STEP = 1.5  # the same, for a step that is taken without a look at where it leads

# Error bars.
MODEL_BIAS = 0.008  # of the wavefront: what the edges and the pupil's sampling do to noiseless images
PER_ORDER = 3.0
MARGIN = 1.0
RAMP = 1.0
RESTING_GAIN = 30.0
BENT = 1.5
KAPPA = 5.0
COHERENT = 1.0
COHERENT_POWER = 1.0
