"""A result comes back from its file whole, and its tables name their conventions."""

import csv
import io
import json
import zipfile
from dataclasses import fields

import numpy as np
import pytest
from support.results import made_up_result

import phasediv
from phasediv import InputError, Result
from phasediv.io import keywords
from phasediv.io.coefficients import coefficients_csv, mode_table, result_document
from phasediv.io.text import to_json

Y, X = np.mgrid[-1:1:32j, -1:1:32j]
OWN_MODES = phasediv.CustomBasis([X * X, X * Y, Y**3], names=["=1+1", "@SUM(A1)", 'a,"b"\nc'])
UNUSUAL_OPTICS = phasediv.Optics.microscope(
    wavelength="520 nm", na=0.85, pixel="130 nm", pupil=np.hypot(X, Y) < 1, band={"510 nm": 1, "530 nm": 2}
)
RESULTS = {
    "pair": lambda: made_up_result(image=None),
    "batch": lambda: made_up_result([4, 11, 7], batch=(2, 3), flags=5),
    "burst": lambda: made_up_result(phasediv.KarhunenLoeve(9), frames=4, camera_images=(X, Y)),
    "calibrated": lambda: made_up_result(
        terms=np.float32(
            [[0.2, 0, 0, 0, 0, 0.1, 0.2, 0], [0.01, 0.02, 0, 0, 0, *[0.03] * 3], [1, 0, 0, 0, 0, 1, 1, 1]]
        ),
        term_shapes=(("diversity", (1,)), ("sampling", (1,)), ("blur", (2, 3))),
        fine=np.float32([[0.3, -0.4, 0], [0.03, 0.04, 0.5], [1, 1, 0]]),
        fine_noll=(12, 13, 14),
    ),
    "everything": lambda: made_up_result(
        OWN_MODES,
        optics=UNUSUAL_OPTICS,
        diversity=["-300 nm", {5: 1.0}, X * X],
        flux=np.arange(3.0),
        settings={
            "files": ["å.fits"],
            "sizes": (1, 2),
            "$odd": {4: np.nan},
            "start": np.ones(3),
            "none": None,
        },
    ),
}


@pytest.mark.parametrize("kind", RESULTS)
def test_a_saved_result_loads_whole(tmp_path, kind):
    result = RESULTS[kind]()
    result.save(tmp_path / "saved")
    loaded = Result.load(tmp_path / "saved")
    for item in fields(Result):
        before, after = getattr(result, item.name), getattr(loaded, item.name)
        assert type(after) is type(before), item.name
        assert getattr(after, "dtype", None) == getattr(before, "dtype", None)
        if item.name == "settings":
            before, after = dict(before), dict(after)
        np.testing.assert_equal(after, before, err_msg=item.name)
    assert loaded.diversity.labels == result.diversity.labels
    assert loaded.instrument.keys() == result.instrument.keys()
    np.testing.assert_array_equal(loaded.wavefront(16), result.wavefront(16))


def test_saving_does_not_overwrite_unless_asked(tmp_path):
    path = tmp_path / "result.npz"
    made_up_result(11).save(path)
    with pytest.raises(InputError, match="overwrite=True"):
        made_up_result(15).save(path)
    assert len(Result.load(tmp_path).basis) == 8
    made_up_result(15).save(path, overwrite=True)
    assert np.load(path)["coefficients"].shape == (12,)


def test_other_files_and_later_versions_are_refused(tmp_path):
    np.savez(tmp_path / "other.npz", x=X)
    with zipfile.ZipFile(tmp_path / "later.npz", "w") as archive:
        archive.writestr("result.json", json.dumps({"version": 3, "kind": "result"}))
    made_up_result().save(tmp_path / "short.npz")
    (tmp_path / "short.npz").write_bytes((tmp_path / "short.npz").read_bytes()[:-100])
    cases = {
        "other": "not a phasediv result",
        "later": "version 3",
        "short": "cannot read",
        "absent": "No such",
    }
    for name, message in cases.items():
        with pytest.raises(InputError, match=message):
            Result.load(tmp_path / f"{name}.npz")


