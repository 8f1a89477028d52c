"""The fields of a problem's row of `Fit.state`, which kernels read as `state[at.BAND]`."""

# The run in hand.
BAND = 0  # width of the low-pass on the data, in units of the cut-off
DAMPING = 1
COST = 2  # at the last accepted point; infinite just after the band has changed
PROMISED = 3  # the fall in cost that the last step should bring
MISFIT = 4
PULL = 5  # how strongly the data pull on modes that are not fitted, as a χ² a frame
ACCEPTED = 6
SECANT = 7  # step · change of gradient, where the last step corrects the next; else zero
BAND_STEPS = 8
RUN_STEPS = 9

# The search as a whole.
STEPS = 10
RUNS = 11
WARM = 12
AGREED = 13  # runs that ended at the best point
RIVAL_LEAD = 14  # how much more the best run that ended elsewhere cost
RETREATING = 15  # 1 in a last run on low frequencies alone
DONE = 16

# The best run, over the whole band.
BEST_COST = 17
BEST_MISFIT = 18
BEST_CONVERGED = 19

# The run that gave the answer, within its own band.
FINAL_MISFIT = 20
FINAL_PULL = 21

FIELDS = 22

FULL_BAND = 1000.0  # the value of BAND that passes everything
MAX_RUN_STEPS = 60
