"""The defences that the compiler and the linker add."""

import pytest

from harness import SANITIZER
from harness.hardening import missing_defences


@pytest.mark.skipif(SANITIZER is not None, reason="a sanitizer replaces _FORTIFY_SOURCE")
def test_the_program_is_hardened(binary):
    assert missing_defences(binary) == []
