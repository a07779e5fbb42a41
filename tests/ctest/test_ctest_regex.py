"""Seeded random patterns, judged by CMake's own engine and by their Python form."""

import random
import re

import pytest
from support.cmake import CMake, needs_cmake

from pytest_model_matrix.ctest.regex import to_python

PIECES = [
    *"aab1-.*+?|()^$[]{}\\&\n",
    r"\d",
    r"\.",
    "[a-c]",
    "[^a]",
    "[]a]",
    r"[\d]",
    "[+--]",
    "[a-b-d]",
    "(a|b)",
]
LETTERS = "aabcd1-.[]{}\\&,\n"


def bracketed(text):
    return f"[==[\n{text}]==]"


def compiles(pattern):
    try:
        to_python(pattern)
    except ValueError:
        return False
    return True


@pytest.fixture(scope="module")
def patterns():
    chance = random.Random(5)
    return sorted({"".join(chance.choices(PIECES, k=chance.randint(1, 5))) for _ in range(2000)})


@needs_cmake
def test_the_patterns_refused_are_those_that_cmake_refuses(patterns, tmp_path):
    def complaints(some):
        lines = [f"set_tests_properties(a PROPERTIES PASS_REGULAR_EXPRESSION {bracketed(it)})" for it in some]
        (tmp_path / "CTestTestfile.cmake").write_text("\n".join(["add_test(a true)", *lines]))
        return CMake().run("ctest", "-N", cwd=tmp_path).stdout.count("Error in compile")

    refused = [pattern for pattern in patterns if not compiles(pattern)]
    assert complaints(refused) == len(refused) > 100
    assert complaints(filter(compiles, patterns)) == 0


@needs_cmake
@pytest.mark.filterwarnings("error")
def test_a_translated_pattern_matches_what_cmakes_matches(patterns, tmp_path):
    chance = random.Random(6)
    cases = [
        (pattern, "".join(chance.choices(LETTERS + pattern * 3, k=chance.randint(1, 4))))
        for pattern in filter(compiles, patterns)
        for _ in range(4)
    ]
    script = ["cmake_minimum_required(VERSION 3.22)"]
    for pattern, text in cases:
        script += [f"if({bracketed(text)} MATCHES {bracketed(pattern)})", "string(APPEND found 1)"]
        script += ["else()", "string(APPEND found 0)", "endif()"]
    (tmp_path / "match.cmake").write_text("\n".join([*script, "message(${found})"]))

    answers = CMake().run("cmake", "-P", tmp_path / "match.cmake").stdout.strip()

    theirs = {case for case, answer in zip(cases, answers, strict=True) if answer == "1"}
    assert len(theirs) > 500
    assert {case for case in cases if re.search(to_python(case[0]), case[1], re.DOTALL)} == theirs


def test_a_leading_wildcard_is_dropped_so_that_a_search_stays_linear():
    assert to_python(".*\nPASS\n.*") == r"\nPASS\n.*"
