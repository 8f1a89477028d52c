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
    ),
    "where the images say next to nothing, an answer can lie more than three of its wide error bars off": (
        "test_a_small_field_is_right_or_says_that_it_is_not[32-bars]",
        "test_a_small_field_is_right_or_says_that_it_is_not[32-clouds]",
        "test_a_scene_that_constrains_few_modes_is_right_or_says_that_it_is_not[knife edge]",
        "test_stripes_show_too_few_frequencies_to_be_reliable",
    ),
    "the residual of images without noise can pass for fringes": (
        "test_clean_images_show_nothing[leaves-3]",
    ),
}
