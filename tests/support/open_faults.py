"""Tests that ask for the right answer, which the solver does not give yet. A cure deletes its entry."""

OPEN_FAULTS = {
    "in a pair, a defocus that was stated wrong can hide in the mirror image of the focus": (
        "test_a_flaw_that_the_light_barely_shows_stays_within_the_error_bars[less defocus]",
    ),
    "a steep background misleads the search, and the frame's edges bias its fitted slope": (
        "test_each_term_is_found_within_its_error_bars[extended: slope]",
        "test_a_flaw_that_the_light_barely_shows_stays_within_the_error_bars[slope]",
        "test_a_slope_of_stray_light_in_one_channel_is_taken_out",
    ),
    "other terms, or the measured noise, take up a broken promise of alignment": (
        "test_a_false_promise_of_alignment_is_flagged[point-star-{'gain': 0.85}]",
        "test_a_false_promise_of_alignment_is_flagged[extended-observe-{'shift': (0.7, -0.5)}]",
        "test_a_false_promise_of_alignment_is_flagged[extended-observe-{'shift': (3.0, 2.0)}]",
    ),
    "the error bars are wider than the errors, so a good answer is called uncertain": (
        "test_a_varying_aberration_is_mapped_within_its_error_bars",
        "test_a_patch_without_signal_takes_its_neighbours_wavefront",
        "test_the_wavefront_is_recovered_in_spite_of_each_flaw[extended: obscuration]",
        "test_scenes_of_every_kind[1000.0-clouds]",
        "test_unequal_noise_is_measured_and_allowed_for[(3, 250)]",
        "test_modes_that_were_left_out_do_not_take_the_others_beyond_their_error_bars",
    ),
    "a wrong minimum is called uncertain, but lies more than three error bars off": (
        "test_a_small_field_is_right_or_says_that_it_is_not[32-bars]",
        "test_aberrations_beyond_the_capture_range_are_not_passed_off_as_right",
        "test_stripes_show_too_few_frequencies_to_be_reliable",
    ),
    "at 1.5 rad RMS, one answer is called reliable while three to four error bars off": (
        "test_strong_aberrations_converge_from_zero",
    ),
    "the search stops before the error bars say that it may": (
        "test_a_warm_start_follows_a_drifting_wavefront_in_fewer_steps[False]",
    ),
    "light that spills past the frame is taken for background": (
        "test_a_bead_whose_light_spills_past_the_frame_is_solved",
    ),
    "the curvature along an obscuration is too large": (
        "test_the_curvature_is_near_the_references[stack at instrument]",
    ),
    "on measured data, modes trade against the freed terms": (
        "test_a_bead_through_focus_agrees_with_pyotf",
        "test_the_sunrise_pair",
    ),
    "the residual of images without noise can pass for fringes": (
        "test_clean_images_show_nothing[leaves-3]",
    ),
}
