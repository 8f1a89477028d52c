"""The fields of a problem's row of `Fit.state`, which kernels read as `state[at.BAND]`."""

# The run in hand.
BAND = 0  # width of the low-pass on the data, in units of the cut-off
DAMPING = 1
COST = 2  # at the last accepted point; infinite just after the band has changed
PROMISED = 3  # the fall in cost that the last step should bring
MISFIT = 4
ACCEPTED = 5
SECANT = 6  # step · change of gradient, where the last step corrects the next; else zero
BAND_STEPS = 7
RUN_STEPS = 8

# The search as a whole.
STEPS = 9
RUNS = 10
WARM = 11
AGREED = 12  # runs that ended at the best point
RIVAL_LEAD = 13  # how much more the best run that ended elsewhere cost
RETREATING = 14  # 1 in a last run on low frequencies alone
DONE = 15

# The best run, over the whole band.
BEST_COST = 16
BEST_MISFIT = 17
BEST_CONVERGED = 18

# The run that gave the answer, within its own band.
FINAL_MISFIT = 19

FIELDS = 20

FULL_BAND = 1000.0  # the value of BAND that passes everything
MAX_RUN_STEPS = 60
