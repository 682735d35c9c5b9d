import subprocess
import sys

import numpy as np
import pytest

from simlog._model import TimeUnits, unit_conversion
from simlog.errors import InputError, MissingExtraError


@pytest.mark.parametrize(
    ("source", "target", "given", "expected"),
    [
        ("km", "m", 1.5, 1500),
        ("m", "kilometer", 9, 0.009),
        ("K", "degC", 293.15, 20),
        ("degrees_C", "K", 20, 293.15),
        ("degF", "degree_Celsius", 212, 100),
        ("delta_degC", "K", 2, 2),
        ("degC/s", "K min-1", 1, 60),
        ("km / hour", "m s-1", 36, 10),
        ("kilogram / meter ** 3", "g/cm**3", 1000, 1),
        ("kg.m-2.s-1", "g m^-2 s^-1", 1, 1000),
        ("hPa", "kg / (m s2)", 1, 100),
        ("%", "1", 50, 0.5),
        ("1e-3", "", 35, 0.035),
        ("degree", "rad", 180, np.pi),
        pytest.param("AU", "km", 1, 149_597_870.7, marks=pytest.mark.heavy),
        pytest.param("1000.0 solMass", "solMass", 1, 1000, marks=pytest.mark.heavy),
        pytest.param("Msun/kpc**3", "Msun/pc**3", 1e9, 1, marks=pytest.mark.heavy),
    ],
)
def test_units_convert_in_the_spelling_of_any_library(source, target, given, expected):
    assert unit_conversion(source, target)(given) == pytest.approx(expected, rel=1e-13)
    assert unit_conversion(target, source)(expected) == pytest.approx(given, rel=1e-13)


@pytest.mark.parametrize(
    "pair", [("m/s", "m s-1"), ("degrees_north", "degree_N"), ("", "1"), ("J", "N m")]
)
def test_two_spellings_of_one_unit_are_the_same(pair):
    assert unit_conversion(*pair).is_identity


@pytest.mark.parametrize(
    "pair",
    [
        ("m", "s"),
        ("s", "Hz"),
        ("Hz", "rad/s"),
        ("rpm", "Hz"),
        ("dB", "1"),
        ("degC", "delta_degC"),
        ("code_length", "m"),
        ("unknown", "m"),
        ("m**9**9**9", "m"),
        ("m.__class__", "m"),
    ],
)
def test_what_cannot_be_converted_is_refused_with_both_names(pair):
    with pytest.raises(InputError) as error:
        unit_conversion(*pair, "the leaf 'u'")
    assert f"the leaf 'u' from {pair[0]!r} to {pair[1]!r}" in str(error.value)


def test_a_conversion_keeps_floats_and_masks_and_widens_what_would_not_fit():
    to_metres = unit_conversion("km", "m")
    assert to_metres(np.ones(2, "float32")).dtype == "float32"
    assert unit_conversion("ag", "Eg")(np.float32([1e-24])) == pytest.approx(1e-60, 1e-6, 0)
    assert to_metres(np.int8([100])).tolist() == to_metres(np.float16([100])).tolist() == [1e5]
    assert to_metres(np.ma.masked_array([1.0, 2.0], [0, 1])).tolist() == [1000, None]


def test_only_equal_text_needs_no_library(monkeypatch):
    monkeypatch.setitem(sys.modules, "pint", None)
    assert unit_conversion("furlong", "furlong").is_identity
    with pytest.raises(MissingExtraError, match="from 'furlong' to 'mile'.*'units' extra"):
        unit_conversion("furlong", "mile")


@pytest.mark.parametrize(
    ("source", "target", "calendar", "given", "expected"),
    [
        ("min", "h", "standard", 90, 1.5),
        ("hours since 2020-01-02", "days since 2020-01-01", "standard", 12, 1.5),
        ("days since 2020-03-01", "days since 2020-02-01", "standard", 0, 29),
        ("days since 2020-03-01", "days since 2020-02-01", "noleap", 0, 28),
        ("months since 2020-03-01", "days since 2020-02-01", "360_day", 1, 60),
        ("nanoseconds since 2020-01-01", "s since 2020-01-01T01:00+01:00", "standard", 2e9, 2),
    ],
)
def test_times_convert_between_steps_and_starts(source, target, calendar, given, expected):
    assert TimeUnits(source, calendar).conversion_to(TimeUnits(target, calendar))(given) == expected


@pytest.mark.parametrize(
    "other",
    [
        TimeUnits("days"),
        TimeUnits("days since 2020-01-01", "noleap"),
        TimeUnits("months since 2020-01-01"),
        TimeUnits("days since the start"),
    ],
)
def test_times_without_a_certain_conversion_are_refused_with_both_names(other):
    with pytest.raises(InputError) as error:
        other.conversion_to(TimeUnits("hours since 2020-01-01"))
    assert f"from '{other}' to 'hours since 2020-01-01'" in str(error.value)


def test_times_show_as_dates_where_they_are_dates():
    assert TimeUnits("days since 2001-02-01", "360_day").show(29.5) == "2001-02-30 12:00:00"
    assert TimeUnits("years since 1850-01-01").show(3) == "3 years since 1850-01-01"
    assert TimeUnits("days since 1000-01-01", "noleap").show(365_000 + 1 / 24).endswith("01:00:00")
    assert TimeUnits("fs").show(0.25) == "0.25 fs"


_FIRST_CONVERSIONS = """
import pint, time
from concurrent.futures import ThreadPoolExecutor
from simlog._model import unit_conversion

made, make = [], pint.UnitRegistry
pint.UnitRegistry = lambda: (made.append(time.sleep(0.1)), make())[1]
with ThreadPoolExecutor(3) as pool:
    found = pool.map(lambda one: unit_conversion(one, "m", "x").scale, ["km", "cm", "mm"])
print(len(made), *found)
"""


@pytest.mark.heavy
def test_threads_that_convert_for_the_first_time_share_one_registry():
    printed = subprocess.check_output([sys.executable, "-c", _FIRST_CONVERSIONS], text=True)
    assert printed.split() == ["1", "1000.0", "0.01", "0.001"]
