"""Tests that ask for the right answer, which the solver does not give yet. A cure deletes its entry."""

OPEN_FAULTS = {
    "in a pair, a defocus that was stated wrong can hide in the mirror image of the focus": (
        "test_a_flaw_that_the_light_barely_shows_stays_within_the_error_bars[less defocus]",
    ),
    "the frame's edges bias a background's fitted slope": (
        "test_each_term_is_found_within_its_error_bars[extended: slope]",
    ),
    "the error bars are wider than the errors, so a good answer is called uncertain": (
        "test_a_patch_without_signal_takes_its_neighbours_wavefront",
        "test_too_few_modes_are_made_up_by_finer_ones",
        "test_a_slope_of_stray_light_in_one_channel_is_taken_out",
    ),
    "where the images say next to nothing, an answer can lie more than three of its wide error bars off": (
        "test_a_small_field_is_right_or_says_that_it_is_not[32-bars]",
        "test_a_small_field_is_right_or_says_that_it_is_not[32-clouds]",
        "test_a_scene_that_constrains_few_modes_is_right_or_says_that_it_is_not[knife edge]",
        "test_stripes_show_too_few_frequencies_to_be_reliable",
        "test_aberrations_beyond_the_capture_range_are_not_passed_off_as_right",
    ),
    "on measured data, modes trade against the freed terms": (
        "test_the_trefoil_of_sunrise_is_what_others_find",
        "test_a_field_of_beads_agrees_with_its_authors",
    ),
    "the residual of images without noise can pass for fringes": (
        "test_clean_images_show_nothing[leaves-3]",
    ),
    "the search stops before the error bars say that it may": (
        "test_a_warm_start_follows_a_drifting_wavefront_in_fewer_steps[False]",
    ),
}