def rows_of(result, *convention):
    text = coefficients_csv(result, mode_table(result, *convention)).decode()
    return list(csv.DictReader(io.StringIO(text, newline="")))


@pytest.mark.parametrize(
    ("order", "unit", "index", "factor"),
    [
        ("noll", "rad", 11, 1),
        ("ansi", "nm", 12, 525 / (2 * np.pi)),
        ("fringe", "waves", 9, 5**0.5 / (2 * np.pi)),
    ],
)
def test_every_output_names_its_order_and_unit(order, unit, index, factor):
    result = made_up_result(11)
    spherical = next(row for row in rows_of(result, order, unit) if row["name"] == "spherical")
    assert (spherical["order"], spherical["unit"], int(spherical["index"])) == (order, unit, index)
    assert float(spherical["coefficient"]) == pytest.approx(result.coefficients[-1] * factor, rel=1e-6)
    assert float(spherical["sigma"]) == pytest.approx(result.sigma[-1] * factor, rel=1e-6)
    document = json.loads(to_json(result_document(result, mode_table(result, order, unit))))
    place = document["noll"].index(11)
    assert (document["order"], document["unit"], document["indices"][place]) == (order, unit, index)
    assert document["coefficients"][place] == pytest.approx(float(spherical["coefficient"]))


def test_the_tables_say_what_was_found_of_the_instrument():
    result = RESULTS["calibrated"]()
    row = rows_of(result, "noll", "waves")[0]
    numbers = [float(row[name]) for name in ("diversity", "diversity_sigma", "sampling", "fine_rms")]
    assert numbers == pytest.approx([1.2, 0.01, result.optics.sampling, 0.5 / (2 * np.pi)])
    assert (row["source_size"], row["freed"]) == ("", "diversity blur fine_modes")
    document = json.loads(to_json(result_document(result, mode_table(result))))
    found = document["instrument"]
    assert found["diversity"] == {
        "value": pytest.approx(1.2),
        "sigma": pytest.approx(0.01),
        "freed": True,
        "unit": "times the stated size",
        "sentence": result.instrument.sentences()["diversity"],
    }
    assert (found["sampling"]["freed"], found["sampling"]["sentence"]) == (False, None)
    assert np.shape(found["blur"]["value"]) == (2, 3) and document["fine_noll"] == [12, 13, 14]


def test_the_keywords_count_the_fine_modes_that_were_fitted():
    whole, coarse = (
        {name: value for name, value, _ in keywords.verdicts(result)[0]}
        for result in (RESULTS["calibrated"](), made_up_result())
    )
    assert whole["WFE_SIG"] == pytest.approx(np.hypot(coarse["WFE_SIG"], 0.05), rel=1e-4)
    assert whole["WFE_RMS"] == pytest.approx(np.hypot(coarse["WFE_RMS"], 0.5), rel=0.05)


def test_a_burst_has_a_row_a_frame_and_mode():
    result = RESULTS["burst"]()
    rows = rows_of(result)
    assert [(row["frame"], row["index"], row["order"]) for row in rows[8:10]] == [
        ("0", "9", "kl"),
        ("1", "1", "kl"),
    ]
    np.testing.assert_allclose(
        [float(row["coefficient"]) for row in rows], result.coefficients.ravel(), rtol=1e-6
    )


def test_names_stay_text_in_a_spreadsheet():
    assert [row["name"] for row in rows_of(made_up_result(OWN_MODES))] == ["'=1+1", "'@SUM(A1)", 'a,"b"\nc']


def test_json_is_strict():
    assert (
        to_json({"a": np.array([np.nan, np.inf, 1], "f4"), "b": np.True_})
        == '{"a": [null, null, 1.0], "b": true}'
    )
