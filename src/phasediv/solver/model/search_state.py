"""The fields of a problem's row of `Unknowns.state`, which kernels read as `state[at.BAND]`."""

# The run in hand.
BAND = 0  # width of the low-pass on the data, in units of the cut-off
DAMPING = 1
COST = 2  # at the last accepted point; infinite just after the band or the weights have changed
PROMISED = 3  # the fall in cost that the last step should bring
MISFIT = 4
ACCEPTED = 5
SECANT = 6  # step · change of gradient, where the last step corrects the next; else zero
BAND_STEPS = 7  # since the band or the weights changed
RUN_STEPS = 8

# The search as a whole.
LEVEL = 9  # of the model, or DONE
STEPS = 10
RUNS = 11
WARM = 12
AGREED = 13  # runs that ended at the best point
RIVAL_LEAD = 14  # how much more the best run that ended elsewhere cost, in units of its misfit

# The best run.
BEST_COST = 15
BEST_MISFIT = 16
BEST_STEPS = 17
CONVERGED = 18

MEASURING = 19  # 1 in a last step, which only leaves the best point's residual for the first review

# Calibration, in rounds of a review and a descent.
ROUNDS = 20
FIRST_MISFIT = 21  # at the first review
DISPERSION = 22  # what the likelihood of an extended scene is divided by
CORRECTED = 23  # 1 once a term has acted on the images themselves
UNSETTLED = 24  # 1 if the last review has freed a term or moved a prior, or may have more to change
DROPPED = 25  # 1 if it has put a term back, so that the cost is out of date
REVIEWED_COST = 26
ROUND_STEPS = 27
KNOWN = 28  # steps of this descent that L-BFGS remembers
GAIN = 29  # the fall in cost over the last descent
AT_REST = 30  # 1 if that ended because its steps had become short
DESCENDING = 31  # 1 between two reviews

# Annealing, in a burst.
STAGES = 32  # that are still to come
ALLOWANCE = 33  # for model error, as a share of the signal's power; zero where the noise is measured
BEYOND = 34  # rad² of turbulence beyond the last mode

OUTGROWN = 35  # 1 where the search has left the problem to `Setup.stronger`

# Trials of whole waves, for segments.
TRIAL = 36  # the number of the next, from 1; else 0
RISE = 37  # of the cost, at the last point that was not accepted
JUMPED = 38  # 1 once a trial of this sweep has gained
SWEEPS = 39
WAVE_LEAD = 40  # the least that a trial of the last sweep lost, in units of the misfit

FIELDS = 41

DONE = 3  # the value of LEVEL at the end
FULL_BAND = 1000.0  # the value of BAND that passes everything
MAX_RUN_STEPS = 60
