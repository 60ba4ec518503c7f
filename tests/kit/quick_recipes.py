"""Fixtures that make recipes load quickly. Importing one applies it to every test there."""

from functools import cache

import omegaconf
import pytest

parse_once = cache(omegaconf.grammar_parser.parse)


@pytest.fixture(autouse=True)
def quick_interpolations(monkeypatch):
    """OmegaConf parses verl's interpolations anew at every use, which is half the time of these tests."""
    monkeypatch.setattr(omegaconf.base, "parse", parse_once)
    monkeypatch.setattr(omegaconf._utils, "parse", parse_once)


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
